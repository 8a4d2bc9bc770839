//! Makes the Debian and RPM packages and the OCI image from a `creel` binary and the files in `packaging/`.

mod binary;
mod contents;
mod debian;
mod image;
mod rpm;
mod tool;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
pub use binary::{Binary, Glibc};
pub use image::pack_image;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Debian,
    Rpm,
}

impl Format {
    /// Writes a package of `binary` into `folder`, and returns its path. `revision` orders the
    /// packages of one version.
    pub fn pack(self, binary: &Binary, revision: u32, folder: &Path) -> Result<PathBuf> {
        fs::create_dir_all(folder).with_context(|| format!("cannot create {folder:?}"))?;
        let folder = std::path::absolute(folder)?;
        let work = tempfile::tempdir().context("cannot create a temporary folder")?;
        let tree = contents::Tree::stage(binary, self, work.path().join("root"))?;
        match self {
            Self::Debian => debian::pack(binary, revision, &tree, &folder),
            Self::Rpm => rpm::pack(binary, revision, &tree, work.path(), &folder),
        }
    }
}
