//! The chart on a real API server, and the image on a real Docker engine as the chart would run it.

mod api_server;
mod kubelet;

use creel_package::{Binary, pack_image};
use creel_testkit::celeborn::{Endpoints, LocalSpark, Phase};
use creel_testkit::docker::{Docker, Engine};
use creel_testkit::peers::{CELEBORN_CLIENT, ETCD, HELM, KUBERNETES, SPARK};
use creel_testkit::{Run, Scratch, Subnet, creel, long, needs_peer, needs_root, wait_until};
use serde_json::{Value, json};

use self::api_server::ApiServer;
use self::kubelet::Kubelet;

#[test]
fn an_api_server_accepts_the_chart_with_every_value_set() {
    needs_root!();
    let peers = [needs_peer!(KUBERNETES), needs_peer!(ETCD), needs_peer!(HELM)];
    let _subnet = Subnet::enter();
    let api = ApiServer::start(&peers);
    // The Prometheus Operator's own schema is not at hand, so this one takes any monitor.
    let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    api.post(
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
        &json!({
            "metadata": { "name": "podmonitors.monitoring.coreos.com" },
            "spec": {
                "group": "monitoring.coreos.com",
                "scope": "Namespaced",
                "names": { "kind": "PodMonitor", "plural": "podmonitors" },
                "versions": [{ "name": "v1", "served": true, "storage": true, "schema": schema }],
            },
        }),
    );
    let installed = api.helm(&json!({})).success();
    assert_eq!(installed.stderr, "");
    let image =
        api.stateful_set("rss-master")["spec"]["template"]["spec"]["containers"][0]["image"].take();
    assert_eq!(image, concat!("creel:", env!("CARGO_PKG_VERSION")));

    api.helm(&json!({ "master": { "replicas": 1 } })).failure().mentions("must stay a majority");

    let placed = json!({ "nodeSelector": { "pool": "a" }, "tolerations": [{ "operator": "Exists" }], "priorityClassName": "high" });
    let mut values = json!({
        "image": { "tag": 2, "pullSecrets": [{ "name": "registry" }] },
        "settings": { "celeborn.quota.user.diskFileCount": 20_000_000, "a": "b\nc: \\d" },
        "dynamicSettings": [{ "level": "SYSTEM" }],
        "adminTokenSecret": "token",
        "secrets": ["keys"],
        "podMonitor": { "enabled": true, "labels": { "release": "prometheus" } },
        "master": placed,
        "worker": placed,
    });
    values["worker"]["zones"] = json!(["eu-1a", "eu-1b"]);
    values["worker"]["volume"] = json!({ "count": 2, "storageClass": "fast" });
    assert_eq!(api.helm(&values).success().stderr, "");
    let pod = api.stateful_set("rss-worker-eu-1b")["spec"]["template"]["spec"].take();
    assert_eq!(pod["nodeSelector"], json!({ "pool": "a", "topology.kubernetes.io/zone": "eu-1b" }));
    let arguments = pod["containers"][0]["args"].to_string();
    for argument in ["rack=/eu-1b", "memory=2048m", ",/mnt/1/data:disktype=SSD"] {
        assert!(arguments.contains(argument), "{arguments}");
    }
    let settings = api.get("/api/v1/namespaces/NAMESPACE/configmaps/rss-settings")["data"].take();
    let settings = settings["celeborn-defaults.conf"].as_str().unwrap();
    assert!(
        settings.ends_with("a b\\nc: \\\\d\nceleborn.quota.user.diskFileCount 20000000\n"),
        "{settings}"
    );
}

#[test]
fn spark_shuffles_through_the_image_across_an_upgrade_and_a_scale_in() {
    long!();
    needs_root!();
    let peers = [needs_peer!(KUBERNETES), needs_peer!(ETCD), needs_peer!(HELM)];
    let (docker, spark, client) =
        (needs_peer!(Docker), needs_peer!(SPARK), needs_peer!(CELEBORN_CLIENT));
    let (_subnet, scratch) = (Subnet::enter(), Scratch::new());
    let api = ApiServer::start(&peers);
    let mut kubelet = Kubelet::new(&api, Engine::start(docker));
    let image = pack_image(&Binary::inspect(creel::binary()).unwrap(), &scratch).unwrap();
    kubelet.engine.ask(&["load", "--input", image.to_str().unwrap()]);
    kubelet.engine.ask(&["tag", concat!("creel:", env!("CARGO_PKG_VERSION")), "creel:next"]);

    let settings = json!({ "celeborn.auth.enabled": true, "creel.shuffle.heartbeat-interval": "1s", "celeborn.master.slot.assign.policy": "ROUNDROBIN" });
    let mut values = json!({ "settings": settings, "worker": { "replicas": 2, "memoryMiB": 512 } });
    let notes = api.helm(&values).success().stdout;
    let public =
        notes.split("spark.celeborn.master.endpoints ").nth(1).unwrap().lines().next().unwrap();
    let endpoints = Endpoints { public: public.into(), internal: public.replace(":9097", ":8097") };
    let pods = ["rss-master-2", "rss-master-1", "rss-master-0", "rss-worker-1", "rss-worker-0"];
    pods.iter().for_each(|pod| kubelet.start(pod));
    pods.iter().for_each(|pod| kubelet.await_probe(pod, "readinessProbe"));

    // These are the manual's settings for jobs.
    let options =
        format!("-Djdk.net.hosts.file={} -Dsun.net.inetaddr.ttl=5", kubelet.hosts_file().display());
    let conf = [
        ("celeborn.auth.enabled", "true"),
        ("celeborn.internal.port.enabled", "true"),
        ("celeborn.client.fetch.maxRetriesForEachReplica", "12"),
    ];
    let jobs = LocalSpark::start_with(&spark, &client.jar, &options);
    let upgraded = jobs.run(&endpoints, &conf, Phase::Reading, || {
        values["image"] = json!({ "tag": "next" });
        api.helm(&values).success();
        for pod in pods {
            kubelet.hook(pod).map(|mut hook| hook.finish().success().mentions("will return"));
            kubelet.stop(pod);
            kubelet.start(pod);
            kubelet.await_probe(pod, "readinessProbe");
        }
    });
    assert_eq!(upgraded, jobs.expected);

    let mut drain = None;
    let scaled = jobs.run(&endpoints, &conf, Phase::Reading, || {
        values["worker"]["replicas"] = 1.into();
        api.helm(&values).success();
        let hook = drain.insert(kubelet.hook("rss-worker-1").unwrap());
        wait_until("the worker drains", || {
            let listed =
                kubelet.engine.ask(&["exec", "rss-master-0", "creel", "workers", "--json"]);
            serde_json::from_str::<Value>(&listed).unwrap()[1]["state"] == "InDecommissionThenIdle"
        });
        assert_eq!(hook.exit_status(), None);
    });
    assert_eq!(scaled, jobs.expected);
    let drained = drain.unwrap().finish().success().mentions("is drained");
    assert!(!drained.stderr.contains("may not return"), "{}", drained.report());
    kubelet.stop("rss-worker-1");
    assert_eq!(jobs.run(&endpoints, &conf, Phase::Reading, || {}), jobs.expected);
    kubelet.await_probe("rss-worker-0", "livenessProbe");
    kubelet.docker(&["rm", "--force"]).args(pods).run();
}
