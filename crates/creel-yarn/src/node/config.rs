//! The node's settings.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use creel_linux::{gssapi, kerberos, machine};
use creel_model::settings::keys::{node as keys, scheduler};
use creel_model::settings::{Address, FromSetting, Megabytes, Setting};
use creel_model::{ByteSize, Resources, SettingError, Settings};
use creel_wire::sasl::Qop;

use super::descriptors::Providers;
use super::sizing::OwnSize;
use crate::rpc::{KerberosLogin, Login};
use crate::security::{ServicePolicy, protection};
use crate::web::WebConfig;

const TRACKER_PORT: u16 = 8031;
const CLIENT_PORT: u16 = 8032;
const ADMIN_PORT: u16 = 8033;
/// What Hadoop assumes of a machine that it does not look at.
const UNDETECTED: Resources = Resources::new(8192, 8);
pub(super) const HADOOP_MINIMUM_MB: u64 = 1024;

#[derive(Clone, Debug)]
pub struct NodeConfig {
    pub(super) trackers: Vec<String>,
    /// In the order of `trackers`, or none if the node must not use them.
    pub(super) admins: Vec<String>,
    /// Where the ResourceManagers list the cluster's nodes.
    pub(super) client_addresses: Vec<String>,
    pub(super) retry_interval: Duration,
    /// How long containers outlast the loss of the ResourceManager, unless that is for ever.
    pub(super) max_wait: Option<Duration>,
    pub(super) work_preserving: bool,
    pub(crate) hadoop_version: String,
    pub(super) configured: Resources,
    pub(super) minimum: Resources,
    pub(super) providers: Providers,
    pub(super) collects_timelines: bool,
    /// Who the node is to the ResourceManager.
    pub(super) login: Login,
    /// What the container port offers.
    pub(super) protection: Vec<Qop>,
    pub(super) policy: Option<Arc<ServicePolicy>>,
    pub(crate) web: WebConfig,
}

impl NodeConfig {
    pub fn from_settings(settings: &Settings) -> Result<Self, SettingError> {
        let configured = Resources::new(memory_mb(settings)?, vcores(settings)?);
        let admins = settings.get(&keys::USE_ADMIN_PROTOCOL)?.then(|| admin_addresses(settings));
        Ok(Self {
            trackers: addresses(
                settings,
                &keys::TRACKER_ADDRESS,
                &keys::HA_TRACKER_ADDRESS,
                TRACKER_PORT,
            )?,
            admins: admins.transpose()?.unwrap_or_default(),
            client_addresses: known_client_addresses(settings),
            retry_interval: settings.get(&keys::RETRY_INTERVAL)?,
            max_wait: max_wait(settings)?,
            work_preserving: settings.get(&keys::WORK_PRESERVING)?,
            hadoop_version: settings.get(&keys::HADOOP_VERSION)?,
            configured,
            minimum: minimum(settings, configured)?,
            providers: Providers::from_settings(settings)?,
            collects_timelines: crate::timeline::is_asked_for(settings),
            login: login(settings, kerberos::node_keytab(settings)?.map(gssapi::Login::Keytab))?,
            protection: protection(settings)?,
            policy: ServicePolicy::from_settings(settings)?.map(Arc::new),
            web: WebConfig::from_settings(settings)?,
        })
    }

    /// What is valid, but can hardly be meant.
    pub fn warning(&self) -> Option<String> {
        self.policy.as_ref()?.warning()
    }

    /// The size that a node with this state folder starts with.
    pub fn size(&self, state_dir: &Path) -> Resources {
        OwnSize::load(state_dir, self.configured).map_or(self.configured, OwnSize::size)
    }
}

pub(super) fn admin_addresses(settings: &Settings) -> Result<Vec<String>, SettingError> {
    addresses(settings, &keys::ADMIN_ADDRESS, &keys::HA_ADMIN_ADDRESS, ADMIN_PORT)
}

pub(super) fn client_addresses(settings: &Settings) -> Result<Vec<String>, SettingError> {
    addresses(settings, &keys::CLIENT_ADDRESS, &keys::HA_CLIENT_ADDRESS, CLIENT_PORT)
}

