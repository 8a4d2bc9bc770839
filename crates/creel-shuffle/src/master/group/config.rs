//! Who belongs to the group, by the settings.

use std::collections::BTreeSet;
use std::net::UdpSocket;
use std::time::Duration;

use creel_model::settings::Address;
use creel_model::settings::keys::master as keys;
use creel_model::{SettingError, Settings};
use serde::{Deserialize, Serialize};

use crate::control::{checked, with_machine_name};

const PREFIXES: [&str; 2] = ["celeborn.master.ha.node.", "celeborn.ha.master.node."];

/// One master of the group. Its hosts are resolved anew for each connection.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    pub name: String,
    pub host: String,
    pub port: u16,
    pub internal_port: Option<u16>,
    pub raft_host: String,
    pub raft_port: u16,
}

impl Seat {
    fn read(
        settings: &Settings,
        name: &str,
        has_internal_port: bool,
    ) -> Result<Self, SettingError> {
        let host = settings.get_for(&keys::HA_HOST, name)?.ok_or_else(|| {
            settings.error(&keys::HA_HOST.key().replace('*', name), "each member needs a host")
        })?;
        let raft_host = settings.get_for(&keys::HA_RAFT_HOST, name)?.unwrap_or(host.clone());
        let internal_port = settings.get_for(&keys::HA_INTERNAL_PORT, name)?;
        Ok(Self {
            name: name.to_owned(),
            host: with_machine_name(&host.0),
            port: settings.get_for(&keys::HA_PORT, name)?,
            internal_port: has_internal_port.then_some(internal_port),
            raft_host: with_machine_name(&raft_host.0),
            raft_port: settings.get_for(&keys::HA_RAFT_PORT, name)?,
        })
    }

    /// For applications, and for workers.
    pub fn addresses(&self) -> [String; 2] {
        [self.port, self.internal_port.unwrap_or(self.port)].map(|port| address(&self.host, port))
    }

    pub fn raft_address(&self) -> String {
        address(&self.raft_host, self.raft_port)
    }

    fn is_on_this_machine(&self) -> bool {
        UdpSocket::bind((self.raft_host.as_str(), 0)).is_ok()
    }
}

fn address(host: &str, port: u16) -> String {
    Address { host: host.to_owned(), port: Some(port) }.to_string()
}

#[derive(Clone, Debug)]
pub struct GroupConfig {
    pub own: Seat,
    /// In the order of their names, with `own` among them.
    pub(super) seats: Vec<Seat>,
    pub(super) election_timeout: Duration,
}

impl GroupConfig {
    pub(crate) fn from_settings(
        settings: &Settings,
        has_internal_port: bool,
    ) -> Result<Option<Self>, SettingError> {
        if !settings.get(&keys::HA_ENABLED)? {
            return Ok(None);
        }
        let rests =
            settings.keys().filter_map(|key| PREFIXES.iter().find_map(|it| key.strip_prefix(it)));
        let names = BTreeSet::from_iter(rests.filter_map(|rest| Some(rest.split_once('.')?.0)));
        let seats = names.iter().map(|name| Seat::read(settings, name, has_internal_port));
        let seats = seats.collect::<Result<Vec<_>, _>>()?;
        if seats.is_empty() {
            let problem = format!("no member is named with {}", keys::HA_HOST.key());
            return Err(settings.invalid(&keys::HA_ENABLED, problem));
        }
        if BTreeSet::from_iter(seats.iter().map(Seat::raft_address)).len() < seats.len() {
            let problem = format!("two members share a host and {}", keys::HA_RAFT_PORT.key());
            return Err(settings.invalid(&keys::HA_ENABLED, problem));
        }
        let name = settings.get(&keys::HA_NAME)?;
        let is_own = |seat: &&Seat| {
            name.as_ref().map_or_else(|| seat.is_on_this_machine(), |name| *name == seat.name)
        };
        let [own] = Vec::from_iter(seats.iter().filter(is_own))[..] else {
            let names = Vec::from_iter(names).join(", ");
            let problem = format!("it must say which of the members this master is: {names}");
            return Err(settings.invalid(&keys::HA_NAME, problem));
        };
        let is_sensible = |it: &Duration| (50..=3000).contains(&it.as_millis());
        let problem = "it must be from 50 ms to 3 s, since clients give up after 13 s";
        let election_timeout = checked(settings, &keys::ELECTION_TIMEOUT, is_sensible, problem)?;
        Ok(Some(Self { own: own.clone(), seats, election_timeout }))
    }

    /// The settings know a member's address better than the log does.
    pub(super) fn current<'a>(&'a self, logged: &'a Seat) -> &'a Seat {
        self.seats.iter().find(|seat| seat.name == logged.name).unwrap_or(logged)
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.seats.iter().map(|seat| seat.name.clone()).collect()
    }

    pub(super) fn heartbeat_interval(&self) -> Duration {
        self.election_timeout / 4
    }

    /// How long an election, a write or an answer of another master may take.
    pub(super) fn patience(&self) -> Duration {
        (self.election_timeout * 4).max(Duration::from_secs(3))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pairs: &[(&str, &str)]) -> Result<GroupConfig, String> {
        let settings = Settings::default().with(keys::HA_ENABLED.key(), true);
        let settings = pairs.iter().fold(settings, |all, (key, value)| {
            all.with(&format!("celeborn.master.ha.node.{key}"), value)
        });
        GroupConfig::from_settings(&settings, false)
            .map(Option::unwrap)
            .map_err(|it| it.to_string())
    }

    #[test]
    fn a_master_finds_itself_by_its_name_or_its_address() {
        let (far, near) = (("1.host", "192.0.2.1"), ("2.host", "127.0.0.1"));
        assert_eq!(read(&[far, near]).unwrap().own.addresses(), ["127.0.0.1:9097"; 2]);
        assert_eq!(read(&[far, near, ("id", "1")]).unwrap().own.raft_address(), "192.0.2.1:9872");
        for (pairs, cause) in [
            (&[][..], "no member is named"),
            (&[far], "which of the members this master is: 1"),
            (&[far, near, ("id", "3")], "this master is: 1, 2"),
            (&[near, ("3.port", "1")], "node.3.host"),
            (&[near, ("3.host", "127.0.0.1")], "two members share"),
        ] {
            assert!(read(pairs).unwrap_err().contains(cause), "{:?}", read(pairs));
        }
    }
}
