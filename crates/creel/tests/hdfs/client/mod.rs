//! creel's HDFS client against stock NameNodes and DataNodes that fail. Java's client writes what
//! creel localizes, and reads what it uploads.

mod data_nodes;
mod name_nodes;
mod proxy;
mod views_and_zones;

use std::fs;

use creel_model::ContainerId;
use creel_testkit::hadoop::{Hdfs, Properties};
use creel_testkit::scripted::{Job, ScriptedNode};
use creel_testkit::{Process, Scratch, free_port};
use creel_wire::yarn::{LocalResource, ResourceType, Url, Visibility};

const BLOCK_SIZE: usize = 1 << 14;

/// Twenty blocks, of which no two are alike.
fn text() -> String {
    (0..20 * BLOCK_SIZE / 8).map(|number| format!("{number:07}\n")).collect()
}

/// Puts [`text`] on HDFS, and returns it as a resource of the default file system.
fn stage(hdfs: &Hdfs, copies: usize) -> LocalResource {
    let (scratch, path) = (Scratch::new(), "/tmp/numbers".to_owned());
    let local = scratch.write("numbers", text()).display().to_string();
    let timestamp = hdfs.control(&["put", &local, &path, &copies.to_string()]);
    LocalResource {
        url: Some(Url {
            scheme: Some("hdfs".to_owned()),
            host: None,
            port: -1,
            path,
            user_info: None,
        }),
        timestamp_ms: timestamp.parse().unwrap(),
        kind: Some(ResourceType::File.into()),
        visibility: Some(Visibility::Application.into()),
        ..LocalResource::default()
    }
}

fn has_failed_upload(daemon: &Process) -> bool {
    daemon.log().contains("cannot write")
}

/// A node with a folder of its own for uploads.
struct Node {
    scripted: ScriptedNode,
    uploads: String,
}

impl Node {
    fn start(settings: &Properties) -> Self {
        Self::start_with_uploads_in(&format!("/tmp/logs-{}", free_port()), settings)
    }

    fn start_with_uploads_in(uploads: &str, settings: &Properties) -> Self {
        let plan = ScriptedNode::plan()
            .set("yarn.log-aggregation-enable", true)
            .set("yarn.nodemanager.remote-app-log-dir", uploads)
            .set("dfs.blocksize", BLOCK_SIZE)
            .set("dfs.replication", 1)
            .set("dfs.client.failover.sleep.base.millis", 20);
        let plan = settings.0.iter().fold(plan, |plan, (key, value)| plan.set(key, value));
        Self { scripted: plan.start(), uploads: uploads.to_owned() }
    }

    /// Starts a container that prints `resource`.
    fn launch(&self, resource: &LocalResource) -> ContainerId {
        self.scripted.launch(Job::shell("cat numbers").link("numbers", resource.clone()))
    }

    #[track_caller]
    fn assert_localized(&mut self, container: ContainerId) {
        let status = self.scripted.finished(container);
        assert_eq!(status.exit_status, 0, "{}", status.diagnostics);
        assert!(self.scripted.log(container, "stdout") == text());
    }

    /// Runs a container that prints [`text`] without the help of HDFS.
    #[track_caller]
    fn print_text(&mut self) -> ContainerId {
        let file = self.scripted.scratch.write("numbers", text());
        let container = self.scripted.launch(Job::shell(&format!("cat {}", file.display())));
        self.assert_localized(container);
        container
    }

    fn finish_application(&self, container: ContainerId) {
        let reply = &mut self.scripted.manager.script().next_reply;
        reply.containers_to_forget.push(container.into());
        reply.finished_applications.push(container.application().into());
    }

    /// Waits for the upload, which must succeed at its first attempt and hold all of [`text`].
    #[track_caller]
    fn assert_uploaded(&mut self, hdfs: &Hdfs) {
        let copy = self.scripted.scratch.join("upload");
        self.scripted.creel.process.wait_for("the logs are uploaded", |daemon| {
            let found = hdfs.control(&["get-logs", &self.uploads, copy.to_str().unwrap()]);
            assert!(!has_failed_upload(daemon), "{}", daemon.log());
            (found == "true").then_some(())
        });
        assert!(String::from_utf8_lossy(&fs::read(copy).unwrap()).contains(&text()));
    }

    #[track_caller]
    fn assert_reads_and_writes(mut self, hdfs: &Hdfs, resource: &LocalResource) {
        let container = self.launch(resource);
        self.assert_localized(container);
        self.finish_application(container);
        self.assert_uploaded(hdfs);
    }

    #[track_caller]
    fn assert_writes(mut self, hdfs: &Hdfs) {
        let container = self.print_text();
        self.finish_application(container);
        self.assert_uploaded(hdfs);
    }
}