/// A worker's files need not say how clients reach the ResourceManager. Hadoop's default is the
/// wildcard address, which would lead to this machine.
fn known_client_addresses(settings: &Settings) -> Vec<String> {
    let is_named = settings.is_set(&keys::CLIENT_ADDRESS) || settings.is_set(&keys::MANAGER_HOST);
    let is_known = is_named || settings.get(&keys::HA_ENABLED).unwrap_or(false);
    client_addresses(settings).ok().filter(|_| is_known).unwrap_or_default()
}

fn max_wait(settings: &Settings) -> Result<Option<Duration>, SettingError> {
    let is_overridden = !settings.get(&keys::NODE_MAX_WAIT)?.is_empty();
    let key = if is_overridden { &keys::NODE_MAX_WAIT } else { &keys::MAX_WAIT };
    match settings.get(key)?.as_str() {
        "-1" => Ok(None),
        time => Duration::from_setting(time).map(Some).map_err(|why| settings.invalid(key, why)),
    }
}

/// By Kerberos where there are `tickets`, and else by name.
pub(super) fn login(
    settings: &Settings,
    tickets: Option<gssapi::Login>,
) -> Result<Login, SettingError> {
    let user = hadoop_user(settings);
    let Some(tickets) = tickets else { return Ok(Login::User(user)) };
    Ok(Login::Kerberos(Arc::new(KerberosLogin::from_settings(settings, tickets, user)?)))
}

/// The name that Hadoop's own clients would give.
fn hadoop_user(settings: &Settings) -> String {
    let account = || creel_linux::user::User::by_uid(rustix::process::geteuid().as_raw()).ok()?;
    let named = settings.environment().get("HADOOP_USER_NAME").cloned();
    named.or_else(|| Some(account()?.name)).unwrap_or_else(|| "creel".to_owned())
}

/// One service's `host:port` on each ResourceManager.
fn addresses(
    settings: &Settings,
    single: &Setting<Address>,
    named: &Setting<Option<Address>>,
    port: u16,
) -> Result<Vec<String>, SettingError> {
    let spell =
        |address: Address| Address { port: address.port.or(Some(port)), ..address }.to_string();
    if !settings.get(&keys::HA_ENABLED)? {
        return Ok(vec![spell(settings.get(single)?)]);
    }
    let names = settings.get(&keys::HA_NAMES)?;
    if names.is_empty() {
        return Err(settings.invalid(&keys::HA_NAMES, "it must be set, since HA is enabled"));
    }
    let address_of = |name: &String| {
        let host = settings.get_for(&keys::HA_HOST, name)?;
        let address = settings
            .get_for(named, name)?
            .or(host.map(|host| Address { host: host.0, port: None }));
        let unset = || format!("{name} has no {}", keys::HA_HOST.key().replace('*', name));
        address.map(spell).ok_or_else(|| settings.invalid(&keys::HA_NAMES, unset()))
    };
    names.iter().map(address_of).collect()
}

fn memory_mb(settings: &Settings) -> Result<u64, SettingError> {
    let invalid = |problem: String| settings.invalid(&keys::MEMORY, problem);
    let given = settings.get(&keys::MEMORY)?;
    if given != "-1" {
        return Ok(Megabytes::from_setting(&given).map_err(|why| invalid(why.to_string()))?.0);
    }
    if !settings.get(&keys::DETECT_HARDWARE)? {
        return Ok(UNDETECTED.memory_mb);
    }
    let usable = machine::usable_memory_bytes();
    let usable =
        ByteSize(usable.map_err(|e| invalid(format!("it cannot be detected: {e}")))?).as_mb();
    let reserved = u64::try_from(settings.get(&keys::RESERVED_MEMORY_MB)?).unwrap_or(usable / 5);
    Ok(usable.saturating_sub(reserved))
}

#[expect(clippy::cast_possible_truncation, reason = "the cast saturates")]
fn vcores(settings: &Settings) -> Result<u32, SettingError> {
    match settings.get(&keys::VCORES)? {
        -1 if settings.get(&keys::DETECT_HARDWARE)? => {
            let vcores = f64::from(machine::cpus()) * settings.get(&keys::VCORES_PER_CPU)?;
            Ok((vcores.round() as u32).max(1))
        }
        -1 => Ok(UNDETECTED.vcores),
        given => given.try_into().map_err(|_| settings.invalid(&keys::VCORES, "it is not a count")),
    }
}

