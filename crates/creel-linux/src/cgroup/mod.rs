//! Control groups. One [`Cgroup`] stands for a folder in each hierarchy that creel uses, so that
//! v1, v2 and mixed layouts look alike to callers.

mod cpu;
#[allow(unsafe_code)]
mod devices;
mod io_weight;
pub(crate) mod layout;
mod memory;
mod parent;
mod pids;
pub(crate) mod stalls;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use serde::{Deserialize, Serialize};

pub use self::cpu::{CpuGauge, CpuUse};
pub use self::memory::{MemoryAlarm, MemoryGauge, MemoryUse};
pub use self::parent::{Gap, Leaf, Parent, leave_inherited_leaf};
pub use self::pids::{ProcessCount, ProcessGauge};
use crate::error::{Context, if_present};
use crate::kernel_file;
use crate::process::ProcessId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Version {
    V1,
    V2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Controller {
    Memory,
    Cpu,
    /// CPU time on v1. Every v2 cgroup counts it without a controller.
    CpuAccounting,
    Pids,
    Io,
}

impl Controller {
    const ALL: [Self; 5] = [Self::Memory, Self::Cpu, Self::CpuAccounting, Self::Pids, Self::Io];

    /// Those named in a list that is separated by commas or spaces.
    fn among(list: &str) -> Vec<Self> {
        let list = list.replace("blkio", "io");
        let listed = |name: String| list.split([',', ' ', '\n']).any(|entry| entry == name);
        Self::ALL.into_iter().filter(|controller| listed(controller.to_string())).collect()
    }
}

impl fmt::Display for Controller {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Memory => "memory",
            Self::Cpu => "cpu",
            Self::CpuAccounting => "cpuacct",
            Self::Pids => "pids",
            Self::Io => "io",
        })
    }
}

/// A cgroup's folder in one hierarchy.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Folder {
    path: PathBuf,
    version: Version,
    controllers: Vec<Controller>,
}

impl Folder {
    fn write(&self, file: &str, value: impl fmt::Display) -> io::Result<()> {
        kernel_file::write(self.path.join(file), value)
    }

    fn keep(&self, file: &str) -> io::Result<kernel_file::KeptFile> {
        kernel_file::KeptFile::open(self.path.join(file))
    }

    /// The least number in `file`, here or further up.
    fn lowest_limit(&self, file: &str) -> Option<u64> {
        self.path.ancestors().filter_map(|path| kernel_file::number(path.join(file))).min()
    }

    /// On v2, a controller reaches only as far down as each level hands it on.
    fn hand_on_controllers(&self) -> io::Result<()> {
        if self.version == Version::V1 || self.controllers.is_empty() {
            return Ok(());
        }
        let words: Vec<_> = self.controllers.iter().map(|name| format!("+{name}")).collect();
        self.write("cgroup.subtree_control", words.join(" "))
    }
}

/// A cgroup, which need not exist yet. Where no hierarchy is usable it has no folders, and
/// whatever would change it does nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cgroup {
    folders: Vec<Folder>,
}

impl Cgroup {
    /// The cgroup that this process was started in.
    pub fn at_start() -> Self {
        Self { folders: layout::hierarchies().iter().map(layout::Hierarchy::own_folder).collect() }
    }

    /// The cgroup that [`Parent::open`] would use for this name.
    pub fn named(name: &Path) -> Self {
        let locate = |hierarchy: &layout::Hierarchy| {
            Some(Folder { path: hierarchy.locate(name)?, ..hierarchy.own_folder() })
        };
        Self { folders: layout::hierarchies().iter().filter_map(locate).collect() }
    }

    /// Whether this process may write to it, or to the nearest of its ancestors that exists.
    pub fn may_be_made(&self) -> bool {
        self.folder(Controller::Memory)
            .and_then(|folder| folder.path.ancestors().find(|it| it.exists()))
            .is_some_and(|it| rustix::fs::access(it, rustix::fs::Access::WRITE_OK).is_ok())
    }

    pub fn child(&self, name: &str) -> Self {
        let beneath = |folder: &Folder| Folder { path: folder.path.join(name), ..folder.clone() };
        Self { folders: self.folders.iter().map(beneath).collect() }
    }

    /// Which interface serves `controller` here, if any does.
    pub fn version(&self, controller: Controller) -> Option<Version> {
        self.folder(controller).map(|folder| folder.version)
    }

    /// Creates a cgroup for processes, unless it exists.
    pub fn create(&self) -> io::Result<()> {
        self.folders.iter().try_for_each(|folder| match fs::create_dir(&folder.path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            other => other.context("create", &folder.path),
        })
    }

    /// Creates a cgroup for other cgroups, unless it exists.
    pub fn create_branch(&self) -> io::Result<()> {
        self.create()?;
        if let Some(folder) = self.folder(Controller::Memory)
            && folder.version == Version::V1
        {
            // Before Linux 5.11, a v1 limit covers the cgroups beneath it only on request.
            if_present(folder.write("memory.use_hierarchy", 1))?;
        }
        self.folders.iter().try_for_each(Folder::hand_on_controllers)
    }

