//! Finds the hierarchy that serves each controller, and this process's place in it.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::{Controller, Folder, Version};
use crate::kernel_file;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Hierarchy {
    pub(super) version: Version,
    /// Empty on v2, where each cgroup lists its own.
    controllers: Vec<Controller>,
    pub(super) mount_point: PathBuf,
    /// The cgroup that the mount point shows. In a container it is often not the root.
    mount_root: PathBuf,
    /// This process's cgroup, relative to the mount point.
    pub(crate) own: PathBuf,
}

impl Hierarchy {
    pub(super) fn own_folder(&self) -> Folder {
        self.folder(self.mount_point.join(&self.own).components().collect())
    }

    /// Where a cgroup is: from the hierarchy's root if `cgroup` is absolute, else from our own.
    pub(super) fn locate(&self, cgroup: &Path) -> Option<PathBuf> {
        if cgroup.is_relative() {
            return Some(self.mount_point.join(&self.own).join(cgroup));
        }
        Some(self.mount_point.join(cgroup.strip_prefix(&self.mount_root).ok()?))
    }

    /// Each v1 hierarchy makes a launch slower, and blkio is worth that only if it has weights.
    fn is_of_use(&self) -> bool {
        // BFQ's own weight is not shown at the root, but its counters are.
        let signs = ["blkio.weight", "blkio.bfq.io_serviced"];
        self.controllers != [Controller::Io]
            || signs.iter().any(|file| self.mount_point.join(file).exists())
    }

    pub(super) fn folder(&self, path: PathBuf) -> Folder {
        let controllers = match self.version {
            Version::V1 => self.controllers.clone(),
            Version::V2 => Controller::among(
                &kernel_file::read(path.join("cgroup.controllers")).unwrap_or_default(),
            ),
        };
        Folder { path, version: self.version, controllers }
    }
}

/// Read once, because on v2 this process later moves itself.
pub(super) fn hierarchies() -> &'static [Hierarchy] {
    static AT_START: LazyLock<Vec<Hierarchy>> = LazyLock::new(|| {
        let read = |path| kernel_file::read(path).unwrap_or_default();
        let mut found = parse(&read("/proc/self/cgroup"), &read("/proc/self/mountinfo"));
        found.retain(Hierarchy::is_of_use);
        found
    });
    &AT_START
}

pub(crate) fn parse(memberships: &str, mounts: &str) -> Vec<Hierarchy> {
    let mounted = |membership: &str| {
        let (_, membership) = membership.split_once(':')?;
        let (names, cgroup) = membership.split_once(':')?;
        // A later mount hides an earlier one at the same place.
        mounts.lines().rev().find_map(|mount| hierarchy_at(mount, names, Path::new(cgroup)))
    };
    memberships.lines().filter_map(mounted).collect()
}

/// The hierarchy with the controllers in `names`, if this line of `mountinfo` shows `cgroup` in it.
fn hierarchy_at(mount: &str, names: &str, cgroup: &Path) -> Option<Hierarchy> {
    let (place, file_system) = mount.split_once(" - ")?;
    let mut file_system = file_system.split(' ');
    let (kind, options) = (file_system.next()?, file_system.nth(1)?);
    let controllers = Controller::among(names);
    let version = match kind {
        "cgroup2" if names.is_empty() => Version::V2,
        "cgroup" if !controllers.is_empty() && Controller::among(options) == controllers => {
            Version::V1
        }
        _ => return None,
    };
    let mut place = place.split(' ').skip(3).map(kernel_file::unescape);
    let (mount_root, mount_point) = (place.next()?, place.next()?);
    // A cgroup outside our cgroup namespace shows as `/../…`, and cannot be reached.
    let own = cgroup.strip_prefix(&mount_root).ok().filter(|own| !own.starts_with(".."))?.into();
    Some(Hierarchy { version, controllers, mount_point, mount_root, own })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn own_folders(memberships: &str, mounts: &str) -> Vec<String> {
        let describe = |hierarchy: &Hierarchy| {
            let Hierarchy { version, controllers, .. } = hierarchy;
            format!("{version:?} {controllers:?} {}", hierarchy.own_folder().path.display())
        };
        parse(memberships, mounts).iter().map(describe).collect()
    }

    #[test]
    fn controllers_still_on_v1_are_found_beside_a_v2_mount() {
        let mounts = "\
            30 25 0:26 / /cg/unified rw shared:5 - cgroup2 cgroup2 rw,nsdelegate\n\
            31 25 0:27 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n\
            32 25 0:28 / /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n\
            33 25 0:29 / /cg/memory rw - cgroup cgroup rw,memory";
        let memberships = "4:memory:/a:b\n3:cpuset:/\n2:cpu,cpuacct:/\n1:name=systemd:/\n0::/c";
        let expected = [
            "V1 [Memory] /cg/memory/a:b",
            "V1 [Cpu, CpuAccounting] /cg/cpu,cpuacct",
            "V2 [] /cg/unified/c",
        ];
        assert_eq!(own_folders(memberships, mounts), expected);
    }

    #[test]
    fn a_mount_of_part_of_a_hierarchy_is_followed() {
        let mounts = "33 25 0:29 /docker/a\\134x2db /my\\040cg ro - cgroup cgroup rw,memory";
        assert_eq!(own_folders("4:memory:/docker/a\\x2db/job", mounts), ["V1 [Memory] /my cg/job"]);
        assert!(own_folders("4:memory:/elsewhere", mounts).is_empty());
    }

    #[test]
    fn a_cgroup_outside_the_namespace_is_not_used() {
        assert!(own_folders("0::/../other", "30 25 0:26 / /cg rw - cgroup2 none rw").is_empty());
    }
}
