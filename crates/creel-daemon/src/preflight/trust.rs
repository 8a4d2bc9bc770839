//! What root makes of files that other accounts can change, and of the folders that they name.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use creel_containers::ContainersConfig;
use creel_linux::authors::{self, user_name};
use creel_linux::files::custody::Place;
use creel_linux::hung_folders;
use creel_linux::user::User;
use creel_model::Settings;
use creel_model::settings::keys::containers::{
    ALLOW_ROOT, DAEMON_USER, HEALTH_SCRIPT_PATH, HEALTH_SCRIPTS, LOCAL_DIRS, LOG_DIRS,
};
use creel_model::settings::keys::master::TOPOLOGY_SCRIPT;
use creel_model::settings::keys::node::{ATTRIBUTES_SCRIPT, LABELS_SCRIPT};
use creel_model::settings::keys::worker::STORAGE_DIRS;
use creel_model::settings::{Author, Authors};

use super::cure;
use super::machine::{Finding, Outcome};
use crate::Roles;
use crate::node::storage_folders;

const CHECK: &str = "trust";

/// Fails if root must not go on, and logs what it will leave undone. `account` is the one that the
/// daemon is about to become.
pub fn admit(settings: &Settings, dir: &Path, roles: Roles, account: Option<&User>) -> Result<()> {
    let mut errors = Vec::new();
    for Finding { outcome, detail, .. } in inspect(settings, dir, roles, account)? {
        match outcome {
            Outcome::Ok => {}
            Outcome::Warning => tracing::warn!("{detail}"),
            Outcome::Error => errors.push(detail),
        }
    }
    ensure!(errors.is_empty(), "{}", errors.join("; and "));
    Ok(())
}

/// Changes nothing, and finds nothing unless this process is root.
pub fn inspect(
    settings: &Settings,
    dir: &Path,
    roles: Roles,
    account: Option<&User>,
) -> Result<Vec<Finding>> {
    if !rustix::process::geteuid().is_root() {
        return Ok(Vec::new());
    }
    let mut inspection = Inspection { settings, findings: Vec::new() };
    match account.filter(|account| account.uid != 0) {
        None => inspection.require_roots_files("the daemon would stay root")?,
        Some(_) if roles.containers && settings.get(&ALLOW_ROOT)? => {
            inspection.require_roots_files("containers may run as root")?;
        }
        Some(daemon) => {
            inspection.findings = files(settings);
            inspection.state_folder(dir, daemon)?;
            if roles.containers {
                inspection.container_folders(daemon)?;
            }
            if roles.shuffle {
                inspection.storage_folders(dir, daemon)?;
            }
        }
    }
    Ok(inspection.findings)
}

/// For a daemon that stays root. Its state folder holds scripts and records that say what it runs.
/// Call this once the folder exists, since anyone could still make a missing one in `/tmp`.
pub fn require_roots_state(dir: &Path) -> Result<()> {
    if !rustix::process::geteuid().is_root() {
        return Ok(());
    }
    for entry in dir
        .read_dir()?
        .flatten()
        .map(|entry| entry.path())
        .filter(|it| it.is_dir())
        .chain([dir.into()])
    {
        let authors = authors::of(&entry)?;
        ensure!(
            authors.is_root_alone(),
            "{} can change {}, and creel would run what is there as root; choose another --dir, or {}",
            cure::names(&authors),
            entry.display(),
            cure::commands(&authors)
        );
    }
    Ok(())
}

fn is_writable_by(user: &User, folder: &Metadata) -> bool {
    let write_bit = if user.is_in_group(folder.gid()) { 0o020 } else { 0o002 };
    folder.uid() == user.uid || folder.mode() & write_bit != 0
}

/// Each file that others can change, with what follows from that and the cure.
pub fn files(settings: &Settings) -> Vec<Finding> {
    let finding = |(file, authors): (PathBuf, Authors)| {
        let is_rules = file.extension().is_some_and(|it| it.eq_ignore_ascii_case("cfg"));
        let is_open = authors.distinct().contains(&Author::Anyone);
        let (outcome, consequence) = match (is_rules, is_open) {
            (true, true) => (Outcome::Error, "so it cannot hold the rules for users"),
            (true, false) => (Outcome::Warning, "so it can only narrow the rules for users"),
            (false, true) => (Outcome::Warning, "so a job could rewrite it"),
            (false, false) => (Outcome::Ok, "so it decides nothing that takes root"),
        };
        let (file, names, commands) =
            (file.display(), cure::names(&authors), cure::commands(&authors));
        let detail =
            format!("{names} can change {file}, {consequence}; to make it root's, {commands}");
        Finding { check: CHECK, outcome, detail }
    };
    others_files(settings).into_iter().map(finding).collect()
}

fn others_files(settings: &Settings) -> Vec<(PathBuf, Authors)> {
    settings.authorship().into_iter().flat_map(|it| it.files.clone()).collect()
}

struct Inspection<'a> {
    settings: &'a Settings,
    findings: Vec<Finding>,
}

