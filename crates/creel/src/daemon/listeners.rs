//! Listening sockets. Ports are part of a node's identity, so a port of 0 is chosen only once.

use std::collections::BTreeMap;
use std::net::{IpAddr, TcpListener, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use creel_linux::files::{self, Durability};
use creel_model::Settings;
use creel_model::settings::{Address, Setting};
use creel_model::stored::{Format, StoredError};

const FORMAT: Format = Format::new(b"CRPT", 1);
/// A stage's executors connect all at once, also during a restart. The kernel lowers this to
/// `somaxconn`.
const BACKLOG: i32 = i32::MAX;

pub struct Listeners {
    path: PathBuf,
    /// The ports that were chosen, by the key that left them open.
    chosen: BTreeMap<String, u16>,
    /// A predecessor's listeners, with clients waiting in their backlogs.
    inherited: Vec<TcpListener>,
}

impl Listeners {
    pub fn open(state_dir: &Path) -> Result<Self> {
        let path = state_dir.join("ports");
        let chosen = match fs::read(&path).map(|bytes| FORMAT.open_json(&bytes)) {
            Ok(Ok(chosen)) => chosen,
            Ok(Err(error @ StoredError::Newer { .. })) => {
                return Err(error).with_context(|| format!("cannot read {}", path.display()));
            }
            Ok(Err(error)) => {
                tracing::warn!("choosing new ports, since {} is lost: {error}", path.display());
                BTreeMap::new()
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => BTreeMap::new(),
            Err(error) => {
                return Err(error).with_context(|| format!("cannot read {}", path.display()));
            }
        };
        Ok(Self { path, chosen, inherited: Vec::new() })
    }

    pub fn inherit(&mut self, listeners: impl IntoIterator<Item = TcpListener>) {
        self.inherited.extend(listeners);
    }

    /// The earlier choice that a `port` of 0 stands for.
    pub fn remembered(&self, key: &str, port: u16) -> Option<u16> {
        self.chosen.get(key).copied().filter(|_| port == 0)
    }

    /// Listens where `key` says. The socket does not block.
    pub fn bind(&mut self, key: &str, (host, port): (String, u16)) -> Result<TcpListener> {
        let remembered = self.remembered(key, port);
        let wanted = remembered.unwrap_or(port);
        if let Some(inherited) = self.take_inherited(&host, wanted) {
            return Ok(inherited);
        }
        let listener = listen(&host, wanted).with_context(|| match remembered {
            Some(_) => format!(
                "cannot listen on {host}:{wanted}, which this node chose for {key} earlier; \
                 free that port, or set another"
            ),
            None => format!("cannot listen on {host}:{wanted} ({key})"),
        })?;
        if wanted == 0 {
            self.chosen.insert(key.to_owned(), listener.local_addr()?.port());
        }
        Ok(listener)
    }

    /// Listens where a pair of Celeborn's HTTP keys says. Several daemons may share a machine
    /// without setting them, so a free port stands in for a default that is taken.
    pub fn bind_celeborn_web(
        &mut self,
        settings: &Settings,
        (host_key, port_key): (&Setting<Option<String>>, &Setting<u16>),
        (name, interface): (&str, &str),
    ) -> Result<Web> {
        let given = settings.get(host_key)?.filter(|host| host != "<localhost>");
        let interface = given.as_deref().unwrap_or(interface);
        let mut bind = |port| self.bind(port_key.key(), (interface.to_owned(), port));
        let listener = match bind(settings.get(port_key)?) {
            Err(_) if !settings.is_set(port_key) => bind(0),
            bound => bound,
        };
        Web::new(given.as_deref().unwrap_or(name), listener?)
    }

    /// One on the right port but on another interface is closed, to make way.
    fn take_inherited(&mut self, host: &str, port: u16) -> Option<TcpListener> {
        let has_port =
            |listener: &TcpListener| listener.local_addr().is_ok_and(|a| a.port() == port);
        let listener = self.inherited.swap_remove(self.inherited.iter().position(has_port)?);
        let address = listener.local_addr().ok()?;
        (host, port).to_socket_addrs().ok()?.any(|wanted| wanted == address).then_some(listener)
    }

    /// Stores the choices. Call it before anybody learns of a port.
    pub fn remember(self) -> Result<ChosenPorts> {
        let record = (!self.chosen.is_empty()).then(|| FORMAT.seal_json(&self.chosen));
        let ports = ChosenPorts { path: self.path, record };
        ports.store().map(|()| ports)
    }
}

#[derive(Clone)]
pub struct ChosenPorts {
    path: PathBuf,
    record: Option<Vec<u8>>,
}

impl ChosenPorts {
    /// Writes them, unless they are on disk and whole. Blocks.
    pub fn store(&self) -> Result<()> {
        match &self.record {
            Some(record) if fs::read(&self.path).ok().as_ref() != Some(record) => {
                Ok(files::replace(&self.path, record, Durability::Synced)?)
            }
            _ => Ok(()),
        }
    }
}

/// The listener of a daemon's web pages.
pub struct Web {
    pub listener: TcpListener,
    pub url: String,
}

impl Web {
    pub fn new(host: &str, listener: TcpListener) -> Result<Self> {
        let address =
            Address { host: reachable_name(host), port: Some(listener.local_addr()?.port()) };
        Ok(Self { listener, url: format!("http://{address}") })
    }
}

/// `host`, or the machine's name in place of an address that means "every interface".
pub fn reachable_name(host: &str) -> String {
    if host.parse().is_ok_and(|address: IpAddr| address.is_unspecified()) {
        return creel_linux::host::full_name();
    }
    host.to_owned()
}

pub fn listen(host: &str, port: u16) -> io::Result<TcpListener> {
    let listener = TcpListener::bind((host, port))?;
    rustix::net::listen(&listener, BACKLOG)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sample_opens_whole() {
        let dir = tempfile::tempdir().unwrap();
        fs::copy(creel_testkit::stored_sample("ports-1.bin"), dir.path().join("ports")).unwrap();
        let expected = [("celeborn.worker.push.port", 40001), ("yarn.nodemanager.address", 40002)];
        let expected = expected.map(|(key, port)| (key.to_owned(), port));
        assert_eq!(Listeners::open(dir.path()).unwrap().chosen, expected.into());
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
            assert_eq!(Listeners::open(dir.path()).unwrap().chosen, expected);
        }
    }
}
