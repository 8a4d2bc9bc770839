//! Containers in images, on a real Docker engine, with a root helper and jobs as `nobody`.

mod life;
mod refusals;
mod spark;

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use creel_testkit::docker::Engine;
use creel_testkit::scripted::{Job, NodePlan, ScriptedNode};
use creel_testkit::{Run, Scratch, free_port};

/// Nothing listens there, so a pull fails without leaving the machine.
static REGISTRY: LazyLock<String> = LazyLock::new(|| format!("127.0.0.1:{}", free_port()));

const NODE_SETTINGS: [(&str, &str); 4] = [
    ("yarn.nodemanager.runtime.linux.allowed-runtimes", "default,docker"),
    ("yarn.nodemanager.runtime.linux.docker.capabilities", "CHOWN,KILL"),
    ("yarn.nodemanager.runtime.linux.docker.default-ro-mounts", "/usr:/usr"),
    // The engine would otherwise mount the machine's cgroups there.
    ("yarn.nodemanager.runtime.linux.docker.default-tmpfs-mounts", "/sys/fs/cgroup"),
];

fn image() -> String {
    format!("{}/jobs:1", *REGISTRY)
}

/// The image has its own `/etc`, `/tmp` and variables, and takes its programs from the machine's `/usr`.
fn engine_with_image(packages: std::path::PathBuf) -> Engine {
    let (engine, folder) = (Engine::start(packages), Scratch::new());
    folder.write("root/made-for", "jobs\n");
    let pack = "mkdir -m 1777 root/tmp; mkdir root/usr root/etc; cp -a /bin /lib* root; \
        cp -a /etc/passwd /etc/group /etc/alternatives /etc/java* /etc/ld.so.cache root/etc; \
        tar -cf image.tar -C root .";
    Command::new("sh").args(["-c", pack]).current_dir(&folder).run().success();
    let archive = folder.join("image.tar").display().to_string();
    engine.ask(&["import", "--change", "ENV LANG=C.UTF-8", &archive, &image()]);
    engine
}

fn write_rules(conf: &Path, engine: &Engine, readable: &[&Path], writable: &[&Path]) {
    let list =
        |paths: &[&Path]| paths.iter().map(|it| format!("{},", it.display())).collect::<String>();
    let rules = format!(
        "[docker]\n  module.enabled=true\n  docker.binary={}\n  docker.staging-dir={}\n  docker.trusted.registries={}\n  \
         docker.allowed.capabilities=CHOWN,KILL\n  docker.allowed.networks=host,none\n  \
         docker.allowed.ro-mounts={}/usr\n  docker.allowed.rw-mounts={}\n",
        engine.client().display(),
        engine.staging_dir().display(),
        *REGISTRY,
        list(readable),
        list(writable)
    );
    fs::write(conf.join("container-executor.cfg"), rules).unwrap();
}

/// Jobs may mount the node's folders `readable`, `writable` and, by a mistake of the site's, `conf`.
fn plan(engine: &Engine) -> NodePlan {
    let plan =
        ScriptedNode::plan().set("creel.containers.allow-root", false).env("LANG", "of the node");
    let [conf, readable, writable] =
        ["conf", "readable", "writable"].map(|it| plan.scratch().folder(it));
    write_rules(&conf, engine, &[&readable], &[&writable, &conf]);
    NODE_SETTINGS.iter().fold(plan, |plan, (key, value)| plan.set(key, value))
}

fn in_image(script: &str) -> Job {
    with(Job::shell(script).env("YARN_CONTAINER_RUNTIME_TYPE", "docker"), "IMAGE", &image())
}

fn with(job: Job, name: &str, value: &str) -> Job {
    job.env(&format!("YARN_CONTAINER_RUNTIME_DOCKER_{name}"), value)
}
