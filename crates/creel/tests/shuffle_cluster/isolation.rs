//! With authentication on, one application against another's data.

use bytes::Bytes;
use creel_testkit::celeborn::{AUTHENTICATION, Cluster};
use creel_wire::celeborn::control::*;
use creel_wire::celeborn::data::fetch::{
    FetchRequest, OpenStream, OpenStreams, OpenedStreams, StreamHandle,
};
use creel_wire::celeborn::data::{
    BatchHeader, ChunkSlice, Frame, Header, Mode, Push, RpcBody, Target,
};

use crate::peer::Peer;

const SECRET: &str = "secret";

#[test]
fn only_its_owner_pushes_to_a_shuffle_or_reads_it() {
    let cluster = Cluster::start(1, AUTHENTICATION);
    let [mut master, _] = ["owner", "other"].map(|application| register(&cluster, application));
    let request = RequestSlots {
        application_id: "owner".to_owned(),
        partitions: vec![0],
        packed: true,
        ..Default::default()
    };
    let (worker, slots) = master.ask(MASTER_ENDPOINT, &request).workers.pop_first().unwrap();
    let worker: WorkerAddress = worker.parse().unwrap();
    let stranger = |port| Peer::connect((worker.host.as_str(), port));
    let owner = |port| stranger(port).proving("owner", SECRET);
    let assert_refused = |port, request: &dyn Fn(Peer) -> Result<Bytes, String>| {
        let unproven = request(stranger(port)).unwrap_err();
        assert!(unproven.contains("needs authentication"), "{unproven}");
        let foreign = request(stranger(port).proving("other", SECRET)).unwrap_err();
        assert!(foreign.contains("other may not touch the data of owner"), "{foreign}");
    };

    let reservation = ReserveSlots {
        application_id: "owner".to_owned(),
        split_threshold: 1 << 30,
        packed_locations: Some(slots.locations),
        ..Default::default()
    };
    assert_eq!(owner(worker.rpc_port).ask(WORKER_ENDPOINT, &reservation).status(), Status::Success);
    let pushed = push(b"private");
    owner(worker.push_port).send(&pushed).unwrap();
    assert_refused(worker.push_port, &|mut peer| peer.send(&push(b"planted")));
    let commit = CommitFiles {
        application_id: "owner".to_owned(),
        primary_ids: vec!["0-0".to_owned()],
        ..Default::default()
    };
    assert_eq!(owner(worker.rpc_port).ask(WORKER_ENDPOINT, &commit).committed_primary_ids, ["0-0"]);

    let (shuffle_key, file_name) = ("owner-0".to_owned(), "0-0-0".to_owned());
    let open_many = FetchRequest::OpenMany(OpenStreams {
        shuffle_key: shuffle_key.clone(),
        file_names: vec![file_name.clone()],
        start_maps: vec![0],
        end_maps: vec![i32::MAX],
        ..Default::default()
    });
    let open = FetchRequest::Open(OpenStream {
        shuffle_key,
        file_name,
        end_map: i32::MAX,
        ..Default::default()
    });
    assert_refused(worker.fetch_port, &|mut peer| peer.call(open.to_bytes()));
    assert_refused(worker.fetch_port, &|mut peer| {
        let opened: OpenedStreams =
            RpcBody::decode(peer.call(open_many.to_bytes())?).unwrap().message().unwrap();
        opened.streams[0]
            .handle
            .map(|handle| handle.to_bytes())
            .ok_or(opened.streams[0].error.clone())
    });

    // A stream outlives its connection, so knowing its id must not be enough.
    let opened = RpcBody::decode(owner(worker.fetch_port).call(open.to_bytes()).unwrap()).unwrap();
    let StreamHandle { stream_id, .. } = opened.message().unwrap();
    let chunk =
        FetchRequest::Chunk(ChunkSlice { stream_id, length: i32::MAX, ..Default::default() });
    assert_refused(worker.fetch_port, &|mut peer| peer.call(chunk.to_bytes()));
    assert_eq!(owner(worker.fetch_port).call(chunk.to_bytes()).unwrap(), pushed.body);
    // The replicate port has no authentication, and so must serve no reads.
    stranger(worker.replicate_port).call(open.to_bytes()).unwrap_err();
    stranger(worker.replicate_port).call(chunk.to_bytes()).unwrap_err();
}

fn register(cluster: &Cluster, application: &str) -> Peer {
    let mut master = Peer::connect(&cluster.endpoints.public);
    let request =
        RegisterApplication { application_id: application.to_owned(), secret: SECRET.to_owned() };
    master.call(request.to_body().to_bytes()).unwrap();
    master
}

fn push(payload: &[u8; 7]) -> Frame {
    let body =
        [&BatchHeader { map: 0, attempt: 0, batch: 0, payload_bytes: 7 }.encode()[..], payload]
            .concat();
    let targets = vec![Target { location: "0-0".parse().unwrap(), bytes: body.len() }];
    let push = Push {
        request_id: 1,
        mode: Mode::Primary,
        shuffle: "owner-0".parse().unwrap(),
        merged: false,
        targets,
    };
    Frame::new(Header::Push(push), body)
}
