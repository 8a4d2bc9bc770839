//! Uploads applications' logs to where `yarn logs` looks for them.

mod destination;
mod excerpt;
mod format;
mod indexed;
mod layout;
mod remote_file;
mod rolling;
mod selection;
mod tfile;
pub(crate) mod uploader;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use creel_containers::{
    Aggregated, ApplicationLogs, ContainerLogs, LogAggregator, LogEntry, NodeAddress,
    RollingAggregator, UploadStatus,
};
use creel_model::settings::keys::aggregation::{self as keys, LogLayout};
use creel_model::settings::{SettingError, Settings};
use creel_model::{ApplicationId, ContainerId};
use creel_wire::yarn::resource_tracker::{LogReport, LogUpload};
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::time::timeout;

use self::destination::Destination;
use self::excerpt::{Excerpt, Parts};
use self::format::{Excerpts, Format, Heading};
use self::remote_file::Naming;
use self::selection::{Moment, Selection, SelectionError};
use self::tfile::Compression;
pub use self::uploader::{reach, run as run_uploader};
use crate::node::outbox::Outbox;

/// How long a try waits for the node's first registration, which brings the cluster's version.
const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a try waits for its turn. Uploads that hang must not keep others' logs for ever.
const TURN_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Debug, Clone)]
pub struct AggregationConfig {
    /// Absent if creel knows none of the cluster's formats.
    destination: Option<Destination>,
    /// The format that Java nodes write, unless creel knows it.
    foreign_format: Option<String>,
    layout: Option<LogLayout>,
    compression: Compression,
    policy_class: Option<String>,
    cleans_up: bool,
    uploads: usize,
    roll_interval: Option<Duration>,
}

impl AggregationConfig {
    /// `None` if aggregation is off.
    pub fn from_settings(settings: &Settings) -> Result<Option<Self>, SettingError> {
        settings.get(&keys::ENABLED)?.then(|| Self::read(settings)).transpose()
    }

    /// Why the cluster's readers would not find what a node with these settings uploads.
    pub fn format_problem_in(settings: &Settings) -> Option<String> {
        Self::read(settings).ok()?.format_problem()
    }

    /// The folders that uploads may go to.
    pub fn urls(&self) -> BTreeSet<&str> {
        self.destination.iter().flat_map(Destination::urls).collect()
    }

    fn read(settings: &Settings) -> Result<Self, SettingError> {
        let (mut destination, mut foreign_format) = (None, None);
        for name in settings.get(&keys::FILE_FORMATS)? {
            let class = settings.get_for(&keys::FILE_CONTROLLER, &name)?;
            let by_name = (name == "TFile").then_some(Format::TFile);
            if let Some(format) = class.as_deref().map_or(by_name, Format::of_controller) {
                destination = Some(Destination::from_settings(settings, &name, format)?);
                break;
            }
            foreign_format.get_or_insert(name);
        }
        if destination.is_none() && foreign_format.is_none() {
            return Err(settings.invalid(&keys::FILE_FORMATS, "it must name a format"));
        }
        let is_plain = settings.get(&keys::COMPRESSION)? == "none";
        let is_quick = settings.get(&keys::ALLOWS_QUICK_ROLLS)?;
        let least_seconds = if is_quick { 0 } else { settings.get(&keys::MIN_ROLL_SECONDS)? };
        let roll_seconds =
            u64::try_from(settings.get(&keys::ROLL_SECONDS)?).ok().filter(|it| *it > 0);
        Ok(Self {
            roll_interval: roll_seconds.map(|it| Duration::from_secs(it.max(least_seconds))),
            destination,
            foreign_format,
            layout: settings.get(&keys::LAYOUT)?,
            compression: if is_plain { Compression::None } else { Compression::Zlib },
            policy_class: settings.get(&keys::POLICY)?,
            cleans_up: settings.get(&keys::LOCAL_CLEANUP)?,
            uploads: settings.get(&keys::UPLOADS)?.clamp(1, Semaphore::MAX_PERMITS),
        })
    }

    /// Why the cluster's readers will not find what this node uploads.
    fn format_problem(&self) -> Option<String> {
        let (key, name) = (keys::FILE_FORMATS.key(), self.foreign_format.as_ref()?);
        let outcome = match self.destination {
            Some(_) => "readers pass over its files wherever a Java node ran the application too",
            None => "nothing is uploaded",
        };
        Some(format!(
            "{key} starts with {name}, a log format that creel cannot write, so {outcome}"
        ))
    }
}

/// What the uploads and the heartbeats tell each other.
#[derive(Default)]
pub struct UploadLink {
    /// How each upload stands, for the ResourceManager.
    pub(crate) reports: Outbox<LogReport>,
    /// The Hadoop version that the ResourceManager named at the last registration.
    pub(crate) manager_version: watch::Sender<Option<String>>,
}

/// Writes one file for each application that ran on this node, and one for each rolling upload.
#[derive(Clone)]
pub struct Aggregator {
    config: Arc<AggregationConfig>,
    /// `host:port`
    node: String,
    turns: Arc<Semaphore>,
    link: Arc<UploadLink>,
}

impl Aggregator {
    pub fn new(config: AggregationConfig, node: &NodeAddress, link: Arc<UploadLink>) -> Self {
        if let Some(problem) = config.format_problem() {
            tracing::warn!("logs stay on this node for the retention time: {problem}");
        }
        Self {
            turns: Arc::new(Semaphore::new(config.uploads)),
            config: Arc::new(config),
            node: format!("{}:{}", node.host, node.port),
            link,
        }
    }

