//! The tests in `kernel` again, on Debian's kernel under QEMU, where any layout can be mounted.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use creel_testkit::peers::cached;
use creel_testkit::{Run, Scratch, creel, guard, long};

/// Enough to show that each controller is found, limits and kills.
const ESSENTIALS: &str = "kernel::lifecycle::each_controller kernel::command::the_limits \
                          kernel::memory::endless_growth kernel::memory::a_slight_overrun";

#[test]
fn cgroup_v2_behaves_the_same() {
    boot("v2", "kernel::");
}

#[test]
fn v1_alone_and_a_mixed_layout_are_detected_and_enforced() {
    boot("v1", ESSENTIALS);
    boot("mixed", ESSENTIALS);
}

#[test]
fn v1_alone_and_a_mixed_layout_behave_the_same() {
    long!();
    boot("v1", "kernel::");
    boot("mixed", "kernel::");
}

fn boot(layout: &str, filters: &str) {
    guard::take_turn();
    if !cfg!(target_arch = "x86_64") {
        return guard::skip("the guest is an x86-64 machine");
    }
    let packages = match cached("guest", unpack) {
        Ok(packages) => packages,
        Err(error) => return guard::missing(&format!("needs Debian's QEMU: {error:#}")),
    };
    let scratch = Scratch::new();
    pack_initramfs(&packages, &scratch, filters);
    fs::File::create(scratch.join("disk")).unwrap().set_len(512 << 20).unwrap();
    Command::new("/sbin/mkfs.ext4").arg("-q").arg(scratch.join("disk")).run().success();

    let mut qemu = Command::new(packages.join("usr/bin/qemu-system-x86_64"));
    let libraries =
        ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu"].map(|it| packages.join(it));
    qemu.env("LD_LIBRARY_PATH", std::env::join_paths(&libraries).unwrap());
    qemu.env("QEMU_MODULE_DIR", libraries[0].join("qemu"));
    for firmware in ["usr/share/qemu", "usr/share/seabios"] {
        qemu.arg("-L").arg(packages.join(firmware));
    }
    // With two emulated CPUs, changing `cpu.max` can hang the guest.
    qemu.args("-accel tcg -cpu qemu64 -smp 1 -m 2048 -nodefaults -display none".split(' '));
    qemu.args(
        "-no-reboot -serial stdio -initrd initramfs -device nvme,drive=d,serial=1".split(' '),
    );
    qemu.args(["-drive", "file=disk,format=raw,if=none,id=d,cache=unsafe", "-append"]);
    qemu.arg(format!("console=ttyS0 loglevel=1 panic=-1 mitigations=off LAYOUT={layout}"));
    let console = qemu.arg("-kernel").arg(packages.join("vmlinuz")).current_dir(&scratch).run();

    // QEMU exits with 0 even when its guest panics.
    println!("{}{}", console.stdout, console.stderr);
    assert!(console.stdout.contains("the tests ended with 0"), "on {layout}");
    assert!(!console.stdout.contains("ok. 0 passed"));
}

fn unpack(folder: &Path) -> anyhow::Result<()> {
    let mut shell = Command::new("sh");
    let output = shell.args(["-c", include_str!("unpack.sh")]).current_dir(folder).output()?;
    anyhow::ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// BusyBox, this test binary, `creel` and their libraries.
fn pack_initramfs(packages: &Path, scratch: &Scratch, filters: &str) {
    let root = scratch.folder("root");
    let add = |source: &Path, place: &str| {
        let place = root.join(place.trim_start_matches('/'));
        fs::create_dir_all(place.parent().unwrap()).unwrap();
        fs::copy(source, place).unwrap();
    };
    let (busybox, tests) = (packages.join("bin/busybox"), std::env::current_exe().unwrap());
    add(&busybox, "bin/busybox");
    add(&tests, "build/deps/tests");
    add(creel::binary(), "build/creel");
    let linked = Command::new("ldd").arg(&tests).arg(creel::binary()).run().success().stdout;
    for library in linked.split_whitespace().filter(|it| it.starts_with('/') && !it.ends_with(':'))
    {
        add(&PathBuf::from(library), library);
    }
    fs::write(root.join("filters"), filters).unwrap();
    fs::write(root.join("init"), include_str!("init.sh")).unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", "chmod +x init && find . | \"$0\" cpio -o -H newc >../initramfs"]);
    shell.arg(busybox).current_dir(root).run().success();
}
