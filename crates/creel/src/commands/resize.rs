//! `creel resize`.

use std::process::ExitCode;

use anyhow::Result;
use creel_model::Resources;
use creel_model::settings::{FromSetting, Megabytes};

use crate::daemon::admin::{self, Request};
use crate::daemon::state_dir::DirArg;
use crate::daemon::status::NodeStatus;
use crate::output;

/// Changes a running node's size. No container is lost, and the size survives a restart
#[derive(clap::Args)]
#[command(after_help = "Example:\n  creel resize --memory 96g --vcores 40")]
#[command(group = clap::ArgGroup::new("size").required(true).multiple(true))]
pub struct Args {
    /// Such as 96g. A bare number counts megabytes
    #[arg(long, value_name = "SIZE", group = "size", value_parser = Megabytes::from_setting)]
    memory: Option<Megabytes>,
    #[arg(long, value_name = "N", group = "size")]
    vcores: Option<u32>,
    /// Which of the nodes of `creel up`: its id, or its number from 1
    #[arg(long)]
    node: Option<String>,
    #[command(flatten)]
    dir: DirArg,
    /// Prints the node's status as JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let memory_mb = args.memory.map(|size| size.0);
    let request = Request::Resize { node: args.node, memory_mb, vcores: args.vcores };
    let node: NodeStatus = admin::ask(&args.dir.path()?, &request)?;
    if args.json {
        output::print_json(&node)?;
    } else {
        let size = Resources::new(node.totals.memory_mb, node.totals.vcores);
        output::print(&format!("{} offers {size}\n", node.id))?;
    }
    Ok(ExitCode::SUCCESS)
}
