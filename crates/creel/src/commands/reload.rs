//! `creel reload`.

use anyhow::Result;
use creel_daemon::admin::{self, Request};
use creel_daemon::status::Status;
use creel_model::Resources;

use super::arguments::DirArg;
use crate::output;

/// Has a running node read its settings again, for its size, its budget, its memory mode and its cores per vcore
///
/// If a file or a value is bad, the node keeps its old settings and says why.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  creel reload --dir /var/lib/creel")]
pub struct Args {
    #[command(flatten)]
    dir: DirArg,
    /// Prints the status after the reload as JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(args: Args) -> Result<()> {
    let status: Status = admin::ask(&args.dir.path()?, &Request::Reload)?;
    if !status.awaiting_restart.is_empty() {
        output::remark(&format!(
            "these have changed, and need a restart: {}",
            status.awaiting_restart.join(", ")
        ));
    }
    if args.json {
        output::print_json(&status)
    } else if status.nodes.iter().all(|node| node.containers.is_none()) {
        output::print("the settings are valid; a shuffle worker applies them at its next start\n")
    } else {
        let size = Resources::new(status.totals.memory_mb, status.totals.vcores);
        output::print(&format!("reloaded; the node offers {size}\n"))
    }
}
