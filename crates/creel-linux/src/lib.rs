//! The kernel: cgroups, processes, pressure and files.
