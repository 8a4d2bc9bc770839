//! The shuffle worker beside Celeborn's, under the same loads from the same driver.

pub mod cold;
mod cpu;
mod floor;
mod latency;
mod load;
mod server;
mod stock_client;
pub mod tls;

use std::time::Instant;

use anyhow::Result;

pub use self::load::at_once;
use self::server::{Pair, Server};
use super::resident::with_resident_memory;
use super::{Benchmark, Figure, celeborn_home, in_turn, is_wanted};

pub const BENCHMARK: Benchmark = Benchmark {
    figures: &[
        "push_cpu_64k",
        "push_cpu_2k",
        "fetch_cpu",
        "fetch_cpu_verified",
        "stock_push_cpu",
        "stock_fetch_cpu",
        "shuffle_growth",
        "push_p99",
        "skew_first_byte",
        "restart_gap",
    ],
    run,
};

struct Rivals {
    creel: Pair,
    java: Option<Pair>,
}

fn run() -> Result<Vec<Figure>> {
    let java = celeborn_home().map(|home| Pair::of_java(&home));
    let rivals = Rivals { creel: Pair::of_creel(), java };
    rivals.java.iter().for_each(load::warm_up);

    let mut figures = Vec::new();
    let mut measure = |names: &[&str], row: fn(&Rivals) -> Result<Vec<Figure>>| {
        if names.iter().copied().any(is_wanted) {
            let started = Instant::now();
            for figure in row(&rivals)? {
                eprintln!("After {:.0?}: {figure}", started.elapsed());
                figures.push(figure);
            }
        }
        anyhow::Ok(())
    };
    measure(&["push_cpu_64k"], cpu::of_large_pushes)?;
    measure(&["push_cpu_2k"], cpu::of_merged_pushes)?;
    measure(&["fetch_cpu", "fetch_cpu_verified"], cpu::of_fetches)?;
    measure(&["stock_push_cpu", "stock_fetch_cpu"], stock_client::cpu)?;
    measure(&["shuffle_growth"], cpu::growth)?;
    measure(&["push_p99"], latency::of_replicated_pushes)?;
    measure(&["skew_first_byte"], latency::of_map_range)?;
    // Last, since a restart undoes the JVM's warm-up.
    measure(&["restart_gap"], latency::of_restart)?;
    Ok(figures)
}

impl Rivals {
    /// The samples of creel, and those of Java if it is there.
    fn in_turn<T>(
        &self,
        rounds: usize,
        sample: impl Fn(&Pair) -> Result<T>,
    ) -> Result<[Vec<T>; 2]> {
        let mut of_creel = || sample(&self.creel).map(Some);
        let mut of_java = || self.java.as_ref().map(&sample).transpose();
        Ok(in_turn(rounds, [&mut of_creel, &mut of_java])?.map(taken))
    }
}

fn taken<T>(samples: Vec<Option<T>>) -> Vec<T> {
    samples.into_iter().flatten().collect()
}

pub fn gib(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 30)
}
