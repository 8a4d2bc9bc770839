//! What the packages hold and ask for.

use std::fs;
use std::path::Path;
use std::process::Command;

use creel_package::{Binary, Format};
use creel_testkit::{Run, Scratch, creel};

use crate::{pack, unpack_debian};

const IN_BOTH: [&str; 12] = [
    "-rwxr-xr-x root/root /usr/bin/creel",
    "-rw-r--r-- root/root /etc/default/creel",
    "-rw-r--r-- root/root /usr/lib/systemd/system/creel.slice",
    "-rw-r--r-- root/root /usr/lib/systemd/system/creel-containers.service",
    "-rw-r--r-- root/root /usr/lib/systemd/system/creel-master.service",
    "-rw-r--r-- root/root /usr/lib/systemd/system/creel-node.service",
    "-rw-r--r-- root/root /usr/share/bash-completion/completions/creel",
    "-rw-r--r-- root/root /usr/share/creel/monitoring/alerts.yml",
    "-rw-r--r-- root/root /usr/share/creel/monitoring/dashboard.json",
    "-rw-r--r-- root/root /usr/share/doc/creel/deployment.md",
    "-rw-r--r-- root/root /usr/share/fish/vendor_completions.d/creel.fish",
    "-rw-r--r-- root/root /usr/share/man/man1/creel.1.gz",
];

#[test]
fn the_debian_package_is_complete() {
    let scratch = Scratch::new();
    let Some((package, root)) = unpack_debian(&scratch) else { return };
    let query = |option| Command::new("dpkg-deb").arg(option).arg(&package).run().success();

    let describe = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        format!("{} {} {}", fields[0], fields[1], &fields[5][1..])
    };
    let files: Vec<_> = query("--contents").stdout.lines().map(describe).collect();
    assert_holds(&files, "/usr/share/zsh/vendor-completions/_creel");
    query("--field")
        .mentions(&format!("Version: {}-1\n", env!("CARGO_PKG_VERSION")))
        .mentions(&format!("libc6 (>= {})", Binary::inspect(creel::binary()).unwrap().glibc));
    let mut conffiles = Command::new("dpkg-deb");
    conffiles.arg("--info").arg(&package).arg("conffiles");
    assert_eq!(conffiles.run().success().stdout, "/etc/default/creel\n");

    assert!(fs::read(root.join("usr/bin/creel")).unwrap() == fs::read(creel::binary()).unwrap());
    let page = root.join("usr/share/man/man1/creel.1.gz");
    Command::new("zcat").arg(page).run().success().mentions(".SH \"CREEL NODE\"");
    let mut bash = Command::new("bash");
    bash.args(["-c", "source usr/share/bash-completion/completions/creel && complete -p creel"]);
    bash.current_dir(root).run().success();
}

#[test]
fn the_rpm_package_is_complete() {
    let scratch = Scratch::new();
    let Some(package) = pack(Format::Rpm, 7, &scratch) else { return };
    let query = |options: &[&str]| {
        let mut rpm = Command::new("rpm");
        rpm.arg("--dbpath").arg(scratch.join("database")).args(options);
        rpm.arg("-qp").arg(&package).run().success()
    };

    let each_file = "[%{FILEMODES:perms} %{FILEUSERNAME}/%{FILEGROUPNAME} %{FILENAMES}\n]";
    let files: Vec<_> = query(&["--qf", each_file]).stdout.lines().map(String::from).collect();
    assert_holds(&files, "/usr/share/zsh/site-functions/_creel");
    assert_eq!(query(&["--configfiles"]).stdout, "/etc/default/creel\n");
    query(&[]).mentions(&format!("creel-{}-7.", env!("CARGO_PKG_VERSION")));
    let glibc = Binary::inspect(creel::binary()).unwrap().glibc;
    query(&["--requires"]).mentions(&format!("(GLIBC_{glibc})"));
    assert_eq!(query(&["--qf", "%{PAYLOADCOMPRESSOR}"]).stdout, "gzip");
}

#[test]
fn another_file_than_creel_is_not_packaged() {
    let refusal = |path: &Path| format!("{:#}", Binary::inspect(path).unwrap_err());
    assert!(refusal(Path::new("/bin/ls")).contains("is not creel"));
    assert!(refusal(Path::new("/nowhere/creel")).contains("/nowhere/creel"));
}

#[track_caller]
fn assert_holds(files: &[String], zsh_completions: &str) {
    for wanted in IN_BOTH.into_iter().chain([&*format!("-rw-r--r-- root/root {zsh_completions}")]) {
        assert!(files.iter().any(|file| file == wanted), "no {wanted} in {files:#?}");
    }
}
