//! The OCI image: `creel`, the libraries of this machine that it loads, and an account. It has no shell.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::binary::architecture;
use crate::contents::{DATA, PROGRAM, Tree, source};
use crate::{Binary, tool};

const ID: u32 = 10001;
const MEDIA_TYPE: &str = "application/vnd.oci.image";
/// Before version 2.34, glibc loads these to resolve names, and `ldd` does not list them.
const RESOLVERS: [&str; 3] = ["libnss_files.so.2", "libnss_dns.so.2", "libresolv.so.2"];
const LICENCES: [(&str, &str); 3] = [
    ("/usr/share/doc/libc6/copyright", "glibc"),
    ("/usr/share/licenses/glibc/COPYING.LIB", "glibc"),
    ("/usr/share/common-licenses/LGPL-2.1", "LGPL-2.1"),
];

/// Writes an archive with the image `creel:VERSION` into `folder`, and returns its path.
pub fn pack_image(binary: &Binary, folder: &Path) -> Result<PathBuf> {
    let work = tempfile::tempdir().context("cannot create a temporary folder")?;
    let [root, layout] = ["root", "layout"].map(|name| Tree { root: work.path().join(name) });
    stage(binary, &root)?;
    let layer = work.path().join("layer");
    archive(&root, &layer)?;
    let layer = add_blob(&layout, &fs::read(layer)?, "layer.v1.tar")?;

    let version = binary.version.replace('~', "-");
    let config = json!({
        "architecture": architecture(),
        "os": "linux",
        "config": {
            "User": format!("{ID}:{ID}"),
            "Entrypoint": ["creel"],
            "Env": ["PATH=/usr/bin", "CREEL_DIR=/var/lib/creel/state"],
            "Labels": { "org.opencontainers.image.version": version },
        },
        "rootfs": { "type": "layers", "diff_ids": [layer["digest"]] },
    });
    let config = add_blob(&layout, config.to_string().as_bytes(), "config.v1+json")?;
    let media_type = format!("{MEDIA_TYPE}.manifest.v1+json");
    let manifest =
        json!({ "schemaVersion": 2, "mediaType": media_type, "config": config, "layers": [layer] });
    let mut manifest = add_blob(&layout, manifest.to_string().as_bytes(), "manifest.v1+json")?;
    let name = format!("creel:{version}");
    manifest["annotations"] = json!({ "org.opencontainers.image.ref.name": version, "io.containerd.image.name": format!("docker.io/library/{name}") });
    for (file, contents) in [
        ("oci-layout", json!({ "imageLayoutVersion": "1.0.0" })),
        ("index.json", json!({ "schemaVersion": 2, "manifests": [manifest] })),
        // `docker load` reads only this, unless its engine keeps images in containerd.
        (
            "manifest.json",
            json!([{ "Config": place(&config), "RepoTags": [name], "Layers": [place(&layer)] }]),
        ),
    ] {
        layout.write(contents.to_string(), file, DATA)?;
    }

    fs::create_dir_all(folder).with_context(|| format!("cannot create {folder:?}"))?;
    let image =
        std::path::absolute(folder)?.join(format!("creel-{version}-{}.oci.tar", architecture()));
    archive(&layout, &image).map(|()| image)
}

fn stage(binary: &Binary, root: &Tree) -> Result<()> {
    root.copy(&binary.path, "usr/bin/creel", PROGRAM)?;
    let loaded = tool::run(Command::new("ldd").arg(&binary.path), "libc-bin")?;
    for library in loaded.split_whitespace().filter(|word| word.starts_with('/')).map(Path::new) {
        let resolvers = RESOLVERS.iter().map(|name| library.with_file_name(name));
        for file in resolvers.filter(|it| it.exists()).chain([library.to_owned()]) {
            root.copy(&file, file.to_string_lossy().trim_start_matches('/'), PROGRAM)?;
        }
    }
    root.copy(&source("LICENSE"), "usr/share/licenses/creel", DATA)?;
    for (file, name) in LICENCES.iter().filter(|(file, _)| Path::new(file).exists()) {
        root.copy(Path::new(file), &format!("usr/share/licenses/{name}"), DATA)?;
    }
    let accounts =
        format!("root:x:0:0::/:/bin/false\ncreel:x:{ID}:{ID}::/var/lib/creel:/bin/false\n");
    root.write(accounts, "etc/passwd", DATA)?;
    root.write(format!("root:x:0:\ncreel:x:{ID}:\n"), "etc/group", DATA)?;
    root.write("hosts: files dns\n", "etc/nsswitch.conf", DATA)?;
    // Some platforms choose another account.
    for folder in ["tmp", "var/lib/creel"] {
        fs::remove_file(root.write("", &format!("{folder}/file"), DATA)?)?;
        fs::set_permissions(root.root.join(folder), Permissions::from_mode(0o1777))?;
    }
    Ok(())
}

/// The same files give the same bytes.
fn archive(tree: &Tree, into: &Path) -> Result<()> {
    let mut tar = Command::new("tar");
    tar.args(["--sort=name", "--mtime=@0", "--owner=0", "--group=0", "--numeric-owner", "-cf"]);
    let mut names = Vec::from_iter(tree.root.read_dir()?.flatten().map(|it| it.file_name()));
    names.sort();
    tool::run(tar.arg(into).args(names).current_dir(&tree.root), "tar").map(drop)
}

/// Returns its descriptor.
fn add_blob(layout: &Tree, bytes: &[u8], kind: &str) -> Result<Value> {
    let draft = layout.write(bytes, "blobs/sha256/draft", DATA)?;
    let sum = tool::run(Command::new("sha256sum").arg(&draft), "coreutils")?;
    let sum = sum.split(' ').next().unwrap_or_default();
    fs::rename(&draft, draft.with_file_name(sum))?;
    let (media_type, digest) = (format!("{MEDIA_TYPE}.{kind}"), format!("sha256:{sum}"));
    Ok(json!({ "mediaType": media_type, "digest": digest, "size": bytes.len() }))
}

fn place(descriptor: &Value) -> String {
    format!("blobs/{}", descriptor["digest"].as_str().unwrap_or_default().replace(':', "/"))
}