    /// Runs `work`, which blocks, with the cluster's layout and the reason to doubt it.
    async fn in_turn<T: Send + 'static>(
        self,
        work: impl FnOnce(&Self, LogLayout, Option<String>) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (layout, doubt) = self.layout().await?;
        let turn = timeout(TURN_TIMEOUT, self.turns.clone().acquire_owned()).await;
        let turn = turn.map_err(|_| io::Error::other("earlier uploads have not ended"))?;
        let (report, outcome) = oneshot::channel();
        // Not on the runtime's pool, whose shutdown would wait for a slow file system.
        std::thread::Builder::new().name("log-upload".into()).spawn(move || {
            let _ = report.send(work(&self, layout, doubt));
            drop(turn);
        })?;
        outcome.await.map_err(|_| io::Error::other("the upload crashed"))?
    }

    /// The cluster's layout, and the reason to doubt it if there is one.
    async fn layout(&self) -> io::Result<(LogLayout, Option<String>)> {
        if let Some(layout) = self.config.layout {
            return Ok((layout, None));
        }
        let mut version = self.link.manager_version.subscribe();
        match timeout(REGISTRATION_TIMEOUT, version.wait_for(Option::is_some)).await {
            Ok(Ok(version)) => Ok(layout::of_release(version.as_deref().unwrap_or_default())),
            _ => Err(io::Error::other(
                "the ResourceManager, whose version says where logs go, has not answered",
            )),
        }
    }

    fn upload_rest(
        &self,
        logs: &ApplicationLogs,
        layout: LogLayout,
        doubt: Option<String>,
    ) -> io::Result<Aggregated> {
        let config = &self.config;
        if config.destination.is_none() {
            return Ok(Aggregated::Refused(config.format_problem().unwrap_or_default()));
        }
        let containers = logs.containers()?;
        let moment = if logs.has_had_cycles { Moment::EndOfCycles } else { Moment::End };
        let selection = Selection::of(logs, config.policy_class.as_deref());
        let chosen = match selection.and_then(|selection| selection.among(&containers, moment)) {
            Ok(chosen) => chosen,
            Err(SelectionError::Disk(error)) => return Err(error),
            // To guess could publish a log that the job has excluded.
            Err(unusable) => return Ok(Aggregated::Refused(unusable.to_string())),
        };
        let (uploaded, unreadable) = (Parts::new(&logs.uploaded), RefCell::new(chosen.unreadable));
        let open = |container: &ContainerLogs, entry: &LogEntry| -> io::Result<Option<Excerpt>> {
            let mut log = match Excerpt::open(container, entry) {
                // What the job itself made unreadable must not cost it the other logs.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    let id = container.id;
                    unreadable.replace(Some(format!("a log of {id} is not uploaded: {error}")));
                    return Ok(None);
                }
                log => log?,
            };
            let Some(part) = uploaded.within(&log)? else { return Ok(Some(log)) };
            log.range.start = part.end;
            Ok(Some(log).filter(|log| log.length() > 0))
        };
        let open = &open;
        let excerpts = chosen.containers.iter().map(|(container, entries)| {
            let logs = entries.iter().filter_map(move |entry| open(container, entry).transpose());
            (container.id, Box::new(logs) as Excerpts<'_>)
        });
        if !chosen.containers.is_empty() {
            let follows_cycles = logs.has_had_cycles;
            self.write(logs, layout, Naming::Last { follows_cycles }, excerpts.collect())?;
        }
        let no_cleanup =
            (!config.cleans_up).then(|| format!("{} is false", keys::LOCAL_CLEANUP.key()));
        let incomplete = config.format_problem().or(unreadable.take()).map(Aggregated::Incomplete);
        let kept = doubt.or(chosen.subfolder).or(no_cleanup).map(Aggregated::Kept);
        Ok(incomplete.or(kept).unwrap_or(Aggregated::Complete))
    }

    fn write(
        &self,
        logs: &ApplicationLogs,
        layout: LogLayout,
        naming: Naming,
        containers: Vec<(ContainerId, Excerpts<'_>)>,
    ) -> io::Result<()> {
        let destination = self.config.destination.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        let (node, compression) = (&self.node, self.config.compression);
        let owner = (logs.user.as_str(), logs.credentials.as_slice());
        let in_names = node.replace(':', "_");
        let heading = Heading { logs, compression, node, file_name: &naming.file_name(&in_names) };
        destination.write(layout, owner, logs.application, (&in_names, naming), |file| {
            destination.format.write(file, &heading, containers)
        })
    }
}

impl LogAggregator for Aggregator {
    fn aggregate(
        &self,
        logs: ApplicationLogs,
    ) -> Pin<Box<dyn Future<Output = io::Result<Aggregated>> + Send>> {
        Box::pin(
            self.clone().in_turn(move |it, layout, doubt| it.upload_rest(&logs, layout, doubt)),
        )
    }

    fn rolling(&self) -> Option<&dyn RollingAggregator> {
        self.config.destination.is_some().then_some(self)
    }

    fn report(&self, application: ApplicationId, status: UploadStatus) {
        let application = application.into();
        let push = |outcome: LogUpload, diagnostics| {
            self.link.reports.push(LogReport { application, outcome: outcome.into(), diagnostics });
        };
        match status {
            UploadStatus::Retrying(reason) => push(LogUpload::RunningWithFailure, reason),
            UploadStatus::Succeeded => push(LogUpload::Succeeded, String::new()),
            // `RMAppLogAggregation` drops the diagnostics of a final report.
            UploadStatus::Failed(reason) => {
                push(LogUpload::RunningWithFailure, reason);
                push(LogUpload::Failed, String::new());
            }
        }
    }
}
