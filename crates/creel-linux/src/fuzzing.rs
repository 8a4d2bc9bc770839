//! The private parsers that `creel-fuzz` drives. Not for any other use.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use crate::cgroup::{MemoryUse, layout, stalls};
use crate::{kernel_file, pressure, socket};

/// This process's cgroup in each hierarchy, relative to its mount.
pub fn own_cgroups(memberships: &str, mounts: &str) -> Vec<PathBuf> {
    layout::parse(memberships, mounts).into_iter().map(|hierarchy| hierarchy.own).collect()
}

/// Whether `text` passes for any of the kernel's files of figures.
pub fn read_figures(text: &str) -> bool {
    let [from, to] = [1, 2].map(|port| (Ipv4Addr::LOCALHOST.into(), port));
    let read = [
        MemoryUse::parse_v1(text, 0, 0).is_some(),
        MemoryUse::parse_v2(text, 0).is_some(),
        kernel_file::kib_field(text, "RssAnon").is_some(),
        pressure::parse(text).is_some(),
        stalls::total_seconds(text).is_some(),
        socket::owner(text, from, to).is_some(),
    ];
    read.contains(&true)
}
