//! Orders to many nodes at once, each of which checks the administrator's proof.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use creel_daemon::node::NodeOrder;
use creel_daemon::node::drain::DrainStatus;
use creel_daemon::web::administrators::read_token;
use creel_model::settings::keys::daemon::ADMIN_TOKEN_FILE;
use creel_net::http::Call;
use creel_settings::Sources;
use serde::Serialize;

use super::{Fleet, ListedNode, MANY, QUICK, ask_all};
use crate::output;

#[derive(clap::Args)]
#[command(next_help_heading = "A whole cluster")]
pub struct FleetArgs {
    #[command(flatten)]
    pub sources: Sources,
    /// Only the nodes in this file, with one HOST or HOST:PORT on each line
    #[arg(long, value_name = "FILE")]
    pub hosts: Option<PathBuf>,
    /// The administrators' token [default: your Kerberos ticket, or creel.admin.token-file]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

#[derive(Default, Serialize)]
pub struct Obedience {
    pub nodes: Vec<DrainStatus>,
    /// Those that run Hadoop's own NodeManager, and get no order.
    pub java: Vec<String>,
    pub failures: Vec<String>,
}

impl Obedience {
    pub fn require_all(&self) -> Result<()> {
        let lines = String::from_iter(self.failures.iter().map(|failure| format!("\n  {failure}")));
        ensure!(
            lines.is_empty(),
            "{} nodes did not take the order:{}",
            self.failures.len(),
            output::harmless(&lines)
        );
        Ok(())
    }
}

pub struct Commander {
    pub fleet: Fleet,
    token: Option<String>,
}

impl Commander {
    pub async fn new(args: &FleetArgs, dir: &Path) -> Result<Self> {
        let settings = args.sources.load(dir)?;
        let token = match &args.token_file {
            Some(file) => {
                Some(read_token(file).with_context(|| format!("cannot use {}", file.display()))?)
            }
            // The file that the settings name may be only on the nodes.
            None => settings.get(&ADMIN_TOKEN_FILE)?.and_then(|file| read_token(&file).ok()),
        };
        let mut fleet = Fleet::list(&settings).await?;
        match &args.hosts {
            Some(file) => fleet.choose(file)?,
            None => fleet
                .nodes
                .retain(|node| !["DECOMMISSIONED", "SHUTDOWN"].contains(&node.state.as_str())),
        }
        Ok(Self { fleet, token })
    }

    pub async fn give(&self, order: NodeOrder) -> Result<Obedience> {
        let (body, mut obedience) = (serde_json::to_string(&order)?, Obedience::default());
        let call = Call { path: "/api/orders", body: Some(&body), token: self.token.as_deref() };
        // A Java node is never shown the token.
        let ask = async |node: &ListedNode| match self.fleet.status(node).await? {
            Some(_) => self.fleet.pages.call(&node.address, call, QUICK).await.map(Some),
            None => Ok(None),
        };
        ask_all(&self.fleet.nodes, MANY, ask, |node, answer| match answer {
            Ok(Some(drain)) => obedience.nodes.push(drain),
            Ok(None) => obedience.java.push(node.id.clone()),
            Err(error) => obedience.failures.push(format!("{error:#}")),
        })
        .await;
        Ok(obedience)
    }
}
