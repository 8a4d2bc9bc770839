//! `creel switch`.

use anyhow::Result;
use creel_daemon::admin::{self, Request};
use creel_daemon::node::NodeOrder;
use creel_daemon::status::Status;

use super::arguments::DirArg;
use crate::fleet::orders::{Commander, FleetArgs};
use crate::{fleet, output};

/// Turns overcommit or kills off at once, on this node or with --conf on a whole cluster
///
/// They stay off through reloads and restarts. `on` goes back to what the settings say.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  creel switch overcommit off --conf /etc/hadoop/conf")]
pub struct Args {
    what: Switch,
    position: Position,
    #[command(flatten)]
    dir: DirArg,
    /// Prints the nodes as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    fleet: FleetArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Switch {
    Overcommit,
    /// Kills for memory and processes. Overcommit goes off with them
    Kills,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Position {
    Off,
    On,
}

pub fn execute(args: Args) -> Result<()> {
    let position = |switch| (args.what == switch).then_some(args.position == Position::On);
    let order = NodeOrder {
        overcommit: position(Switch::Overcommit),
        kills: position(Switch::Kills),
        drain: None,
    };
    let dir = args.dir.path()?;
    if !fleet::is_named(&args.fleet.sources) && args.fleet.hosts.is_none() {
        let status: Status = admin::ask(&dir, &Request::Switch { order })?;
        return if args.json { output::print_json(&status) } else { output::print("switched\n") };
    }
    let obedience =
        fleet::block_on(async { Commander::new(&args.fleet, &dir).await?.give(order).await })?;
    if args.json {
        output::print_json(&obedience)?;
    } else {
        let (switched, java) = (obedience.nodes.len(), obedience.java.len());
        output::print(&format!("switched {switched} nodes, and left {java} Java nodes alone\n"))?;
    }
    obedience.require_all()
}
