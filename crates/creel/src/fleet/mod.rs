//! A cluster's nodes, as its ResourceManager lists them, and how many of them are asked at once.

pub mod orders;
mod pages;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use creel_daemon::resource_manager;
use creel_daemon::status::Status;
use creel_history::story::Heading;
use creel_model::Settings;
use creel_model::settings::{Address, FromSetting};
use creel_settings::Sources;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::pages::{Pages, is_missing_page};
use crate::output;
use crate::progress::Progress;

/// For what a node has in memory.
pub const QUICK: Duration = Duration::from_secs(10);
/// As long as a node keeps a visitor waiting, since others may be reading its history first.
pub const SLOW: Duration = Duration::from_secs(30);
/// How many are asked at once for small replies, and for replies of megabytes.
pub const MANY: usize = 256;
pub const FEW: usize = 32;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListedNode {
    pub id: String,
    pub state: String,
    /// Empty for one that is gone.
    #[serde(rename = "nodeHTTPAddress")]
    pub address: String,
    pub version: String,
    pub health_report: String,
    pub num_containers: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListedApplication {
    pub id: String,
    pub user: String,
    pub name: String,
    pub queue: String,
    pub final_status: String,
    pub started_time: u64,
}

impl ListedApplication {
    pub fn heading(&self) -> Heading {
        let verdict = match self.final_status.as_str() {
            "SUCCEEDED" => Some("succeeded"),
            "FAILED" => Some("failed"),
            "KILLED" => Some("was killed"),
            _ => None,
        };
        Heading {
            name: Some(self.name.clone()),
            verdict: verdict.map(Into::into),
            command_exit: None,
        }
    }
}

pub fn is_named(sources: &Sources) -> bool {
    !sources.conf.is_empty()
        || sources.definitions.iter().any(|(key, _)| key.starts_with("yarn.resourcemanager."))
}

pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // The look-up of a name cannot be cancelled.
    runtime.shutdown_background();
    outcome
}

pub struct Fleet {
    pub pages: Pages,
    manager: String,
    pub nodes: Vec<ListedNode>,
}

impl Fleet {
    /// Asks whichever ResourceManager is active.
    pub async fn list(settings: &Settings) -> Result<Self> {
        let (pages, mut failures) = (Pages::new(settings, &[])?, Vec::new());
        for manager in resource_manager::web_addresses(settings)? {
            match pages.get(&manager, "/ws/v1/cluster/nodes", SLOW).await {
                Ok(reply) => {
                    return Ok(Self { pages, manager, nodes: items(reply, "/nodes/node")? });
                }
                Err(error) => failures.push(format!("{error:#}")),
            }
        }
        ensure!(!failures.is_empty(), "the settings name no yarn.resourcemanager.hostname");
        bail!("no ResourceManager listed its nodes: {}", failures.join("; "))
    }

    pub fn addresses(&self) -> Vec<String> {
        self.nodes.iter().map(|node| node.address.clone()).filter(|it| !it.is_empty()).collect()
    }

    /// Those that the ResourceManager remembers.
    pub async fn applications(&self) -> Result<Vec<ListedApplication>> {
        #[derive(Deserialize)]
        struct Reply {
            apps: Option<List>,
        }
        #[derive(Deserialize)]
        struct List {
            #[serde(default)]
            app: Vec<ListedApplication>,
        }
        let reply: Reply = self.pages.get(&self.manager, "/ws/v1/cluster/apps", SLOW).await?;
        Ok(reply.apps.map(|it| it.app).unwrap_or_default())
    }

    /// `None` if it has forgotten the application, or does not say.
    pub async fn application(&self, id: impl std::fmt::Display) -> Option<ListedApplication> {
        let reply: Value = self
            .pages
            .get(&self.manager, &format!("/ws/v1/cluster/apps/{id}"), QUICK)
            .await
            .ok()?;
        ListedApplication::deserialize(&reply["app"]).ok()
    }

    /// `None` for a node that is not creel's.
    pub async fn status(&self, node: &ListedNode) -> Result<Option<Status>> {
        ensure!(!node.address.is_empty(), "{} is {}", node.id, node.state);
        match self.pages.get(&node.address, "/api/status", QUICK).await {
            Err(error) if is_missing_page(&error) => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// Keeps the nodes that `file` names, as `HOST` or `HOST:PORT` at the start of a line.
    pub fn choose(&mut self, file: &Path) -> Result<()> {
        let list =
            fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
        let parse = |text: &str| Address::from_setting(&text.to_lowercase());
        let known =
            Vec::from_iter(self.nodes.iter().filter_map(|it| Some((parse(&it.id).ok()?, &it.id))));
        let mut chosen = BTreeSet::new();
        for (number, line) in (1..).zip(list.trim_start_matches('\u{feff}').lines()) {
            let Some(name) = line.split_whitespace().next().filter(|it| !it.starts_with('#'))
            else {
                continue;
            };
            let place = || format!("nothing was changed: {}:{number}", file.display());
            let Address { host, port } = parse(name).with_context(place)?;
            let mut named = known
                .iter()
                .filter(|(it, _)| it.host == host && port.is_none_or(|_| it.port == port))
                .peekable();
            ensure!(named.peek().is_some(), "{}: the ResourceManager has no node {name}", place());
            chosen.extend(named.map(|(_, id)| (*id).clone()));
        }
        ensure!(!chosen.is_empty(), "{} names no node", file.display());
        self.nodes.retain(|node| chosen.contains(&node.id));
        Ok(())
    }
}

fn items<T: DeserializeOwned>(mut reply: Value, place: &str) -> Result<Vec<T>> {
    let list = reply.pointer_mut(place).map(Value::take);
    Ok(list.map(serde_json::from_value).transpose()?.unwrap_or_default())
}

/// Gives `take` each answer as it comes, so that those of a large cluster are never held at once.
pub async fn ask_all<N, T>(
    nodes: &[N],
    at_once: usize,
    ask: impl AsyncFn(&N) -> T,
    mut take: impl FnMut(&N, T),
) {
    let (progress, ask) = (Progress::new(), &ask);
    let answers = stream::iter(nodes).map(|node| async move { (node, ask(node).await) });
    let mut answers = answers.buffer_unordered(at_once).enumerate();
    while let Some((earlier, (node, answer))) = answers.next().await {
        take(node, answer);
        if nodes.len() > at_once {
            progress.show(
                earlier + 1,
                nodes.len(),
                format!("asked {} of {} nodes", earlier + 1, nodes.len()),
            );
        }
    }
}

pub fn name_silent(failures: &[String], of: usize) {
    if !failures.is_empty() {
        let lines = String::from_iter(failures.iter().map(|failure| format!("\n  {failure}")));
        output::remark(&output::harmless(&format!(
            "{} of {of} nodes did not answer:{lines}",
            failures.len()
        )));
    }
}
