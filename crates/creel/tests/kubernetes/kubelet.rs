//! Runs a StatefulSet's pods on a Docker engine, as the API server describes them.
//!
//! Each start gives a pod a new address. One file of hosts stands in for the cluster's DNS.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::PathBuf;
use std::process::Command;

use creel_testkit::docker::Engine;
use creel_testkit::{Process, Run, Scratch, Subnet, http, wait_until};
use serde_json::{Value, json};

use crate::api_server::{ApiServer, NAMESPACE, PORT};

pub struct Kubelet<'a> {
    api: &'a ApiServer,
    pub engine: Engine,
    files: Scratch,
    pods: BTreeMap<String, Pod>,
    started: u8,
}

struct Pod {
    address: String,
    host: String,
    container: Value,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

impl<'a> Kubelet<'a> {
    pub fn new(api: &'a ApiServer, engine: Engine) -> Self {
        let (gateway, bridge) =
            (format!("--gateway={}", Subnet::HEAD), "--opt=com.docker.network.bridge.name=switch");
        engine.ask(&["network", "create", "--subnet=192.0.2.0/24", &gateway, bridge, "pods"]);
        Self { api, engine, files: Scratch::new(), pods: BTreeMap::new(), started: 0 }
    }

    pub fn hosts_file(&self) -> PathBuf {
        self.files.join("hosts")
    }

    pub fn start(&mut self, name: &str) {
        let set = self.api.stateful_set(name.rsplit_once('-').unwrap().0)["spec"].take();
        let spec = &set["template"]["spec"];
        let (container, rights) = (&spec["containers"][0], &spec["securityContext"]);
        self.started += 1;
        let address = format!("192.0.2.{}", 100 + self.started);
        let host = format!("{name}.{}.{NAMESPACE}.svc.cluster.local", text(&set["serviceName"]));
        self.pods.insert(
            name.into(),
            Pod { address: address.clone(), host, container: container.clone() },
        );
        let hosts = self.pods.values().map(|pod| format!("{} {}\n", pod.address, pod.host));
        fs::write(self.hosts_file(), format!("127.0.0.1 localhost\n{}", String::from_iter(hosts)))
            .unwrap();

        let memory = text(&container["resources"]["limits"]["memory"]).trim_end_matches('i');
        assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
        assert_eq!(container["env"][0]["valueFrom"]["fieldRef"]["fieldPath"], "metadata.name");
        let options = format!(
            "run --detach --read-only --cap-drop=ALL --security-opt=no-new-privileges --tmpfs=/sys/fs/cgroup \
             --name={name} --hostname={name} --network=pods --ip={address} --memory={memory} --user={}:{} \
             --env={}={name} --env=KUBERNETES_SERVICE_HOST={} --env=KUBERNETES_SERVICE_PORT={PORT} \
             --volume={}:/etc/hosts:ro",
            rights["runAsUser"],
            rights["runAsGroup"],
            text(&container["env"][0]["name"]),
            Subnet::HEAD,
            self.hosts_file().display(),
        );
        let mut run = Vec::from_iter(options.split_whitespace().map(str::to_owned));
        for mount in items(&container["volumeMounts"]) {
            let folder = self.volume(name, spec, text(&mount["name"]));
            let mode = if mount["readOnly"] == true { "ro" } else { "rw" };
            run.push(format!("--volume={}:{}:{mode}", folder.display(), text(&mount["mountPath"])));
        }
        run.extend(spec["serviceAccountName"].as_str().map(|account| {
            let folder = self.service_account(account);
            format!(
                "--volume={}:/var/run/secrets/kubernetes.io/serviceaccount:ro",
                folder.display()
            )
        }));
        run.push(text(&container["image"]).into());
        run.extend(items(&container["args"]).map(|it| text(it).replace("$(POD)", name)));
        self.engine.ask(&Vec::from_iter(run.iter().map(String::as_str)));
        self.await_probe(name, "startupProbe");
    }

    /// A config map's files, or else a claim, which outlasts its pod.
    fn volume(&self, pod: &str, spec: &Value, name: &str) -> PathBuf {
        let folder = self.files.folder(&format!("{name}-{pod}"));
        if let Some(volume) = items(&spec["volumes"]).find(|it| it["name"] == name) {
            let map = text(&volume["configMap"]["name"]);
            let map = self.api.get(&format!("/api/v1/namespaces/NAMESPACE/configmaps/{map}"));
            for (file, contents) in map["data"].as_object().unwrap() {
                fs::write(folder.join(file), text(contents)).unwrap();
            }
        }
        let group = spec["securityContext"]["fsGroup"].as_u64().unwrap();
        chown(&folder, None, Some(group.try_into().unwrap())).unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o2775)).unwrap();
        folder
    }

    fn service_account(&self, name: &str) -> PathBuf {
        let path = format!("/api/v1/namespaces/NAMESPACE/serviceaccounts/{name}/token");
        let token = self.api.post(&path, &json!({ "spec": {} }));
        self.files.write("account/token", text(&token["status"]["token"]));
        self.files.write("account/namespace", NAMESPACE);
        self.files.write("account/ca.crt", fs::read(self.api.certificate()).unwrap());
        self.files.join("account")
    }

    pub fn await_probe(&self, name: &str, probe: &str) {
        let Pod { address, container, .. } = &self.pods[name];
        let request = &container[probe]["httpGet"];
        let port = items(&container["ports"]).find(|it| it["name"] == request["port"]).unwrap();
        let url = format!("http://{address}:{}{}", port["containerPort"], text(&request["path"]));
        wait_until(&format!("{name} passes its {probe}"), || {
            let is_running = self.engine.ask(&["inspect", "--format={{.State.Running}}", name]);
            assert_eq!(is_running, "true\n", "{}", self.docker(&["logs", name]).run().report());
            http::get(&url).is_ok_and(|reply| reply.status == 200)
        });
    }

    pub fn docker(&self, arguments: &[&str]) -> Command {
        let mut docker = Command::new(self.engine.client());
        docker.args(arguments);
        docker
    }

    /// Starts its `preStop` hook, if it has one.
    pub fn hook(&self, name: &str) -> Option<Process> {
        let command =
            self.pods[name].container["lifecycle"]["preStop"]["exec"]["command"].as_array()?;
        Some(self.docker(&["exec", name]).args(command.iter().map(text)).start())
    }

    pub fn stop(&self, name: &str) {
        self.engine.ask(&["kill", "--signal=TERM", name]);
        assert_eq!(self.engine.ask(&["wait", name]), "0\n");
        self.engine.ask(&["rm", name]);
    }
}
