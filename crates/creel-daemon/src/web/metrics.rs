//! The status as metrics: under creel's names, and under Celeborn's where the meaning is the same.

use std::collections::BTreeMap;
use std::fmt::Write;

use creel_containers::Summary;
use creel_history::{Counters, Load};
use creel_machine::budget::BudgetStatus;
use creel_machine::disk_health::Report;
use creel_model::ByteSize;
use creel_model::events::disk::Condition;
use creel_model::events::enforcement::MemoryMode;
use creel_shuffle::master::{GroupStatus, MasterStatus};
use creel_shuffle::node_local::Traffic;
use creel_shuffle::worker::{DiskStatus, WorkerStatus};
use serde_json::{Value, json};

use self::Source::{
    Budget, Containers, Counted, Endings, LocalDisk, LocalShuffle, Machine, Master, Node,
    ShuffleDisk, Worker,
};
use crate::status::{NodeStatus, Status};

/// All that the metrics are made from. A daemon without containers has no load and no counters.
pub struct Readings {
    pub status: Status,
    pub load: Option<Load>,
    pub counters: Option<Counters>,
}

/// The part of the readings that a metric has one series for, and its value there.
#[derive(Clone, Copy)]
enum Source {
    Machine(fn(&Load) -> f64),
    Master(fn(&MasterStatus) -> f64),
    Node(fn(&NodeStatus) -> Option<f64>),
    Containers(fn(&Summary) -> f64),
    Budget(fn(&BudgetStatus) -> f64),
    Worker(fn(&WorkerStatus) -> f64),
    ShuffleDisk(fn(&DiskStatus) -> f64),
    LocalDisk(fn(&Report) -> f64),
    LocalShuffle(fn(&Traffic) -> u64),
    Counted(fn(&Counters) -> f64),
    Endings,
}

struct Metric {
    /// A name that ends in `_total` is a counter's.
    name: &'static str,
    source: Source,
    help: &'static str,
    celeborn: Option<&'static str>,
}

const fn metric(name: &'static str, source: Source, help: &'static str) -> Metric {
    Metric { name, source, help, celeborn: None }
}

fn mb(count: u64) -> f64 {
    ByteSize::mb(count).0 as f64
}

