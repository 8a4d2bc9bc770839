//! A cluster's web ports. Those that demand a login get the caller's ticket.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use creel_linux::kerberos;
use creel_model::Settings;
use creel_model::settings::keys::web::{POLICY, Scheme};
use creel_model::settings::{Address, FromSetting};
use creel_net::http::{Call, JsonClient, JsonError};
use creel_net::tls::ClientConfig;
use serde::de::DeserializeOwned;

const MAX_REPLY_BYTES: usize = 256 << 20;

pub struct Pages {
    /// That of an address which names none.
    scheme: Scheme,
    tls: Option<Arc<ClientConfig>>,
}

impl Pages {
    pub fn new(settings: &Settings, named: &[String]) -> Result<Self> {
        kerberos::configure(settings);
        let scheme = settings.get(&POLICY)?;
        let needs_tls =
            scheme == Scheme::Https || named.iter().any(|it| it.starts_with("https://"));
        let tls = needs_tls.then(|| creel_daemon::ssl::client_config(settings)).transpose()?;
        Ok(Self { scheme, tls })
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        address: &str,
        path: &str,
        limit: Duration,
    ) -> Result<T> {
        self.call(address, Call { path, ..Call::default() }, limit).await
    }

    /// An address without a port has a node's.
    pub async fn call<T: DeserializeOwned>(
        &self,
        address: &str,
        call: Call<'_>,
        limit: Duration,
    ) -> Result<T> {
        let address = address.trim_end_matches('/');
        let (scheme, authority) = match address.split_once("://") {
            Some(("http", authority)) => (Scheme::Http, authority),
            Some(("https", authority)) => (Scheme::Https, authority),
            _ => (self.scheme, address),
        };
        let (tls, default_port) = match scheme {
            Scheme::Http => (None, 8042),
            Scheme::Https => (Some(self.tls.clone().context("no trust store is open")?), 8044),
        };
        let client = JsonClient { tls, reply_timeout: limit * 2, max_bytes: MAX_REPLY_BYTES };
        let exchange = async {
            let (host, port) = Address::from_setting(authority)?.or_port(default_port);
            let reply = tokio::time::timeout(limit, client.call((&host, port), call)).await;
            let reply = reply.map_err(|_| anyhow!("no answer within {limit:?}"))??;
            anyhow::Ok(serde_json::from_slice(&reply)?)
        };
        exchange.await.with_context(|| authority.to_owned())
    }
}

/// Whether the server answered, and has no such page. A Java node has none of creel's.
pub fn is_missing_page(error: &anyhow::Error) -> bool {
    let is_missing = |it: &JsonError| matches!(it, JsonError::Status(_, status) if status.as_u16() == 404 || status.is_redirection());
    error.downcast_ref().is_some_and(is_missing)
}
