//! What a supervisor leaves for whichever daemon comes next.
//!
//! The daemon creates and locks the file, and the supervisor inherits the lock. So the lock is held
//! from before the launch until the supervisor's end, and a restart never starts a container twice.
//! Every release must read what earlier supervisors write: add fields, and never change one.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;

use creel_linux::process::ProcessId;
use creel_store::Format;
use serde::{Deserialize, Serialize};

pub const FORMAT: Format = Format::new(b"CRsv", 1);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Processes {
    pub supervisor: ProcessId,
    /// The launch script's shell, which leads the container's session and process group. Under
    /// Docker it is the relay.
    pub leader: ProcessId,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub processes: Processes,
    pub exit_code: Option<i32>,
}

impl Status {
    /// Writes in place. The exit code then lands in a block that exists, even on a full disk.
    pub fn write(&self, file: &File) -> io::Result<()> {
        file.write_all_at(&FORMAT.seal_json(self), 0)
    }

    pub fn read(mut file: &File) -> Option<Self> {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).ok()?;
        FORMAT.open_json(&bytes).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_stays_readable() {
        let first = r#"{"processes":{"supervisor":{"pid":7,"start_ticks":8},"leader":{"pid":9,"start_ticks":10}},"exit_code":7}"#;
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(&Format::new(b"CRsv", 1).seal(first.as_bytes()), 0).unwrap();
        let status = Status::read(&file).unwrap();
        assert_eq!((status.processes.leader.pid, status.exit_code), (9, Some(7)));
    }
}
