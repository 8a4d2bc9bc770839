//! What operators and job owners are shown: explanations, advice, lists, logs, pages and metrics.

#![allow(clippy::disallowed_types, reason = "tests play peers on bare sockets")]

mod advice;
mod browser;
mod causes;
mod celeborn_api;
mod changes;
mod explanations;
mod history;
mod monitoring;
mod page;
mod public_names;
mod readiness;
mod real_failures;
mod state_folder;
mod stored_state;
mod terminal;

use creel_model::ContainerId;
use creel_testkit::scripted as support;
use support::{Job, ScriptedNode};

/// Runs a container that outgrows its 64 MB.
fn killed_for_memory(node: &mut ScriptedNode) -> ContainerId {
    let id = node.launch(Job::shell("head -c 400m /dev/zero | tail; sleep 1000").size(64, 1));
    assert_eq!(node.finished(id).exit_status, -104);
    id
}

/// Whether a program that CI installs is there. If not, the test is reported as skipped.
fn has(program: &str) -> bool {
    let found = std::process::Command::new(program).arg("--version").output().is_ok();
    if !found {
        creel_testkit::guard::missing(&format!("needs {program}"));
    }
    found
}
