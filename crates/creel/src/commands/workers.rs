//! `creel workers`.

use anyhow::Result;
use creel_daemon::admin::{self, Request};
use creel_model::ByteSize;
use creel_shuffle::master::{Control, Order, WorkerSummary};

use super::arguments::DirArg;
use crate::output;

/// Lists a shuffle master's workers, or excludes, decommissions or recommissions some
///
/// Run it beside any of the masters. A worker is named by its host, or by its address as listed.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  creel workers decommission shuffle-7.example")]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    dir: DirArg,
    /// Prints the workers as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Gives them no new slots, even after they restart
    Exclude(Named),
    /// Ends an exclusion
    Readmit(Named),
    /// Has them take no new data, and become idle when their last shuffle has ended
    Decommission {
        #[command(flatten)]
        named: Named,
        /// Has them exit instead, which cannot be called off
        #[arg(long)]
        exit: bool,
    },
    /// Calls a decommission off
    Recommission(Named),
}

#[derive(clap::Args)]
struct Named {
    #[arg(required = true, value_name = "WORKER")]
    workers: Vec<String>,
}

impl From<Action> for Control {
    fn from(action: Action) -> Self {
        let order = |order, Named { workers }| Self::Order { order: Some(order), workers };
        match action {
            Action::Exclude(it) => Self::Exclude { add: it.workers, remove: Vec::new() },
            Action::Readmit(it) => Self::Exclude { add: Vec::new(), remove: it.workers },
            Action::Decommission { named, exit: true } => order(Order::Decommission, named),
            Action::Decommission { named, .. } => order(Order::DecommissionThenIdle, named),
            Action::Recommission(named) => order(Order::Recommission, named),
        }
    }
}

pub fn execute(args: Args) -> Result<()> {
    let dir = args.dir.path()?;
    let control = args.action.map(|action| Request::Control { control: action.into() });
    let concerned: Option<Vec<String>> = control.map(|it| admin::ask(&dir, &it)).transpose()?;
    let mut workers: Vec<WorkerSummary> = admin::ask(&dir, &Request::Workers)?;
    workers.retain(|worker| concerned.as_ref().is_none_or(|it| it.contains(&worker.address)));
    if args.json {
        return output::print_json(&workers);
    }
    let heading = ["WORKER", "RACK", "FREE", "STATE", "NEW SLOTS"].map(String::from);
    output::print(&creel_model::table([heading].into_iter().chain(workers.iter().map(row))))
}

fn row(worker: &WorkerSummary) -> [String; 5] {
    let free = worker.disks.iter().map(|disk| disk.usable_bytes.max(0).cast_unsigned());
    let order = worker.order.map(|order| format!(", told {order:?}")).unwrap_or_default();
    [
        worker.address.clone(),
        worker.rack.clone(),
        ByteSize(free.fold(0, u64::saturating_add)).to_string(),
        format!("{}{order}", worker.state),
        worker.excluded.as_ref().map_or("yes".into(), |why| format!("no: {why}")),
    ]
}
