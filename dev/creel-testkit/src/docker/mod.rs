//! A real Docker engine, which reaches no registry and leaves the machine's network alone.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;

use crate::sweeper::Sweeper;
use crate::{Process, Run, Scratch, guest};

/// For [`needs_peer`](crate::needs_peer).
#[derive(Debug)]
pub struct Docker;

impl Docker {
    pub fn fetch(&self) -> Result<PathBuf> {
        guest::unpacked("docker", include_str!("unpack.sh"))
    }
}

/// Dropping it removes its processes, cgroups and files.
#[derive(Debug)]
pub struct Engine {
    // In the order of their removal.
    pub process: Process,
    _cgroups: Sweeper,
    _staging: Sweeper,
    scratch: Scratch,
}

impl Engine {
    /// `packages` is what [`Docker`] has fetched.
    pub fn start(packages: PathBuf) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let cgroup = format!(
            "creel-test-docker-{}-{}",
            std::process::id(),
            COUNT.fetch_add(1, Ordering::Relaxed)
        );
        let (scratch, packages) = (Scratch::new(), packages.display());
        // The engine also uses the hierarchies in which its enclosure has no cgroup.
        let membership = fs::read_to_string("/proc/self/cgroup").expect("read the cgroups");
        let beneath_own = membership.lines().filter_map(|line| {
            let (names, own) = line.split_once(':')?.1.split_once(':')?;
            let hierarchy =
                if names.is_empty() { "unified" } else { names.trim_start_matches("name=") };
            Some(PathBuf::from(format!("/sys/fs/cgroup/{hierarchy}{own}/{cgroup}")))
        });
        let _cgroups = Sweeper::start(include_str!("../sweep.sh"), &Vec::from_iter(beneath_own));

        let folder = scratch.display();
        let client = format!(
            "#!/bin/sh\nexec {packages}/usr/bin/docker --config {folder}/client -H unix://{folder}/socket \"$@\"\n"
        );
        fs::set_permissions(scratch.write("docker", client), Permissions::from_mode(0o755))
            .expect("chmod");
        let staging = scratch.folder("staging");
        let _staging = Sweeper::start(
            r#"read -r _; mount --make-rprivate "$1"; umount --lazy "$1""#,
            &[&staging],
        );
        let mut mount = Command::new("mount");
        mount.args(["--make-shared", "-t", "tmpfs", "none"]).arg(&staging);
        assert!(mount.status().expect("run mount").success());
        let mut engine = Command::new("unshare");
        engine.args([
            "--mount",
            "--propagation",
            "slave",
            "sh",
            "-c",
            include_str!("engine.sh"),
            "engine",
            &cgroup,
        ]);
        engine.env("PATH", format!("{packages}/usr/sbin:{packages}/usr/bin:/usr/sbin:/usr/bin"));
        let libraries = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
        engine.env("LD_LIBRARY_PATH", format!("{packages}/{libraries}:{packages}/usr/{libraries}"));
        let mut process = engine.current_dir(&scratch).start();
        process.wait_for_line("API listen on");
        Self { process, _cgroups, _staging, scratch }
    }

    /// The path of a `docker` that talks to this engine.
    pub fn client(&self) -> PathBuf {
        self.scratch.join("docker")
    }

    /// A folder whose mounts reach the engine's namespace.
    pub fn staging_dir(&self) -> PathBuf {
        self.scratch.join("staging")
    }

    /// What `docker ARGUMENTS` prints.
    #[track_caller]
    pub fn ask(&self, arguments: &[&str]) -> String {
        let output = Command::new(self.client()).args(arguments).output().expect("run docker");
        assert!(
            output.status.success(),
            "docker {arguments:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(&output.stdout).into_owned()
    }
}
