//! `creel resize`.

mod cluster;
mod plan;

use std::num::NonZero;
use std::path::PathBuf;

use anyhow::{Context, Result};
use creel_daemon::admin::{self, Request};
use creel_daemon::status::NodeStatus;
use creel_model::Resources;
use creel_settings::Sources;
use plan::{Amount, Target};

use super::arguments::DirArg;
use crate::output;

/// Changes the size of a running node, or of many. No container is lost, and the size survives a
/// restart
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  creel resize --memory 96g --vcores 40\n  \
    creel resize --hosts workers.txt --memory 125% --conf /etc/hadoop/conf --dry-run")]
#[command(group = clap::ArgGroup::new("size").required(true).multiple(true))]
pub struct Args {
    /// Such as 96g, or 125% of the present size. A bare number counts megabytes
    #[arg(long, value_name = "SIZE", group = "size", value_parser = Amount::memory)]
    memory: Option<Amount>,
    /// A number, or a percentage of the present one
    #[arg(long, value_name = "N", group = "size", value_parser = Amount::vcores)]
    vcores: Option<Amount>,
    /// Goes back to the size in the settings
    #[arg(long, group = "size", conflicts_with_all = ["memory", "vcores"])]
    reset: bool,
    /// Which of the nodes of `creel up`: its id, or its number from 1
    #[arg(long, conflicts_with = "hosts")]
    node: Option<String>,
    #[command(flatten)]
    dir: DirArg,
    /// Prints the node's status, or with --hosts the changes, as JSON
    #[arg(long)]
    json: bool,

    /// Resizes these nodes through the ResourceManager. Each line is `HOST[:PORT] [MEMORY [VCORES]]`
    #[arg(long, value_name = "FILE", group = "size", help_heading = "A whole cluster")]
    hosts: Option<PathBuf>,
    /// How many nodes are resized each second
    #[arg(
        long,
        value_name = "N",
        default_value = "50",
        requires = "hosts",
        help_heading = "A whole cluster"
    )]
    rate: NonZero<usize>,
    /// Shows the changes and makes none
    #[arg(long, requires = "hosts", help_heading = "A whole cluster")]
    dry_run: bool,
    #[command(flatten, next_help_heading = "A whole cluster")]
    sources: Sources,
}

pub fn execute(args: Args) -> Result<()> {
    let target = Target { memory: args.memory, vcores: args.vcores };
    if let Some(hosts) = &args.hosts {
        return cluster::resize(hosts, target, &args);
    }
    let dir = args.dir.path()?;
    let ask =
        |size| admin::ask::<NodeStatus>(&dir, &Request::Resize { node: args.node.clone(), size });
    let own_size = |node: &NodeStatus| {
        node.yarn.as_ref().map(|yarn| yarn.size).context("this node runs no containers")
    };
    let before = ask(None)?;
    let size = match args.reset {
        true => before
            .yarn
            .and_then(|yarn| yarn.configured)
            .context("the node does not say what size its settings give")?,
        false => target.applied_to(own_size(&before)?),
    };
    let node = ask(Some(size))?;
    node.warnings
        .iter()
        .filter(|it| !before.warnings.contains(it))
        .for_each(|it| output::remark(it));
    if args.json {
        return output::print_json(&node);
    }
    let (size, advertised) =
        (own_size(&node)?, Resources::new(node.totals.memory_mb, node.totals.vcores));
    if size == advertised {
        output::print(&format!("{} offers {size}\n", node.id))
    } else {
        output::print(&format!("{} has {size}, and for now offers {advertised}\n", node.id))
    }
}
