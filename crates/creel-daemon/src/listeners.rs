//! Listening sockets. Ports are part of a node's identity, so a port of 0 is chosen only once.

use std::collections::BTreeMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::path::Path;

use anyhow::{Context, Result};
use creel_linux::files::Durability;
use creel_model::Settings;
use creel_model::settings::keys::daemon::{BIND_HOST, WEB_ADDRESS};
use creel_model::settings::keys::web::{HTTPS_ADDRESS, POLICY, Scheme};
use creel_model::settings::{Address, FromSetting, Host, Setting};
use creel_net::Listener;
use creel_store::{Format, StateFile, folder};

pub const FORMAT: Format = Format::new(b"CRPT", 1);

pub struct Listeners {
    ports: ChosenPorts,
    /// A predecessor's listeners, with clients waiting in their backlogs.
    inherited: Vec<Listener>,
}

impl Listeners {
    pub fn open(state_dir: &Path) -> Result<Self> {
        let file = StateFile::new(FORMAT, state_dir.join(folder::PORTS));
        let ports = ChosenPorts { chosen: file.load()?.unwrap_or_default(), file };
        Ok(Self { ports, inherited: Vec::new() })
    }

    pub fn inherit(&mut self, listeners: impl IntoIterator<Item = Listener>) {
        self.inherited.extend(listeners);
    }

    /// The earlier choice that a `port` of 0 stands for.
    pub fn remembered(&self, key: &str, port: u16) -> Option<u16> {
        self.ports.chosen.get(key).copied().filter(|_| port == 0)
    }

    /// Listens where `key` says.
    pub fn bind(&mut self, key: &str, (host, port): (String, u16)) -> Result<Listener> {
        let remembered = self.remembered(key, port);
        let wanted = remembered.unwrap_or(port);
        if let Some(inherited) = self.take_inherited(&host, wanted) {
            return Ok(inherited);
        }
        let address = Address { host, port: Some(wanted) };
        let listener =
            Listener::bind((address.host.as_str(), wanted)).with_context(|| match remembered {
                Some(_) => format!(
                    "cannot listen on {address}, which this node chose for {key} earlier; \
                 free that port, or set another"
                ),
                None => format!("cannot listen on {address} ({key})"),
            })?;
        if wanted == 0 {
            self.ports.chosen.insert(key.to_owned(), listener.local_addr()?.port());
        }
        Ok(listener)
    }

    /// Listens where a pair of Celeborn's HTTP keys says. Several daemons may share a machine
    /// without setting them, so a free port stands in for a default that is taken.
    pub fn bind_celeborn_web(
        &mut self,
        settings: &Settings,
        (host_key, port_key): (&Setting<Option<Host>>, &Setting<u16>),
        (name, interface): (&str, &str),
    ) -> Result<Web> {
        let given =
            settings.get(host_key)?.map(|host| host.0).filter(|it| it != Host::THIS_MACHINE);
        let interface = given.as_deref().unwrap_or(interface);
        let mut bind = |port| self.bind(port_key.key(), (interface.to_owned(), port));
        let listener = match bind(settings.get(port_key)?) {
            Err(_) if !settings.is_set(port_key) => bind(0),
            bound => bound,
        };
        Web::new(Scheme::Http, given.as_deref().unwrap_or(name), listener?)
    }

    /// One on the right port but on another interface is closed, to make way.
    fn take_inherited(&mut self, host: &str, port: u16) -> Option<Listener> {
        let has_port = |listener: &Listener| listener.local_addr().is_ok_and(|a| a.port() == port);
        let listener = self.inherited.swap_remove(self.inherited.iter().position(has_port)?);
        let address = listener.local_addr().ok()?;
        (host, port).to_socket_addrs().ok()?.any(|wanted| wanted == address).then_some(listener)
    }

    /// Stores the choices. Call it before anybody learns of a port.
    pub fn remember(self) -> Result<ChosenPorts> {
        self.ports.store().map(|()| self.ports)
    }
}

