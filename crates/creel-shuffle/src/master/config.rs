use std::time::Duration;

use creel_model::settings::Setting;
use creel_model::settings::keys::master as keys;
use creel_model::{SettingError, Settings};
use regex_lite::Regex;

use super::estimate::EstimateRules;
use super::group::{GroupConfig, Seat};
use super::policy::{Gradient, Policy};
use super::quota::QuotaRules;
use super::rejection::Rejection;
use super::rulebook::LiveRulebook;
use super::slots::SlotRules;
use super::workers::ExclusionRules;
use crate::control::{Admission, Security, Topology, checked, positive, with_machine_name};
use crate::transport::Transport;

type Result<T> = std::result::Result<T, SettingError>;

#[derive(Clone, Debug)]
pub struct MasterConfig {
    /// Where the caller binds the listeners.
    pub host: String,
    pub port: u16,
    pub internal_port: Option<u16>,
    pub group: Option<GroupConfig>,
    pub(super) leaves_group: bool,
    pub(super) rulebook: LiveRulebook,
    pub(super) authenticate: bool,
    pub(super) transport: Transport,
    pub(super) admission: Admission,
    pub(super) topology: Topology,
    pub(super) allowed_hosts: Option<Regex>,
    pub(super) denied_hosts: Option<Regex>,
    pub(super) worker_timeout: Duration,
    pub(super) application_timeout: Duration,
    pub(super) exclusion: ExclusionRules,
    pub(super) slots: SlotRules,
    pub(super) estimate: EstimateRules,
    pub(super) quota: QuotaRules,
}

impl MasterConfig {
    pub fn from_settings(settings: &Settings) -> Result<Self> {
        let security = Security::from_settings(settings)?;
        let group = GroupConfig::from_settings(settings, security.internal_port)?;
        let own = group.as_ref().map(|group| group.own.clone());
        let own = own.unwrap_or(Seat {
            host: with_machine_name(&settings.get(&keys::HOST)?.0),
            port: settings.get(&keys::PORT)?,
            internal_port: security.internal_port.then_some(settings.get(&keys::INTERNAL_PORT)?),
            ..Seat::default()
        });
        Ok(Self {
            host: own.host,
            port: own.port,
            internal_port: own.internal_port,
            group,
            leaves_group: settings.get(&keys::LEAVES_GROUP)?,
            rulebook: LiveRulebook::from_settings(settings)?,
            authenticate: security.authenticate,
            transport: security.transport,
            admission: Admission::from_settings(settings)?,
            topology: Topology::from_settings(settings)?,
            allowed_hosts: host_pattern(settings, &keys::ALLOWED_HOSTS)?,
            denied_hosts: host_pattern(settings, &keys::DENIED_HOSTS)?,
            worker_timeout: positive(settings, &keys::WORKER_TIMEOUT)?,
            application_timeout: positive(settings, &keys::APPLICATION_TIMEOUT)?,
            exclusion: ExclusionRules {
                unhealthy_disk_ratio: not_negative(settings, &keys::UNHEALTHY_DISK_RATIO)?,
                overloaded_ratio: not_negative(settings, &keys::OVERLOADED_RATIO)?,
            },
            slots: SlotRules {
                policy: policy(settings)?,
                timing_half_life: positive(settings, &keys::TIMING_HALF_LIFE)?,
                max_workers: settings.get(&keys::MAX_WORKERS)? as usize,
                min_workers: settings.get(&keys::MIN_WORKERS)? as usize,
                spare_workers: settings.get(&keys::SPARE_WORKERS)? as usize,
            },
            estimate: EstimateRules {
                initial: settings.get(&keys::ESTIMATE_INITIAL_SIZE)?,
                min: settings.get(&keys::ESTIMATE_MIN_SIZE)?,
                max: settings.get(&keys::ESTIMATE_MAX_SIZE)?,
                delay: settings.get(&keys::ESTIMATE_DELAY)?,
                interval: positive(settings, &keys::ESTIMATE_INTERVAL)?,
            },
            quota: QuotaRules {
                interrupts: settings.get(&keys::QUOTA_INTERRUPTS)?,
                interval: positive(settings, &keys::QUOTA_INTERVAL)?,
            },
        })
    }

    /// Whether a worker on `host` may register.
    pub(super) fn check_host(&self, host: &str) -> std::result::Result<(), Rejection> {
        if self.allowed_hosts.as_ref().is_some_and(|allowed| !allowed.is_match(host)) {
            Err(Rejection::HostNotAllowed(host.to_owned()))
        } else if self.denied_hosts.as_ref().is_some_and(|denied| denied.is_match(host)) {
            Err(Rejection::HostDenied(host.to_owned()))
        } else {
            Ok(())
        }
    }
}

fn policy(settings: &Settings) -> Result<Policy> {
    match settings.get(&keys::POLICY)?.to_ascii_uppercase().as_str() {
        "PROPORTIONAL" => Ok(Policy::Proportional),
        "ROUNDROBIN" => Ok(Policy::RoundRobin),
        "LOADAWARE" => Ok(Policy::Gradient(Gradient {
            groups: positive(settings, &keys::DISK_GROUPS)? as usize,
            step: not_negative(settings, &keys::DISK_GROUP_GRADIENT)?,
            flush_weight: not_negative(settings, &keys::FLUSH_TIME_WEIGHT)?,
            fetch_weight: not_negative(settings, &keys::FETCH_TIME_WEIGHT)?,
            active_slots_weight: not_negative(settings, &keys::ACTIVE_SLOTS_WEIGHT)?,
        })),
        _ => {
            Err(settings.invalid(&keys::POLICY, "it must be PROPORTIONAL, LOADAWARE or ROUNDROBIN"))
        }
    }
}

fn host_pattern(settings: &Settings, setting: &Setting<Option<String>>) -> Result<Option<Regex>> {
    let whole_host = settings.get(setting)?.map(|pattern| Regex::new(&format!("^(?:{pattern})$")));
    whole_host.transpose().map_err(|error| settings.invalid(setting, error))
}

fn not_negative(settings: &Settings, setting: &Setting<f64>) -> Result<f64> {
    checked(settings, setting, |value| *value >= 0.0, "it must not be negative")
}
