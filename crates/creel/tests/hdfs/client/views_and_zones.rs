//! HDFS behind a mount table, and in an encryption zone.

use creel_testkit::hadoop::{Hdfs, Properties};
use creel_testkit::peers::HADOOP;
use creel_testkit::{Scratch, needs_peer};
use creel_wire::yarn::Visibility;

use super::{Node, stage};

#[test]
fn a_mount_table_is_followed_without_java() {
    let hdfs = Hdfs::start(&needs_peer!(HADOOP));
    let mut resource = stage(&hdfs, 1);
    resource.visibility = Some(Visibility::Public.into());
    let url = resource.url.as_mut().unwrap();
    (url.scheme, url.path) = (Some("viewfs".to_owned()), "/shared/data/numbers".to_owned());
    let mut settings = Properties::default();
    settings
        .set("fs.defaultFS", "viewfs://site")
        .set("fs.viewfs.mounttable.site.link./shared/data", format!("{}/tmp", hdfs.uri()))
        .set("creel.hadoop-client.classpath", "/nowhere");
    let mut node = Node::start_with_uploads_in("/shared/data/logs", &settings);
    node.uploads = "/tmp/logs".to_owned();

    let mut unmounted = resource.clone();
    unmounted.url.as_mut().unwrap().path = "/elsewhere".to_owned();
    let status = node.scripted.finished(node.launch(&unmounted));
    assert!(
        status.diagnostics.contains("no mount point of viewfs leads to /elsewhere"),
        "{status:?}"
    );
    node.scripted.manager.script().next_reply.containers_to_forget.push(status.id);
    node.assert_reads_and_writes(&hdfs, &resource);
}

#[test]
fn an_encryption_zone_is_read_and_written_by_the_sites_client() {
    let (hadoop, keys) = (needs_peer!(HADOOP), Scratch::new());
    let hdfs = Hdfs::start_with_keys(&hadoop, &keys.join("keys.jceks"));
    hdfs.control(&["encrypt", "/tmp"]);
    let resource = stage(&hdfs, 1);
    assert_eq!(hdfs.control(&["is-encrypted", "/tmp/numbers"]), "true");
    let mut settings = hdfs.client_settings().clone();
    settings.set("creel.hadoop-client.classpath", hadoop.classpath().display());
    Node::start(&settings).assert_reads_and_writes(&hdfs, &resource);
}
