//! The arguments that several commands share.

use std::path::{self, PathBuf};

use anyhow::{Context, Result};
use creel_daemon::Roles;
use creel_model::Settings;

#[derive(Clone, Debug, clap::Args)]
pub struct DirArg {
    /// creel's own folder [default: /var/lib/creel for root, else ~/.local/state/creel]
    #[arg(long, global = true, env = "CREEL_DIR", value_name = "DIR", hide_env_values = true)]
    dir: Option<std::ffi::OsString>,
}

impl DirArg {
    pub fn is_given(&self) -> bool {
        self.dir.as_ref().is_some_and(|dir| !dir.is_empty())
    }

    pub fn path(&self) -> Result<PathBuf> {
        let variable = |name| std::env::var_os(name).filter(|v| !v.is_empty()).map(PathBuf::from);
        if let Some(dir) = self.dir.as_ref().filter(|dir| !dir.is_empty()) {
            return Ok(path::absolute(dir)?);
        }
        if rustix::process::geteuid().is_root() {
            return Ok("/var/lib/creel".into());
        }
        let state = variable("XDG_STATE_HOME").or(variable("HOME").map(|h| h.join(".local/state")));
        Ok(state.context("HOME is not set, so name creel's folder with --dir")?.join("creel"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Role {
    Containers,
    Shuffle,
}

#[derive(Clone, Debug, clap::Args)]
pub struct RolesArg {
    /// [default: containers, and shuffle too when celeborn.master.endpoints is set]
    #[arg(long, value_delimiter = ',')]
    roles: Vec<Role>,
}

impl RolesArg {
    pub fn resolve(&self, settings: &Settings) -> Roles {
        if self.roles.is_empty() {
            let shuffle = settings.keys().any(|key| key == "celeborn.master.endpoints");
            return Roles { containers: true, shuffle };
        }
        Roles {
            containers: self.roles.contains(&Role::Containers),
            shuffle: self.roles.contains(&Role::Shuffle),
        }
    }
}
