//! Features of the Java daemons that creel does not have, by the settings that ask for them.

use super::support::Support;
use crate::Roles;

/// What follows when a setting asks for the feature.
#[derive(Clone, Copy)]
enum Concern {
    /// Running containers without it would be less safe than the operator believes.
    ContainerSecurity,
    ShuffleSecurity,
    Feature,
}

/// Which values ask for the feature.
#[derive(Clone, Copy)]
enum When {
    /// Anything but `false`, since a misspelt `true` must not pass for that.
    True,
    /// A list with an item that is none of these.
    AnyBut(&'static [&'static str]),
}

use Concern::{ContainerSecurity, Feature, ShuffleSecurity};
use When::{AnyBut, True};

const SYSTEM_GROUPS: &[&str] = &[
    "org.apache.hadoop.security.JniBasedUnixGroupsMapping",
    "org.apache.hadoop.security.JniBasedUnixGroupsMappingWithFallback",
    "org.apache.hadoop.security.ShellBasedUnixGroupsMapping",
];

#[rustfmt::skip]
const UNSUPPORTED: &[(&str, When, Concern, &str)] = &[
    ("hadoop.security.saslproperties.resolver.class", AnyBut(&["org.apache.hadoop.security.SaslPropertiesResolver"]), ContainerSecurity, "protection that depends on the peer"),
    ("hadoop.security.sasl.mechanism", AnyBut(&["DIGEST-MD5"]), ContainerSecurity, "SASL other than DIGEST-MD5"),
    ("hadoop.security.secret-manager.key-generator.algorithm", AnyBut(&["HmacSHA1"]), ContainerSecurity, "a token signature other than HmacSHA1"),
    ("yarn.nodemanager.runtime.linux.type", AnyBut(&["default", "docker"]), ContainerSecurity, "a runtime other than Docker"),
    ("yarn.nodemanager.runtime.linux.sandbox-mode", AnyBut(&["disabled"]), ContainerSecurity, "the Java sandbox"),
    ("celeborn.*.http.ssl.enabled", True, ShuffleSecurity, "HTTPS"),
    ("celeborn.*.http.auth.supportedSchemes", AnyBut(&["NONE"]), ShuffleSecurity, "HTTP authentication"),
    ("hadoop.security.group.mapping", AnyBut(SYSTEM_GROUPS), Feature, "taking groups from elsewhere than the operating system"),
    ("hadoop.security.dns.interface", AnyBut(&["default"]), Feature, "finding the name for _HOST by an interface"),
    ("yarn.nodemanager.runtime.linux.allowed-runtimes", AnyBut(&["default", "docker"]), Feature, "a runtime other than Docker"),
    ("yarn.nodemanager.opportunistic-containers-max-queue-length", AnyBut(&["0"]), Feature, "queueing opportunistic containers"),
    ("yarn.resourcemanager.opportunistic-container-allocation.enabled", True, Feature, "queueing opportunistic containers"),
    ("yarn.nodemanager.distributed-scheduling.enabled", True, Feature, "distributed scheduling"),
    ("yarn.nodemanager.linux-container-executor.cgroups.mount", True, Feature, "mounting cgroups"),
    ("yarn.nodemanager.amrmproxy.enabled", True, Feature, "the application masters' proxy"),
    ("yarn.nodemanager.resource-plugins", AnyBut(&[]), Feature, "a GPU or FPGA plugin"),
    ("celeborn.dynamicConfig.store.backend", AnyBut(&["FS"]), Feature, "dynamic settings from elsewhere than a file"),
    ("celeborn.storage.availableTypes", AnyBut(&["MEMORY", "HDD", "SSD"]), Feature, "shuffle storage on HDFS, S3 or OSS"),
];

/// The verdict on `key`, if its value asks for something that creel lacks.
pub(super) fn find(key: &str, value: &str, roles: Roles) -> Option<(Support, String)> {
    let (_, when, concern, feature) = UNSUPPORTED
        .iter()
        .find(|(pattern, when, ..)| matches(pattern, key) && when.holds(value))?;
    let refused = match concern {
        ContainerSecurity => roles.containers,
        ShuffleSecurity => roles.shuffle,
        Feature => false,
    };
    let support = if refused { Support::Refused } else { Support::Ignored };
    let doubt = match when {
        True if !value.eq_ignore_ascii_case("true") => {
            format!("{value:?} is not true or false, and ")
        }
        _ => String::new(),
    };
    Some((support, format!("{doubt}{feature} is not supported")))
}

/// The keys that ask for security which creel lacks, apart from those with a `*`.
pub(super) fn security_keys() -> impl Iterator<Item = &'static str> {
    let security = UNSUPPORTED.iter().filter(|(_, _, concern, _)| !matches!(concern, Feature));
    security.map(|(key, ..)| *key).filter(|key| !key.contains('*'))
}

fn matches(pattern: &str, key: &str) -> bool {
    match pattern.split_once('*') {
        Some((before, after)) => key.starts_with(before) && key.ends_with(after),
        None => pattern == key,
    }
}

impl When {
    fn holds(self, value: &str) -> bool {
        let mut items = value.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty());
        let among = |item: &str, names: &[&str]| names.iter().any(|n| n.eq_ignore_ascii_case(item));
        match self {
            True => !among(value, &["false", ""]),
            AnyBut(names) => items.any(|item| !among(item, names)),
        }
    }
}
