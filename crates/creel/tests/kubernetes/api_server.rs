//! A real Kubernetes API server, with no controller and no node. It needs a [`Subnet`].

use std::path::PathBuf;
use std::process::Command;

use creel_testkit::peers::Installed;
use creel_testkit::{Finished, Process, Run, Scratch, Subnet, wait_until, workspace};
use serde_json::{Value, json};

pub const NAMESPACE: &str = "shuffle";
pub const PORT: u16 = 6443;
const TOKEN: &str = "dummy";

pub struct ApiServer {
    _processes: [Process; 2],
    helm: PathBuf,
    files: Scratch,
}

impl ApiServer {
    /// Its namespace warns of every pod that is not restricted to an ordinary user's rights.
    pub fn start([kubernetes, etcd, helm]: &[Installed; 3]) -> Self {
        let files = Scratch::new();
        files.write("tokens", format!("{TOKEN},admin,admin,system:masters\n"));
        let command = |program: PathBuf, arguments: &str| {
            let mut command = Command::new(program);
            command.args(arguments.split_whitespace()).current_dir(&files);
            command
        };
        command("openssl".into(), "genrsa -out accounts.key 2048").run().success();
        let server = format!(
            "--etcd-servers=http://127.0.0.1:2379 --cert-dir=. --token-auth-file=tokens \
             --bind-address={head} --advertise-address={head} --secure-port={PORT} \
             --authorization-mode=RBAC --service-cluster-ip-range=198.51.100.0/24 \
             --service-account-issuer=test --service-account-key-file=accounts.key \
             --service-account-signing-key-file=accounts.key",
            head = Subnet::HEAD
        );
        let _processes = [
            command(etcd.home.join("etcd"), "--data-dir=etcd").start(),
            command(kubernetes.home.join("kube-apiserver"), &server).start(),
        ];
        let api = Self { _processes, helm: helm.home.join("helm"), files };
        wait_until("the API server is ready", || {
            api.curl("/readyz").output().unwrap().status.success()
        });
        let labels = json!({ "pod-security.kubernetes.io/warn": "restricted" });
        api.post(
            "/api/v1/namespaces",
            &json!({ "metadata": { "name": NAMESPACE, "labels": labels } }),
        );
        api
    }

    pub fn certificate(&self) -> PathBuf {
        self.files.join("apiserver.crt")
    }

    fn url() -> String {
        format!("https://{}:{PORT}", Subnet::HEAD)
    }

    fn curl(&self, path: &str) -> Command {
        let mut curl = Command::new("curl");
        curl.args([
            "--silent",
            "--fail-with-body",
            "--noproxy",
            "*",
            "--oauth2-bearer",
            TOKEN,
            "--cacert",
        ]);
        curl.arg(self.certificate()).arg(Self::url() + &path.replace("NAMESPACE", NAMESPACE));
        curl
    }

    pub fn get(&self, path: &str) -> Value {
        serde_json::from_str(&self.curl(path).run().success().stdout).unwrap()
    }

    pub fn post(&self, path: &str, body: &Value) -> Value {
        let mut curl = self.curl(path);
        curl.args(["--header", "Content-Type: application/json", "--data", &body.to_string()]);
        serde_json::from_str(&curl.run().success().stdout).unwrap()
    }

    /// Installs or upgrades the release `rss`.
    pub fn helm(&self, values: &Value) -> Finished {
        let mut helm = Command::new(&self.helm);
        helm.args(["upgrade", "--install", "rss"]).arg(workspace().join("packaging/helm/creel"));
        helm.args([
            "--namespace",
            NAMESPACE,
            "--kube-token",
            TOKEN,
            "--kube-apiserver",
            &Self::url(),
        ]);
        helm.arg("--kube-ca-file").arg(self.certificate());
        helm.arg("--values").arg(self.files.write("values.json", values.to_string()));
        helm.env_clear().env("HOME", &*self.files).run()
    }

    pub fn stateful_set(&self, name: &str) -> Value {
        self.get(&format!("/apis/apps/v1/namespaces/NAMESPACE/statefulsets/{name}"))
    }
}
