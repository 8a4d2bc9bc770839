//! A network of its own, for peers that listen on every interface whatever they are told.

use std::fs::File;
use std::marker::PhantomData;
use std::os::fd::AsFd;
use std::process::Command;

use rustix::thread::move_into_link_name_space;

use crate::Run;

const NAMESPACES: [&str; 2] = ["net", "uts"];

/// While it lives, this thread and all that it starts have only loopback, on a host called
/// `localhost`. Needs root. Fetch peers first.
pub struct PrivateNetwork {
    outside: [File; 2],
    _this_thread: PhantomData<*const ()>,
}

impl PrivateNetwork {
    pub fn enter() -> Self {
        let script = "ip link set lo up && hostname localhost && echo ready && exec sleep 600";
        let mut maker =
            Command::new("unshare").args(["--net", "--uts", "sh", "-c", script]).start();
        maker.wait_for_line("ready");
        let network = Self { outside: namespaces_of("thread-self"), _this_thread: PhantomData };
        join(&namespaces_of(&maker.pid().to_string()));
        network
    }
}

impl Drop for PrivateNetwork {
    fn drop(&mut self) {
        join(&self.outside);
    }
}

fn namespaces_of(process: &str) -> [File; 2] {
    NAMESPACES.map(|kind| File::open(format!("/proc/{process}/ns/{kind}")).expect("a namespace"))
}

fn join(namespaces: &[File]) {
    for namespace in namespaces {
        move_into_link_name_space(namespace.as_fd(), None).expect("enter a namespace");
    }
}