#[derive(Clone)]
pub struct ChosenPorts {
    file: StateFile<BTreeMap<String, u16>>,
    /// The ports that were chosen, by the key that left them open.
    chosen: BTreeMap<String, u16>,
}

impl ChosenPorts {
    /// Writes them, unless they are on disk and whole. Blocks.
    pub fn store(&self) -> Result<()> {
        if !self.chosen.is_empty() && self.file.load().ok().flatten().as_ref() != Some(&self.chosen)
        {
            self.file.save(&self.chosen, Durability::Synced)?;
        }
        Ok(())
    }
}

/// The listener of a daemon's web pages.
pub struct Web {
    pub listener: Listener,
    pub url: String,
}

impl Web {
    pub fn new(scheme: Scheme, host: &str, listener: Listener) -> Result<Self> {
        let host = Host::from_setting(host)?;
        let host = if host.is_unspecified() { Host(creel_linux::host::full_name()) } else { host };
        Ok(Self { url: format!("{scheme}://{host}:{}", listener.local_addr()?.port()), listener })
    }
}

/// The key that places the pages of a node with containers, and the host and port that it gives.
pub fn web_address(settings: &Settings) -> Result<(&'static str, (String, u16))> {
    let (key, default_port) = match settings.get(&POLICY)? {
        Scheme::Http => (WEB_ADDRESS, 8042),
        Scheme::Https => (HTTPS_ADDRESS, 8044),
    };
    Ok((key.key(), settings.get(&key)?.or_port(default_port)))
}

/// Where a node that others know as `host` listens.
pub fn interface(settings: &Settings, host: &str) -> Result<String> {
    Ok(settings.get(&BIND_HOST)?.map_or_else(|| host.to_owned(), |it| it.0))
}

/// The name of a node that listens on `host`, which Hadoop's NodeManager would have too. Lists of
/// allowed hosts, racks and labels go by that name. An IPv6 address has its brackets, since every
/// reader appends a port.
pub fn node_name(host: &str) -> String {
    let name = match host.parse::<IpAddr>() {
        Ok(address) if address.is_unspecified() => creel_linux::host::full_name(),
        // `localhost` stands for more than one address, and the node listens on only this one.
        Ok(address) if address.is_loopback() => host.to_owned(),
        _ => creel_linux::host::canonical_name(host),
    };
    Host(name).to_string()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_sample_opens_whole() {
        let dir = tempfile::tempdir().unwrap();
        fs::copy(creel_testkit::stored_sample("ports-1.bin"), dir.path().join("ports")).unwrap();
        let expected = [("celeborn.worker.push.port", 40001), ("yarn.nodemanager.address", 40002)];
        let expected = expected.map(|(key, port)| (key.to_owned(), port));
        assert_eq!(Listeners::open(dir.path()).unwrap().ports.chosen, expected.into());
    }

    #[test]
    fn no_payload_stops_a_start() {
        let sample = fs::read(creel_testkit::stored_sample("ports-1.bin")).unwrap();
        let (dir, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
        let pieces: [&[u8]; 9] =
            [b"", b"0", b"-1", b"65536", b"1e999", b"null", b"\"", b"[{", b"\\ud800"];
        for _ in 0..300 {
            let mut payload = FORMAT.open(&sample).unwrap().payload.to_vec();
            let (at, noise) = (rng.usize(..payload.len()), [rng.u8(..), rng.u8(..)]);
            let piece = if rng.bool() { &noise[..] } else { rng.choice(pieces).unwrap() };
            payload.splice(at..payload.len().min(at + rng.usize(..8)), piece.iter().copied());
            fs::write(dir.path().join("ports"), FORMAT.seal(&payload)).unwrap();
            let expected: BTreeMap<String, u16> =
                serde_json::from_slice(&payload).unwrap_or_default();
            assert_eq!(Listeners::open(dir.path()).unwrap().ports.chosen, expected);
        }
    }
}
