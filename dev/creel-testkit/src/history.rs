//! The history that a busy application leaves behind, in the first version of its format.

use std::fs;
use std::path::{Path, PathBuf};

use creel_model::{ApplicationId, ContainerId};
use creel_store::Format;

const FORMAT: Format = Format::new(b"CRHI", 1);
const JOURNAL_BYTES: usize = 4 << 20;
const START_MS: u64 = 1_700_000_000_000;

/// What each container is granted.
pub const GRANT_MB: u64 = 4096;

/// One map task's life.
#[derive(Clone, Copy)]
pub struct Task {
    pub id: ContainerId,
    pub peak_mb: u64,
    pub exit_status: i32,
}

impl Task {
    pub fn succeeded(application: ApplicationId, number: i64) -> Self {
        Self { id: application.attempt(1).container(number), peak_mb: 500, exit_status: 0 }
    }
}

/// Writes journals, of which the last is complete once this is dropped.
pub struct Past {
    folder: PathBuf,
    journal: Vec<u8>,
    full_journals: usize,
    at_ms: u64,
}

impl Past {
    /// Replaces the history of a daemon that does not run.
    pub fn of(state_dir: &Path) -> Self {
        let folder = state_dir.join("history");
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).expect("create the history's folder");
        Self { folder, journal: Vec::new(), full_journals: 0, at_ms: START_MS }
    }

    pub fn bytes(&self) -> usize {
        self.full_journals * JOURNAL_BYTES + self.journal.len()
    }

    /// Adds the five entries of a short container.
    pub fn add(&mut self, Task { id, peak_mb, exit_status }: Task) {
        self.at_ms += 1000;
        let (at_ms, peak) = (self.at_ms, peak_mb << 20);
        let event = |text: &str, is_warning: bool, fields: String| {
            let data = format!(r#"{{"container":{{"container":"{id}",{fields}}}}}"#);
            format!(r#""event":{{"text":"{id} {text}","is_warning":{is_warning},"data":{data}}}"#)
        };
        let request = format!(
            r#""user":"alice","resource":{{"memory_mb":{GRANT_MB},"vcores":1}},"is_application_master":false,"workload":{{"program":"map_task","heap":null}}"#
        );
        let end = format!(
            r#""kind":"finished",{request},"exit_status":{exit_status},"diagnostics":"","ran_ms":900,"peak_memory_bytes":{peak},"cpu_seconds":0.5"#
        );
        for fact in [
            event("of alice was accepted", false, format!(r#""kind":"accepted",{request}"#)),
            event("started", false, r#""kind":"started","pid":4000,"waited_ms":20"#.to_owned()),
            format!(r#""samples":[{{"at_ms":{at_ms},"memory_bytes":{peak},"cpu_cores":0.5}}]"#),
            format!(r#""load":{{"at_ms":{at_ms},"containers":8,"used_bytes":{peak}}}"#),
            event(&format!("ended with status {exit_status}"), exit_status != 0, end),
        ] {
            let application = id.application();
            let subject = format!(r#""application":"{application}","container":"{id}""#);
            let json = format!(r#"{{"at_ms":{at_ms},{subject},{fact}}}"#);
            self.journal.extend(FORMAT.seal(&[&at_ms.to_be_bytes(), json.as_bytes()].concat()));
        }
        if self.journal.len() >= JOURNAL_BYTES {
            self.save();
            self.journal.clear();
            self.full_journals += 1;
        }
    }

    /// Adds the scheduler's word that the application succeeded.
    pub fn succeed(&mut self, application: ApplicationId) {
        let (at_ms, subject) = (self.at_ms, format!(r#""application":"{application}""#));
        let data = format!(r#"{{"scheduler":{{"kind":"ended",{subject},"outcome":"succeeded"}}}}"#);
        let event =
            format!(r#"{{"text":"{application} succeeded","is_warning":false,"data":{data}}}"#);
        let json = format!(r#"{{"at_ms":{at_ms},{subject},"event":{event}}}"#);
        self.journal.extend(FORMAT.seal(&[&at_ms.to_be_bytes(), json.as_bytes()].concat()));
    }

    fn save(&self) {
        let path = self.folder.join(format!("{:08}", self.full_journals + 1));
        fs::write(path, &self.journal).expect("write a journal");
    }
}

impl Drop for Past {
    fn drop(&mut self) {
        self.save();
    }
}

/// The most memory that a process has had resident.
pub fn peak_resident_bytes(pid: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).expect("the process runs");
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).expect("it has memory");
    line.trim_end_matches("kB").trim().parse::<u64>().expect("a number of kilobytes") << 10
}
