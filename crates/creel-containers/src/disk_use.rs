//! Holds each application to its share of the local disks, and names the one that fills a disk.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use creel_machine::disk_health::Condition;
use creel_model::events::container::ContainerEvent;
use creel_model::{ApplicationId, ByteSize, ExitStatus};
use tokio::time::sleep;

use crate::application::{Application, Stage};
use crate::disks::Disks;
use crate::lifecycle::Ending;
use crate::node::Node;
use crate::{Phase, layout};

/// Stops the tasks of an application that is over `cap`, and turns away its new ones until it is back under.
pub async fn hold_to_cap(node: Arc<Node>, cap: ByteSize) {
    // What each application that was over the cap, with no task running, had at the last look.
    let mut without_tasks = BTreeMap::<ApplicationId, ByteSize>::new();
    loop {
        sleep(node.config.disk_use_interval).await;
        let before = std::mem::take(&mut without_tasks);
        for application in running(&node) {
            // Before measuring, so that a task's last writes are never put down to its master.
            let mut victims = node.containers_of(application.id);
            victims.retain(|container| container.phase() < Phase::Exited);
            let has_tasks =
                victims.iter().any(|container| !container.request().is_application_master);
            let used = use_of(&node, &application, &node.local.readable(), &[]).await;
            let ending = (used > cap).then(|| over_cap(used, cap));
            application.over_disk_cap.lock().clone_from(&ending);
            let Some(ending) = ending else { continue };
            // The master takes the whole application with it, so it goes only if it is the one writing.
            if has_tasks || before.get(&application.id).is_none_or(|earlier| used <= *earlier) {
                victims.retain(|container| !container.request().is_application_master);
            }
            without_tasks.extend((!has_tasks).then_some((application.id, used)));
            victims.iter().for_each(|container| container.stop(ending.clone()));
        }
    }
}

/// YARN has no status for this. That for too much log also counts against the job, as it should.
fn over_cap(used: ByteSize, cap: ByteSize) -> Ending {
    let diagnostics = format!(
        "The application has {used} on this node's local disks, over the limit of {cap}. \
         Spill or shuffle less on each node, or raise creel.containers.max-application-disk."
    );
    Ending::new(ExitStatus::EXCEEDED_LOG_LIMIT, diagnostics)
}

/// Each time one of `disks` becomes full, announces the application that has the most on it.
pub async fn name_fillers(node: Arc<Node>, disks: Disks) {
    let mut changes = disks.folders.changes();
    let mut known = BTreeSet::new();
    loop {
        let reports = disks.folders.reports().into_iter();
        let full: BTreeSet<_> = reports
            .filter(|disk| disk.condition == Condition::Full)
            .map(|disk| disk.path)
            .collect();
        for folder in full.difference(&known) {
            name_filler(&node, folder).await;
        }
        known = full;
        if changes.changed().await.is_err() {
            return;
        }
    }
}

async fn name_filler(node: &Node, folder: &Path) {
    let this =
        |dirs: &[PathBuf]| dirs.iter().filter(|dir| *dir == folder).cloned().collect::<Vec<_>>();
    let (local_dirs, log_dirs) = (this(&node.config.local_dirs), this(&node.config.log_dirs));
    let mut uses = Vec::new();
    for application in running(node) {
        uses.push((use_of(node, &application, &local_dirs, &log_dirs).await, application));
    }
    if let Some((size, application)) =
        uses.into_iter().filter(|(size, _)| size.0 > 0).max_by_key(|(size, _)| *size)
    {
        let (user, application) = (application.record.lock().user.clone(), application.id);
        node.events.emit(ContainerEvent::FilledDisk {
            folder: folder.to_owned(),
            application,
            user,
            bytes: size.0,
        });
    }
}

fn running(node: &Node) -> Vec<Arc<Application>> {
    node.applications()
        .into_iter()
        .filter(|application| application.stage() == Stage::Running)
        .collect()
}

async fn use_of(
    node: &Node,
    application: &Application,
    local_dirs: &[PathBuf],
    log_dirs: &[PathBuf],
) -> ByteSize {
    let (id, user) = (application.id, application.record.lock().user.clone());
    let work = local_dirs.iter().map(|dir| layout::application(dir, &user, id));
    let folders = work.chain(log_dirs.iter().map(|dir| layout::application_logs(dir, id)));
    ByteSize(node.helper.measure(folders.collect()).await.iter().map(|size| size.0).sum())
}
