//! The parts of `--long`, each of which takes under 40 minutes on two cores.

use anyhow::{Context, Result};

pub struct Part {
    pub name: &'static str,
    /// By the last word of their names.
    steps: &'static [&'static str],
    /// What goes to the test binaries, for parts that share one.
    pub arguments: &'static [&'static str],
    /// Whether its tests run the release build of creel.
    pub is_optimized: bool,
}

const fn of(name: &'static str, steps: &'static [&'static str]) -> Part {
    Part { name, steps, arguments: &[], is_optimized: false }
}

const fn campaign(name: &'static str, arguments: &'static [&'static str]) -> Part {
    Part { arguments, is_optimized: true, ..of(name, &["campaign"]) }
}

/// The first has every step that no other names.
pub const PARTS: &[Part] = &[
    of("core", &[]),
    of("container-simulation", &["creel-containers"]),
    of("simulations", &["creel-machine", "creel-shuffle"]),
    of("shuffle", &["shuffle_cluster", "shuffle_masters", "shuffle_worker", "kubernetes"]),
    of("engines", &["engines"]),
    of("spark", &["spark", "up", "operations"]),
    of("hadoop", &["hdfs", "stock_cluster"]),
    of("security", &["secure", "enforcement", "docker"]),
    of("install", &["install", "package"]),
    Part { is_optimized: true, ..of("soak", &["soak"]) },
    campaign("upgrade", &["--skip=no_fault_changes"]),
    campaign("campaign-1", &["with_a_first_seed"]),
    campaign("campaign-2", &["with_a_second_seed"]),
    campaign("campaign-secure", &["under_kerberos_and_tls"]),
];

impl Part {
    pub fn named(name: &str) -> Result<&'static Self> {
        let names = || Vec::from_iter(PARTS.iter().map(|part| part.name)).join(", ");
        PARTS
            .iter()
            .find(|part| part.name == name)
            .with_context(|| format!("the parts are {}", names()))
    }

    pub fn has(&self, step: &str) -> bool {
        let word = step.rsplit('/').next().unwrap_or(step);
        match self.steps {
            [] => PARTS.iter().all(|other| !other.steps.contains(&word)),
            own => own.contains(&word),
        }
    }
}

#[cfg(test)]
mod tests {
    use creel_testkit::workspace;

    use super::*;

    #[test]
    fn every_step_is_in_a_part_and_every_part_names_real_ones() {
        let parts_of =
            |step| Vec::from_iter(PARTS.iter().filter(|it| it.has(step)).map(|it| it.name));
        assert_eq!(parts_of("creel/tests/added_later"), ["core"]);
        assert_eq!(parts_of("creel/tests/hdfs"), ["hadoop"]);
        for step in PARTS.iter().flat_map(|part| part.steps).filter(|step| **step != "package") {
            let holds = |folder| workspace().join(folder).join(step).is_dir();
            assert!(holds("crates") || holds("crates/creel/tests"), "{step}");
        }
    }
}
