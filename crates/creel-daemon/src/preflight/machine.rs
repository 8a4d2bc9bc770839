//! Whether this machine can run a node with these settings. Each fault comes with its cure.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use creel_containers::enforce::{Enforcer, EnforcerConfig};
use creel_containers::{ContainersConfig, launch_trial};
use creel_model::events::enforcement::MemoryMode;
use creel_model::settings::Host;
use creel_model::settings::keys::{containers, daemon, enforcement, worker};
use creel_model::{Events, Settings};
use creel_net::Listener;
use creel_shuffle::node_local::NodeLocalConfig;
use creel_shuffle::worker::WorkerConfig;
use creel_yarn::node::NodeConfig;
use rustix::fs::Access;
use serde::Serialize;

use super::{class_paths, file_systems, login, shuffle_tls, trust, web_port};
use crate::admin::{self, Request};
use crate::listeners::{Listeners, interface, web_address};
use crate::status::Status;
use crate::{Roles, privileges};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    /// The node starts, but does less than it could.
    Warning,
    Error,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub outcome: Outcome,
    pub detail: String,
}

struct Inspection<'a> {
    settings: &'a Settings,
    /// A node that is running in this folder holds its own ports.
    is_running: bool,
    chosen: Option<Listeners>,
    findings: Vec<Finding>,
}

/// With `launch`, one real container runs too.
pub fn inspect(settings: &Settings, dir: &Path, roles: Roles, launch: bool) -> Vec<Finding> {
    let mut settings = settings.clone();
    let account = privileges::account(&mut settings, roles.containers);
    let settings = &settings;
    let is_running =
        admin::ask::<Status>(dir, &Request::Status).is_ok_and(|it| !it.nodes.is_empty());
    let mut inspection = Inspection { settings, is_running, chosen: None, findings: Vec::new() };
    match Listeners::open(dir) {
        Ok(chosen) => inspection.chosen = Some(chosen),
        Err(error) => inspection.note("folder", Err(error)),
    }
    let daemon = account.as_ref().ok().cloned();
    let trusted = account.and_then(|account| {
        let name =
            account.as_ref().map_or_else(creel_linux::user::own_name, |user| user.name.clone());
        inspection.note("user", Ok(format!("the daemon runs as {name}")));
        trust::inspect(settings, dir, roles, account.as_ref())
    });
    match trusted {
        Ok(findings) => inspection.findings.extend(findings),
        Err(error) => inspection.note("user", Err(error)),
    }
    // Neither a container nor a login must run on settings that root has just refused.
    let is_trusted = inspection.findings.iter().all(|it| it.outcome != Outcome::Error);
    let launch = launch && is_trusted;
    if let Some(account) = daemon.filter(|_| is_trusted) {
        let account = account.as_ref();
        if roles.containers {
            if let Some(outcome) = login::inspect(settings, account).transpose() {
                inspection.note(login::CHECK, outcome);
            }
            inspection.findings.extend(web_port::inspect(settings, account));
            match file_systems::inspect(settings, account, launch) {
                Ok(findings) => inspection.findings.extend(findings),
                Err(error) => inspection.note("files", Err(error)),
            }
        }
        inspection.findings.extend(shuffle_tls::inspect(settings, dir, roles, account));
    }
    inspection.folder(dir, "--dir", Outcome::Error);
    if roles.containers
        && let Err(error) = inspection.containers(launch)
    {
        inspection.note("containers", Err(error));
    }
    if roles.shuffle
        && let Err(error) = inspection.shuffle(dir, !roles.containers)
    {
        inspection.note("shuffle", Err(error));
    }
    inspection.findings
}

