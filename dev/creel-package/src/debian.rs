//! The Debian package, by `dpkg-deb`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::binary::architecture;
use crate::contents::{DATA, PROGRAM, Tree, source};
use crate::{Binary, tool};

pub fn pack(binary: &Binary, revision: u32, tree: &Tree, folder: &Path) -> Result<PathBuf> {
    let version = format!("{}-{revision}", binary.version);
    let architecture = architecture();
    let libgcc = if binary.needs_libgcc { ", libgcc-s1" } else { "" };
    let shell = |script| {
        tool::run(Command::new("sh").args(["-c", script]).current_dir(&tree.root), "findutils")
    };
    let control = std::fs::read_to_string(source("packaging/debian/control"))?
        .replace("@VERSION@", &version)
        .replace("@ARCHITECTURE@", architecture)
        .replace("@SIZE@", shell("du -sk --apparent-size | cut -f1")?.trim())
        .replace("@LIBRARIES@", &format!("libc6 (>= {}){libgcc}", binary.glibc));
    tree.write(control, "DEBIAN/control", DATA)?;
    tree.write(shell("find etc -type f -printf '/%p\\n'")?, "DEBIAN/conffiles", DATA)?;
    tree.write(shell("find usr -type f | sort | xargs md5sum")?, "DEBIAN/md5sums", DATA)?;
    for script in ["postinst", "prerm", "postrm"] {
        tree.copy(&source("packaging/debian").join(script), &format!("DEBIAN/{script}"), PROGRAM)?;
    }

    let package = folder.join(format!("creel_{version}_{architecture}.deb"));
    let mut dpkg = Command::new("dpkg-deb");
    // Every dpkg reads gzip. Old ones do not read the zstd that Ubuntu's would choose.
    dpkg.args(["--root-owner-group", "-Zgzip", "-z6", "--build"]).arg(&tree.root).arg(&package);
    tool::run(&mut dpkg, "dpkg")?;
    Ok(package)
}
