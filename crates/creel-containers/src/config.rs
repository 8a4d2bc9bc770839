//! The settings of this crate, read and checked once.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use creel_machine::disk_health::Policy;
use creel_model::settings::Setting;
use creel_model::settings::keys::containers as keys;
use creel_model::{ByteSize, SettingError, Settings};

use crate::hdfs::FileSystems;
use crate::health::HealthScript;
use crate::helper::UserRules;
use crate::launch::ScriptRules;
use crate::localize::{Limits, LocalizerConfig};
use crate::logs::LogLimit;

/// A test write that takes longer marks its folder as hung.
const DISK_HUNG_AFTER: Duration = Duration::from_secs(60);
/// A container can write a gigabyte of logs in this time, so Hadoop's default of a minute is no limit.
const MAX_LOG_MONITOR_INTERVAL: Duration = Duration::from_secs(1);
const MIN_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Debug, Clone)]
pub struct ContainersConfig {
    pub local_dirs: Vec<PathBuf>,
    pub log_dirs: Vec<PathBuf>,
    /// The names of the auxiliary services that the operator asked for.
    pub service_names: Vec<String>,
    /// The `creel` binary, which is run again as helper, supervisor and localizer.
    pub program: PathBuf,
    pub users: UserRules,
    pub(crate) script: ScriptRules,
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
    pub(crate) min_healthy_disks: f64,
    pub(crate) max_application_disk: Option<ByteSize>,
    pub(crate) disk_use_interval: Duration,
    pub(crate) health_scripts: Vec<HealthScript>,
    pub(crate) max_launch_failures: u32,
    pub(crate) launch_pause: Duration,
}

impl ContainersConfig {
    pub fn from_settings(settings: &Settings) -> Result<Self, SettingError> {
        Ok(Self {
            local_dirs: folders(settings, &keys::LOCAL_DIRS)?,
            log_dirs: folders(settings, &keys::LOG_DIRS)?,
            service_names: settings.get(&keys::AUX_SERVICES)?,
            // Unlike the file's name, this still leads to the running version after an upgrade.
            program: PathBuf::from("/proc/self/exe"),
            users: UserRules::from_settings(settings)?,
            script: script_rules(settings)?,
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
            min_healthy_disks: settings.get(&keys::MIN_HEALTHY_DISKS)?,
            max_application_disk: settings.get(&keys::MAX_APPLICATION_DISK)?,
            disk_use_interval: settings.get(&keys::DISK_USE_INTERVAL)?.max(MIN_INTERVAL),
            health_scripts: health_scripts(settings)?,
            max_launch_failures: settings.get(&keys::MAX_LAUNCH_FAILURES)?.max(1),
            launch_pause: settings.get(&keys::LAUNCH_PAUSE)?,
        })
    }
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
    let java =
        settings.environment().get("JAVA_HOME").and_then(|home| java_version(Path::new(home)));
    Ok(ScriptRules {
        node_environment: settings.environment().clone(),
        whitelist: settings.get(&keys::ENV_WHITELIST)?,
        admin_environment,
        forced_path: settings.get(&keys::FORCED_PATH)?,
        home: settings.get(&keys::USER_HOME)?,
        add_opens: settings
            .get(&keys::ADD_OPENS)?
            .unwrap_or(java.is_some_and(|version| version >= 17)),
    })
}

/// The first number of the version, which is 1 up to Java 8.
fn java_version(home: &Path) -> Option<u32> {
    let release = std::fs::read_to_string(home.join("release")).ok()?;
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

fn health_scripts(settings: &Settings) -> Result<Vec<HealthScript>, SettingError> {
    let (interval, timeout) =
        (settings.get(&keys::HEALTH_INTERVAL)?, settings.get(&keys::HEALTH_TIMEOUT)?);
    let mut scripts = Vec::new();
    for name in settings.get(&keys::HEALTH_SCRIPTS)? {
        if let Some(path) = settings.get_for(&keys::HEALTH_SCRIPT_PATH, &name)? {
            scripts.push(HealthScript {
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
