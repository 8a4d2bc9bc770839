//! `creel status --conf` over 2,000 simulated nodes, of which 20 never answer.

#![allow(clippy::disallowed_types, reason = "it plays peers on bare sockets")]

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use creel_testkit::{Creel, Run, creel};
use serde_json::json;

use super::{Benchmark, Figure};

pub const BENCHMARK: Benchmark =
    Benchmark { figures: &["fleet_status", "fleet_status_memory"], run };

const NODES: usize = 2000;
const SILENT_EVERY: usize = 100;
const SERVERS: usize = 50;
/// Of each answer, as across a data centre and a node at work.
const DELAY: Duration = Duration::from_millis(20);

fn run() -> Result<Vec<Figure>> {
    let status = Creel::up().start().status().to_string();
    let servers =
        (0..SERVERS).map(|_| serve(status.clone(), NODES / SERVERS)).collect::<Result<Vec<_>>>()?;
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let silent_address = silent.local_addr()?;
    let nodes = (1..=NODES).map(|number| {
        let address =
            if number % SILENT_EVERY == 0 { silent_address } else { servers[number % SERVERS] };
        json!({ "id": format!("node-{number}:1"), "state": "RUNNING", "nodeHTTPAddress": address })
    });
    let manager = serve(json!({ "nodes": { "node": Vec::from_iter(nodes) } }).to_string(), 1)?;

    let (started, mut peak_kib) = (Instant::now(), 0.0);
    let mut asking =
        creel::command(["status", &format!("-Dyarn.resourcemanager.webapp.address={manager}")])
            .start();
    while asking.exit_status().is_none() {
        let figures =
            fs::read_to_string(format!("/proc/{}/status", asking.pid())).unwrap_or_default();
        let peak = figures.lines().find_map(|line| {
            line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse().ok()
        });
        peak_kib = peak.unwrap_or(peak_kib);
        thread::sleep(Duration::from_millis(1));
    }
    let seconds = started.elapsed().as_secs_f64();
    ensure!(asking.stdout().contains("2000 nodes: 0 sick, 20 silent"), "{}", asking.stderr());
    let figure = |name, unit, value| Figure { name, unit, creel: vec![value], ..Figure::default() };
    Ok(vec![
        figure("fleet_status", "s", seconds),
        figure("fleet_status_memory", "MiB", peak_kib / 1024.0),
    ])
}

fn serve(body: String, requests: usize) -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        for mut client in listener.incoming().flatten().take(requests) {
            thread::sleep(DELAY);
            let _ = client.read(&mut [0; 4096]).and_then(|_| {
                client.write_all(format!("HTTP/1.0 200 OK\r\n\r\n{body}").as_bytes())
            });
        }
    });
    Ok(address)
}
