//! A worker's calls to whichever master leads.

use std::io;
use std::time::Duration;

use creel_model::settings::{Address, FromSetting};
use creel_wire::celeborn::control::Request;

use super::{CallError, ControlClient, LinkConfig};
use crate::transport::Transport;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// With the pauses below, the tries span 12 s: longer than an election among Java masters.
const MAX_TRIES: u32 = 17;
const PAUSE_STEP: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
#[error("the shuffle master at {master}: {source}")]
pub(super) struct MasterCallError {
    master: String,
    source: CallError,
}

/// The connection to the master that is believed to lead.
pub(super) struct Leader {
    masters: Vec<(String, u16)>,
    endpoint: &'static str,
    transport: Transport,
    address: (String, u16),
    /// The last of `masters` that was tried for want of a better hint.
    position: usize,
    connection: Option<ControlClient>,
}

impl Leader {
    pub fn new(LinkConfig { masters, endpoint, transport, .. }: &LinkConfig) -> Self {
        let (address, transport) = (masters[0].clone(), transport.clone());
        Self {
            masters: masters.clone(),
            endpoint,
            transport,
            address,
            position: 0,
            connection: None,
        }
    }

    pub fn address(&self) -> String {
        Address { host: self.address.0.clone(), port: Some(self.address.1) }.to_string()
    }

    /// Follows redirects, and moves on from a master that fails. Cancelling it is safe.
    pub async fn ask<R: Request>(&mut self, request: &R) -> Result<R::Reply, MasterCallError> {
        let mut retries = Retries::default();
        loop {
            match self.attempt(request, Duration::MAX).await {
                Ok(reply) => return Ok(reply),
                Err(error) => retries.pause_after(error).await?,
            }
        }
    }

    /// Asks once, and after a failure chooses the master to ask next. Cancelling it is safe.
    pub async fn attempt<R: Request>(
        &mut self,
        request: &R,
        patience: Duration,
    ) -> Result<R::Reply, MasterCallError> {
        let reply = tokio::time::timeout(patience, self.call(request)).await;
        reply.unwrap_or_else(|late| Err(io::Error::from(late).into())).map_err(|source| {
            let (master, asked) = (self.address(), self.address.clone());
            match &source {
                CallError::NotLeader { leader, .. } => self.move_on(leader.as_deref()),
                _ => self.move_on(None),
            }
            if self.address != asked {
                self.connection = None;
            }
            MasterCallError { master, source }
        })
    }

    async fn call<R: Request>(&mut self, request: &R) -> Result<R::Reply, CallError> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let reply = connection.ask(request).await;
        if !matches!(reply, Err(CallError::Io(_))) {
            self.connection = Some(connection);
        }
        reply
    }

    async fn connect(&self) -> io::Result<ControlClient> {
        let connecting = self.transport.connect((&self.address.0, self.address.1), None);
        let conn = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await??;
        Ok(ControlClient::new(conn, self.endpoint))
    }

    fn move_on(&mut self, suggestion: Option<&str>) {
        self.address = match suggestion.map(Address::from_setting) {
            Some(Ok(Address { host, port: Some(port) })) => (host, port),
            _ => {
                self.position = (self.position + 1) % self.masters.len();
                self.masters[self.position].clone()
            }
        };
    }
}

/// The failed tries of one request.
#[derive(Default)]
pub(super) struct Retries(u32);

impl Retries {
    /// Waits until the next try is due, or gives the error back if there is to be none.
    pub async fn pause_after(&mut self, error: MasterCallError) -> Result<(), MasterCallError> {
        self.0 += 1;
        if self.0 == MAX_TRIES || matches!(error.source, CallError::Refused(_)) {
            return Err(error);
        }
        tracing::debug!("{error}; trying again");
        tokio::time::sleep(PAUSE_STEP * (self.0 - 1)).await;
        Ok(())
    }
}

/// An id in the one form that Ratis can parse, `<UUID>#<number>`.
pub(super) fn request_id() -> String {
    let hex = format!("{:032x}", fastrand::u128(..));
    format!("{}-{}-{}-{}-{}#1", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}
