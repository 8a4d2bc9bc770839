//! `creel drain`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use creel_daemon::admin::{self, Request};
use creel_daemon::node::drain::DrainStatus;

use super::arguments::DirArg;
use super::stateful_set;
use crate::output;
use crate::progress::Progress;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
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
}

pub fn execute(args: Args) -> Result<()> {
    let dir = args.dir.path()?;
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
            let is_kept = pod.inspect(|_| asked = Instant::now()).is_some_and(|it| stateful_set::keeps(it).unwrap_or(false));
            ask(is_kept.then_some(false))
        })?;
    }
    let (node, left) = (&status.node, summary(&status));
    let (verdict, succeeded) = match (args.cancel, status.draining) {
        (true, false) => (format!("{node} takes work again"), true),
        (true, true) => (format!("{node} drains on, by its shuffle master's order"), false),
        (false, false) if pod.is_some() => (format!("{node} will return, and drains no more"), true),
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