#[rustfmt::skip]
const METRICS: &[Metric] = &[
    metric("memory_advertised_bytes", Node(|it| Some(mb(it.totals.memory_mb))), "Memory offered to the scheduler."),
    metric("memory_granted_bytes", Containers(|it| mb(it.granted.memory_mb)), "Memory granted to live containers."),
    metric("memory_used_bytes", Machine(|it| it.used_bytes as f64), "Containers' memory that cannot be reclaimed."),
    metric("jvm_heap_bytes", Containers(|it| it.heaps.capacity_bytes as f64), "The heaps that containers' JVMs have taken."),
    metric("jvm_live_bytes", Containers(|it| it.heaps.live_bytes as f64), "What outlived their last collections."),
    metric("jvm_collection_seconds", Containers(|it| it.heaps.collection_seconds), "The time that the running JVMs have spent collecting."),
    metric("memory_observe_mode", Node(|it| Some((it.enforcement.as_ref()?.memory_mode == MemoryMode::Observe).into())), "1 while nothing is killed for memory."),
    metric("observed_kills_total", Counted(|it| it.observed_kills as f64), "Containers that observe mode would have killed."),
    metric("budget_advertised_ratio", Node(|it| Some(it.budget.as_ref().map_or(it.yarn.as_ref().map(|_| 1.0)?, |it| f64::from(it.advertised_percent) / 100.0))), "The memory offered, over the node's own size."),
    metric("budget_pressure_rung", Budget(|it| it.rung.map_or(0, |rung| rung as u8 + 1).into()), "The step of the pressure ladder, from 0 for none to 5 for evictions."),
    metric("budget_capacity_bytes", Budget(|it| it.capacity_bytes as f64), "The memory that containers and shuffle share."),
    metric("budget_garbage_bytes", Budget(|it| it.garbage_bytes as f64), "What JVMs would give back if they were asked."),
    metric("budget_collections_total", Budget(|it| it.pauses.collections as f64), "Collections that the budget asked for."),
    metric("budget_collected_bytes_total", Budget(|it| it.pauses.collected_bytes as f64), "The memory that they freed."),
    metric("budget_collection_seconds_total", Budget(|it| it.pauses.collection_ms as f64 / 1e3), "Their pauses."),
    metric("budget_holds_total", Budget(|it| it.pauses.holds as f64), "How often a growing container was held back."),
    metric("budget_held_seconds_total", Budget(|it| it.pauses.held_ms as f64 / 1e3), "For how long."),
    metric("vcores_advertised", Node(|it| Some(it.totals.vcores.into())), "Vcores offered to the scheduler."),
    metric("vcores_granted", Containers(|it| it.granted.vcores.into()), "Vcores granted to live containers."),
    metric("cpu_used_cores", Machine(|it| it.cpu_cores), "Cores that containers keep busy."),
    metric("containers_running", Containers(|it| it.running as f64), "Containers whose process runs."),
    metric("containers_localizing", Containers(|it| it.localizing as f64), "Containers that wait for their files."),
    metric("containers_scheduled", Containers(|it| it.scheduled as f64), "Containers that wait for room."),
    metric("containers_finished_total", Endings, "Containers that ended, by exit status."),
    metric("containers_started_total", Counted(|it| it.started as f64), "Containers whose process started."),
    metric("containers_launch_seconds_total", Counted(|it| it.launch_ms as f64 / 1e3), "The time that their launches took."),
    metric("containers_preparation_seconds_total", Counted(|it| it.preparation_ms as f64 / 1e3), "The time that they waited for their files and for room."),
    metric("localization_failures_total", Counted(|it| it.failed_downloads as f64), "Containers whose files could not be downloaded."),
    metric("localization_cached_bytes", Containers(|it| it.cached_bytes as f64), "The files that are kept for later containers."),
    metric("log_uploads_failing", Containers(|it| it.upload_problem.is_some().into()), "1 while an upload of logs keeps failing."),
    metric("log_uploads_delayed_total", Counted(|it| it.delayed_uploads as f64), "Uploads whose first try failed."),
    metric("log_uploads_lost_total", Counted(|it| it.lost_uploads as f64), "Applications whose logs were deleted without an upload."),
    metric("local_disk_healthy", LocalDisk(|it| (it.condition == Condition::Healthy).into()), "Whether a local or log dir is in use."),
    metric("local_disk_free_bytes", LocalDisk(|it| it.free_bytes as f64), "Its free space."),
    metric("local_shuffle_served_bytes_total", LocalShuffle(|it| it.served_bytes), "Bytes that a node-local shuffle service sent."),
    metric("local_shuffle_refused_requests_total", LocalShuffle(|it| it.refused_requests), "Requests that it refused."),
    metric("node_registered", Node(|it| Some(it.yarn.as_ref()?.registered.into())), "Whether the ResourceManager knows the node."),
    metric("node_healthy", Containers(|it| it.health.healthy.into()), "Whether the node reports itself healthy."),
    metric("node_warnings", Node(|it| Some(it.warnings.len() as f64)), "Warnings in creel status."),
    metric("shuffle_pushed_bytes_total", Node(|it| Some(it.totals.shuffle_pushed_bytes as f64)), "Shuffle bytes stored as first copies."),
    metric("shuffle_served_bytes_total", Node(|it| Some(it.totals.shuffle_served_bytes as f64)), "Shuffle bytes sent to readers."),
    metric("shuffle_failed_pushes_total", Worker(|it| it.counters.failed_pushes.get() as f64), "Pushes that failed.").or_celeborn("WriteDataFailCount"),
    metric("shuffle_failed_reads_total", Worker(|it| it.counters.failed_reads.get() as f64), "Reads that failed.").or_celeborn("FetchChunkFailCount"),
    metric("shuffle_hard_splits_total", Worker(|it| it.counters.hard_splits.get() as f64), "Batches turned away to a new location.").or_celeborn("WriteDataHardSplitCount"),
    metric("shuffle_congested_pushes_total", Worker(|it| it.counters.congested_pushes.get() as f64), "Pushes told to slow down."),
    metric("shuffle_shuffles", Worker(|it| it.shuffles as f64), "Shuffles that the worker holds.").or_celeborn("RegisteredShuffleCount"),
    metric("shuffle_connections", Worker(|it| it.connections as f64), "Open data connections.").or_celeborn("ActiveConnectionCount"),
    metric("shuffle_open_streams", Worker(|it| it.open_streams as f64), "Open read streams.").or_celeborn("ActiveChunkStreamCount"),
    metric("shuffle_buffer_used_bytes", Worker(|it| it.buffers.used_bytes as f64), "Buffers that hold shuffle data."),
    metric("shuffle_buffer_capacity_bytes", Worker(|it| it.buffers.capacity_bytes as f64), "The budget for those buffers."),
    metric("shuffle_disk_healthy", ShuffleDisk(|it| (it.condition == Condition::Healthy).into()), "Whether the disk takes new data."),
    metric("shuffle_disk_usable_bytes", ShuffleDisk(|it| it.usable_bytes as f64), "Room left for shuffle.").or_celeborn("DeviceCelebornFreeBytes"),
    metric("shuffle_disk_stored_bytes", ShuffleDisk(|it| it.stored_bytes as f64), "Shuffle data on the disk."),
    metric("shuffle_disk_write_seconds_total", ShuffleDisk(|it| it.write_seconds), "Time spent writing, over all threads."),
    metric("master_workers", Master(|it| it.workers.len() as f64), "Registered workers.").or_celeborn("WorkerCount"),
    metric("master_leads", Master(|it| it.group.as_ref().is_none_or(GroupStatus::leads).into()), "1 on the leader of a group, and on a master that runs alone.").or_celeborn("IsActiveMaster"),
    metric("master_absent_members", Master(|it| it.group.as_ref().map_or(0, |it| it.absences.len()) as f64), "Members of its group that do not answer."),
    metric("master_applications", Master(|it| it.applications as f64), "Live applications.").or_celeborn("RunningApplicationCount"),
    metric("master_shuffles", Master(|it| it.shuffles as f64), "Live shuffles.").or_celeborn("RegisteredShuffleCount"),
    metric("master_partition_estimate_bytes", Master(|it| it.estimated_partition_bytes as f64), "The expected size of a partition.").or_celeborn("PartitionSize"),
];

