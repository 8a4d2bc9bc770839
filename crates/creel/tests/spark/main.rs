//! Unmodified Spark on `creel up`, with its shuffle in creel.

mod jobs;
mod tpch;

use std::process::Command;

use creel_testkit::peers::{Installed, ShuffleClient};
use creel_testkit::{Creel, Signal, spark};

/// `creel up`, for jobs that cannot succeed without it.
struct Stack {
    up: Creel,
    spark: Installed,
    client: ShuffleClient,
}

impl Stack {
    fn start(spark: Installed, client: ShuffleClient) -> Self {
        let up = Creel::up().arg("--celeborn-client").arg(&client.jar).start();
        Self { up, spark, client }
    }

    fn submit(&self) -> Command {
        let mut submit = spark::submit(&self.spark, &self.up.conf());
        submit.args(spark::strict(&self.client));
        submit
    }

    fn assert_shuffled(&self) {
        let status = self.up.status();
        for counter in ["shuffle_pushed_bytes", "shuffle_served_bytes"] {
            assert!(status[counter].as_u64() > Some(0), "no {counter} in {status}");
        }
    }

    /// Stops creel as Ctrl-C would, and asserts that nothing stays behind.
    fn interrupt(mut self) {
        self.up.stop(Signal::INT);
        assert_eq!(self.up.enclosure.processes(), [0; 0]);
        assert_eq!(self.up.enclosure.inner_groups(), [""; 0].map(std::path::PathBuf::from));
    }
}