    /// Gives this cgroup and those beneath it to a user, who may then manage them without root.
    pub fn delegate_to(&self, uid: u32, gid: u32) -> io::Result<()> {
        for folder in self.subtree()? {
            let files = fs::read_dir(&folder).context("list", &folder)?.flatten();
            for path in files.map(|file| file.path()).chain([folder.clone()]) {
                let given = std::os::unix::fs::lchown(&path, Some(uid), Some(gid));
                if_present(given.context("change the owner of", path))?;
            }
        }
        Ok(())
    }

    pub fn child_names(&self) -> io::Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        for folder in &self.folders {
            let children = child_folders(&folder.path)?;
            names.extend(
                children.iter().filter_map(|path| Some(path.file_name()?.to_str()?.into())),
            );
        }
        Ok(names)
    }

    /// The processes in this cgroup and beneath it.
    pub fn pids(&self) -> io::Result<BTreeSet<i32>> {
        let mut pids = BTreeSet::new();
        for folder in self.subtree()? {
            // A cgroup beneath may vanish meanwhile, or be threaded and refuse the read.
            pids.extend(members(&folder).unwrap_or_default());
        }
        Ok(pids)
    }

    /// Has the kernel kill everything in it at once. False if it cannot: that takes a v2
    /// hierarchy and Linux 5.14.
    pub fn kill(&self) -> bool {
        self.unified().is_some_and(|folder| folder.write("cgroup.kill", 1).is_ok())
    }

    /// Removes it and the cgroups beneath it. Fails with `ResourceBusy` while one has a process.
    pub fn remove(&self) -> io::Result<()> {
        let mut outcome = Ok(());
        for folder in self.subtree()?.iter().rev() {
            let removed = if_present(fs::remove_dir(folder).context("remove", folder));
            outcome = outcome.and(removed.map(drop));
        }
        outcome
    }

    pub fn placement(&self) -> Placement {
        let v1 = self.folders.iter().filter(|folder| folder.version == Version::V1);
        Placement {
            v1: v1.map(|folder| folder.path.clone()).collect(),
            unified: self.unified().map(|folder| folder.path.clone()),
            account_process_limit: None,
        }
    }

    fn folder(&self, controller: Controller) -> Option<&Folder> {
        self.folders.iter().find(|folder| folder.controllers.contains(&controller))
    }

    fn unified(&self) -> Option<&Folder> {
        self.folders.iter().find(|folder| folder.version == Version::V2)
    }

    /// Its folders and all beneath them, parents first.
    fn subtree(&self) -> io::Result<Vec<PathBuf>> {
        let mut found: Vec<_> = self.folders.iter().map(|folder| folder.path.clone()).collect();
        let mut listed = 0;
        while let Some(folder) = found.get(listed) {
            listed += 1;
            found.extend(child_folders(folder)?);
        }
        Ok(found)
    }
}

fn child_folders(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = if_present(fs::read_dir(folder).context("list", folder))?;
    let entries = entries.into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    Ok(folders.map(|entry| entry.path()).collect())
}

fn members(folder: &Path) -> io::Result<Vec<i32>> {
    let list = kernel_file::read(folder.join("cgroup.procs"))?;
    Ok(list.lines().filter_map(|line| line.parse().ok()).collect())
}

/// The folders that a process joins to be in a cgroup, in a form that another process can be sent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub(crate) v1: Vec<PathBuf>,
    pub(crate) unified: Option<PathBuf>,
    /// In place of a pids cgroup: the kernel refuses the process a child or a thread once its
    /// account has this many on the machine. Root is exempt.
    pub account_process_limit: Option<u64>,
}

impl Placement {
    pub fn folders(&self) -> impl Iterator<Item = &Path> {
        self.v1.iter().chain(&self.unified).map(PathBuf::as_path)
    }

    pub fn is_v2_alone(&self) -> bool {
        self.v1.is_empty() && self.unified.is_some()
    }

    /// Moves a process and its descendants here, with the rules for devices that they were under.
    /// Needs root.
    pub fn take_over(&self, process: ProcessId) -> io::Result<()> {
        const MAX_ROUNDS: usize = 100;
        let cgroups = process.cgroups()?;
        let former = cgroups.lines().find_map(|line| line.strip_prefix("0::"));
        let former = former.and_then(|name| Cgroup::named(Path::new(name)).placement().unified);
        if let Some((from, to)) = former.zip(self.unified.as_ref()) {
            devices::copy_rules(&from, to)?;
        }
        let mut moved = BTreeSet::new();
        // One that is still outside can fork meanwhile.
        for _ in 0..MAX_ROUNDS {
            let mut family = [vec![process], process.descendants()].concat();
            family.retain(|member| moved.insert(*member));
            if family.is_empty() {
                return Ok(());
            }
            for member in family {
                let join =
                    |folder: &Path| kernel_file::write(folder.join("cgroup.procs"), member.pid);
                match self.folders().try_for_each(join) {
                    Err(error) if member.may_be_alive() => return Err(error),
                    _ => {}
                }
            }
        }
        Err(io::Error::other("it starts processes faster than they can be moved"))
    }

    /// Moves the calling process there.
    pub fn enter(&self) -> io::Result<()> {
        self.folders().try_for_each(|folder| kernel_file::write(folder.join("cgroup.procs"), 0))
    }
}
