//! Finds a file system's active NameNode, and repeats calls until one answers.
//!
//! hdfs-native fails over too, but it waits twice for a silent NameNode, never repeats a change
//! whose answer is lost, and gives up on a NameNode that asks to be called again.

use std::collections::HashMap;
use std::io;
use std::net::ToSocketAddrs;
use std::sync::Arc;
use std::time::Duration;

use creel_model::settings::keys::aggregation as keys;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hadoop_native::config::Configuration;
use hadoop_native::rpc::{RpcConnection, RpcConnectionSettings};
use hdfs_native::{Client, ClientBuilder, HdfsError};
use parking_lot::Mutex;
use prost::Message;
use tokio::runtime::Runtime;
use tokio::time::timeout;

use super::config::{ClientConfig, HdfsSettings, NameNodes};
use super::login::Login;
use super::protection::Protection;
use super::retry::{Backoff, CallError, Remedy, sleep_about};

/// How long a NameNode has to say that it is active before the next one is asked as well.
const HEAD_START: Duration = Duration::from_secs(1);
/// Given as hdfs-native's settings folder, or it would read Hadoop's files again by its own rules.
const NO_FOLDER: &str = "/dev/null";

pub struct NameService {
    url: String,
    name_nodes: NameNodes,
    login: Login,
    settings: HashMap<String, String>,
    pub config: ClientConfig,
    pub protection: Protection,
    state: Mutex<State>,
    pub runtime: Runtime,
}

enum State {
    /// The search starts after the NameNode that failed last.
    Searching {
        failed: Option<String>,
    },
    Found(Arc<Active>),
}

/// The NameNode that last answered as the active one.
pub struct Active {
    /// Every NameNode, this one first.
    addresses: Vec<String>,
    /// Calls this NameNode only.
    pub client: Client,
}

#[derive(Message)]
struct GetFileInfo {
    #[prost(string, required, tag = 1)]
    path: String,
}

#[derive(Message)]
struct ServiceState {
    #[prost(int32, required, tag = 1)]
    state: i32,
}

impl ServiceState {
    const ACTIVE: i32 = 1;
}

impl NameService {
    pub fn new(hdfs: &HdfsSettings, authority: &str, login: Login) -> io::Result<Self> {
        let (url, name_nodes) = (format!("hdfs://{authority}"), hdfs.name_nodes(authority));
        if name_nodes.addresses.is_empty() {
            let key = keys::NAME_NODE_ADDRESS.key();
            return Err(io::Error::other(format!("{url}: none of its NameNodes has a {key}")));
        }
        let mut settings = hdfs.client_settings();
        login.restrict(&mut settings);
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        Ok(Self {
            url,
            name_nodes,
            login,
            settings,
            config: hdfs.config,
            protection: Protection::new(hdfs.transfer_protection()),
            state: Mutex::new(State::Searching { failed: None }),
            runtime: runtime.worker_threads(1).thread_name("hdfs").enable_all().build()?,
        })
    }

