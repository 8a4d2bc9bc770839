//! The settings of HDFS's client, and what the authority in a URL stands for.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use creel_model::settings::keys::aggregation as keys;
use creel_model::settings::{Setting, SettingError, Settings};
use serde::{Deserialize, Serialize};

use super::login::{Keytab, Login};
use super::retry::Backoff;
use crate::Identity;

const DEFAULT_PORT: u16 = 8020;
/// These count only under Kerberos. Without it Java's client ignores them, and hdfs-native would not.
const KERBEROS_KEYS: [&str; 3] = [
    "hadoop.rpc.protection",
    "hadoop.security.token.service.use_ip",
    "ipc.client.fallback-to-simple-auth-allowed",
];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HdfsSettings {
    /// Every key that starts with `dfs.`, and those of Kerberos.
    hdfs: BTreeMap<String, String>,
    /// Present under Kerberos.
    keytab: Option<Keytab>,
    pub(super) config: ClientConfig,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct ClientConfig {
    pub connect_timeout: Duration,
    pub call_timeout: Duration,
    pub data_node_timeout: Duration,
    /// For finding the active NameNode among several.
    pub failover: Backoff,
    /// For reaching a file system's only NameNode.
    pub reconnect: Backoff,
    /// For a NameNode that asks to be called again.
    pub retry: Backoff,
    pub read_retries: u32,
    pub read_pause: Duration,
    pub write_retries: u32,
    pub uses_data_node_names: bool,
}

/// The NameNodes of one file system.
#[derive(Debug, PartialEq)]
pub(super) struct NameNodes {
    /// `None` for a file system with one NameNode.
    pub name_service: Option<String>,
    /// Each is `host:port`.
    pub addresses: Vec<String>,
    pub in_random_order: bool,
    /// Whether a host name stands for every address that DNS gives for it.
    pub need_resolving: bool,
}

impl HdfsSettings {
    pub fn from_settings(settings: &Settings) -> Result<Self, SettingError> {
        let (mut hdfs, keytab) = (BTreeMap::new(), Keytab::from_settings(settings)?);
        let is_for_client = |key: &&str| {
            key.starts_with("dfs.") || (keytab.is_some() && KERBEROS_KEYS.contains(key))
        };
        for key in settings.keys().filter(is_for_client) {
            // Hadoop trims the items of a list, and the client does not.
            let value = settings.resolved(key)?.unwrap_or_default();
            hdfs.insert(
                key.to_owned(),
                value.split(',').map(str::trim).collect::<Vec<_>>().join(","),
            );
        }
        if keytab.is_some() {
            hdfs.insert("hadoop.security.authentication".to_owned(), "kerberos".to_owned());
        }
        // hdfs-native takes any value, even an empty one, as a demand for SASL.
        if settings.get(&keys::TRANSFER_PROTECTION)?.is_none() {
            hdfs.remove(keys::TRANSFER_PROTECTION.key());
        }
        if settings.get(&keys::ENCRYPT_TRANSFER)?
            && !settings.get(&keys::TRANSFER_ALGORITHM)?.eq_ignore_ascii_case("3des")
        {
            return Err(settings.invalid(&keys::TRANSFER_ALGORITHM, "only 3des is supported"));
        }
        let config = ClientConfig::from_settings(settings)?;
        Ok(Self { hdfs, keytab, config })
    }

    pub fn uses_kerberos(&self) -> bool {
        self.keytab.is_some()
    }

    /// The levels that DataNodes are held to. Encrypted transfer has privacy, whatever they say.
    pub(super) fn transfer_protection(&self) -> &str {
        let value = |key| self.hdfs.get(key).map_or("", String::as_str);
        let is_encrypted = value(keys::ENCRYPT_TRANSFER.key()).eq_ignore_ascii_case("true");
        if self.uses_kerberos() && !is_encrypted {
            value(keys::TRANSFER_PROTECTION.key())
        } else {
            ""
        }
    }

    pub fn keytab_for(&self, identity: Identity<'_>) -> Option<Keytab> {
        self.keytab.clone().filter(|_| matches!(identity, Identity::Public | Identity::Node))
    }

    pub(super) fn login(&self, identity: Identity<'_>) -> Login {
        let user = if let Identity::User(name) = identity { Some(name.to_owned()) } else { None };
        match (&self.keytab, identity) {
            (None, _) => Login::Simple(user),
            (Some(_), Identity::Job | Identity::User(_)) => Login::Tokens(user),
            (Some(keytab), Identity::Public | Identity::Node) => Login::Keytab(keytab.clone()),
        }
    }

    /// Whether `authority` leads only to NameNodes of the settings, or to that of `default`.
    pub fn is_configured(&self, authority: &str, default: &str) -> bool {
        let listed =
            self.hdfs.iter().filter(|(key, _)| key.starts_with("dfs.namenode.rpc-address"));
        let mut known = self.name_nodes(default).addresses;
        known.extend(listed.map(|(_, address)| with_port(address)));
        let is_known = |address: &String| known.iter().any(|it| it.eq_ignore_ascii_case(address));
        self.name_nodes(authority).addresses.iter().all(is_known)
    }

    pub(super) fn name_nodes(&self, authority: &str) -> NameNodes {
        let address_of = |name: &str| self.hdfs.get(&format!("dfs.namenode.rpc-address.{name}"));
        // A name service has no port, but Java accepts `hdfs://service:8020` and writes it itself.
        let name = host_without_port(authority).unwrap_or(authority);
        let Some(ids) = self.hdfs.get(&format!("dfs.ha.namenodes.{name}")) else {
            let address = address_of(authority).map_or(authority, String::as_str);
            return NameNodes {
                name_service: None,
                addresses: vec![with_port(address)],
                in_random_order: false,
                need_resolving: false,
            };
        };
        let flag = |key: &str| {
            let value = self.hdfs.get(&format!("dfs.client.failover.{key}"));
            value.map(|value| value.eq_ignore_ascii_case("true"))
        };
        let addresses = ids.split(',').filter_map(|id| address_of(&format!("{name}.{id}")));
        let random_order = flag(&format!("random.order.{name}")).or(flag("random.order"));
        NameNodes {
            name_service: Some(name.to_owned()),
            addresses: addresses.map(|address| with_port(address)).collect(),
            in_random_order: random_order.unwrap_or(false),
            need_resolving: flag(&format!("resolve-needed.{name}")).unwrap_or(false),
        }
    }

    /// The settings for hdfs-native, less those that choose a NameNode, which creel does itself.
    /// With an observer provider, hdfs-native would read from an observer that may lag.
    pub(super) fn client_settings(&self) -> HashMap<String, String> {
        let mut settings: HashMap<_, _> = self.hdfs.clone().into_iter().collect();
        settings.retain(|key, _| !key.starts_with("dfs.client.failover."));
        for (setting, timeout) in [
            (&keys::CONNECT_TIMEOUT_MS, self.config.connect_timeout),
            (&keys::CALL_TIMEOUT_MS, self.config.call_timeout),
            (&keys::DATA_NODE_TIMEOUT_MS, self.config.data_node_timeout),
        ] {
            settings.insert(setting.key().to_owned(), timeout.as_millis().to_string());
        }
        // Callers give exact modes, which the client would otherwise mask.
        settings.insert("fs.permissions.umask-mode".to_owned(), "000".to_owned());
        settings
    }
}

impl ClientConfig {
    fn from_settings(settings: &Settings) -> Result<Self, SettingError> {
        // Zero makes Java's client wait for ever, and is what Hadoop's older templates set.
        let timeout = |setting: &Setting<i64>| -> Result<_, SettingError> {
            let millis = match settings.get(setting)? {
                ..=0 => Settings::default().get(setting)?,
                millis => millis,
            };
            Ok(Duration::from_millis(millis.unsigned_abs()))
        };
        let failover = Backoff {
            attempts: settings.get(&keys::FAILOVER_ATTEMPTS)?,
            base: settings.get(&keys::FAILOVER_PAUSE)?,
            max: settings.get(&keys::MAX_FAILOVER_PAUSE)?,
        };
        let connect_pause = settings.get(&keys::CONNECT_PAUSE)?;
        Ok(Self {
            connect_timeout: timeout(&keys::CONNECT_TIMEOUT_MS)?,
            call_timeout: timeout(&keys::CALL_TIMEOUT_MS)?,
            data_node_timeout: timeout(&keys::DATA_NODE_TIMEOUT_MS)?,
            failover,
            reconnect: Backoff {
                attempts: settings.get(&keys::CONNECT_RETRIES)?,
                base: connect_pause,
                max: connect_pause,
            },
            retry: Backoff { attempts: settings.get(&keys::RETRY_ATTEMPTS)?, ..failover },
            read_retries: settings.get(&keys::READ_RETRIES)?,
            read_pause: settings.get(&keys::READ_PAUSE)?,
            write_retries: settings.get(&keys::WRITE_RETRIES)?,
            uses_data_node_names: settings.get(&keys::USE_DATA_NODE_NAME)?,
        })
    }
}

/// `None` if `address` has no port.
fn host_without_port(address: &str) -> Option<&str> {
    address.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map(|(host, _)| host)
}

fn with_port(address: &str) -> String {
    let address = address.strip_prefix("hdfs://").unwrap_or(address);
    match host_without_port(address) {
        Some(_) => address.to_owned(),
        None => format!("{address}:{DEFAULT_PORT}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings() -> Settings {
        Settings::default()
            .with("dfs.ha.namenodes.main", " a, b ")
            .with("dfs.namenode.rpc-address.main.a", "left:9000")
            .with("dfs.namenode.rpc-address.main.b", "right")
            .with("dfs.namenode.rpc-address.archive", "cold:9000")
    }

    #[test]
    fn an_authority_is_a_name_service_with_or_without_a_port_or_else_a_host() {
        let hdfs = HdfsSettings::from_settings(&settings()).unwrap();
        for (authority, name_service, addresses) in [
            ("main", Some("main"), &["left:9000", "right:8020"][..]),
            ("main:8020", Some("main"), &["left:9000", "right:8020"]),
            ("archive", None, &["cold:9000"]),
            ("host", None, &["host:8020"]),
            ("host:1", None, &["host:1"]),
            ("[::1]", None, &["[::1]:8020"]),
        ] {
            let found = hdfs.name_nodes(authority);
            assert_eq!(found.name_service.as_deref(), name_service, "{authority}");
            assert_eq!(found.addresses, addresses, "{authority}");
        }
    }

    #[test]
    fn a_name_services_own_order_overrides_the_general_one() {
        let general = settings().with("dfs.client.failover.random.order", "true");
        let own = general.clone().with("dfs.client.failover.random.order.main", "false");
        let is_random = |settings| {
            HdfsSettings::from_settings(settings).unwrap().name_nodes("main").in_random_order
        };
        assert!(is_random(&general) && !is_random(&own));
    }

    #[test]
    fn no_timeout_can_be_switched_off() {
        let settings = settings()
            .with("ipc.client.rpc-timeout.ms", "0")
            .with("dfs.client.socket-timeout", "-1");
        let client = HdfsSettings::from_settings(&settings).unwrap().client_settings();
        assert_eq!(client["ipc.client.rpc-timeout.ms"], "120000");
        assert_eq!(client["dfs.client.socket-timeout"], "60000");
    }
}
