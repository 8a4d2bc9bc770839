//! The machine's one budget, with real containers and real pushes.

mod disks;
mod memory;
mod policy;
