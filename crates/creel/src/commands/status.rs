//! `creel status`.

use anyhow::Result;
use creel_daemon::admin::{self, Request};
use creel_daemon::status::{Status, Totals};
use creel_model::ByteSize;
use creel_settings::Sources;
use creel_shuffle::master::MasterStatus;

use super::arguments::DirArg;
use super::fleet_status;
use crate::{fleet, output};

/// Shows a running creel at a glance, or with --conf every node of a cluster
#[derive(clap::Args)]
#[command(after_help = "Example:\n  creel status --json | jq .containers_running")]
pub struct Args {
    #[command(flatten)]
    dir: DirArg,
    #[command(flatten)]
    sources: Sources,
    /// Prints everything, as JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(args: Args) -> Result<()> {
    if fleet::is_named(&args.sources) {
        return fleet_status::show(&args.sources.load(&args.dir.path()?)?, args.json);
    }
    let status: Status = admin::ask(&args.dir.path()?, &Request::Status)?;
    if args.json {
        output::print_json(&status)
    } else {
        output::print(&output::harmless(&describe(&status)))
    }
}

fn describe(status: &Status) -> String {
    let warnings = status
        .nodes
        .iter()
        .flat_map(|node| node.warnings.iter().map(|it| format!("{}: {it}\n", node.id)));
    let mut text = String::from_iter(warnings);
    text += &format!("creel {}, process {}, {}\n", status.version, status.pid, status.http);
    if let Some(MasterStatus { group: Some(group), .. }) = &status.master {
        let members = Vec::from_iter(group.members.iter().map(|it| it.name.as_str())).join(", ");
        text += &match (&group.problem, &group.leader) {
            (None, Some(leader)) => {
                let absences = String::from_iter(group.absences.iter().map(|it| format!("{it}\n")));
                format!("master {} of {members}, led by {}\n{absences}", group.name, leader.name)
            }
            (problem, _) => format!("{}\n", problem.as_deref().unwrap_or_default()),
        };
    }
    if status.nodes.is_empty() {
        return text;
    }
    let heading = ["NODE", "MEMORY", "VCORES", "CONTAINERS", "PUSHED", "SERVED"].map(String::from);
    let nodes = status.nodes.iter().map(|node| row(&node.id, node.totals));
    let sum = (status.nodes.len() > 1).then(|| row("all", status.totals));
    text += "\n";
    text += &creel_model::table([heading].into_iter().chain(nodes).chain(sum));
    text
}

fn row(name: &str, totals: Totals) -> [String; 6] {
    [
        name.to_owned(),
        ByteSize::mb(totals.memory_mb).to_string(),
        totals.vcores.to_string(),
        totals.containers_running.to_string(),
        ByteSize(totals.shuffle_pushed_bytes).to_string(),
        ByteSize(totals.shuffle_served_bytes).to_string(),
    ]
}
