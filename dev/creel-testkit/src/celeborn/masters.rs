//! `creel master` in HA, each member a process of its own.

use std::net::Ipv4Addr;

use serde_json::Value;

use super::{Conf, Endpoints};
use crate::creel::Launch;
use crate::{Creel, Scratch, free_port, wait_for};

/// The members are named by their positions.
#[derive(Debug)]
pub struct Masters {
    pub members: Vec<Creel>,
    /// Each member's host, and its ports for applications, for workers and for masters.
    pub seats: Vec<(Ipv4Addr, [u16; 3])>,
    conf: Scratch,
    shared: String,
}

impl Masters {
    /// Three on loopback. Returns when they have a leader.
    pub fn start(conf: Conf<'_>) -> Self {
        let mut masters = Self::plan(&[Ipv4Addr::LOCALHOST; 3], conf);
        masters.members = (0..3).map(|name| masters.launch(name).start()).collect();
        masters.await_whole(&[0, 1, 2]);
        masters
    }

    /// Writes settings that name a member on each of `hosts`, and starts none.
    pub fn plan(hosts: &[Ipv4Addr], conf: Conf<'_>) -> Self {
        let seats = hosts.iter().map(|host| (*host, [(); 3].map(|()| free_port()))).collect();
        let shared = conf.iter().map(|(key, value)| format!("{key} {value}\n")).collect();
        let masters = Self { members: Vec::new(), seats, conf: Scratch::new(), shared };
        masters.name_members(&Vec::from_iter(0..hosts.len()));
        masters
    }

    /// Adds a key to what [`Self::name_members`] writes.
    pub fn set(&mut self, key: &str, value: &str) {
        self.shared += &format!("{key} {value}\n");
    }

    /// Rewrites the settings, which each member reads at its next start. With no names, HA is off.
    pub fn name_members(&self, names: &[usize]) {
        let mut text = format!("celeborn.master.ha.enabled {}\n{}", !names.is_empty(), self.shared);
        for name in names {
            let (node, (host, [public, internal, raft])) =
                (format!("celeborn.master.ha.node.{name}"), self.seats[*name]);
            text += &format!(
                "{node}.host {host}\n{node}.port {public}\n{node}.internal.port {internal}\n{node}.ratis.port {raft}\n"
            );
        }
        self.conf.write("celeborn-defaults.conf", text);
    }

    /// Its ports are the same with HA and without.
    pub fn launch(&self, name: usize) -> Launch {
        let (host, [public, internal, _]) = self.seats[name];
        Creel::master(&self.conf)
            .set("celeborn.master.ha.node.id", name)
            .set("celeborn.master.host", host)
            .set("celeborn.master.port", public)
            .set("celeborn.master.internal.port", internal)
            .set("celeborn.master.http.port", 0)
    }

    pub fn endpoints(&self) -> Endpoints {
        let list = |which: usize| {
            let each = self.seats.iter().map(|(host, ports)| format!("{host}:{}", ports[which]));
            Vec::from_iter(each).join(",")
        };
        Endpoints { public: list(0), internal: list(1) }
    }

    pub fn group(&self, name: usize) -> Value {
        self.members[name].status()["master"]["group"].take()
    }

    /// Waits until all of `names` vote, and have the same one of them for their leader. Returns that.
    #[track_caller]
    pub fn await_whole(&self, names: &[usize]) -> usize {
        wait_for("the masters agree on a leader", || {
            let leaders = Vec::from_iter(names.iter().map(|name| {
                let group = self.group(*name);
                group["leader"]["name"]
                    .as_str()
                    .filter(|_| group["problem"].is_null())?
                    .parse()
                    .ok()
            }));
            leaders[0]
                .filter(|it| names.contains(it) && leaders.iter().all(|other| *other == Some(*it)))
        })
    }
}
