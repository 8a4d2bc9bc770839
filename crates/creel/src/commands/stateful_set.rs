//! Why a pod is being stopped, which only its StatefulSet tells.

use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};
use creel_net::http::{Call, JsonClient};
use creel_net::tls::{Profile, ServerTrust, TrustStore};
use serde_json::Value;

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

/// Whether the StatefulSet will start `pod` again, as it does in an upgrade.
pub fn keeps(pod: &str) -> Result<bool> {
    let parts = pod.rsplit_once('-').and_then(|(set, it)| Some((set, it.parse::<u64>().ok()?)));
    let (set, ordinal) = parts.context("its name does not end in a number")?;
    let variable = |name: &str| env::var(name).with_context(|| format!("cannot read {name}"));
    let (host, port) =
        (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?.parse()?);
    let file = |name| Path::new(ACCOUNT).join(name);
    let read = |name| {
        fs::read_to_string(file(name)).with_context(|| format!("cannot read {ACCOUNT}/{name}"))
    };
    let (token, namespace) = (read("token")?, read("namespace")?);

    let trust = ServerTrust::ChainAndName(TrustStore::from_pem(file("ca.crt"))?);
    let tls = Some(Profile::default().client(trust)?);
    let client = JsonClient { tls, reply_timeout: REPLY_TIMEOUT, max_bytes: 64 << 10 };
    let path = format!("/apis/apps/v1/namespaces/{}/statefulsets/{set}/scale", namespace.trim());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let reply = runtime.block_on(
        client.call((&host, port), Call { path: &path, body: None, token: Some(token.trim()) }),
    );
    let scale: Value = serde_json::from_slice(&reply.context("cannot ask the API server")?)?;
    // A scale of zero is left out.
    Ok(ordinal < scale["spec"]["replicas"].as_u64().unwrap_or(0))
}
