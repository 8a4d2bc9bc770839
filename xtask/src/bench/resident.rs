//! Keeps a hypervisor's costs out of the figures.
//!
//! A virtual machine may give its free memory back to the host within seconds. The next touch of
//! each page then costs more than all the work that is measured, and is charged to whoever writes.

use std::fs::File;
use std::io::{self, BufReader};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use creel_testkit::Scratch;

const LEAD_BYTES: u64 = 64 << 20;
const INTERVAL: Duration = Duration::from_millis(10);

/// Holds `bytes` of touched memory, as the cached pages of an empty file, and frees them just
/// ahead of the rate at which `work` takes memory.
pub fn with_resident_memory<T>(bytes: u64, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (folder, mut held) = (Scratch::new(), bytes + LEAD_BYTES);
    let file = File::create_new(folder.join("holes"))?;
    file.set_len(held)?;
    io::copy(&mut BufReader::with_capacity(256 << 10, &file), &mut io::sink())?;

    let wanted_free = free_bytes() + LEAD_BYTES;
    thread::scope(|scope| {
        let (working, ended) = mpsc::channel::<()>();
        let freeing = scope.spawn(move || {
            loop {
                held = held.saturating_sub(wanted_free.saturating_sub(free_bytes()));
                file.set_len(held)?;
                if ended.recv_timeout(INTERVAL) != Err(RecvTimeoutError::Timeout) {
                    return io::Result::Ok(());
                }
            }
        });
        let outcome = work();
        drop(working);
        freeing.join().expect("the thread that frees memory")?;
        outcome
    })
}

fn free_bytes() -> u64 {
    let machine = rustix::system::sysinfo();
    machine.freeram * u64::from(machine.mem_unit)
}