    /// Runs `attempt` against the active NameNode until it succeeds, fails for good, or has used
    /// up its failovers or retries.
    pub fn with_retries<T>(
        &self,
        mut attempt: impl FnMut(&Active) -> Result<T, CallError>,
    ) -> io::Result<T> {
        let (mut failovers, mut retries) = (self.failover().pauses(), self.config.retry.pauses());
        loop {
            let outcome = self.active().and_then(|active| {
                attempt(&active).inspect_err(|error| {
                    if error.remedy() == Remedy::FailOver {
                        let failed = active.addresses.first().cloned();
                        *self.state.lock() = State::Searching { failed };
                    }
                })
            });
            let error = match outcome {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            let pause = match (error.remedy(), &error) {
                // There is no other NameNode, and Java's client waits for this one only once.
                (_, CallError::Timeout(_)) if self.name_nodes.name_service.is_none() => None,
                (Remedy::FailOver, _) => failovers.next(),
                (Remedy::Retry, _) => retries.next(),
                (Remedy::Fail, _) => None,
            };
            sleep_about(pause.ok_or_else(|| self.describe(error))?);
        }
    }

    /// Waits for a call to a NameNode, within the time limit of one.
    pub fn await_answer<T>(
        &self,
        call: impl Future<Output = hdfs_native::Result<T>>,
    ) -> Result<T, CallError> {
        self.runtime.block_on(within(self.config.call_timeout, call))
    }

    /// Makes one call of `ClientProtocol` for which hdfs-native has no method.
    pub fn call<Reply: Message + Default>(
        &self,
        active: &Active,
        method: &str,
        request: &impl Message,
    ) -> Result<Reply, CallError> {
        self.await_answer(self.send(&active.addresses[0], method, request))
    }

    /// A client that fails over by itself, for the calls that hdfs-native makes in the middle of a
    /// write, which cannot be repeated from outside.
    pub fn client_for_writing(&self, active: &Active) -> Result<Client, CallError> {
        self.client(&active.addresses, self.failover())
    }

    pub fn describe(&self, error: CallError) -> io::Error {
        let kind = match error {
            CallError::Hdfs(HdfsError::FileNotFound(_)) => io::ErrorKind::NotFound,
            CallError::Hdfs(HdfsError::UnsupportedFeature(_)) => io::ErrorKind::Unsupported,
            CallError::Timeout(_) => io::ErrorKind::TimedOut,
            _ => io::ErrorKind::Other,
        };
        let cause = self.login.explain(&error).unwrap_or_else(|| error.to_string());
        io::Error::new(kind, format!("{}: {cause}", self.url))
    }

    fn failover(&self) -> Backoff {
        match self.name_nodes.name_service {
            Some(_) => self.config.failover,
            None => self.config.reconnect,
        }
    }

    fn active(&self) -> Result<Arc<Active>, CallError> {
        let failed = match &*self.state.lock() {
            State::Found(active) => return Ok(active.clone()),
            State::Searching { failed } => failed.clone(),
        };
        let mut addresses = self.addresses();
        if let Some(failed) = addresses.iter().position(|one| Some(one) == failed.as_ref()) {
            addresses.rotate_left(failed + 1);
        }
        let found = self.runtime.block_on(self.find_active(&addresses))?;
        addresses.rotate_left(found);
        let client = self.client(&addresses, Backoff { attempts: 0, ..self.failover() })?;
        let active = Arc::new(Active { addresses, client });
        *self.state.lock() = State::Found(active.clone());
        Ok(active)
    }

    fn addresses(&self) -> Vec<String> {
        let mut addresses = Vec::new();
        for address in &self.name_nodes.addresses {
            match self.name_nodes.need_resolving.then(|| address.to_socket_addrs()) {
                Some(Ok(resolved)) => addresses.extend(resolved.map(|one| one.to_string())),
                // A name that does not resolve is reported when it is called.
                _ => addresses.push(address.clone()),
            }
        }
        if self.name_nodes.in_random_order {
            fastrand::shuffle(&mut addresses);
        }
        addresses
    }

    /// The index of the first NameNode to answer as the active one.
    async fn find_active(&self, addresses: &[String]) -> Result<usize, CallError> {
        let ask = async |index: usize| (index, self.check_active(&addresses[index]).await);
        let (mut unasked, mut asked) = (0..addresses.len(), FuturesUnordered::new());
        let mut reasons = Vec::new();
        loop {
            asked.extend(unasked.next().map(&ask));
            match timeout(HEAD_START, asked.next()).await {
                Ok(Some((index, Ok(())))) => return Ok(index),
                Ok(Some((_, Err(error)))) if addresses.len() == 1 => return Err(error),
                Ok(Some((index, Err(error)))) => {
                    reasons.push(format!("{}: {error}", addresses[index]));
                }
                Ok(None) => return Err(CallError::NoActiveNameNode(reasons)),
                Err(_) => {}
            }
        }
    }

    /// Asks for the NameNode's state, since an observer would answer a read as if it were active.
    async fn check_active(&self, address: &str) -> Result<(), CallError> {
        let limit = self.config.call_timeout;
        match within(limit, self.send(address, "getHAServiceState", &())).await {
            Ok(ServiceState { state: ServiceState::ACTIVE }) => return Ok(()),
            Ok(_) => return Err(CallError::NotActive),
            Err(error) if error.remedy() != Remedy::Fail => return Err(error),
            Err(_) => {}
        }
        // Releases that lack that call have no observers either, and their standby refuses a read.
        let request = GetFileInfo { path: "/".to_owned() };
        match within(limit, self.send(address, "getFileInfo", &request)).await {
            // Any other NameNode would refuse this user too, and the real call will say why.
            Err(error) if error.remedy() == Remedy::Fail => Ok(()),
            outcome => outcome,
        }
    }

    async fn send<Reply: Message + Default>(
        &self,
        address: &str,
        method: &str,
        request: &impl Message,
    ) -> hdfs_native::Result<Reply> {
        let settings = Configuration::new(Some(NO_FOLDER.to_owned()), Some(self.settings.clone()))?;
        let token_service = match &self.name_nodes.name_service {
            Some(name) => format!("ha-hdfs:{name}"),
            None => {
                // This asks DNS.
                let (settings, address) = (settings.clone(), address.to_owned());
                let resolved =
                    self.runtime.spawn_blocking(move || settings.token_service(&address));
                resolved.await.map_err(io::Error::other)?
            }
        };
        let options = RpcConnectionSettings {
            protocol: "org.apache.hadoop.hdfs.protocol.ClientProtocol",
            token_kind: "HDFS_DELEGATION_TOKEN",
            token_service: &token_service,
            effective_user: self.login.user(),
            auth: self.login.auth(),
            token_service_aliases: &[address.to_owned()],
            token: None,
            server_principal: self.login.server_principal(&self.settings),
        };
        let connection =
            RpcConnection::<()>::connect(address, options, None, &settings, self.runtime.handle())
                .await?;
        let reply = connection.call(method, &request.encode_length_delimited_to_vec()).await;
        Ok(Reply::decode_length_delimited(reply.map_err(|error| error.into_error())?)?)
    }

    /// A client that tries `addresses` in their order.
    fn client(&self, addresses: &[String], failover: Backoff) -> Result<Client, CallError> {
        let mut settings = self.settings.clone();
        let mut set = |key: &str, value: String| settings.insert(key.to_owned(), value);
        set(keys::FAILOVER_ATTEMPTS.key(), failover.attempts.to_string());
        set(keys::FAILOVER_PAUSE.key(), failover.base.as_millis().to_string());
        set(keys::MAX_FAILOVER_PAUSE.key(), failover.max.as_millis().to_string());
        if let Some(name) = &self.name_nodes.name_service {
            let ids: Vec<_> = (0..addresses.len()).map(|id| id.to_string()).collect();
            set(&format!("dfs.ha.namenodes.{name}"), ids.join(","));
            for (id, address) in ids.iter().zip(addresses) {
                set(&format!("dfs.namenode.rpc-address.{name}.{id}"), address.clone());
            }
        }
        let authority = self.name_nodes.name_service.as_ref().unwrap_or(&addresses[0]);
        let builder = ClientBuilder::new()
            .with_url(format!("hdfs://{authority}"))
            .with_config_dir(NO_FOLDER)
            .with_config(settings)
            .with_io_runtime(self.runtime.handle().clone());
        Ok(self.login.apply(builder).build()?)
    }
}

pub async fn within<T>(
    limit: Duration,
    work: impl Future<Output = hdfs_native::Result<T>>,
) -> Result<T, CallError> {
    Ok(timeout(limit, work).await.map_err(|_| CallError::Timeout(limit))??)
}
