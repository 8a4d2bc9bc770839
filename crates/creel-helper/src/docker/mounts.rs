//! Which of the machine's files a container may mount. Every path is judged with its links resolved.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use creel_model::settings::keys::docker as keys;
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use super::rules::DockerRules;
use crate::bounds::Bounds;
use crate::layout;
use crate::requests::Launch;

const PROPAGATIONS: [&str; 6] = ["private", "rprivate", "shared", "rshared", "slave", "rslave"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub source: PathBuf,
    pub target: PathBuf,
    pub is_writable: bool,
    pub propagation: Option<String>,
}

impl Mount {
    /// Reads `source:target[:mode]`. The mode is `ro` or `rw`, a propagation, or both with a `+`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.splitn(3, ':');
        let (source, target) = (parts.next().filter(|it| !it.is_empty())?, parts.next()?);
        let (access, propagation) = match parts.next().unwrap_or("rw") {
            access @ ("ro" | "rw") => (access, None),
            mode => mode.split_once('+').map_or(("rw", Some(mode)), |(it, rest)| (it, Some(rest))),
        };
        let is_valid = target.starts_with('/')
            && ["ro", "rw"].contains(&access)
            && propagation.is_none_or(|it| PROPAGATIONS.contains(&it));
        is_valid.then(|| Self {
            source: source.into(),
            target: target.into(),
            is_writable: access == "rw",
            propagation: propagation.map(str::to_owned),
        })
    }

    /// The engine reads this option as a line of CSV.
    pub(super) fn option(&self, source: &Path) -> String {
        let field = |name: &str, value: &str| format!(",\"{name}={}\"", value.replace('"', "\"\""));
        let mut option = "--mount=type=bind".to_owned();
        option += &field("source", &source.to_string_lossy());
        option += &field("target", &self.target.to_string_lossy());
        option.extend(self.propagation.as_ref().map(|it| field("bind-propagation", it)));
        option + if self.is_writable { "" } else { ",readonly" }
    }
}

/// A mount whose source has no link in it, with that file's device and inode.
pub(super) type Resolved = (Mount, (u64, u64));

/// The job's own folders, and then the mounts that were asked for.
pub(super) fn resolve(
    rules: &DockerRules,
    bounds: &Bounds,
    launch: &Launch,
    asked: &[Mount],
) -> Result<Vec<Resolved>, String> {
    let own = own_folders(bounds, launch)?;
    let mut all = own.clone();
    for mount in asked {
        let name = mount.source.display();
        let source = mount.source.canonicalize().ok().filter(|source| {
            let is_own =
                |it: &Mount| source.starts_with(&it.source) && it.is_writable >= mount.is_writable;
            own.iter().any(is_own)
                || is_beneath(source, &rules.writable)
                || (!mount.is_writable && is_beneath(source, &rules.read_only))
        });
        // A job is not told whether a file that it may not mount exists.
        let key = if mount.is_writable { keys::ALLOWED_WRITABLE } else { keys::ALLOWED_READ_ONLY };
        let source = source
            .ok_or_else(|| format!("the mount {name} is missing, or is not in {}", key.key()))?;
        if source.to_str().is_none() {
            return Err(format!("the mount {name} leads to a name that is not UTF-8"));
        }
        if mount.is_writable && rules.file.as_ref().is_some_and(|file| file.starts_with(&source)) {
            return Err(format!("the mount {name} would let it change container-executor.cfg"));
        }
        // The engine refuses two mounts at one place, and sites repeat the job's folders.
        if all.iter().all(|earlier| earlier.target != mount.target) {
            all.push(Mount { source, ..mount.clone() });
        }
    }
    let identify = |mount: Mount| match open(&mount.source).and_then(|it| identity(&it)) {
        Ok(file) => Ok((mount, file)),
        Err(error) => Err(format!("the mount {} has changed: {error}", mount.source.display())),
    };
    all.into_iter().map(identify).collect()
}

/// Opens what is at `path`, unless a link leads there.
pub(super) fn open(path: &Path) -> io::Result<File> {
    let file = File::from(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
    if fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))? != path {
        return Err(io::Error::other("a link has taken the place of a mount's source"));
    }
    Ok(file)
}

pub(super) fn identity(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|found| (found.dev(), found.ino()))
}

fn is_beneath(source: &Path, allowed: &[PathBuf]) -> bool {
    allowed.iter().flat_map(|root| root.canonicalize()).any(|root| source.starts_with(root))
}

/// Each at its own path. Those of a spare disk may be missing.
fn own_folders(bounds: &Bounds, launch: &Launch) -> Result<Vec<Mount>, String> {
    let (id, user, top) = (launch.container, launch.user.as_str(), Path::new(""));
    let local = [
        (layout::application(top, user, id.application()), true),
        (layout::user(top, user).join(layout::CACHE), false),
        (layout::CACHE.into(), false),
    ];
    // A cached resource may lie on a disk that has filled up since.
    let is_linked =
        |root: &&PathBuf| launch.links.iter().any(|(_, target)| target.starts_with(root));
    let of_links = bounds.local_dirs.iter().filter(is_linked).map(PathBuf::as_path);
    let roots = launch.local_dirs.iter().chain([&launch.home.local_dir]).map(PathBuf::as_path);
    let local_folders =
        roots.chain(of_links).flat_map(|root| local.iter().map(move |it| (root, it)));
    let logs = (layout::container_logs(top, id), true);
    let log_dirs = launch.log_dirs.iter().chain([&launch.home.log_dir]);

    let mut mounts = Vec::<Mount>::new();
    for (root, (folder, is_writable)) in
        local_folders.chain(log_dirs.map(|it| (it.as_path(), &logs)))
    {
        let target = root.join(folder);
        let (Ok(root), Ok(source)) = (root.canonicalize(), target.canonicalize()) else { continue };
        if source != root.join(folder) {
            return Err(format!("{} leads through a link", target.display()));
        }
        if mounts.iter().all(|earlier| earlier.target != target) {
            mounts.push(Mount { source, target, is_writable: *is_writable, propagation: None });
        }
    }
    Ok(mounts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_with_a_link_anywhere_in_its_path_is_not_opened() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path().canonicalize().unwrap();
        std::os::unix::fs::symlink("/", folder.join("door")).unwrap();
        assert!(open(&folder).is_ok());
        assert!(open(&folder.join("door")).is_err() && open(&folder.join("door/etc")).is_err());
    }

    #[test]
    fn a_mount_reads_as_in_hadoop_and_its_paths_stay_paths() {
        let option = |text| Mount::parse(text).map(|mount| mount.option(&mount.source));
        let plain = r#"--mount=type=bind,"source=/a","target=/b""#;
        assert_eq!(option("/a:/b").unwrap(), plain);
        assert_eq!(
            option("/a:/b:ro+rslave").unwrap(),
            format!(r#"{plain},"bind-propagation=rslave",readonly"#)
        );
        assert!(option(r#"/a:/b",source=/"#).unwrap().ends_with(r#""target=/b"",source=/""#));
        for text in ["/a", ":/b", "/a:b", "/a:/b:z", "/a:/b:ro+", "/a:/b:ro:ro"] {
            assert_eq!(option(text), None, "{text}");
        }
    }
}
