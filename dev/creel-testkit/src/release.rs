//! The last release of creel, built from this repository's history.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::peers::{cached, run};
use crate::workspace;

pub const COMMIT: &str = "3410f2d";

/// Builds it on first use, which takes some minutes.
pub fn binary() -> Result<PathBuf> {
    let folder = cached(&format!("creel-{COMMIT}"), |folder| {
        let (archive, source) = (folder.join("source.tar"), folder.join("source"));
        let mut export = Command::new("git");
        export.args(["archive", "--prefix=source/", "--output"]).arg(&archive).arg(COMMIT);
        run(export.current_dir(workspace())).context("the clone must have that commit")?;
        run(Command::new("tar").arg("-xf").arg(&archive).current_dir(folder))?;
        let mut build = Command::new("cargo");
        build.args(["build", "--locked", "--package=creel", "--target-dir=target"]);
        run(build.env("CARGO_INCREMENTAL", "0").current_dir(&source))?;
        fs::rename(source.join("target/debug/creel"), folder.join("creel"))?;
        fs::remove_file(archive)?;
        Ok(fs::remove_dir_all(source)?)
    })?;
    Ok(folder.join("creel"))
}
