//! The status as metrics: under creel's names, and under Celeborn's where the meaning is the same.

use std::fmt::Write;

use serde_json::{Value, json};

/// The parts of the status that a metric has one value for.
#[derive(Clone, Copy)]
enum Per {
    Machine,
    Node,
    ShuffleDisk,
    Ending,
}

struct Metric {
    /// A name that ends in `_total` is a counter's.
    name: &'static str,
    per: Per,
    /// A JSON pointer into that part. A list counts as its length, and `healthy` as 1.
    at: &'static str,
    factor: f64,
    help: &'static str,
    celeborn: Option<&'static str>,
}

const fn metric(name: &'static str, per: Per, at: &'static str, help: &'static str) -> Metric {
    Metric { name, per, at, factor: 1.0, help, celeborn: None }
}

impl Metric {
    const fn times(self, factor: f64) -> Self {
        Self { factor, ..self }
    }

    const fn or_celeborn(self, name: &'static str) -> Self {
        Self { celeborn: Some(name), ..self }
    }
}

use Per::{Ending, Machine, Node, ShuffleDisk};

const MB: f64 = (1 << 20) as f64;

#[rustfmt::skip]
const METRICS: &[Metric] = &[
    metric("memory_advertised_bytes", Node, "/memory_mb", "Memory offered to the scheduler.").times(MB),
    metric("memory_granted_bytes", Node, "/containers/granted/memory_mb", "Memory granted to live containers.").times(MB),
    metric("memory_used_bytes", Machine, "/load/used_bytes", "Containers' memory that cannot be reclaimed."),
    metric("vcores_advertised", Node, "/vcores", "Vcores offered to the scheduler."),
    metric("vcores_granted", Node, "/containers/granted/vcores", "Vcores granted to live containers."),
    metric("cpu_used_cores", Machine, "/load/cpu_cores", "Cores that containers keep busy."),
    metric("containers_running", Node, "/containers/running", "Containers whose process runs."),
    metric("containers_localizing", Node, "/containers/localizing", "Containers that wait for their files."),
    metric("containers_scheduled", Node, "/containers/scheduled", "Containers that wait for room."),
    metric("containers_finished_total", Ending, "/count", "Containers that ended, by exit status."),
    metric("node_registered", Node, "/yarn/registered", "Whether the ResourceManager knows the node."),
    metric("node_healthy", Node, "/containers/health/healthy", "Whether the node reports itself healthy."),
    metric("node_warnings", Node, "/warnings", "Warnings in creel status."),
    metric("shuffle_pushed_bytes_total", Node, "/shuffle_pushed_bytes", "Shuffle bytes stored as first copies."),
    metric("shuffle_served_bytes_total", Node, "/shuffle_served_bytes", "Shuffle bytes sent to readers."),
    metric("shuffle_failed_pushes_total", Node, "/shuffle/failed_pushes", "Pushes that failed.").or_celeborn("WriteDataFailCount"),
    metric("shuffle_failed_reads_total", Node, "/shuffle/failed_reads", "Reads that failed.").or_celeborn("FetchChunkFailCount"),
    metric("shuffle_hard_splits_total", Node, "/shuffle/hard_splits", "Batches turned away to a new location.").or_celeborn("WriteDataHardSplitCount"),
    metric("shuffle_congested_pushes_total", Node, "/shuffle/congested_pushes", "Pushes told to slow down."),
    metric("shuffle_shuffles", Node, "/shuffle/shuffles", "Shuffles that the worker holds.").or_celeborn("RegisteredShuffleCount"),
    metric("shuffle_connections", Node, "/shuffle/connections", "Open data connections.").or_celeborn("ActiveConnectionCount"),
    metric("shuffle_open_streams", Node, "/shuffle/open_streams", "Open read streams.").or_celeborn("ActiveChunkStreamCount"),
    metric("shuffle_buffer_used_bytes", Node, "/shuffle/buffers/used_bytes", "Buffers that hold shuffle data."),
    metric("shuffle_buffer_capacity_bytes", Node, "/shuffle/buffers/capacity_bytes", "The budget for those buffers."),
    metric("shuffle_disk_healthy", ShuffleDisk, "/condition", "Whether the disk takes new data."),
    metric("shuffle_disk_usable_bytes", ShuffleDisk, "/usable_bytes", "Room left for shuffle.").or_celeborn("DeviceCelebornFreeBytes"),
    metric("shuffle_disk_stored_bytes", ShuffleDisk, "/stored_bytes", "Shuffle data on the disk."),
    metric("shuffle_disk_write_seconds_total", ShuffleDisk, "/write_seconds", "Time spent writing, over all threads."),
    metric("master_workers", Machine, "/master/workers", "Registered workers.").or_celeborn("WorkerCount"),
    metric("master_applications", Machine, "/master/applications", "Live applications.").or_celeborn("RunningApplicationCount"),
    metric("master_shuffles", Machine, "/master/shuffles", "Live shuffles.").or_celeborn("RegisteredShuffleCount"),
    metric("master_partition_estimate_bytes", Machine, "/master/estimated_partition_bytes", "The expected size of a partition.").or_celeborn("PartitionSize"),
];

