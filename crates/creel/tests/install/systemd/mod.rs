//! The packages under a real systemd, in a virtual machine. Each test boots one, and runs again in it.

mod machine;
mod scenario;

use std::fs;
use std::process::Command;

use creel_package::Format;
use creel_testkit::guest::{self, Guest};
use creel_testkit::{Run, Scratch, guard, long};

use crate::pack;

#[test]
fn with_dpkg_on_cgroup_v2_restarts_and_an_upgrade_lose_no_container() {
    if guest::is_inside() {
        return scenario::play(Format::Debian, "v2");
    }
    long!();
    boot(Format::Debian, "with_dpkg", "");
}

/// As on RHEL 7 and 8.
#[test]
fn with_rpm_on_cgroup_v1_restarts_and_an_upgrade_lose_no_container() {
    if guest::is_inside() {
        return scenario::play(Format::Rpm, "v1");
    }
    long!();
    let v1 = "systemd.unified_cgroup_hierarchy=0 systemd.legacy_systemd_cgroup_controller=1";
    boot(Format::Rpm, "with_rpm", v1);
}

fn boot(format: Format, filter: &str, kernel_arguments: &str) {
    let Some(guest) = Guest::new() else { return };
    let debian = match guest::unpacked("guest-systemd", include_str!("unpack.sh")) {
        Ok(debian) => debian,
        Err(error) => return guard::missing(&format!("needs Debian's systemd: {error:#}")),
    };
    Command::new("cp").arg("-aT").arg(debian).arg(guest.place("/")).run().success();
    for revision in [1, 2] {
        let folder = Scratch::new();
        let Some(package) = pack(format, revision, &folder) else { return };
        guest.add(&package, &format!("/packages/{revision}"));
    }
    fs::write(guest.place("/filters"), filter).unwrap();
    let unit = guest.place("/etc/systemd/system/tests.service");
    fs::write(unit, include_str!("tests.service")).unwrap();
    let systemd = "rdinit=/lib/systemd/systemd systemd.unit=tests.service systemd.show_status=0 \
                   systemd.journald.forward_to_console=1";
    guest.run_tests(&format!("{systemd} {kernel_arguments}"));
}
