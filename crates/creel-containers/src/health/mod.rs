//! Watches the node: its disks, its failed launches, and the operator's scripts.

mod assessment;
mod disk_time;
mod disk_use;
mod script;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use creel_helper::{Blame, Failure, Home};
use creel_model::events::container::ContainerEvent;
use creel_model::{ByteSize, Events};
use parking_lot::Mutex;

use self::assessment::{Breaker, Findings, assess};
pub use self::script::SiteScript;
use crate::host::Host;
use crate::registry::Registry;
use crate::status::{Health, Phase};
use crate::storage::Storage;

#[derive(Debug, Clone)]
pub struct HealthConfig {
    pub min_healthy_disks: f64,
    pub max_application_disk: Option<ByteSize>,
    pub disk_use_interval: Duration,
    pub scripts: Vec<SiteScript>,
    pub max_launch_failures: u32,
    pub launch_pause: Duration,
}

pub struct HealthMonitor {
    config: HealthConfig,
    registry: Arc<Registry>,
    storage: Arc<Storage>,
    host: Host,
    events: Events,
    breaker: Mutex<Breaker>,
    /// The latest complaint of each health script, by its position in the settings.
    script_errors: Mutex<BTreeMap<usize, String>>,
    /// `None` counts as healthy.
    last: Mutex<Option<Health>>,
}

impl HealthMonitor {
    pub fn new(config: HealthConfig, registry: Arc<Registry>, events: Events) -> Arc<Self> {
        let breaker = Mutex::new(Breaker::new(config.max_launch_failures, config.launch_pause));
        let (storage, host) = (registry.storage.clone(), registry.storage.host.clone());
        let (script_errors, last) = Default::default();
        Arc::new(Self { config, registry, storage, host, events, breaker, script_errors, last })
    }

    /// Starts the tasks that watch the disks and run the scripts.
    pub fn start(self: &Arc<Self>) {
        for disks in [&self.storage.local, &self.storage.logs] {
            self.host.spawn(disk_time::follow(self.clone(), disks.clone()));
            self.host.spawn(disk_use::name_fillers(self.clone(), disks.clone()));
        }
        if let Some(cap) = self.config.max_application_disk {
            self.host.spawn(disk_use::hold_to_cap(self.clone(), cap));
        }
        for position in 0..self.config.scripts.len() {
            self.host.spawn(self.clone().repeat_script(position));
        }
    }

    pub fn note_launch(&self) {
        self.breaker.lock().handle_success();
    }

    /// Takes note of why a container could not start.
    pub fn note_failure(&self, failure: &Failure, home: Option<&Home>) {
        if let (Blame::Disk, Some(home)) = (failure.blame, home) {
            self.storage.local.suspect(&home.local_dir);
            self.storage.logs.suspect(&home.log_dir);
        }
        if failure.blame != Blame::Job {
            self.breaker.lock().handle_failure(&failure.message, self.host.now().into_std());
        }
    }

    /// Judges the node's health afresh, and announces what has changed.
    pub fn assess(&self) -> Health {
        let has_running_containers =
            self.registry.containers().iter().any(|it| it.phase() == Phase::Running);
        let mut last = self.last.lock();
        let latest = assess(&Findings {
            local: &self.storage.local.reports_for_health(),
            logs: &self.storage.logs.reports_for_health(),
            state: &self.storage.state.folders.reports(),
            min_healthy_disks: self.config.min_healthy_disks,
            launch_fault: self.breaker.lock().fault(self.host.now().into_std()),
            script_errors: self.script_errors.lock().values().map(String::as_str).collect(),
            has_running_containers,
            now_ms: self.host.epoch_ms(),
        });
        let before = last.replace(latest.clone());
        drop(last);
        let (was_healthy, old_fault) = before.map_or((true, None), |it| (it.healthy, it.fault));
        match (old_fault, &latest.fault) {
            (None, Some(fault)) => {
                self.events.emit(ContainerEvent::Refusing { reason: fault.to_string() })
            }
            (Some(_), None) => self.events.emit(ContainerEvent::Admitting),
            _ => {}
        }
        if was_healthy != latest.healthy {
            let report = latest.report.clone();
            self.events.emit(if latest.healthy {
                ContainerEvent::Healthy
            } else {
                ContainerEvent::Unhealthy { report }
            });
            self.registry.changes.send_replace(());
        }
        latest
    }

    async fn repeat_script(self: Arc<Self>, position: usize) {
        let script = &self.config.scripts[position];
        loop {
            match script.judge_health().await {
                Some(error) => self.script_errors.lock().insert(position, error),
                None => self.script_errors.lock().remove(&position),
            };
            self.assess();
            self.host.sleep(script.interval).await;
        }
    }
}
