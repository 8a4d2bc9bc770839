//! The embedded scheduler: a ResourceManager for the nodes of one machine and for one user.
//!
//! `cluster` decides and `driver` acts. Each of the four protocols only translates.

mod admin_protocol;
mod client_protocol;
mod cluster;
mod config;
mod driver;
mod master_protocol;
mod proxy;
mod reports;
mod tokens;
mod tracker_protocol;

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use creel_model::{Events, Resources};
use creel_net::Listener;
use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;

use self::admin_protocol::AdminProtocol;
use self::client_protocol::ClientProtocol;
pub use self::cluster::Totals;
pub use self::config::{SchedulerConfig, Sizes};
use self::driver::Driver;
use self::master_protocol::MasterProtocol;
use self::tracker_protocol::TrackerProtocol;
use creel_yarn::rpc::{Limits, Server};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SchedulerStatus {
    /// The base URL of the applications' pages.
    pub web: String,
    pub nodes: usize,
    pub capacity: Resources,
    pub applications_live: usize,
    pub containers: usize,
    /// The room that those containers take.
    pub held: Resources,
    pub totals: Totals,
}

/// A running scheduler. It keeps nothing on disk, and dropping it closes its ports.
pub struct Scheduler {
    driver: Arc<Driver>,
    client: Server,
    master: Server,
    tracker: Server,
    admin: Server,
    _web: creel_net::Server,
    _clock: AbortOnDropHandle<()>,
}

impl Scheduler {
    /// Serves free ports of loopback, on the current Tokio runtime. Jobs run as this process's user,
    /// so from here on every port of the process refuses other accounts.
    pub fn start(config: SchedulerConfig, events: Events) -> io::Result<Self> {
        creel_net::accounts::serve_only_own();
        let bind = || Listener::bind((Ipv4Addr::LOCALHOST, 0));
        let web = bind()?;
        let driver = Arc::new(Driver::new(config, web.local_addr()?, events));
        let (shared, limits) = (|| Arc::clone(&driver), Limits::default);
        let client = Server::start(bind()?, Arc::new(ClientProtocol(shared())), limits())?;
        let master = Server::start(bind()?, Arc::new(MasterProtocol(shared())), limits())?;
        let tracker = Server::start(bind()?, Arc::new(TrackerProtocol(shared())), limits())?;
        let admin = Server::start(bind()?, Arc::new(AdminProtocol(shared())), limits())?;
        let _web = proxy::serve(web, shared())?;
        let _clock = AbortOnDropHandle::new(tokio::spawn(shared().keep_time()));
        Ok(Self { driver, client, master, tracker, admin, _web, _clock })
    }

    /// The entries of `yarn-site.xml` that lead nodes, clients and masters here.
    pub fn site_settings(&self) -> Vec<(&'static str, String)> {
        vec![
            ("yarn.resourcemanager.hostname", self.client.address().ip().to_string()),
            ("yarn.resourcemanager.address", self.client.address().to_string()),
            ("yarn.resourcemanager.scheduler.address", self.master.address().to_string()),
            ("yarn.resourcemanager.resource-tracker.address", self.tracker.address().to_string()),
            ("yarn.resourcemanager.admin.address", self.admin.address().to_string()),
            ("yarn.resourcemanager.webapp.address", self.driver.web_address.to_string()),
        ]
    }

    /// Those that it remembers, oldest first.
    pub fn application_ids(&self) -> Vec<creel_model::ApplicationId> {
        self.driver
            .with(|cluster, _| cluster.applications().map(|it| it.attempt.id.application).collect())
    }

    pub fn status(&self) -> SchedulerStatus {
        self.driver.with(|cluster, _| SchedulerStatus {
            web: format!("http://{}", self.driver.web_address),
            nodes: cluster.nodes().len(),
            capacity: cluster.capacity(),
            applications_live: cluster.applications().filter(|app| !app.has_ended()).count(),
            containers: cluster.containers().count(),
            held: cluster.held(|_| true),
            totals: cluster.totals(),
        })
    }
}
