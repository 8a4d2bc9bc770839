//! Which folders and names a request may mention, decided without I/O before anything is done.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::layout;
use crate::requests::Request;

#[derive(Serialize, Deserialize)]
pub struct Bounds {
    pub local_dirs: Vec<PathBuf>,
    pub log_dirs: Vec<PathBuf>,
}

impl Bounds {
    pub fn check(&self, request: &Request) -> Result<(), Failure> {
        let user = match request {
            Request::Launch(launch) => {
                let home = &launch.home;
                require_among(launch.local_dirs.iter().chain([&home.local_dir]), &self.local_dirs)?;
                require_among(launch.log_dirs.iter().chain([&home.log_dir]), &self.log_dirs)?;
                for (name, _) in &launch.links {
                    layout::link(name)?;
                }
                &launch.user
            }
            Request::Localize { user, local_dirs, .. } => {
                require_among(local_dirs, &self.local_dirs)?;
                user
            }
            Request::TrimLogs { user, log_dir, .. }
            | Request::RemoveClosedLog { user, log_dir, .. }
            | Request::ShareLogs { user, log_dir, .. }
            | Request::NoteInLogs { user, log_dir, .. } => {
                require_among([log_dir], &self.log_dirs)?;
                user
            }
            Request::SignalGroup { user, .. }
            | Request::Kill { user, .. }
            | Request::FindWait { user, .. }
            | Request::OpenCounters { user, .. }
            | Request::Attach { user, .. }
            | Request::RemoveAttachSocket { user, .. }
            | Request::Hold { user, .. } => user,
            Request::MeasureIo { supervisors, .. } => {
                let mut users = supervisors.iter().map(|(user, _)| user);
                return users.try_for_each(|user| Ok(layout::check_user_name(user)?));
            }
            // These paths are reached only through `locate`.
            Request::Remove(_) | Request::Measure(_) => return Ok(()),
        };
        Ok(layout::check_user_name(user)?)
    }

    /// The innermost of the node's folders that `path` lies beneath, and the rest of the way.
    pub fn locate(&self, path: &Path) -> Result<(&Path, PathBuf), Failure> {
        let roots = self.local_dirs.iter().chain(&self.log_dirs).map(PathBuf::as_path);
        roots
            .filter_map(|root| Some((root, layout::confined(path.strip_prefix(root).ok()?)?)))
            .max_by_key(|(root, _)| root.as_os_str().len())
            .filter(|(_, relative)| relative.file_name().is_some())
            .ok_or_else(|| not_ours(path))
    }
}

fn require_among<'a>(
    asked: impl IntoIterator<Item = &'a PathBuf>,
    allowed: &[PathBuf],
) -> Result<(), Failure> {
    asked
        .into_iter()
        .find(|folder| !allowed.contains(folder))
        .map_or(Ok(()), |folder| Err(not_ours(folder)))
}

pub fn not_ours(path: &Path) -> Failure {
    Failure::node(format!("{} is not one of this node's folders", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Home, Launch};

    #[test]
    fn a_launch_may_link_only_beneath_its_working_folder() {
        let bounds = Bounds { local_dirs: vec!["/local".into()], log_dirs: vec!["/logs".into()] };
        let check = |name: &str| {
            bounds.check(&Request::Launch(Box::new(Launch {
                container: "container_1_0001_01_000001".parse().unwrap(),
                user: "alice".into(),
                home: Home { local_dir: "/local".into(), log_dir: "/logs".into() },
                local_dirs: Vec::new(),
                log_dirs: Vec::new(),
                script: String::new(),
                keep_script: false,
                tokens: Vec::new(),
                stores: Vec::new(),
                links: vec![(name.into(), "/local/filecache/1/a.jar".into())],
                placement: Default::default(),
                supervisor_placement: Default::default(),
                kill_grace: Default::default(),
                docker: None,
            })))
        };
        assert_eq!(check("./lib/a.jar").and(check("*")), Ok(()));
        for name in ["", ".", "../a.jar", "lib/../../a.jar", "/a.jar"] {
            assert!(check(name).unwrap_err().message.contains("escapes"), "{name}");
        }
    }
}