type Labels = Vec<(&'static str, String)>;

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn label(name: &'static str, value: &Value) -> (&'static str, String) {
    (name, value.as_str().unwrap_or_default().to_owned())
}

impl Metric {
    fn is_counter(&self) -> bool {
        self.name.ends_with("_total")
    }

    /// Celeborn keeps this gauge in a counter, which it also counts down.
    fn is_celeborn_counter(&self) -> bool {
        self.is_counter() || self.celeborn == Some("ActiveConnectionCount")
    }

    fn series(&self, status: &Value) -> Vec<(Labels, f64)> {
        let nodes = list(&status["nodes"]).map(|node| (label("node", &node["id"]), node));
        let parts: Vec<(Labels, &Value)> = match self.per {
            Machine => vec![(Vec::new(), status)],
            Node => nodes.map(|(name, node)| (vec![name], node)).collect(),
            ShuffleDisk => nodes
                .flat_map(|(name, node)| {
                    list(&node["shuffle"]["disks"])
                        .map(move |disk| (vec![name.clone(), label("device", &disk["path"])], disk))
                })
                .collect(),
            Ending => list(&status["endings"])
                .map(|it| (vec![label("status", &it["status"])], it))
                .collect(),
        };
        let number = |value: &Value| match value {
            Value::Bool(flag) => Some(f64::from(*flag)),
            Value::String(condition) => Some(f64::from(condition == "healthy")),
            Value::Array(items) => Some(items.len() as f64),
            other => other.as_f64(),
        };
        let read = |(labels, part): (Labels, &Value)| {
            Some((labels, number(part.pointer(self.at)?)? * self.factor))
        };
        parts.into_iter().filter_map(read).collect()
    }

    /// The same series, with the label by which Celeborn tells a master's from a worker's.
    fn celeborn_series(&self, status: &Value) -> impl Iterator<Item = (Labels, f64)> {
        let role = if self.at.starts_with("/master/") { "Master" } else { "Worker" };
        let role = ("role", role.to_owned());
        self.series(status)
            .into_iter()
            .map(move |(labels, value)| ([labels, vec![role.clone()]].concat(), value))
    }
}

/// Prometheus's text format.
pub fn own(status: &Value) -> String {
    let mut text = String::new();
    for metric in METRICS {
        family(&mut text, &format!("creel_{}", metric.name), metric, metric.series(status));
    }
    text
}

/// The names that Celeborn's dashboards read, followed by creel's own.
pub fn with_celeborns(status: &Value) -> String {
    let mut text = String::new();
    for (name, metrics) in celeborn_families() {
        let suffix = if metrics[0].is_celeborn_counter() { "Count" } else { "Value" };
        let series = metrics.iter().flat_map(|metric| metric.celeborn_series(status)).collect();
        family(&mut text, &format!("metrics_{name}_{suffix}"), metrics[0], series);
    }
    text + &own(status)
}

/// The form of Celeborn's `JsonServlet`.
pub fn celeborn_json(status: &Value, now_ms: u64) -> Value {
    let entries = |counters: bool| -> Vec<Value> {
        let metrics = METRICS.iter().filter(|metric| metric.is_celeborn_counter() == counters);
        let entries = metrics.flat_map(|metric| {
            let name = metric.celeborn.map_or_else(|| format!("creel_{}", metric.name), str::to_owned);
            metric.celeborn_series(status).map(move |(labels, value)| {
                let (names, values): (Vec<_>, Vec<_>) = labels.into_iter().unzip();
                json!({ "name": name, "value": value, "timestampMs": now_ms, "labelNames": names, "labelValues": values })
            })
        });
        entries.collect()
    };
    json!({ "counters": entries(true), "gauges": entries(false), "histograms": [], "timers": [] })
}

/// A master and a worker in one process can have a name in common, which must be declared once.
fn celeborn_families() -> std::collections::BTreeMap<&'static str, Vec<&'static Metric>> {
    let mut families = std::collections::BTreeMap::<_, Vec<_>>::new();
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