type Labels = Vec<(&'static str, String)>;

impl Metric {
    const fn or_celeborn(self, name: &'static str) -> Self {
        Self { celeborn: Some(name), ..self }
    }

    fn is_counter(&self) -> bool {
        self.name.ends_with("_total")
    }

    /// Celeborn keeps this gauge in a counter, which it also counts down.
    fn is_celeborn_counter(&self) -> bool {
        self.is_counter() || self.celeborn == Some("ActiveConnectionCount")
    }

    fn series(&self, Readings { status, load, counters }: &Readings) -> Vec<(Labels, f64)> {
        let of_node = |node: &NodeStatus| ("node", node.id.clone());
        let by_node = |read: &dyn Fn(&NodeStatus) -> Option<f64>| {
            let series = |node| Some((vec![of_node(node)], read(node)?));
            status.nodes.iter().filter_map(series).collect()
        };
        match self.source {
            Machine(read) => load.iter().map(|load| (Vec::new(), read(load))).collect(),
            Master(read) => status.master.iter().map(|it| (Vec::new(), read(it))).collect(),
            Node(read) => by_node(&read),
            Containers(read) => by_node(&|node| node.containers.as_ref().map(read)),
            Budget(read) => by_node(&|node| node.budget.as_ref().map(read)),
            Worker(read) => by_node(&|node| node.shuffle.as_ref().map(read)),
            ShuffleDisk(read) => Vec::from_iter(status.nodes.iter().flat_map(|node| {
                let disks = node.shuffle.iter().flat_map(|worker| &worker.disks);
                disks.map(move |it| (vec![of_node(node), ("device", it.path.clone())], read(it)))
            })),
            LocalDisk(read) => Vec::from_iter(status.nodes.iter().flat_map(|node| {
                let uses = node
                    .containers
                    .iter()
                    .flat_map(|it| [("local", &it.local_dirs), ("log", &it.log_dirs)]);
                uses.flat_map(move |(kind, disks)| {
                    let labels = move |it: &Report| {
                        vec![
                            of_node(node),
                            ("use", kind.into()),
                            ("folder", it.path.display().to_string()),
                        ]
                    };
                    disks.iter().map(move |it| (labels(it), read(it)))
                })
            })),
            LocalShuffle(read) => Vec::from_iter(status.nodes.iter().flat_map(|node| {
                let services = node.node_local.iter().flat_map(|it| {
                    [("spark", &it.spark), ("mapreduce", &it.mapreduce), ("tez", &it.tez)]
                });
                services.map(move |(name, it)| {
                    (vec![of_node(node), ("service", name.into())], read(it) as f64)
                })
            })),
            Counted(read) => counters.iter().map(|it| (Vec::new(), read(it))).collect(),
            Endings => Vec::from_iter(
                (counters.iter().flat_map(|it| &it.endings))
                    .map(|(end, count)| (vec![("status", end.to_string())], *count as f64)),
            ),
        }
    }

    /// The same series, with the label by which Celeborn tells a master's from a worker's.
    fn celeborn_series(&self, readings: &Readings) -> impl Iterator<Item = (Labels, f64)> {
        let role = if matches!(self.source, Master(_)) { "Master" } else { "Worker" };
        let role = ("role", role.to_owned());
        self.series(readings)
            .into_iter()
            .map(move |(labels, value)| ([labels, vec![role.clone()]].concat(), value))
    }
}

/// Prometheus's text format.
pub fn own(readings: &Readings) -> String {
    let mut text = String::new();
    for metric in METRICS {
        family(&mut text, &format!("creel_{}", metric.name), metric, metric.series(readings));
    }
    text
}

/// The names that Celeborn's dashboards read, followed by creel's own.
pub fn with_celeborns(readings: &Readings) -> String {
    let mut text = String::new();
    for (name, metrics) in celeborn_families() {
        let suffix = if metrics[0].is_celeborn_counter() { "Count" } else { "Value" };
        let series = metrics.iter().flat_map(|metric| metric.celeborn_series(readings)).collect();
        family(&mut text, &format!("metrics_{name}_{suffix}"), metrics[0], series);
    }
    text + &own(readings)
}

/// The form of Celeborn's `JsonServlet`.
pub fn celeborn_json(readings: &Readings, now_ms: u64) -> Value {
    let entries = |counters: bool| -> Vec<Value> {
        let metrics = METRICS.iter().filter(|metric| metric.is_celeborn_counter() == counters);
        let entries = metrics.flat_map(|metric| {
            let name = metric.celeborn.map_or_else(|| format!("creel_{}", metric.name), str::to_owned);
            metric.celeborn_series(readings).map(move |(labels, value)| {
                let (names, values): (Vec<_>, Vec<_>) = labels.into_iter().unzip();
                json!({ "name": name, "value": value, "timestampMs": now_ms, "labelNames": names, "labelValues": values })
            })
        });
        entries.collect()
    };
    json!({ "counters": entries(true), "gauges": entries(false), "histograms": [], "timers": [] })
}

/// A master and a worker in one process can have a name in common, which must be declared once.
fn celeborn_families() -> BTreeMap<&'static str, Vec<&'static Metric>> {
    let mut families = BTreeMap::<_, Vec<_>>::new();
    for (name, metric) in METRICS.iter().filter_map(|metric| Some((metric.celeborn?, metric))) {
        families.entry(name).or_default().push(metric);
    }
    families
}

fn family(text: &mut String, name: &str, metric: &Metric, series: Vec<(Labels, f64)>) {
    if series.is_empty() {
        return;
    }
    let kind = if metric.is_counter() { "counter" } else { "gauge" };
    let _ = writeln!(text, "# HELP {name} {}\n# TYPE {name} {kind}", metric.help);
    let escape = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    for (labels, value) in series {
        let labels: Vec<_> =
            labels.iter().map(|(name, value)| format!("{name}=\"{}\"", escape(value))).collect();
        let _ = match labels.is_empty() {
            true => writeln!(text, "{name} {value}"),
            false => writeln!(text, "{name}{{{}}} {value}", labels.join(",")),
        };
    }
}
