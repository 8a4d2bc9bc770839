//! What the node is started with: its settings, read and checked once, and its dependencies.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use creel_fs::FileSystems;
use creel_helper::docker::DockerRules;
use creel_helper::{Bounds, DaemonAccount, HelperConfig, Switching, UserRules};
use creel_linux::user::User;
use creel_linux::{authors, kerberos};
use creel_machine::budget::Budget;
use creel_machine::disk_health::Policy;
use creel_model::auxiliary::AuxiliaryServices;
use creel_model::settings::keys::containers as keys;
use creel_model::settings::{Authors, Setting};
use creel_model::{ByteSize, Events, SettingError, Settings};

use crate::enforce::Enforcer;
use crate::health::{HealthConfig, SiteScript};
use crate::helper::Helper;
use crate::launch::{NodeAddress, Runtimes, ScriptRules};
use crate::localize::{Limits, LocalizerConfig};
use crate::logs::{LogAggregator, LogLimit};

/// A test write that takes longer marks its folder as hung.
const DISK_HUNG_AFTER: Duration = Duration::from_secs(60);
/// A container can write a gigabyte of logs in this time, so Hadoop's default of a minute is no limit.
const MAX_LOG_MONITOR_INTERVAL: Duration = Duration::from_secs(1);
const MIN_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Debug, Clone)]
pub struct ContainersConfig {
    pub local_dirs: Vec<PathBuf>,
    pub log_dirs: Vec<PathBuf>,
    /// The local and log dirs that root's own settings do not name, each with the accounts that
    /// named it.
    pub(crate) named_by_others: BTreeMap<PathBuf, Authors>,
    /// The names of the auxiliary services that the operator asked for.
    pub service_names: Vec<String>,
    /// The `creel` binary, which is run again as helper, supervisor and localizer.
    pub program: PathBuf,
    pub users: UserRules,
    pub(crate) krb5_config: Option<PathBuf>,
    pub(crate) script: ScriptRules,
    pub(crate) runtimes: Runtimes,
    docker: Option<DockerRules>,
    pub(crate) keep_script: bool,
    pub(crate) kill_grace: Duration,
    pub(crate) deletion_delay: Duration,
    pub(crate) stderr_tail: ByteSize,
    pub(crate) max_diagnostics: usize,
    pub(crate) localizer: LocalizerConfig,
    pub(crate) cache_target: ByteSize,
    pub(crate) cache_interval: Duration,
    pub(crate) log_retention: Duration,
    pub(crate) log_limit: Option<LogLimit>,
    pub(crate) disk_policy: Policy,
    pub(crate) health: HealthConfig,
}

/// What `Containers` works with.
#[derive(Clone)]
pub struct Dependencies {
    pub helper: Helper,
    pub enforcer: Enforcer,
    /// Without one, every container starts at once.
    pub budget: Option<Budget>,
    pub events: Events,
    /// A folder of its own, for the records that a restart needs.
    pub state_dir: PathBuf,
    pub node: NodeAddress,
    pub services: AuxiliaryServices,
    pub aggregator: Option<Arc<dyn LogAggregator>>,
}

