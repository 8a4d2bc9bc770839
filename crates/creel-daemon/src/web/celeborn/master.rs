//! The routes of Celeborn's master.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{MethodRouter, get};
use axum::{Json, Router};
use creel_linux::machine::epoch_ms;
use creel_shuffle::master::{Master, Member, Roster, Seat};
use serde_json::{Value, json};

use super::{identity, is_decommissioning, worker_data};
use crate::Daemon;

pub fn routes() -> Router<Arc<Daemon>> {
    Router::new()
        .route("/api/v1/workers", view(workers))
        .route("/api/v1/workers/topology", view(topology))
        .route("/api/v1/workers/events", view(orders))
        .route("/api/v1/shuffles", view(shuffles))
        .route("/api/v1/applications", view(applications))
        .route("/api/v1/applications/info", view(owners))
        .route("/api/v1/applications/hostnames", view(hosts))
        .route("/api/v1/masters", get(masters))
}

fn view(of: fn(&Roster) -> Value) -> MethodRouter<Arc<Daemon>> {
    get(move |State(daemon): State<Arc<Daemon>>| async move {
        let roster = daemon.master.as_ref().map(Master::roster);
        roster.map(|roster| Json(of(&roster))).ok_or(StatusCode::NOT_FOUND)
    })
}

fn timestamp_ms(moment: Instant) -> u64 {
    epoch_ms().saturating_sub(moment.elapsed().as_millis().try_into().unwrap_or(u64::MAX))
}

fn workers(roster: &Roster) -> Value {
    let those = |chosen: fn(&Member) -> bool| -> Value {
        roster.workers.iter().filter(|worker| chosen(worker)).map(member).collect()
    };
    let lost = roster.lost.iter();
    let lost = lost
        .map(|(who, when)| json!({ "worker": identity(who), "timestamp": timestamp_ms(*when) }));
    json!({
        "workers": those(|_| true),
        "lostWorkers": Vec::from_iter(lost),
        "excludedWorkers": those(|it| it.is_unfit),
        "manualExcludedWorkers": Vec::from_iter(roster.excluded.iter().map(identity)),
        "shutdownWorkers": those(|it| it.worker.leaving && !is_decommissioning(it.worker.state)),
        "decommissioningWorkers": those(|it| is_decommissioning(it.worker.state)),
    })
}

fn member(Member { address, worker, .. }: &Member) -> Value {
    let disks: Vec<_> = worker.disks.iter().map(|disk| disk.info.clone()).collect();
    let mut data = worker_data(address, worker.state, &disks, &worker.usage);
    data["lastHeartbeatTimestamp"] = timestamp_ms(worker.last_heard).into();
    data["heartbeatElapsedSeconds"] = worker.last_heard.elapsed().as_secs().into();
    data["networkLocation"] = worker.rack.as_str().into();
    data
}

fn orders(roster: &Roster) -> Value {
    let pending = roster.workers.iter().filter_map(|it| {
        let (order, given) = it.worker.order?;
        let event = json!({ "eventType": format!("{order:?}"), "eventTime": timestamp_ms(given) });
        Some(json!({ "worker": member(it), "event": event }))
    });
    json!({ "workerEvents": Vec::from_iter(pending) })
}

async fn masters(
    State(daemon): State<Arc<Daemon>>,
) -> Result<Json<Value>, (StatusCode, &'static str)> {
    let group = daemon.master.as_ref().and_then(Master::group_status);
    let group = group.ok_or((StatusCode::BAD_REQUEST, "HA is not enabled"))?;
    let named = |seat: &Seat| json!({ "id": seat.name, "address": seat.raft_address() });
    let members = group.members.iter().map(|seat| {
        let mut member = named(seat);
        member["clientAddress"] = seat.addresses()[0].as_str().into();
        member
    });
    let (leader, members) = (group.leader.as_ref().map(named), Vec::from_iter(members));
    Ok(Json(json!({ "groupId": group.id, "leader": leader, "masterCommitInfo": members })))
}

fn topology(roster: &Roster) -> Value {
    let mut racks = BTreeMap::<_, Vec<_>>::new();
    for Member { address, worker, .. } in &roster.workers {
        racks.entry(&worker.rack).or_default().push(address.to_string());
    }
    let racks = racks.iter().map(|(rack, all)| json!({ "networkLocation": rack, "workers": all }));
    json!({ "topologies": Vec::from_iter(racks) })
}

fn shuffles(roster: &Roster) -> Value {
    let keys = roster.applications.iter().flat_map(|(id, application)| {
        application.shuffles.iter().map(move |shuffle| format!("{id}-{shuffle}"))
    });
    json!({ "shuffleIds": BTreeSet::from_iter(keys) })
}

fn applications(roster: &Roster) -> Value {
    let all = roster.applications.iter();
    let all = all.map(
        |(id, it)| json!({ "appId": id, "lastHeartbeatTimestamp": timestamp_ms(it.last_heard) }),
    );
    json!({ "applications": Vec::from_iter(all) })
}

fn owners(roster: &Roster) -> Value {
    let known = roster.applications.iter().filter_map(|(id, it)| Some((id, it.origin.as_ref()?)));
    let known = known.map(|(id, origin)| json!({ "appId": id, "userIdentifier": origin.user }));
    json!({ "applications": Vec::from_iter(known) })
}

fn hosts(roster: &Roster) -> Value {
    let origins = roster.applications.values().flat_map(|application| &application.origin);
    json!({ "hostnames": BTreeSet::from_iter(origins.map(|origin| &origin.host)) })
}
