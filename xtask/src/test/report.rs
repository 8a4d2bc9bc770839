//! How each step of a run went, and which tests were skipped.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tempfile::NamedTempFile;

struct Step {
    name: String,
    took: Duration,
    passed: bool,
}

pub struct Report {
    steps: Vec<Step>,
    skip_list: NamedTempFile,
}

impl Report {
    pub fn new() -> Result<Self> {
        Ok(Self { steps: Vec::new(), skip_list: NamedTempFile::new()? })
    }

    /// The file to which skipped tests add themselves.
    pub fn skip_list(&self) -> PathBuf {
        self.skip_list.path().to_owned()
    }

    pub fn step<T>(&mut self, name: &str, step: impl FnOnce() -> Result<T>) -> Option<T> {
        println!("\n==== {name}");
        let start = Instant::now();
        let outcome = step().inspect_err(|error| eprintln!("{name} failed: {error:#}")).ok();
        self.steps.push(Step {
            name: name.into(),
            took: start.elapsed(),
            passed: outcome.is_some(),
        });
        outcome
    }

    pub fn has_step_ending_in(&self, name: &str) -> bool {
        self.steps.iter().any(|step| step.name.ends_with(name))
    }

    pub fn has_step_besides(&self, name: &str) -> bool {
        self.steps.iter().any(|step| step.name != name || !step.passed)
    }

    pub fn conclude(self) -> Result<()> {
        println!("{}", skipped_by_reason(&fs::read_to_string(&self.skip_list)?));
        for Step { name, took, passed } in &self.steps {
            let verdict = if *passed { "ok" } else { "FAILED" };
            println!("{verdict:>6} {:>7.1} s  {name}", took.as_secs_f64());
        }
        let failed = self.steps.iter().filter(|step| !step.passed).count();
        println!("steps: {} passed, {failed} failed", self.steps.len() - failed);
        ensure!(failed == 0, "not every step passed");
        Ok(())
    }
}

fn skipped_by_reason(list: &str) -> String {
    let mut tests = BTreeMap::<_, String>::new();
    for (test, reason) in list.lines().filter_map(|line| line.split_once('\t')) {
        tests.entry(reason).or_default().extend(["    ", test, "\n"]);
    }
    tests.iter().map(|(reason, tests)| format!("\nskipped, {reason}:\n{tests}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skipped_tests_are_listed_under_their_reasons() {
        let listed = skipped_by_reason("a\truns with --long\nb\tneeds root\nc\truns with --long\n");
        let expected =
            "\nskipped, needs root:\n    b\n\nskipped, runs with --long:\n    a\n    c\n";
        assert_eq!(listed, expected);
    }
}
