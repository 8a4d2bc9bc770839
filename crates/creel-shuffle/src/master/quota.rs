//! Quotas on what users, tenants and the whole cluster keep on the workers' disks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::time::Duration;

use creel_model::settings::keys::master as keys;
use creel_model::{ByteSize, SettingError, Settings};
use creel_wire::celeborn::control::{Usage, UserIdentifier};

use super::rulebook::Rulebook;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Limit {
    pub bytes: Option<u64>,
    pub files: Option<u64>,
}

impl Limit {
    /// To Celeborn, a quota of 0 is no quota.
    pub fn from_settings(settings: &Settings, level: &str) -> Result<Self, SettingError> {
        if !settings.get(&keys::QUOTA_ENABLED)?
            || !settings.get_for(&keys::QUOTA_LEVEL_ENABLED, level)?
        {
            return Ok(Self::default());
        }
        let bytes = settings.get_for(&keys::QUOTA_BYTES, level)?.map(|size| size.0);
        let files = settings.get_for(&keys::QUOTA_FILES, level)?;
        Ok(Self {
            bytes: bytes.filter(|bytes| *bytes > 0),
            files: files.filter(|files| *files > 0),
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct QuotaRules {
    pub interrupts: bool,
    pub interval: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Amount {
    bytes: u64,
    files: u64,
}

impl Amount {
    fn add(&mut self, usage: &Usage) {
        self.bytes = self.bytes.saturating_add_signed(usage.disk_bytes.max(0));
        self.files = self.files.saturating_add_signed(usage.disk_files.max(0));
    }

    fn without(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_sub(other.bytes),
            files: self.files.saturating_sub(other.files),
        }
    }
}

/// Ordered from the narrowest, which is the first to pay for an excess.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    User { tenant: String, name: String },
    Tenant(String),
    Cluster,
}

impl Scope {
    fn all_of(user: &UserIdentifier) -> [Self; 3] {
        let UserIdentifier { tenant, name } = user.clone();
        [Self::User { tenant: tenant.clone(), name }, Self::Tenant(tenant), Self::Cluster]
    }

    fn excess(&self, used: Amount, rules: &Rulebook) -> Option<String> {
        let limit = match self {
            Self::User { tenant, name } => rules.of(tenant, Some(name)).user,
            Self::Tenant(tenant) => rules.of(tenant, None).tenant,
            Self::Cluster => rules.system.cluster,
        };
        if let Some(bytes) = limit.bytes.filter(|bytes| used.bytes >= *bytes) {
            let [used, quota] = [used.bytes, bytes].map(ByteSize);
            return Some(format!("{self} keeps {used} of shuffle data, and its quota is {quota}"));
        }
        let files = limit.files.filter(|files| used.files >= *files)?;
        Some(format!("{self} keeps {} shuffle files, and its quota is {files}", used.files))
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User { tenant, name } => {
                write!(f, "user {}", UserIdentifier { tenant: tenant.clone(), name: name.clone() })
            }
            Self::Tenant(tenant) => write!(f, "tenant {tenant}"),
            Self::Cluster => f.write_str("the cluster"),
        }
    }
}

#[derive(Debug, Default)]
struct Account {
    total: Amount,
    applications: BTreeMap<String, Amount>,
}

/// The workers' reports, summed.
#[derive(Debug, Default)]
pub(super) struct Accounts(BTreeMap<Scope, Account>);

impl Accounts {
    pub fn sum<'a>(reports: impl Iterator<Item = (&'a String, &'a Usage)>) -> Self {
        let mut accounts = BTreeMap::<Scope, Account>::new();
        for (user, usage) in reports {
            for scope in UserIdentifier::from_key(user).iter().flat_map(Scope::all_of) {
                let account = accounts.entry(scope).or_default();
                account.total.add(usage);
                for (application, usage) in &usage.applications {
                    account.applications.entry(application.clone()).or_default().add(usage);
                }
            }
        }
        Self(accounts)
    }

    /// Why `user` may start no further shuffle, if so.
    pub fn objection(&self, user: &UserIdentifier, rules: &Rulebook) -> Option<String> {
        Scope::all_of(user).iter().find_map(|scope| scope.excess(self.0.get(scope)?.total, rules))
    }

    /// Adds to `interrupted` the largest applications, until the rest fit in every quota.
    pub fn interrupt(
        &self,
        rules: &Rulebook,
        accepts: impl Fn(&str) -> bool,
        interrupted: &mut HashMap<String, String>,
    ) {
        for (scope, account) in &self.0 {
            let Some(reason) = scope.excess(account.total, rules) else { continue };
            let (stopping, mut running): (Vec<_>, Vec<_>) =
                account.applications.iter().partition(|(id, _)| interrupted.contains_key(*id));
            let mut left =
                stopping.iter().fold(account.total, |left, (_, amount)| left.without(**amount));
            running.sort_by_key(|(_, amount)| Reverse(**amount));
            for (id, amount) in running.into_iter().filter(|(id, _)| accepts(id)) {
                if scope.excess(left, rules).is_none() {
                    break;
                }
                interrupted.insert(id.clone(), reason.clone());
                left = left.without(*amount);
            }
        }
    }
}
