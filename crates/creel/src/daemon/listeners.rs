//! Listening sockets. Ports are part of a node's identity, so a port of 0 is chosen only once.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use creel_linux::files::{self, Durability};
use creel_model::stored::{Format, StoredError};

const FORMAT: Format = Format::new(b"CRPT", 1);
/// A stage's executors connect all at once. The kernel lowers this to `somaxconn`.
const BACKLOG: i32 = 4096;

pub struct Listeners {
    path: PathBuf,
    /// The ports that were chosen, by the key that left them open.
    chosen: BTreeMap<String, u16>,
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
        Ok(Self { path, chosen })
    }

    /// Listens where `key` says. The socket does not block.
    pub fn bind(&mut self, key: &str, (host, port): (String, u16)) -> Result<TcpListener> {
        let remembered = self.chosen.get(key).copied().filter(|_| port == 0);
        let wanted = remembered.unwrap_or(port);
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

    /// Stores the choices. Call it before anybody learns of a port.
    pub fn remember(self) -> Result<()> {
        let record = FORMAT.seal_json(&self.chosen);
        if self.chosen.is_empty() || fs::read(&self.path).is_ok_and(|stored| stored == record) {
            return Ok(());
        }
        files::replace(&self.path, &record, Durability::Synced)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}

pub fn listen(host: &str, port: u16) -> io::Result<TcpListener> {
    let listener = TcpListener::bind((host, port))?;
    rustix::net::listen(&listener, BACKLOG)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}