impl Inspection<'_> {
    fn add(&mut self, check: &'static str, outcome: Outcome, detail: String) {
        self.findings.push(Finding { check, outcome, detail });
    }

    fn note(&mut self, check: &'static str, result: Result<String>) {
        match result {
            Ok(detail) => self.add(check, Outcome::Ok, detail),
            Err(error) => self.add(check, Outcome::Error, format!("{error:#}")),
        }
    }

    fn containers(&mut self, launch: bool) -> Result<()> {
        let settings = self.settings;
        let config = ContainersConfig::from_settings(settings)?;
        if let Some(warning) = NodeConfig::from_settings(settings)?.warning() {
            self.add("acl", Outcome::Warning, warning);
        }
        for (key, folders) in
            [(containers::LOCAL_DIRS, &config.local_dirs), (containers::LOG_DIRS, &config.log_dirs)]
        {
            folders.iter().for_each(|folder| self.folder(folder, key.key(), Outcome::Warning));
        }
        let rpc_address = (daemon::ADDRESS.key(), settings.get(&daemon::ADDRESS)?.or_port(0));
        for (key, (host, port)) in [rpc_address, web_address(settings)?] {
            self.port(key, &interface(settings, &host)?, port);
        }

        let host = interface(settings, &settings.get(&daemon::ADDRESS)?.host)?;
        for service in NodeLocalConfig::from_settings(settings)?.services {
            self.port(&format!("creel.aux-services.{}.port", service.name), &host, service.port);
        }

        for complaint in class_paths::unset_variables(settings, &config)? {
            self.add("classpath", Outcome::Warning, complaint);
        }
        self.banned_users()?;

        let name = format!("check-{}", std::process::id());
        let enforcer =
            Enforcer::new(EnforcerConfig::from_settings(settings, &name, 1)?, Events::discard())?;
        self.enforcement(&enforcer);
        if launch {
            self.note("launch", launch_trial(config, &enforcer).map_err(|why| anyhow!(why)));
        }
        enforcer.shutdown();
        Ok(())
    }

    /// A misspelt name bans nobody. It cannot be refused, since lists name accounts of other machines.
    fn banned_users(&mut self) -> Result<()> {
        let banned = self.settings.get(&containers::BANNED_USERS)?;
        for usual in Settings::default().get(&containers::BANNED_USERS)? {
            let is_near = |name: &&String| {
                strsim::osa_distance(name, &usual) == 1
                    || name.split([' ', ';']).any(|word| word == usual)
            };
            if let Some(name) = banned.iter().find(is_near).filter(|_| !banned.contains(&usual)) {
                let source = self.settings.source(containers::BANNED_USERS.key());
                let detail = format!(
                    "banned.users ({source}) names {name:?}, so {usual} is not banned; did you mean {usual}?"
                );
                self.add("user", Outcome::Warning, detail);
            }
        }
        Ok(())
    }

    fn enforcement(&mut self, enforcer: &Enforcer) {
        let status = enforcer.status();
        let features = status.kernel_features;
        let features = [
            ("pidfd", features.pidfd),
            ("clone3", features.clone3),
            ("pressure files", features.pressure),
        ]
        .map(|(name, present)| format!("{} {name}", if present { "with" } else { "without" }));
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        self.add("kernel", Outcome::Ok, format!("Linux {release}, {}", features.join(", ")));
        for (controller, version) in [("memory", status.memory_cgroup), ("cpu", status.cpu_cgroup)]
        {
            if let Some(version) = version {
                self.add(
                    "cgroups",
                    Outcome::Ok,
                    format!("{controller} is on cgroup {version:?}").to_lowercase(),
                );
            }
        }
        status.unenforced.into_iter().for_each(|gap| self.add("cgroups", Outcome::Warning, gap));
        if status.memory_mode == MemoryMode::Strict
            && !self.settings.is_set(&enforcement::MEMORY_MODE)
            && !self.java_enforced_memory()
        {
            let detail = "with these settings the Java NodeManager enforced no memory limit, and creel does, so \
                          jobs that passed there may be killed; set creel.memory.mode=observe first, to see whom";
            self.add("memory", Outcome::Warning, detail.into());
        }
    }

    /// `ContainersMonitorImpl` leaves memory to cgroups unless told not to, even if they are off.
    fn java_enforced_memory(&self) -> bool {
        let value = |key| {
            let text = self.settings.resolved(&format!("yarn.nodemanager.{key}")).ok().flatten();
            text.unwrap_or_default().trim().to_lowercase()
        };
        let has_cgroups = value("resource.memory.enabled") == "true"
            && value("container-executor.class").ends_with("linuxcontainerexecutor");
        has_cgroups || value("resource.memory.enforced") == "false"
    }

    fn shuffle(&mut self, dir: &Path, is_only_role: bool) -> Result<()> {
        let config = WorkerConfig::from_settings(self.settings, dir)?;
        for entry in self.settings.get(&worker::STORAGE_DIRS)? {
            let folder = PathBuf::from(entry.split(':').next().unwrap_or_default());
            self.folder(&folder, worker::STORAGE_DIRS.key(), Outcome::Warning);
        }
        for (name, &port) in config.ports.named() {
            self.port(&format!("celeborn.worker.{name}.port"), &config.bind_host, port);
        }
        // A default that is taken gives way to a free port.
        if is_only_role && self.settings.is_set(&daemon::WORKER_WEB_PORT) {
            let host = self.settings.get(&daemon::WORKER_WEB_HOST)?.map(|it| it.0);
            let host = host.filter(|it| it != Host::THIS_MACHINE);
            let port = self.settings.get(&daemon::WORKER_WEB_PORT)?;
            self.port(daemon::WORKER_WEB_PORT.key(), &host.unwrap_or(config.bind_host), port);
        }
        Ok(())
    }

    /// Creates nothing: a missing folder is judged by the nearest one that exists.
    fn folder(&mut self, folder: &Path, key: &str, if_bad: Outcome) {
        let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
        let writable = match nearest.is_dir() {
            true => rustix::fs::access(nearest, Access::WRITE_OK | Access::EXEC_OK)
                .map_err(io::Error::from),
            false => Err(io::ErrorKind::NotADirectory.into()),
        };
        match writable {
            Ok(()) => {
                self.add("folder", Outcome::Ok, format!("{} can be written", folder.display()))
            }
            Err(error) => {
                let (folder, nearest) = (folder.display(), nearest.display());
                let cure = format!("make it a folder that this user can write, or change {key}");
                self.add(
                    "folder",
                    if_bad,
                    format!("{folder} cannot be written ({nearest}: {error}); {cure}"),
                );
            }
        }
    }

    fn port(&mut self, key: &str, host: &str, port: u16) {
        let port = self.chosen.as_ref().and_then(|it| it.remembered(key, port)).unwrap_or(port);
        let (listened, host) = (Listener::bind((host, port)), Host(host.to_owned()));
        let result = match listened {
            Ok(_) if port == 0 => Ok(format!("{host} has a free port for {key}")),
            Ok(_) => Ok(format!("{host}:{port} is free")),
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                Err(anyhow!("cannot listen on {host}:{port}: {error}; change {key}"))
            }
            Err(_) if self.is_running => {
                Ok(format!("{host}:{port} is in use, as it is while this node runs"))
            }
            Err(_) => Err(anyhow!(
                "{host}:{port} is in use; stop the daemon that holds it, or change {key}"
            )),
        };
        self.note("port", result);
    }
}
