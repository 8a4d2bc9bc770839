//! Steers `interop/hadoop/SteeredMaster.java`.

use std::fmt::Display;

use creel_model::ContainerId;
use creel_testkit::celeborn::{JavaError, Steered};
use creel_testkit::hadoop::Cluster;

pub struct Master(Steered);

impl Master {
    pub fn start(cluster: &Cluster) -> Self {
        Self(Steered::of(cluster.driver(&["hadoop/SteeredMaster.java", "celeborn/Commands.java"])))
    }

    #[track_caller]
    pub fn grant(&self) -> ContainerId {
        self.0.command("grant", &[("memory", &256)]).unwrap().parse().unwrap()
    }

    pub fn try_start(
        &self,
        id: ContainerId,
        context: &[(&str, &dyn Display)],
    ) -> Result<(), JavaError> {
        self.0.command("start", &[&[("id", &id as &dyn Display)], context].concat()).map(drop)
    }

    #[track_caller]
    pub fn launch_with(&self, context: &[(&str, &dyn Display)]) -> ContainerId {
        let id = self.grant();
        self.try_start(id, context).unwrap();
        id
    }

    #[track_caller]
    pub fn launch(&self, command: &str) -> ContainerId {
        self.launch_with(&[("command", &command)])
    }

    /// `stop`, `release`, `terminate` or `status`.
    #[track_caller]
    pub fn order(&self, verb: &str, id: ContainerId) -> String {
        self.0.command(verb, &[("id", &id)]).unwrap()
    }

    #[track_caller]
    pub fn resize(&self, id: ContainerId, memory_mb: u64) {
        self.0.command("resize", &[("id", &id), ("memory", &memory_mb)]).unwrap();
    }

    /// The exit status, as the ResourceManager passes it on.
    #[track_caller]
    pub fn wait(&self, id: ContainerId) -> i32 {
        self.order("wait", id).parse().unwrap()
    }

    #[track_caller]
    pub fn finish(self) {
        self.0.command("finish", &[]).unwrap();
    }
}