/// The minimum is the ResourceManager's setting, which a worker's files need not repeat. Where they
/// do not, a node configured below Hadoop's default is taken to know better.
fn minimum(settings: &Settings, configured: Resources) -> Result<Resources, SettingError> {
    let assumed = configured.memory_mb.clamp(1, HADOOP_MINIMUM_MB);
    let memory_mb = settings.get(&scheduler::MINIMUM_MEMORY)?.map_or(assumed, |given| given.0);
    let minimum = Resources::new(memory_mb, settings.get(&scheduler::MINIMUM_VCORES)?);
    let problem = format!("the node's {configured} are below the minimum allocation, {minimum}");
    if configured.memory_mb < minimum.memory_mb {
        Err(settings.invalid(&keys::MEMORY, problem))
    } else if configured.vcores < minimum.vcores {
        Err(settings.invalid(&keys::VCORES, problem))
    } else {
        Ok(minimum)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(pairs: &[(&str, &str)]) -> Result<NodeConfig, SettingError> {
        let with =
            |all: Settings, (key, value): &(&str, &str)| all.with(&format!("yarn.{key}"), value);
        NodeConfig::from_settings(&pairs.iter().fold(Settings::default(), with))
    }

    #[test]
    fn addresses_get_hadoops_ports() {
        let ha = [("resourcemanager.ha.enabled", "true"), ("resourcemanager.ha.rm-ids", "a")];
        for v6 in [
            &[("resourcemanager.hostname", "[::1]")][..],
            &[ha[0], ha[1], ("resourcemanager.hostname.a", "[::1]")],
        ] {
            assert_eq!(config(v6).unwrap().trackers, ["[::1]:8031"]);
        }
        let single = config(&[("resourcemanager.hostname", "rm")]).unwrap();
        assert_eq!([single.trackers, single.admins], [["rm:8031"], ["rm:8033"]]);

        let pair = [
            ("resourcemanager.ha.enabled", "true"),
            ("resourcemanager.ha.rm-ids", "a, b"),
            ("resourcemanager.hostname.a", "one"),
            ("resourcemanager.resource-tracker.address.b", "tracker:9"),
            ("resourcemanager.hostname.b", "two"),
        ];
        assert_eq!(config(&pair).unwrap().trackers, ["one:8031", "tracker:9"]);
        assert_eq!(config(&pair).unwrap().admins, ["one:8033", "two:8033"]);
        let problem = config(&pair[..3]).unwrap_err().problem;
        assert_eq!(problem, "b has no yarn.resourcemanager.hostname.b");
    }

    #[test]
    fn the_nodes_own_longest_wait_overrides_that_of_every_client() {
        let wait = |pairs| config(pairs).unwrap().max_wait;
        let keys = [
            ("resourcemanager.connect.max-wait.ms", "-1"),
            ("nodemanager.resourcemanager.connect.max-wait.ms", "60000"),
        ];
        assert_eq!(wait(&[]), Some(Duration::from_secs(900)));
        assert_eq!(wait(&keys[..1]), None);
        assert_eq!(wait(&keys), Some(Duration::from_secs(60)));
    }

    #[test]
    fn the_size_is_given_detected_or_hadoops() {
        let given =
            [("nodemanager.resource.memory-mb", "4g"), ("nodemanager.resource.cpu-vcores", "3")];
        assert_eq!(config(&given).unwrap().configured, Resources::new(4096, 3));
        let blind = [("nodemanager.resource.detect-hardware-capabilities", "false")];
        assert_eq!(config(&blind).unwrap().configured, UNDETECTED);
        let detected = config(&[("nodemanager.resource.pcores-vcores-multiplier", "2")]).unwrap();
        assert_eq!(detected.configured.vcores, 2 * machine::cpus());
        assert!(detected.configured.memory().0 < machine::usable_memory_bytes().unwrap());
    }

    #[test]
    fn a_size_below_the_minimum_allocation_is_refused() {
        let small = [
            ("nodemanager.resource.memory-mb", "512"),
            ("scheduler.minimum-allocation-mb", "1024"),
        ];
        assert_eq!(config(&small).unwrap_err().key, keys::MEMORY.key());
        assert_eq!(config(&small[..1]).unwrap().minimum.memory_mb, 512);
    }
}
