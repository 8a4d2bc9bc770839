//! Uploads a finished application's logs to where `yarn logs` looks for them.

mod destination;
mod format;
mod selection;
mod tfile;

use std::io;
use std::pin::Pin;
use std::sync::Arc;

use creel_containers::{ApplicationLogs, LogAggregator, NodeAddress};
use creel_model::settings::keys::aggregation as keys;
use creel_model::settings::{SettingError, Settings};
use prost::Message;
use tokio::sync::{Semaphore, oneshot};

use self::destination::Destination;
use self::selection::Selection;
use self::tfile::Compression;
use crate::node::Attachment;

#[derive(Debug, Clone)]
pub struct AggregationConfig {
    destination: Destination,
    compression: Compression,
    policy_class: Option<String>,
    uploads: usize,
}

impl AggregationConfig {
    /// `None` if aggregation is off.
    pub fn from_settings(settings: &Settings) -> Result<Option<Self>, SettingError> {
        if !settings.get(&keys::ENABLED)? {
            return Ok(None);
        }
        let is_plain = settings.get(&keys::COMPRESSION)? == "none";
        Ok(Some(Self {
            destination: Destination::from_settings(settings)?,
            compression: if is_plain { Compression::None } else { Compression::Zlib },
            policy_class: settings.get(&keys::POLICY)?,
            uploads: settings.get(&keys::UPLOADS)?.clamp(1, Semaphore::MAX_PERMITS),
        }))
    }
}

/// Writes one file for each application that ran on this node.
#[derive(Clone)]
pub struct Aggregator {
    config: Arc<AggregationConfig>,
    file_name: String,
    turns: Arc<Semaphore>,
}

impl Aggregator {
    pub fn new(config: AggregationConfig, node: &NodeAddress) -> Self {
        let file_name = format!("{}:{}", node.host, node.port).replace(':', "_");
        Self {
            turns: Arc::new(Semaphore::new(config.uploads)),
            config: Arc::new(config),
            file_name,
        }
    }

    fn upload(&self, logs: &ApplicationLogs) -> io::Result<()> {
        let Attachment { token, acls } =
            Attachment::decode(logs.attachment.as_slice()).map_err(io::Error::other)?;
        let wishes = token.log_aggregation.unwrap_or_default();
        let selection = Selection::new(&wishes, self.config.policy_class.as_deref());
        let chosen = selection.among(&logs.containers);
        if chosen.is_empty() {
            return Ok(());
        }
        self.config.destination.write(&logs.user, logs.application, &self.file_name, |file| {
            format::write(file, self.config.compression, &logs.user, &acls, &chosen)
        })
    }
}

impl LogAggregator for Aggregator {
    fn aggregate(
        &self,
        logs: ApplicationLogs,
    ) -> Pin<Box<dyn Future<Output = Result<(), String>> + Send>> {
        let aggregator = self.clone();
        let upload = async move {
            let turn = aggregator.turns.clone().acquire_owned().await.map_err(io::Error::other)?;
            let (report, outcome) = oneshot::channel();
            // Not on the runtime's pool, whose shutdown would wait for a slow file system.
            std::thread::Builder::new().name("log-upload".into()).spawn(move || {
                let _ = report.send(aggregator.upload(&logs));
                drop(turn);
            })?;
            outcome.await.map_err(|_| io::Error::other("the upload crashed"))?
        };
        Box::pin(async { upload.await.map_err(|error: io::Error| error.to_string()) })
    }
}
