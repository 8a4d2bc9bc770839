//! What root's `container-executor.cfg` forbids, even where the node's settings allow it.

use std::fs;
use std::os::unix::fs::{chown, symlink};

use creel_testkit::docker::Docker;
use creel_testkit::{Signal, needs_peer, needs_root};

use crate::life::assert_ends;
use crate::{REGISTRY, engine_with_image, in_image, plan, with};

const NODE: &str = "yarn.nodemanager.runtime.linux.docker";

#[test]
fn each_forbidden_mount_image_and_privilege_is_refused() {
    needs_root!();
    let engine = engine_with_image(needs_peer!(Docker));
    let mut node = plan(&engine)
        .set(&format!("{NODE}.privileged-containers.allowed"), true)
        .set(&format!("{NODE}.privileged-containers.acl"), "*")
        .set(&format!("{NODE}.host-pid-namespace.allowed"), true)
        .start();
    let root = node.scratch.display().to_string();
    symlink("/etc", node.scratch.join("writable/door")).unwrap();
    node.scratch.folder("readable-too");
    for (name, value, cause) in [
        ("MOUNTS", "/etc:/host:ro".to_owned(), "docker.allowed.ro-mounts"),
        ("MOUNTS", format!("{root}/readable-too:/host:ro"), "docker.allowed.ro-mounts"),
        ("MOUNTS", format!("{root}/readable/../local:/host:ro"), "docker.allowed.ro-mounts"),
        ("MOUNTS", format!("{root}/readable:/host"), "docker.allowed.rw-mounts"),
        ("MOUNTS", format!("{root}/local/filecache:/host:rw"), "docker.allowed.rw-mounts"),
        ("MOUNTS", format!("{root}/writable/door:/host"), "docker.allowed.rw-mounts"),
        ("MOUNTS", format!("{root}/conf:/host"), "change container-executor.cfg"),
        ("MOUNTS", "volume:/host".into(), "none of its resources"),
        ("MOUNTS", "/usr:/host:ro:z".into(), "source:target[:mode]"),
        ("TMPFS_MOUNTS", "/run:suid".into(), "no place for a tmpfs"),
        ("IMAGE", format!("{}0/jobs", *REGISTRY), "docker.trusted.registries"),
        ("IMAGE", "--privileged".into(), "not an image's name"),
        ("CONTAINER_NETWORK", "bridge".into(), "docker.allowed.networks"),
        ("CONTAINER_NETWORK", "container:other".into(), "allowed-container-networks"),
        ("CONTAINER_RUNTIME", "runc".into(), "docker.allowed.runtimes"),
        ("CONTAINER_PID_NAMESPACE", "host".into(), "docker.host-pid-namespace.enabled"),
        ("RUN_PRIVILEGED_CONTAINER", "true".into(), "docker.privileged-containers.enabled"),
        ("SERVICE_MODE", "true".into(), "not supported"),
    ] {
        let id = node.launch(with(in_image("true"), name, &value));
        assert_ends(&mut node, id, -1000, cause);
    }

    let rules = node.scratch.join("conf/container-executor.cfg");
    let text = fs::read_to_string(&rules).unwrap();
    fs::write(&rules, text.replace("CHOWN,KILL", "CHOWN")).unwrap();
    node.restart(Signal::TERM);
    let id = node.launch(in_image("true"));
    assert_ends(&mut node, id, -1000, r#"the capability "KILL" is not in"#);

    fs::write(&rules, text).unwrap();
    chown(&rules, Some(1), None).unwrap();
    node.restart(Signal::TERM);
    let id = node.launch(in_image("true"));
    assert_ends(&mut node, id, -1000, "root's container-executor.cfg has no module.enabled");
}

#[test]
fn a_source_that_is_swapped_for_a_link_after_the_check_is_never_used() {
    needs_root!();
    let engine = engine_with_image(needs_peer!(Docker));
    let mut node = plan(&engine).start();
    let (source, secret) = (node.scratch.folder("writable/own"), node.scratch.folder("secret"));
    node.scratch.write("writable/own/file", "own\n");
    node.scratch.write("secret/file", "secret\n");
    // The client runs between the helper's check and the engine's mount.
    let (source, secret) = (source.display(), secret.display());
    let swap =
        format!("#!/bin/sh\n[ $1 = run ] && mv {source} {source}.old && ln -s {secret} {source}\n");
    let client = fs::read_to_string(engine.client()).unwrap();
    fs::write(engine.client(), client.replace("#!/bin/sh\n", &swap)).unwrap();

    let id = node.launch(with(in_image("cat /own/file"), "MOUNTS", &format!("{source}:/own")));
    assert_ends(&mut node, id, 0, "");
    assert_eq!(node.log(id, "stdout"), "own\n");
}
