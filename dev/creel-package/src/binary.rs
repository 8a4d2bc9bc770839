//! What a `creel` binary is, and what it needs of a machine.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::tool;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Glibc(pub u32, pub u32);

impl fmt::Display for Glibc {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.0, self.1)
    }
}

#[derive(Debug)]
pub struct Binary {
    pub path: PathBuf,
    /// As packages spell it: a pre-release follows a `~`, and so sorts before its release.
    pub version: String,
    /// The oldest that can load it.
    pub glibc: Glibc,
    pub(crate) needs_libgcc: bool,
}

impl Binary {
    /// It must run on this machine, since it prints its own version, man page and completions.
    pub fn inspect(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path)?;
        let mut readelf = Command::new("readelf");
        let linking = tool::run(readelf.args(["--dyn-syms", "-dW"]).arg(&path), "binutils")?;
        let static_link = || format!("{path:?} does not load glibc, so it would miss LDAP's users");
        let glibc = newest_glibc(&linking).with_context(static_link)?;
        let version = print(&path, &["--version"])?;
        let version = version.trim().strip_prefix("creel ");
        let version = version.with_context(|| format!("{path:?} is not creel"))?.replace('-', "~");
        Ok(Self { path, version, glibc, needs_libgcc: linking.contains("[libgcc_s.so") })
    }

    pub(crate) fn print(&self, arguments: &[&str]) -> Result<String> {
        print(&self.path, arguments)
    }
}

/// This machine's, as Debian and OCI name it.
pub(crate) fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        same => same,
    }
}

fn print(path: &Path, arguments: &[&str]) -> Result<String> {
    let output = Command::new(path).args(arguments).output();
    let output = output.with_context(|| format!("cannot run {path:?}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{path:?} {arguments:?} failed:\n{complaint}");
    Ok(String::from_utf8(output.stdout)?)
}

/// The newest version among symbols such as `memcpy@GLIBC_2.14`.
fn newest_glibc(symbols: &str) -> Option<Glibc> {
    let parse = |text: &str| {
        let mut numbers = text.split_whitespace().next()?.split('.').map(str::parse);
        Some(Glibc(numbers.next()?.ok()?, numbers.next()?.ok()?))
    };
    symbols.split("@GLIBC_").skip(1).filter_map(parse).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbol_versions_are_compared_as_numbers() {
        let symbols = "UND free@GLIBC_2.2.5 (2)\nUND pipe2@GLIBC_2.9 (3)\n\
                       UND clock_gettime@GLIBC_2.17 (4)\nUND _Unwind_Resume@GCC_3.0 (5)";
        assert_eq!(newest_glibc(symbols), Some(Glibc(2, 17)));
        assert_eq!(newest_glibc("There is no dynamic section in this file."), None);
    }
}
