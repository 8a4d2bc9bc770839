//! What it means to a site that creel ignores a key which is addressed to a daemon that it replaces.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// The Java daemon would act on it, or its author meant it to.
    Lost,
    NotNeeded,
    OtherProgram,
}

use Effect::{Lost, NotNeeded, OtherProgram};

const OWN_PREFIXES: [&str; 4] =
    ["creel.", "yarn.nodemanager.", "celeborn.worker.", "celeborn.master."];

/// A key belongs to the first row with a part that it contains.
#[rustfmt::skip]
const KNOWN: &[(&[&str], Effect, &str)] = &[
    (&["thread-count", "threads", "Threads"], NotNeeded, "creel sizes its own threads"),
    (&[".recovery."], NotNeeded, "creel always recovers, from its own folder"),
    (&[".aux-services."], NotNeeded, "creel's shuffle services are built in"),
    (&[".localizer.address"], NotNeeded, "creel's localizers use no port"),
    (&[".cgroups.mount-path"], NotNeeded, "creel finds the mounted cgroups by itself"),
    (&[".procfs-tree.", ".resource-calculator.class", ".process-tree.class"], NotNeeded, "creel measures through cgroups"),
    (&[".process-kill-wait.ms"], NotNeeded, "creel waits for processes to end by itself"),
    (&["directMemoryRatio", "readBuffer"], NotNeeded, "creel.shuffle.memory sizes all buffers"),
    (&[".ha.ratis."], NotNeeded, "creel's masters keep their log in their own folder"),
    (&[".flusher.hdfs."], NotNeeded, "creel keeps shuffles on its own disks"),
    (&[".monitor.disk.enabled"], NotNeeded, "creel always checks its disks"),
    (&[".replicate.fastFail."], NotNeeded, "creel tries a peer afresh each time"),
    (&[".container-metrics."], NotNeeded, "creel keeps each container's use in its history"),
    (&["nodemanager.labels", ".connect.wait.secs"], OtherProgram, "Hadoop's own node does not read it"),
    (&[".webapp.spnego-"], NotNeeded, "SPNEGO follows hadoop.http.authentication"),
    (&[".webapp.cross-origin."], Lost, "pages of other origins cannot read the node's REST routes"),
    (&[".log-dirs.permissions"], Lost, "only a job's account and the daemon can read its log folders"),
];

pub(super) fn is_own(key: &str) -> bool {
    OWN_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

pub(super) fn explain(key: &str, value: &str) -> (Effect, Option<String>) {
    if !is_own(key) {
        return (OtherProgram, None);
    }
    let (effect, reason) =
        match KNOWN.iter().find(|(parts, ..)| parts.iter().any(|it| key.contains(it))) {
            Some((_, Lost, _)) if value == "false" => (NotNeeded, "it is off"),
            Some((_, effect, reason)) => (*effect, *reason),
            None => (Lost, "creel does not know this key, and the Java daemon may act on it"),
        };
    (effect, Some(reason.to_owned()))
}
