//! `creel resize --hosts`: many nodes, through the ResourceManager, at a set pace.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use creel_model::ByteSize;
use creel_yarn::node::{AdminClient, ClusterNode};
use tokio::time::MissedTickBehavior;

use super::Args;
use super::plan::{Amount, Change, Target, plan};
use crate::fleet::{self, Fleet, ListedNode, MANY};
use crate::output;
use crate::progress::Progress;

pub fn resize(hosts: &Path, default: Target, args: &Args) -> Result<()> {
    let file = hosts.display();
    let list = fs::read_to_string(hosts).with_context(|| format!("cannot read {file}"))?;
    let mut sources = args.sources.clone();
    if sources.conf.is_empty() {
        sources.conf.extend(std::env::var_os("HADOOP_CONF_DIR").map(PathBuf::from));
    }
    let is_named = !sources.conf.is_empty() || !sources.definitions.is_empty();
    ensure!(is_named, "name the cluster's settings with --conf or HADOOP_CONF_DIR");
    let settings = sources.load(&args.dir.path()?)?;
    let mut admin = AdminClient::from_settings(&settings)?;
    let default = if args.reset {
        Target { memory: Some(Amount::Percent(100)), vcores: None }
    } else {
        default
    };

    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let cluster = admin.nodes().await?;
        let mut changes = plan(&list, default, &cluster, admin.minimum).map_err(|faults| {
            let lines = faults.iter().map(|(line, fault)| format!("\n  {file}:{line}: {fault}"));
            anyhow!("nothing was changed:{}", lines.collect::<String>())
        })?;
        ensure!(!changes.is_empty(), "{file} names no node");
        if args.reset {
            take_configured(&Fleet::list(&settings).await?, &mut changes).await?;
        }
        warn_of_smaller_containers(&cluster, &changes);

        let mut done = 0;
        let outcome = if args.dry_run {
            done = changes.len();
            Ok(())
        } else {
            apply(&mut admin, &changes, args.rate.get(), &mut done).await
        };
        report(&changes[..done], args)?;
        let total = changes.len();
        outcome.with_context(|| format!("only the first {done} of {total} nodes were resized"))
    })
}

/// Only each node knows what its settings say.
async fn take_configured(fleet: &Fleet, changes: &mut [Change]) -> Result<()> {
    let id = |it: &Change| format!("{}:{}", it.host, it.port);
    let (wanted, mut sizes) = (BTreeSet::from_iter(changes.iter().map(id)), BTreeMap::new());
    let nodes = Vec::from_iter(fleet.nodes.iter().filter(|it| wanted.contains(&it.id)).cloned());
    let ask = async |node: &ListedNode| {
        let status = fleet.status(node).await?.and_then(|it| it.nodes.into_iter().next());
        status
            .and_then(|it| it.yarn?.configured)
            .context("it does not say what size its settings give")
    };
    fleet::ask_all(&nodes, MANY, ask, |node, size| drop(sizes.insert(node.id.clone(), size))).await;
    for change in changes {
        let size = sizes.remove(&id(change)).unwrap_or_else(|| Err(anyhow!("it is not listed")));
        change.to = size.with_context(|| format!("nothing was changed: {}", id(change)))?;
    }
    Ok(())
}

async fn apply(
    admin: &mut AdminClient,
    changes: &[Change],
    rate: usize,
    done: &mut usize,
) -> Result<()> {
    let progress = Progress::new();
    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for batch in changes.chunks(rate) {
        seconds.tick().await;
        let resized =
            |it: &Change| ClusterNode { host: it.host.clone(), port: it.port, size: it.to };
        admin.resize(batch.iter().map(resized).collect()).await?;
        *done += batch.len();
        progress.show(*done, changes.len(), format!("resized {done} of {} nodes", changes.len()));
    }
    Ok(())
}

/// The ResourceManager refuses any container that is larger than its largest node.
fn warn_of_smaller_containers(cluster: &[ClusterNode], changes: &[Change]) {
    let changed: BTreeSet<_> = changes.iter().map(|it| (&it.host, it.port)).collect();
    let unchanged = cluster.iter().filter(|node| !changed.contains(&(&node.host, node.port)));
    let sizes_after = unchanged.map(|node| node.size).chain(changes.iter().map(|it| it.to));
    let after = sizes_after.map(|size| size.memory()).max().unwrap_or(ByteSize(0));
    if cluster.iter().any(|node| node.size.memory() > after) {
        output::remark(&format!(
            "the largest node will have {after}, and a job that asks for a larger container will fail"
        ));
    }
}

fn report(changes: &[Change], args: &Args) -> Result<()> {
    if args.json {
        return output::print_json(&changes);
    }
    let heading =
        ["NODE", "FROM", if args.dry_run { "WOULD BECOME" } else { "TO" }].map(String::from);
    let row =
        |it: &Change| [format!("{}:{}", it.host, it.port), it.from.to_string(), it.to.to_string()];
    output::print(&creel_model::table([heading].into_iter().chain(changes.iter().map(row))))
}
