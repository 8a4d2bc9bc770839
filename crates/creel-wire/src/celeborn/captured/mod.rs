//! Frames that Celeborn 0.7.0's client, masters and worker sent during the mixed-cluster tests.

use bytes::{Bytes, BytesMut};
use proptest::prelude::*;

use super::control::*;
use super::data::{Frame, Header, Mode};

macro_rules! captured {
    ($name:literal) => {
        frame(include_bytes!(concat!($name, ".bin")))
    };
}

fn frame(bytes: &[u8]) -> Frame {
    let frame = Frame::decode(&mut BytesMut::from(bytes), bytes.len()).unwrap().unwrap();
    assert_eq!(frame.to_bytes(), bytes);
    frame
}

fn request<M: Numbered>(frame: Frame, expected_endpoint: &str) -> M {
    let Call::Message { endpoint, body } = Call::decode(frame.body).unwrap() else {
        panic!("no message")
    };
    assert_eq!(endpoint, expected_endpoint);
    M::from_body(body).unwrap()
}

fn reply<M: Numbered>(frame: Frame) -> M {
    let Reply::Message(body) = Reply::decode(frame.body).unwrap() else { panic!("no message") };
    M::from_body(body).unwrap()
}

#[test]
fn the_verifier_gets_the_bytes_that_java_answers() {
    let asked = Call::decode(captured!("check_existence").body).unwrap();
    assert_eq!(asked, Call::CheckExistence { endpoint: MASTER_ENDPOINT.to_owned() });
    assert_eq!(encode_existence(true), captured!("exists").body);
}

#[test]
fn a_follower_names_the_leader_or_an_election() {
    for (frame, leader) in
        [(captured!("redirect"), Some("127.0.0.1:31563")), (captured!("election"), None)]
    {
        let Reply::NotLeader { internal_leader, cause } = Reply::decode(frame.body).unwrap() else {
            panic!("no redirect")
        };
        assert_eq!(internal_leader.as_deref(), leader);
        assert_eq!(cause.matches("is not the leader").count(), 1, "{cause}");
    }
}

#[test]
fn a_java_worker_s_registration_and_heartbeat_are_read() {
    let registration: RegisterWorker = request(captured!("register_worker"), MASTER_ENDPOINT);
    assert_eq!(registration.address().unwrap().to_string(), "127.0.0.1:46569:37135:46729:34103");
    assert_eq!(
        (registration.rack.as_str(), registration.disks[0].storage_type()),
        ("/default-rack", StorageType::Ssd)
    );

    let heartbeat: WorkerHeartbeat =
        request(captured!("worker_heartbeat"), MASTER_INTERNAL_ENDPOINT);
    assert_eq!(heartbeat.shuffle_keys, ["mixed-0"]);
    let usage = &heartbeat.usage["`default`.`default`"].applications["mixed"];
    assert_eq!((usage.disk_bytes, usage.disk_files), (362_664, 6));
}

#[test]
fn a_java_master_s_replies_are_read() {
    let heartbeat: WorkerHeartbeatResponse = reply(captured!("heartbeat_reply"));
    assert!(heartbeat.registered);
    assert_eq!(heartbeat.expired_shuffle_keys, ["mixed-0", "mixed-1"]);
    // Its payload is null.
    let Acknowledgement {} = reply(captured!("acknowledgement"));
}

#[test]
fn locations_are_packed_as_a_java_master_packs_them() {
    let asked: RequestSlots = request(captured!("request_slots"), MASTER_ENDPOINT);
    assert!(asked.packed && asked.replicate && asked.partitions.len() == 6);

    let offered: RequestSlotsResponse = reply(captured!("slots_reply"));
    let java = &offered.workers["127.0.0.1:45117:34449:42849:41831"].locations;
    assert_eq!(java.unpack().unwrap().len(), 20);
    assert_eq!(&PackedLocations::pack(&java.unpack().unwrap()), java);
}

#[test]
fn a_reservation_and_its_commit_are_read() {
    let reservation: ReserveSlots = request(captured!("reserve_slots"), WORKER_ENDPOINT);
    assert_eq!((reservation.split_threshold, reservation.push_timeout_ms), (1 << 30, 120_000));
    let locations = reservation.locations().unwrap();
    let names = locations.iter().map(|location| location.id.file_name(location.mode));
    assert_eq!(Vec::from_iter(names), ["1-0-0", "4-0-0", "5-0-0", "0-0-1", "2-0-1", "3-0-1"]);
    assert!(
        locations
            .iter()
            .all(|location| location.peer.as_ref().unwrap().worker.replicate_port == 44641)
    );

    let commit: CommitFiles = request(captured!("commit_files"), WORKER_ENDPOINT);
    assert_eq!((commit.epoch, commit.map_attempts), (2, vec![0; 4]));
    let committed: CommitFilesResponse = reply(captured!("commit_reply"));
    assert_eq!(committed.committed_primary_ids, commit.primary_ids);
    assert_eq!(committed.replica_storage["3-0"].chunk_offsets, [0, 60_444]);
}

#[test]
fn a_java_worker_s_second_copies_are_read() {
    for (frame, expected) in [
        (captured!("replica_push"), &["9-0"][..]),
        (captured!("replica_merged_push"), &["17-0", "19-0"]),
    ] {
        let Header::Push(push) = frame.header else { panic!("no push") };
        assert_eq!(push.mode, Mode::Replica);
        assert_eq!(
            Vec::from_iter(push.targets.iter().map(|target| target.location.to_string())),
            expected
        );
        assert!(push.targets.iter().all(|target| target.bytes == 5037));
    }
}

fn damaged(frame: Frame, damage: &[(prop::sample::Index, u8)]) -> Bytes {
    let mut bytes = frame.body.to_vec();
    damage.iter().for_each(|(position, value)| *position.get_mut(&mut bytes) = *value);
    bytes.into()
}

proptest! {
    /// A panic or a hang fails this; an error is the expected outcome.
    #[test]
    fn damage_is_survived(damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
        let _ = Reply::decode(damaged(captured!("redirect"), &damage));
        if let Ok(Call::Message { body, .. }) = Call::decode(damaged(captured!("reserve_slots"), &damage))
            && let Ok(locations) = ReserveSlots::from_body(body).and_then(|request| request.locations())
        {
            prop_assert!(locations.len() <= 12);
        }
    }
}