impl Inspection<'_> {
    fn add(&mut self, outcome: Outcome, detail: String) {
        self.findings.push(Finding { check: CHECK, outcome, detail });
    }

    /// Where the daemon or its containers are root, whoever can change a setting or a script has
    /// root's rights.
    fn require_roots_files(&mut self, because: &str) -> Result<()> {
        let mut scripts = Vec::new();
        for key in [&TOPOLOGY_SCRIPT, &LABELS_SCRIPT, &ATTRIBUTES_SCRIPT] {
            scripts.extend(self.settings.get(key)?);
        }
        for name in self.settings.get(&HEALTH_SCRIPTS)? {
            scripts.extend(self.settings.get_for(&HEALTH_SCRIPT_PATH, &name)?);
        }
        let mut files = others_files(self.settings);
        // A bare name is looked up in `PATH`, which only root's files can have set.
        for script in scripts.into_iter().filter(|script| script.iter().count() > 1) {
            let authors = authors::of(&script)?;
            files.extend((!authors.is_root_alone()).then_some((script, authors)));
        }
        for (file, authors) in files {
            let (file, names, commands) =
                (file.display(), cure::names(&authors), cure::commands(&authors));
            let detail = format!(
                "{names} can change {file}, and {because}; {commands}, or run creel and its \
                 containers as other accounts"
            );
            self.add(Outcome::Error, detail);
        }
        Ok(())
    }

    /// Root gives the folder to the daemon, with the tokens of running jobs in it.
    fn state_folder(&mut self, dir: &Path, daemon: &User) -> Result<()> {
        if let Err(error) = Place::find(dir, daemon, &Authors::default())
            && error.kind() == io::ErrorKind::PermissionDenied
        {
            self.add(
                Outcome::Error,
                format!("cannot use {}: {error}; choose another --dir", dir.display()),
            );
        }
        let Some(authorship) = self.settings.authorship() else { return Ok(()) };
        let is_roots_choice =
            self.settings.get(&DAEMON_USER)? == authorship.by_root.get(&DAEMON_USER)?;
        if let Ok(found) = dir.metadata()
            && !is_roots_choice
            && ![0, daemon.uid].contains(&found.uid())
        {
            let (key, name, dir) = (DAEMON_USER.key(), &daemon.name, dir.display());
            let (source, owner) = (self.settings.source(key), user_name(found.uid()));
            let detail = format!(
                "{key} ({source}) is not root's choice, so {dir} is not taken from {owner}; \
                 start creel with -D {key}={name}"
            );
            self.add(Outcome::Error, detail);
        }
        Ok(())
    }

    fn container_folders(&mut self, daemon: &User) -> Result<()> {
        let config = ContainersConfig::from_settings(self.settings)?;
        let account = config.account(daemon.clone());
        for (key, folders) in [(LOCAL_DIRS, &config.local_dirs), (LOG_DIRS, &config.log_dirs)] {
            // The helper checks a folder again whenever it uses it.
            let folders = Vec::from_iter(folders.iter().filter(|it| !hung_folders::contains(it)));
            let verdicts =
                folders.iter().map(|folder| ((*folder).clone(), account.may_have(folder)));
            self.folders(key.key(), daemon, verdicts.collect());
            for held in folders.iter().filter_map(|folder| account.roots_own_in(folder)) {
                let (key, held) = (key.key(), held.display());
                let detail = format!(
                    "{key} ({}) names the folder of {held}, which is root's and would be emptied; \
                     move it away, or run `chown -R {} {held}`",
                    self.settings.source(key),
                    daemon.name
                );
                self.add(Outcome::Error, detail);
            }
        }
        Ok(())
    }

    fn storage_folders(&mut self, dir: &Path, daemon: &User) -> Result<()> {
        let verdict = |(folder, named_by): (PathBuf, Authors)| {
            // Root does not touch a folder that the daemon can already write.
            let is_roots_work = !named_by.is_root_alone()
                && !hung_folders::contains(&folder)
                && !folder.metadata().is_ok_and(|found| is_writable_by(daemon, &found));
            let place = is_roots_work.then(|| Place::find(&folder, daemon, &named_by).map(drop));
            (folder, place.unwrap_or(Ok(())))
        };
        let verdicts = storage_folders(self.settings, dir)?.into_iter().map(verdict);
        self.folders(STORAGE_DIRS.key(), daemon, verdicts.collect());
        Ok(())
    }

    /// A refused folder is only a warning, since its disk may not be mounted. It is an error if all
    /// are refused.
    fn folders(&mut self, key: &str, daemon: &User, verdicts: Vec<(PathBuf, io::Result<()>)>) {
        let is_refusal = |error: &&io::Error| error.kind() == io::ErrorKind::PermissionDenied;
        let refusals = verdicts.iter().filter_map(|(folder, verdict)| {
            Some((folder, verdict.as_ref().err().filter(is_refusal)?))
        });
        let refusals: Vec<_> = refusals.collect();
        let outcome =
            if refusals.len() == verdicts.len() { Outcome::Error } else { Outcome::Warning };
        let (source, names) = (self.settings.source(key), cure::names(&self.settings.authors(key)));
        for (folder, reason) in refusals {
            let name = &daemon.name;
            // An earlier daemon's shuffles may be in it.
            let is_in_use = key == STORAGE_DIRS.key() && folder.exists();
            let (give, folder) =
                (if is_in_use { "chown -R" } else { "install -d -o" }, folder.display());
            let detail = format!(
                "{names} can change {key} ({source}), so root does not give {folder} to {name}: \
                 {reason}; if it is meant for creel, run `{give} {name} {folder}`"
            );
            self.add(outcome, detail);
        }
    }
}
