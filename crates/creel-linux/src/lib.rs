//! The kernel: cgroups, processes, pressure and files. Also the system's Kerberos library.
//!
//! All of creel's `unsafe` code is here, wherever `allow(unsafe_code)` stands. The kernel's errors
//! are [`std::io::Error`]s that keep their kind and name the operation and the path.

#![cfg_attr(test, allow(clippy::disallowed_types, reason = "tests play peers on bare sockets"))]

pub mod authors;
#[allow(unsafe_code)]
pub mod cache;
pub mod cgroup;
mod error;
pub mod features;
pub mod files;
#[doc(hidden)]
pub mod fuzzing;
#[allow(unsafe_code)]
pub mod gssapi;
pub mod host;
#[allow(unsafe_code)]
pub mod hung_folders;
pub mod kerberos;
mod kernel_file;
pub mod machine;
pub mod pressure;
pub mod process;
#[allow(unsafe_code)]
pub mod reclaim;
#[allow(unsafe_code)]
pub mod signals;
pub mod socket;
#[allow(unsafe_code)]
pub mod spawn;
#[allow(unsafe_code)]
pub mod user;