impl ContainersConfig {
    pub fn from_settings(settings: &Settings) -> Result<Self, SettingError> {
        Ok(Self {
            local_dirs: folders(settings, &keys::LOCAL_DIRS)?,
            log_dirs: folders(settings, &keys::LOG_DIRS)?,
            named_by_others: named_by_others(settings)?,
            service_names: settings.get(&keys::AUX_SERVICES)?,
            // Unlike the file's name, this still leads to the running version after an upgrade.
            program: PathBuf::from("/proc/self/exe"),
            users: UserRules::from_settings(settings)?,
            krb5_config: kerberos::configuration_file(settings),
            script: script_rules(settings)?,
            runtimes: Runtimes::from_settings(settings)?,
            docker: DockerRules::from_settings(settings)?,
            keep_script: settings.get(&keys::KEEP_SCRIPT)?,
            kill_grace: settings.get(&keys::KILL_GRACE)?,
            deletion_delay: settings.get(&keys::DELETION_DELAY)?.0,
            stderr_tail: settings.get(&keys::STDERR_TAIL)?,
            max_diagnostics: settings.get(&keys::MAX_DIAGNOSTICS)?,
            localizer: localizer(settings)?,
            cache_target: ByteSize::mb(settings.get(&keys::CACHE_TARGET)?.0),
            cache_interval: settings.get(&keys::CACHE_INTERVAL)?.max(MIN_INTERVAL),
            log_retention: settings.get(&keys::LOG_RETENTION)?.0,
            log_limit: log_limit(settings)?,
            disk_policy: disk_policy(settings)?,
            health: HealthConfig {
                min_healthy_disks: settings.get(&keys::MIN_HEALTHY_DISKS)?,
                max_application_disk: settings.get(&keys::MAX_APPLICATION_DISK)?,
                disk_use_interval: settings.get(&keys::DISK_USE_INTERVAL)?.max(MIN_INTERVAL),
                scripts: health_scripts(settings)?,
                max_launch_failures: settings.get(&keys::MAX_LAUNCH_FAILURES)?.max(1),
                launch_pause: settings.get(&keys::LAUNCH_PAUSE)?,
            },
        })
    }

    /// With a `daemon` account, for a helper that is root and runs jobs as other users.
    pub fn helper(&self, daemon: Option<&User>) -> HelperConfig {
        let switching = |user: &User| Switching {
            daemon: self.account(user.clone()),
            rules: self.users.clone(),
        };
        let bounds =
            Bounds { local_dirs: self.local_dirs.clone(), log_dirs: self.log_dirs.clone() };
        HelperConfig {
            program: self.program.clone(),
            bounds,
            switching: daemon.map(switching),
            krb5_config: self.krb5_config.clone(),
            docker: self.docker.clone(),
        }
    }

    pub fn account(&self, daemon: User) -> DaemonAccount {
        DaemonAccount { user: daemon, named_by_others: self.named_by_others.clone() }
    }

    /// Whether the node gives every container a value for this variable.
    pub fn passes_on(&self, name: &str) -> bool {
        let ScriptRules { whitelist, node_environment, admin_environment, .. } = &self.script;
        let is_set = node_environment.get(name).is_some_and(|value| !value.is_empty());
        admin_environment.contains_key(name) || (is_set && whitelist.iter().any(|it| it == name))
    }
}

fn named_by_others(settings: &Settings) -> Result<BTreeMap<PathBuf, Authors>, SettingError> {
    let mut named = BTreeMap::new();
    let Some(authorship) = settings.authorship() else { return Ok(named) };
    for key in [&keys::LOCAL_DIRS, &keys::LOG_DIRS] {
        // Root's own value may refer to what only the others' files define.
        let by_root = folders(&authorship.by_root, key).unwrap_or_default();
        let others = folders(settings, key)?.into_iter().filter(|folder| !by_root.contains(folder));
        named.extend(others.map(|folder| (folder, settings.authors(key.key()))));
    }
    Ok(named)
}

