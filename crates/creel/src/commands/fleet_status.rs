//! `creel status --conf`: every node of a cluster, the sick ones first.

use anyhow::Result;
use creel_daemon::status::Status;
use creel_model::Settings;
use serde::Serialize;

use crate::fleet::{self, Fleet, ListedNode, MANY};
use crate::output;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Condition {
    Sick,
    Silent,
    Warning,
    Well,
    /// It left the cluster in good order.
    Gone,
}

#[derive(Serialize)]
struct Row {
    id: String,
    condition: Condition,
    /// `creel` or `java`, if it answered.
    kind: Option<&'static str>,
    version: String,
    /// As the ResourceManager names it.
    state: String,
    mode: String,
    containers: u64,
    warnings: Vec<String>,
}

impl Row {
    fn of(listed: &ListedNode, answer: Result<Option<Status>>) -> Self {
        let mut row = Self {
            id: listed.id.clone(),
            condition: Condition::Well,
            kind: None,
            version: listed.version.clone(),
            state: listed.state.clone(),
            mode: String::new(),
            containers: listed.num_containers,
            warnings: Vec::from_iter(
                Some(listed.health_report.clone()).filter(|it| !it.is_empty()),
            ),
        };
        match answer {
            Ok(Some(status)) => row.add(status),
            Ok(None) => row.kind = Some("java"),
            Err(_) if listed.address.is_empty() => {}
            Err(error) => {
                row.condition = Condition::Silent;
                row.warnings.push(format!("{error:#}"));
            }
        }
        row.condition = match listed.state.as_str() {
            "UNHEALTHY" | "LOST" => Condition::Sick,
            "DECOMMISSIONED" | "SHUTDOWN" | "REBOOTED" => Condition::Gone,
            _ if row.warnings.is_empty() => row.condition,
            _ => row.condition.min(Condition::Warning),
        };
        row
    }

    fn add(&mut self, status: Status) {
        (self.kind, self.version) = (Some("creel"), status.version);
        let Some(node) = status.nodes.into_iter().next() else { return };
        let modes = [
            node.enforcement.map(|it| it.memory_mode.to_string()),
            node.budget.map(|it| format!("overcommit {:?}", it.mode).to_lowercase()),
            node.yarn.filter(|it| it.draining).map(|_| "draining".to_owned()),
        ];
        self.mode = Vec::from_iter(modes.into_iter().flatten()).join(", ");
        self.warnings = node.warnings;
        if !node.faults.is_empty() {
            self.condition = Condition::Sick;
        }
    }
}

pub fn show(settings: &Settings, as_json: bool) -> Result<()> {
    let mut rows = Vec::new();
    fleet::block_on(async {
        let fleet = Fleet::list(settings).await?;
        let ask = async |node: &ListedNode| fleet.status(node).await;
        fleet::ask_all(&fleet.nodes, MANY, ask, |node, answer| rows.push(Row::of(node, answer)))
            .await;
        Ok(())
    })?;
    rows.sort_by(|a, b| (a.condition, &a.id).cmp(&(b.condition, &b.id)));
    if as_json {
        return output::print_json(&serde_json::json!({ "nodes": rows }));
    }
    let heading = ["NODE", "CONDITION", "RUNS", "MODE", "CONTAINERS", "WARNINGS"].map(String::from);
    let line = |it: &Row| {
        [
            it.id.clone(),
            format!("{:?}", it.condition).to_lowercase(),
            it.kind.map_or(it.state.to_lowercase(), |kind| format!("{kind} {}", it.version)),
            it.mode.clone(),
            it.containers.to_string(),
            it.warnings.join("; ").replace('\n', " "),
        ]
    };
    let count = |condition| rows.iter().filter(|it| it.condition == condition).count();
    let [sick, silent, warned] =
        [Condition::Sick, Condition::Silent, Condition::Warning].map(count);
    let table = creel_model::table([heading].into_iter().chain(rows.iter().map(line)));
    let total =
        format!("{} nodes: {sick} sick, {silent} silent and {warned} with warnings\n", rows.len());
    output::print(&output::harmless(&(table + &total)))
}
