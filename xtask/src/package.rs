//! The release build, its Debian and RPM packages, and its image.

use std::env::consts::ARCH;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use creel_package::{Binary, Format, Glibc};
use creel_testkit::peers::{ZIGBUILD, cached};
use creel_testkit::workspace;

use crate::cargo;

/// That of RHEL 7, and the oldest that Rust supports.
const OLDEST_GLIBC: Glibc = Glibc(2, 17);

#[derive(clap::Parser)]
pub struct Args {
    /// Package this binary instead of building one. The packages ask for the glibc that it needs
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// The number after the version, which orders packages of one version
    #[arg(long, default_value_t = 1)]
    revision: u32,
    /// Where the packages go [default: target/packages]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    let binary = args.binary.as_deref().map_or_else(build_release, Binary::inspect)?;
    println!("{} needs glibc {}", binary.path.display(), binary.glibc);
    let folder = args.out.clone().unwrap_or_else(|| workspace().join("target/packages"));
    for format in [Format::Debian, Format::Rpm] {
        println!("{}", format.pack(&binary, args.revision, &folder)?.display());
    }
    println!("{}", creel_package::pack_image(&binary, &folder)?.display());
    Ok(())
}

/// Zig makes the last link. It also compiles ring's C, which the system's headers would tie to a
/// newer glibc.
fn build_release() -> Result<Binary> {
    let zig = zig_cc()?;
    let linker = format!("-Clinker={}", zig.display());
    let build = ["rustc", "--release", "--locked", "--package", "creel", "--bin", "creel"];
    let programs = cargo::build_with(&[&build[..], &["--", &linker]].concat(), &[("CC", zig)])?;
    let binary = Binary::inspect(&cargo::binary(&programs, "creel")?)?;
    let needed = binary.glibc;
    ensure!(needed <= OLDEST_GLIBC, "the build needs glibc {needed}, not {OLDEST_GLIBC}");
    Ok(binary)
}

/// Zig knows the symbols of every glibc, and cargo-zigbuild fits rustc's arguments to it.
fn zig_cc() -> Result<PathBuf> {
    let tools = ZIGBUILD.fetch()?;
    let (site, target) = (tools.site().display(), format!("{ARCH}-linux-gnu.{OLDEST_GLIBC}"));
    // Given a Python, it would prefer any Zig that this can import.
    let script = format!(
        "#!/bin/sh\n\
         export CARGO_ZIGBUILD_PYTHON_PATH=false CARGO_ZIGBUILD_ZIG_PATH='{site}/ziglang/zig'\n\
         exec '{site}/bin/cargo-zigbuild' zig cc -- -target {target} \"$@\"\n"
    );
    let folder = cached(&format!("linker-{}-{target}", tools.version), |folder| {
        fs::write(folder.join("cc"), script)?;
        Ok(fs::set_permissions(folder.join("cc"), PermissionsExt::from_mode(0o755))?)
    })?;
    Ok(folder.join("cc"))
}