fn folders(settings: &Settings, key: &Setting<Vec<PathBuf>>) -> Result<Vec<PathBuf>, SettingError> {
    let mut folders = Vec::new();
    for given in settings.get(key)? {
        let folder: PathBuf = std::path::absolute(&given)
            .map_err(|error| settings.invalid(key, error))?
            .components()
            .collect();
        if folder.to_str().is_none_or(|text| text.contains(['"', '$', '`', '\\'])) {
            return Err(
                settings.invalid(key, format!("a launch script cannot name the folder {folder:?}"))
            );
        }
        if !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    if folders.is_empty() {
        Err(settings.invalid(key, "it must name a folder"))
    } else {
        Ok(folders)
    }
}

fn script_rules(settings: &Settings) -> Result<ScriptRules, SettingError> {
    let pairs = settings.get(&keys::ADMIN_ENV)?;
    let pairs = pairs.iter().filter_map(|pair| pair.split_once('='));
    let mut admin_environment: BTreeMap<_, _> =
        pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    let prefix = keys::ADMIN_VARIABLE.key().trim_end_matches('*');
    for name in settings.keys().filter_map(|key| key.strip_prefix(prefix)) {
        admin_environment.insert(
            name.to_owned(),
            settings.get_for(&keys::ADMIN_VARIABLE, name)?.unwrap_or_default(),
        );
    }
    let named_by = settings.authors_of_variable("JAVA_HOME");
    let java = settings
        .environment()
        .get("JAVA_HOME")
        .and_then(|home| java_version(Path::new(home), &named_by));
    Ok(ScriptRules {
        node_environment: settings.environment().clone(),
        whitelist: settings.get(&keys::ENV_WHITELIST)?,
        admin_environment,
        forced_path: settings.get(&keys::FORCED_PATH)?,
        home: settings.get(&keys::USER_HOME)?,
        least_retry_interval: settings.get(&keys::LEAST_RETRY_INTERVAL)?,
        add_opens: settings
            .get(&keys::ADD_OPENS)?
            .unwrap_or(java.is_some_and(|version| version >= 17)),
    })
}

/// The first number of the version, which is 1 up to Java 8.
fn java_version(home: &Path, named_by: &Authors) -> Option<u32> {
    const MAX_BYTES: u64 = 1 << 20;
    let (file, _) = authors::open(&home.join("release"), named_by).ok()?;
    let release = io::read_to_string(file.take(MAX_BYTES)).ok()?;
    let version = release.lines().find_map(|line| line.strip_prefix("JAVA_VERSION=\""))?;
    version.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

fn localizer(settings: &Settings) -> Result<LocalizerConfig, SettingError> {
    let limits = Limits {
        bytes: settings.get(&keys::MAX_RESOURCE_SIZE)?.0,
        entries: settings.get(&keys::MAX_RESOURCE_ENTRIES)?,
    };
    Ok(LocalizerConfig {
        threads: settings.get(&keys::FETCH_THREADS)?.max(1),
        limits,
        file_systems: FileSystems::from_settings(settings)?,
    })
}

fn log_limit(settings: &Settings) -> Result<Option<LogLimit>, SettingError> {
    let limit = LogLimit {
        interval: settings
            .get(&keys::LOG_MONITOR_INTERVAL)?
            .clamp(MIN_INTERVAL, MAX_LOG_MONITOR_INTERVAL),
        per_folder: settings.get(&keys::LOG_FOLDER_LIMIT)?,
        total: settings.get(&keys::LOG_TOTAL_LIMIT)?,
    };
    Ok(settings.get(&keys::LOG_MONITOR)?.then_some(limit))
}

fn disk_policy(settings: &Settings) -> Result<Policy, SettingError> {
    let (max_used_percent, min_free_mb) = match settings.get(&keys::DISK_CHECKS)? {
        true => (settings.get(&keys::DISK_FULL_PERCENT)?, settings.get(&keys::DISK_MIN_FREE)?.0),
        false => (100.0, 0),
    };
    Ok(Policy {
        interval: settings.get(&keys::DISK_INTERVAL)?,
        hung_after: DISK_HUNG_AFTER,
        max_used_percent,
        resume_used_percent: settings.get(&keys::DISK_RESUME_PERCENT)?.unwrap_or(max_used_percent),
        min_free: ByteSize::mb(min_free_mb),
    })
}

fn health_scripts(settings: &Settings) -> Result<Vec<SiteScript>, SettingError> {
    let (interval, timeout) =
        (settings.get(&keys::HEALTH_INTERVAL)?, settings.get(&keys::HEALTH_TIMEOUT)?);
    let mut scripts = Vec::new();
    for name in settings.get(&keys::HEALTH_SCRIPTS)? {
        if let Some(path) = settings.get_for(&keys::HEALTH_SCRIPT_PATH, &name)? {
            scripts.push(SiteScript {
                path,
                arguments: settings.get_for(&keys::HEALTH_SCRIPT_ARGUMENTS, &name)?,
                environment: settings.environment().clone(),
                interval: settings
                    .get_for(&keys::HEALTH_SCRIPT_INTERVAL, &name)?
                    .unwrap_or(interval)
                    .max(MIN_INTERVAL),
                timeout: settings.get_for(&keys::HEALTH_SCRIPT_TIMEOUT, &name)?.unwrap_or(timeout),
            });
        }
    }
    Ok(scripts)
}
