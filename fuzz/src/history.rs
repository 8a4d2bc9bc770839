//! A node's history, and all that is made of it. The input is one entry to a line, each of which is
//! sealed in its envelope.

use std::fs;

use creel_history::story::{Id, Story};
use creel_history::{FORMAT, Journals, explanation, listing, usage};
use creel_model::ContainerId;
use serde_json::json;

use crate::stored::{payloads, samples};

/// The one that the stored sample is about.
const CONTAINER: &str = "container_e03_1700000000000_0007_01_000002";
const AT_MS: u64 = 12;

thread_local!(static FOLDER: tempfile::TempDir = tempfile::tempdir().unwrap());

pub fn check(input: &[u8]) -> Option<()> {
    let seal = |line: &[u8]| FORMAT.seal(&[&AT_MS.to_be_bytes(), line].concat());
    let journal = Vec::from_iter(input.split(|byte| *byte == b'\n').flat_map(seal));
    FOLDER.with(|folder| {
        fs::write(folder.path().join("00000001"), journal).unwrap();
        let mut journals = Journals::new(folder.path().into());
        let container: ContainerId = CONTAINER.parse().unwrap();
        for id in [Id::Container(container), Id::Application(container.application())] {
            explanation::explain(&Story::read(&mut journals, id).unwrap());
        }
        usage::read(&mut journals, 0).unwrap();
        let finished = listing::with_finished(Vec::new(), &journals).unwrap();
        listing::table(&finished);
        (!finished.is_empty()).then_some(())
    })
}

pub fn seeds() -> Vec<Vec<u8>> {
    let sample = samples().into_iter().find(|sample| sample.starts_with(&FORMAT.magic)).unwrap();
    let stored =
        Vec::from_iter(payloads(FORMAT, &sample).iter().map(|it| &it[size_of_val(&AT_MS)..]));
    let application = CONTAINER.parse::<ContainerId>().unwrap().application();
    let seed = |(program, exit_status)| {
        let finished = json!({
            "kind": "finished", "container": CONTAINER, "user": "ann", "diagnostics": "Why",
            "resource": { "memory_mb": 2048, "vcores": 1 }, "is_application_master": false,
            "workload": { "program": program, "heap": 1 << 30 }, "exit_status": exit_status,
            "ran_ms": 5, "peak_memory_bytes": 1 << 29, "cpu_seconds": 0.5,
        });
        let entry = json!({
            "at_ms": AT_MS, "application": application, "container": CONTAINER,
            "event": { "text": "It ended.", "is_warning": true, "data": { "container": finished } },
        });
        [stored.join(&b'\n'), entry.to_string().into()].join(&b'\n')
    };
    [("spark_executor", -104), ("map_task", 1), ("other", 0)].map(seed).into()
}
