//! Celeborn's own masters and workers, from an installation.

use std::path::Path;

use super::{Conf, Endpoints, keep_on_loopback};
use crate::{Process, Run, Scratch, free_port, java};

/// A process with its files.
#[derive(Debug)]
pub struct JavaServer {
    pub process: Process,
    _files: Scratch,
}

/// Masters in HA, or one alone.
#[derive(Debug)]
pub struct JavaMasters {
    /// In the order of `endpoints`.
    pub servers: Vec<JavaServer>,
    pub endpoints: Endpoints,
}

impl JavaMasters {
    /// Returns before they are up.
    pub fn start(home: &Path, count: usize, conf: Conf<'_>) -> Self {
        let ports: Vec<_> = (0..count).map(|_| [free_port(), free_port()]).collect();
        let mut group = format!("celeborn.master.ha.enabled {}\n", count > 1);
        for (id, [public, internal]) in ports.iter().enumerate() {
            let node = format!("celeborn.master.ha.node.{id}");
            group += &format!(
                "{node}.host 127.0.0.1\n{node}.port {public}\n{node}.internal.port {internal}\n{node}.ratis.port {}\n",
                free_port()
            );
        }
        let start = |(id, [public, internal]): (usize, &[u16; 2])| {
            let own = format!(
                "celeborn.master.ha.node.id {id}\n\
                 celeborn.master.host 127.0.0.1\n\
                 celeborn.master.port {public}\n\
                 celeborn.master.internal.port {internal}\n\
                 celeborn.master.ha.ratis.raft.server.storage.dir ratis\n"
            );
            start(home, "master", "Master", &(own + &group), conf)
        };
        Self {
            servers: ports.iter().enumerate().map(start).collect(),
            endpoints: Endpoints::on_loopback(&ports),
        }
    }
}

/// Starts a worker, and waits until it has registered.
pub fn start_java_worker(home: &Path, masters: &Endpoints, conf: Conf<'_>) -> JavaServer {
    let own = "celeborn.worker.storage.dirs FOLDER:disktype=SSD\nceleborn.worker.storage.disk.reserve.size 1m\n";
    let mut worker = start(home, "worker", "Worker", own, &[&masters.conf(), conf].concat());
    worker.process.wait_for_line("Register worker successfully");
    worker
}

/// In `lines`, `FOLDER` stands for the server's own.
fn start(home: &Path, role: &str, class: &str, lines: &str, conf: Conf<'_>) -> JavaServer {
    let files = Scratch::new();
    let mut text = lines.replace("FOLDER", &files.to_string_lossy());
    text += &format!(
        "celeborn.{role}.http.host 127.0.0.1\nceleborn.{role}.http.port {}\n",
        free_port()
    );
    text.extend(conf.iter().map(|(key, value)| format!("{key} {value}\n")));
    let mut command = java::command(&[home.join(format!("{role}-jars/*"))]);
    command.args(["-Xmx512m", "-XX:MaxDirectMemorySize=512m", "-Dlog4j2.level=INFO"]);
    command.arg(format!("org.apache.celeborn.service.deploy.{role}.{class}"));
    command.arg("--properties-file").arg(files.write("celeborn.conf", text)).current_dir(&files);
    keep_on_loopback(&mut command);
    JavaServer { process: command.start(), _files: files }
}
