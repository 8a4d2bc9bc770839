//! From a start request until the command runs, when Spark's jars must first come from HDFS.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use creel_testkit::hadoop::Hdfs;
use creel_testkit::peers::{HADOOP, SPARK};
use creel_testkit::{Enclosure, Run, Scratch, java, wait_for};

use super::rig::Rig;
use crate::bench::figure::percentile;
use crate::bench::resident::with_resident_memory;
use crate::bench::usage::{enclosed_cpu_seconds, forgiven_seconds};
use crate::bench::{Figure, in_turn, is_wanted};

/// For the archive that `spark-submit` makes by default, and for the jars of `spark.yarn.jars`.
pub const NAMES: [[&str; 2]; 2] =
    [["localization_cpu", "localization_p99"], ["localization_jars_cpu", "localization_jars_p99"]];
const FOLDERS: [&str; 2] = ["/tmp/archive", "/tmp/jars"];
const ROUNDS: usize = 7;

pub fn run() -> Result<Vec<Figure>> {
    let (hdfs, scratch) = (Hdfs::start(&HADOOP.fetch()?), Scratch::new());
    let (jars, archive) = (SPARK.fetch()?.home.join("jars"), scratch.folder("archive"));
    let mut zip = Command::new(java::home().join("bin/jar"));
    zip.arg("-c0Mf").arg(archive.join("libs.zip")).arg("-C").arg(&jars).arg(".").run().success();
    hdfs.dfs(&["-put"]).arg(&archive).arg(&jars).arg("/tmp").run().success();
    let bytes = fs::metadata(archive.join("libs.zip"))?.len();
    let sizes = jars.read_dir()?.map(|jar| Ok(jar?.metadata()?.len())).sum::<Result<u64>>()?;
    eprintln!("Spark's jars have {} MiB", sizes >> 20);

    let rig = Rig::start(NAMES.len() * (ROUNDS + 1))?;
    let (creel, java) = (rig.creel(), rig.java());
    rig.fill(2)?;
    let (listing, mut figures) = (rig.marks.join("jars"), Vec::new());
    for (names, folder) in NAMES.into_iter().zip(FOLDERS) {
        if !names.into_iter().any(is_wanted) {
            continue;
        }
        let sample = |port, enclosure: &Enclosure, pid| {
            // With new timestamps, the files are in no node's cache.
            hdfs.control(&["touch-all", folder]);
            rustix::fs::sync();
            let used = || anyhow::Ok(enclosed_cpu_seconds(enclosure)? - forgiven_seconds(pid)?);
            let staged = format!("{}{folder}", hdfs.uri());
            let count =
                r"find -L . -name '*.jar' -printf '%s\n' >$LISTING.part; mv $LISTING.part $LISTING";
            let (launched, cpu) = with_resident_memory(2 * bytes, || {
                let before = used()?;
                let launched = rig.launch_with(
                    port,
                    count,
                    &[("staged", &staged), ("env.LISTING", &listing.display())],
                )?;
                launched.latency_ms();
                Ok((launched, used()? - before))
            })?;
            let listed = wait_for("the jars are listed", || fs::read_to_string(&listing).ok());
            fs::remove_file(&listing)?;
            let found = listed.lines().map(str::parse::<u64>).sum::<Result<u64, _>>()?;
            ensure!(found == sizes, "the container has {found} bytes of jars, not {sizes}");
            Ok((cpu, launched.latency_ms()))
        };
        let samples = in_turn(
            ROUNDS,
            [
                &mut || sample(creel.port, &creel.daemon.enclosure, creel.daemon.process.pid()),
                &mut || sample(java.port, &java.daemon.enclosure, java.daemon.process.pid()),
            ],
        )?;
        let [(creel, creel_ms), (peer, peer_ms)]: [(Vec<_>, Vec<_>); 2] =
            samples.map(|samples| samples.into_iter().unzip());
        figures.push(Figure { name: names[0], unit: "CPU s", creel, peer, floor: Vec::new() });
        let [creel, peer] = [creel_ms, peer_ms].map(|all| Vec::from_iter(percentile(&all, 99)));
        figures.push(Figure { name: names[1], unit: "ms", creel, peer, floor: Vec::new() });
    }
    Ok(figures)
}
