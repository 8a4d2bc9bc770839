//! A stock ResourceManager and creel's daemons, on a subnet of their own.

use std::path::Path;
use std::time::Duration;

use creel_testkit::peers::Installed;
use creel_testkit::{Subnet, hadoop, wait_for, wait_until};

use crate::machine::{Machine, Role, Site, Traffic};
use crate::security::Security;

pub const NODES: usize = 2;
/// A client may blame a sound worker for its faulty peer, and still needs two others.
const OTHER_WORKERS: usize = 2;
/// So slow that frames are on their way whenever a fault lands.
const LINK_BYTES_PER_SECOND: u32 = 8 << 20;
/// After this much silence the ResourceManager gives up a node's containers.
pub const NODE_EXPIRY: Duration = Duration::from_secs(20);

const MASTER_PORT: u16 = 9097;

pub struct Layout<'a> {
    /// More than one are a group in HA.
    pub masters: usize,
    pub is_secure: bool,
    pub program: &'a Path,
}

pub struct Cluster {
    /// The masters come first.
    pub machines: Vec<Machine>,
    pub masters: usize,
    pub yarn: hadoop::Cluster,
    pub master_endpoints: String,
    pub security: Option<Security>,
    _subnet: Subnet,
}

impl Cluster {
    /// Moves this thread to the head of the subnet, where the ResourceManager and drivers run.
    pub fn start(hadoop: &Installed, Layout { masters, is_secure, program }: Layout) -> Self {
        let mut subnet = Subnet::enter();
        let security = is_secure.then(Security::start);
        let at_head = |port: u16| format!("{}:{port}", Subnet::HEAD);
        let plan = hadoop::Cluster::plan(hadoop)
            .set("yarn.resourcemanager.resource-tracker.address", at_head(8031))
            .set("yarn.resourcemanager.admin.address", at_head(8033))
            .set("yarn.nm.liveness-monitor.expiry-interval-ms", NODE_EXPIRY.as_millis());
        let yarn = security.iter().fold(plan, |plan, security| security.apply_to(plan)).start();

        let roles = [
            &vec![Role::Master; masters][..],
            &[Role::Node; NODES],
            &[Role::Worker; OTHER_WORKERS],
        ];
        let roles = roles.concat();
        let hosts: Vec<_> = roles.iter().map(|_| subnet.add_host(LINK_BYTES_PER_SECOND)).collect();
        let endpoints =
            hosts[..masters].iter().map(|host| format!("{}:{MASTER_PORT}", host.address));
        let master_endpoints = Vec::from_iter(endpoints).join(",");
        let mut settings = vec![("celeborn.master.endpoints".to_owned(), master_endpoints.clone())];
        if masters > 1 {
            settings.push(("celeborn.master.ha.enabled".into(), "true".into()));
            for (name, host) in hosts[..masters].iter().enumerate() {
                settings.push((
                    format!("celeborn.master.ha.node.{name}.host"),
                    host.address.to_string(),
                ));
            }
        }
        let site = Site { program, yarn: &yarn, security: security.as_ref(), settings };
        let start = |(role, host)| Machine::start(role, host, &site);
        let machines = roles.into_iter().zip(hosts).map(start).collect();
        let cluster = Self { machines, masters, yarn, master_endpoints, security, _subnet: subnet };
        cluster.wait_until_whole();
        cluster
    }

    /// The position of the master that leads, once all masters agree on it.
    pub fn leader(&self) -> usize {
        let masters = &self.machines[..self.masters];
        let leader_of = |master: &Machine| {
            let group = master.creel.status()["master"]["group"].take();
            let named = group["leader"]["name"].as_str().filter(|_| group["problem"].is_null());
            if self.masters == 1 { Some(0) } else { named?.parse().ok() }
        };
        wait_for("the masters agree on a leader", || {
            let leaders = Vec::from_iter(masters.iter().map(leader_of));
            leaders[0].filter(|_| leaders.iter().all(|other| *other == leaders[0]))
        })
    }

    pub fn master(&self) -> &Machine {
        &self.machines[self.leader()]
    }

    /// The nodes are among them.
    pub fn workers(&self) -> &[Machine] {
        &self.machines[self.masters..]
    }

    pub fn traffic(&self) -> Vec<Traffic> {
        self.workers().iter().map(Machine::traffic).collect()
    }

    /// Everything must return to service by itself.
    pub fn wait_until_whole(&self) {
        for worker in self.workers() {
            wait_until(&format!("{} is in service", worker.host.address), || {
                let status = worker.creel.shuffle_status();
                status["master"].is_string() && status["disks"][0]["condition"] == "healthy"
            });
        }
        wait_until("the master uses every worker", || {
            let status = self.master().creel.status();
            let listed = status["master"]["workers"].as_array().unwrap().iter();
            listed.filter(|worker| worker["excluded"].is_null()).count() == self.workers().len()
        });
        self.yarn.wait_for_nodes(NODES);
        self.machines.iter().for_each(Machine::assert_no_panic);
    }
}
