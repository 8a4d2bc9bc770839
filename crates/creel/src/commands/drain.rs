//! `creel drain`.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use creel_daemon::admin::{self, Request};
use creel_daemon::node::NodeOrder;
use creel_daemon::node::drain::DrainStatus;

use super::arguments::DirArg;
use super::stateful_set;
use crate::fleet::orders::{Commander, FleetArgs};
use crate::progress::Progress;
use crate::{fleet, output};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const FLEET_INTERVAL: Duration = Duration::from_secs(3);
const STATEFUL_SET_INTERVAL: Duration = Duration::from_secs(5);

/// Has a node take no new work, and waits until it can be stopped without loss
///
/// It waits for containers, for applications with shuffle files on the node, for log uploads and
/// for remote shuffles. Nothing is killed, and the node takes work for as long as a running
/// application's containers fit no other node. The node drains on after this command has ended,
/// until `--cancel`, or a restart that finds nothing left to wait for.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  creel drain --timeout 2h && systemctl stop creel-node")]
pub struct Args {
    /// Gives up waiting after this long, such as 90s or 2h, and exits with 1
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    /// Has the node take work again
    #[arg(long, conflicts_with = "timeout")]
    cancel: bool,
    /// Does nothing if the Kubernetes pod that $POD names will be started again by its StatefulSet
    #[arg(long, conflicts_with = "cancel")]
    unless_kept: bool,
    /// Which of the nodes of `creel up`: its id, or its number from 1
    #[arg(long)]
    node: Option<String>,
    #[command(flatten)]
    dir: DirArg,
    /// Prints what remains at the end as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    fleet: FleetArgs,
}

pub fn execute(args: Args) -> Result<()> {
    let dir = args.dir.path()?;
    if args.fleet.hosts.is_some() {
        return fleet::block_on(drain_hosts(&args, &dir));
    }
    ensure!(!fleet::is_named(&args.fleet.sources), "name the nodes to drain with --hosts");
    let pod = args.unless_kept.then(|| std::env::var("POD"));
    let pod = pod.transpose().context("--unless-kept needs the pod's name in POD")?;
    if let Some(pod) = &pod {
        match stateful_set::keeps(pod) {
            Ok(true) => return output::print(&format!("{pod} will return, and is not drained\n")),
            Ok(false) => {}
            Err(error) => output::remark(&format!("{pod} may not return, so it drains: {error:#}")),
        }
    }
    let ask = |draining| admin::ask(&dir, &Request::Drain { node: args.node.clone(), draining });
    let mut status: DrainStatus = ask(Some(!args.cancel))?;
    if !args.cancel {
        // The API server may answer again, or the StatefulSet may grow again.
        let mut asked = Instant::now();
        status = wait(status, args.timeout, || {
            let pod = pod.as_ref().filter(|_| asked.elapsed() > STATEFUL_SET_INTERVAL);
            let is_kept = pod
                .inspect(|_| asked = Instant::now())
                .is_some_and(|it| stateful_set::keeps(it).unwrap_or(false));
            ask(is_kept.then_some(false))
        })?;
    }
    let (node, left) = (&status.node, summary(&status));
    let (verdict, succeeded) = match (args.cancel, status.draining) {
        (true, false) => (format!("{node} takes work again"), true),
        (true, true) => (format!("{node} drains on, by its shuffle master's order"), false),
        (false, false) if pod.is_some() => {
            (format!("{node} will return, and drains no more"), true)
        }
        (false, false) => (format!("the drain of {node} was cancelled"), false),
        (false, true) if left.is_empty() => (format!("{node} is drained"), true),
        (false, true) => (format!("the time is up, and {node} drains on; {left}"), false),
    };
    if args.json {
        output::print_json(&status)?;
    } else if succeeded {
        output::print(&format!("{verdict}\n"))?;
    }
    ensure!(succeeded, verdict);
    Ok(())
}

async fn drain_hosts(args: &Args, dir: &Path) -> Result<()> {
    let (commander, started) = (Commander::new(&args.fleet, dir).await?, Instant::now());
    let mut obedience =
        commander.give(NodeOrder { drain: Some(!args.cancel), ..NodeOrder::default() }).await?;
    let is_busy = |node: &&DrainStatus| node.draining && node.remaining().next().is_some();
    let progress = Progress::new();
    while let busy @ 1.. = obedience.nodes.iter().filter(is_busy).count()
        && !args.cancel
        && obedience.failures.is_empty()
        && args.timeout.is_none_or(|limit| started.elapsed() < limit)
    {
        progress.show(
            obedience.nodes.len() - busy,
            obedience.nodes.len(),
            format!("{busy} nodes drain"),
        );
        tokio::time::sleep(FLEET_INTERVAL).await;
        obedience = commander.give(NodeOrder::default()).await?;
    }
    drop(progress);
    let state = |node: &DrainStatus| match summary(node) {
        _ if !node.draining => "takes work".to_owned(),
        left if left.is_empty() => "drained".to_owned(),
        left => format!("drains on; {left}"),
    };
    if args.json {
        output::print_json(&obedience)?;
    } else {
        output::print(&output::harmless(&creel_model::table(
            obedience.nodes.iter().map(|it| [it.node.clone(), state(it)]),
        )))?;
    }
    obedience.require_all()?;
    ensure!(
        obedience.java.is_empty(),
        "these run Hadoop's NodeManager, and were left alone: {}",
        obedience.java.join(", ")
    );
    let is_done = |node: &DrainStatus| node.draining != args.cancel && !is_busy(&node);
    ensure!(obedience.nodes.iter().all(is_done), "not every node has got there");
    Ok(())
}

/// Returns the last status: of a node that is drained, no longer draining, or out of time.
fn wait(
    mut status: DrainStatus,
    timeout: Option<Duration>,
    mut ask: impl FnMut() -> Result<DrainStatus>,
) -> Result<DrainStatus> {
    let (started, progress) = (Instant::now(), Progress::new());
    let (mut most, mut noted) = (0, None);
    loop {
        if status.note != noted {
            noted.clone_from(&status.note);
            noted.iter().for_each(|note| progress.aside(|| output::remark(note)));
        }
        let left = status.remaining().map(|(_, count)| count).sum();
        if left == 0 || !status.draining || timeout.is_some_and(|limit| started.elapsed() >= limit)
        {
            return Ok(status);
        }
        most = most.max(left);
        progress.show(most - left, most, summary(&status));
        std::thread::sleep(POLL_INTERVAL);
        status = ask()?;
    }
}

fn summary(status: &DrainStatus) -> String {
    let parts = status.remaining().map(|(kind, count)| format!("{kind}: {count}"));
    parts.collect::<Vec<_>>().join(", ")
}
