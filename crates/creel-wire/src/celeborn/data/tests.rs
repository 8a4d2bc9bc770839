use bytes::{Bytes, BytesMut};
use proptest::prelude::*;

use super::fetch::{FetchRequest, OpenStream, OpenStreams};
use super::*;

fn push(sizes: &[usize], merged: bool) -> Frame {
    let target = |(partition, bytes): (u32, &usize)| Target {
        location: LocationId { partition, epoch: 2 },
        bytes: *bytes,
    };
    let targets = (7..).zip(sizes).map(target).collect();
    let push = Push {
        request_id: 5,
        mode: Mode::Replica,
        shuffle: "a-b-3".parse().unwrap(),
        merged,
        targets,
    };
    Frame::new(Header::Push(push), vec![9; sizes.iter().sum()])
}

fn decode(bytes: &[u8]) -> Result<Option<Frame>, FrameError> {
    Frame::decode(&mut BytesMut::from(bytes), 1024)
}

#[test]
fn a_merged_push_has_the_documented_layout() {
    let expected: &[&[u8]] = &[
        b"\0\0\0\x30\x0c\0\0\0\x03",
        b"\0\0\0\0\0\0\0\x05\x01\0\0\0\x05a-b-3",
        b"\0\0\0\x02\0\0\0\x037-2\0\0\0\x038-2",
        b"\0\0\0\x02\0\0\0\0\0\0\0\x01",
        b"\x09\x09\x09",
    ];
    assert_eq!(push(&[1, 2], true).to_bytes(), expected.concat());
}

#[test]
fn every_frame_is_decoded_once_its_last_byte_arrives() {
    let slice = ChunkSlice { stream_id: 1, chunk_index: 2, offset: 0, length: i32::MAX };
    for frame in [
        Frame::new(Header::ChunkSuccess { slice }, "chunk"),
        Frame::new(Header::ChunkFailure { slice, error: "no".into() }, ""),
        Frame::new(Header::RpcRequest { request_id: -1 }, "question"),
        Frame::new(Header::RpcResponse { request_id: 1 }, ""),
        Frame::new(Header::RpcFailure { request_id: 1, error: "né".into() }, ""),
        Frame::new(Header::OneWay, "notice"),
        Frame::new(Header::Heartbeat, ""),
        push(&[20], false),
        push(&[20, 0, 30], true),
    ] {
        let bytes = frame.to_bytes();
        (0..bytes.len()).for_each(|arrived| assert_eq!(decode(&bytes[..arrived]), Ok(None)));
        assert_eq!(decode(&bytes), Ok(Some(frame)));
    }
}

#[test]
fn bad_frames_are_refused_before_their_bodies_arrive() {
    assert_eq!(
        decode(&push(&[2000], false).to_bytes()[..99]),
        Err(FrameError::TooLarge { bytes: 2000, limit: 1024 })
    );
    assert!(matches!(decode(b"GET / HTTP/1.1"), Err(FrameError::TooLarge { .. })));
    assert_eq!(decode(b"\0\0\0\0\x63\0\0\0\x01"), Err(FrameError::UnknownType(99)));
    assert_eq!(decode(b"\0\0\0\0\0\0\0\0\x01"), Err(FrameError::ClientTooOld(0)));
    assert_eq!(
        FetchRequest::decode(Bytes::from_static(b"\x06old")),
        Err(FrameError::ClientTooOld(6))
    );

    let mut offset_past_the_body = push(&[1, 2], true).to_bytes().to_vec();
    offset_past_the_body[56] = 4;
    assert_eq!(
        decode(&offset_past_the_body),
        Err(FrameError::Malformed("batch offsets leave the body"))
    );
}

#[test]
fn names_that_could_leave_a_folder_are_refused() {
    for key in [
        "../etc-1",
        "..-1",
        ".-1",
        "a/b-1",
        "/a-1",
        "-1",
        "a\0b-1",
        "a",
        "a-x",
        &format!("{}-1", "a".repeat(201)),
    ] {
        assert!(key.parse::<ShuffleKey>().is_err(), "{key:?}");
    }
    for name in ["../1-0-0", "1-0", "1-0-2", "1-0-0/..", "-1-0-0"] {
        assert!(LocationId::from_file_name(name).is_err(), "{name:?}");
    }
    let key: ShuffleKey = "app-2024_1-7".parse().unwrap();
    assert_eq!((key.application(), key.shuffle()), ("app-2024_1", 7));
}

#[test]
fn success_is_empty_for_a_plain_push_and_one_byte_for_a_merged_one() {
    assert_eq!(PushReply::Stored.encode(false), b""[..]);
    assert_eq!(PushReply::Stored.encode(true), b"\0"[..]);
}

#[test]
fn a_merged_reply_lists_its_splits_and_hard_wins() {
    let reply = PushReply::Splits([(0, Split::Soft), (2, Split::Hard)].into());
    let body = reply.encode(true);
    assert_eq!(body, b"\x15\0\0\0\x5b\0\0\0\x08\x0a\x02\0\x02\x12\x02\x16\x15"[..]);
    assert_eq!(PushReply::decode(&body, 3), Ok(reply));
    assert!(PushReply::decode(&body, 2).is_err());

    let everything = PushReply::Splits([(0, Split::Hard), (1, Split::Hard)].into());
    assert_eq!(PushReply::decode(&body.slice(..1), 2), Ok(everything));
    assert!(PushReply::decode(&Bytes::from_static(&[99]), 1).is_err());
}

#[test]
fn some_map_ranges_mean_the_whole_file() {
    let maps =
        |start_map, end_map| OpenStream { start_map, end_map, ..OpenStream::default() }.maps();
    assert_eq!(
        [maps(0, i32::MAX), maps(3, i32::MAX), maps(-1, -1), maps(5, 2)],
        [None, None, None, None]
    );
    assert_eq!([maps(2, 5), maps(2, 2)], [Some(2..5), Some(2..2)]);
}

#[test]
fn a_short_request_cannot_stand_for_a_huge_one() {
    let opens = |key: String, files: usize| {
        let (file_names, maps) = (vec![String::new(); files], vec![0; files]);
        let request = OpenStreams {
            shuffle_key: key,
            file_names,
            start_maps: maps.clone(),
            end_maps: maps,
            ..OpenStreams::default()
        };
        request.into_each().map(Iterator::count).ok()
    };
    assert_eq!(opens("a-1".into(), 2), Some(2));
    assert_eq!(
        [
            opens("a-1".into(), 100_001),
            opens("a".repeat(300) + "-1", 2),
            opens(format!("a-{:0>300}", 1), 2)
        ],
        [None; 3]
    );
}

proptest! {
    #[test]
    fn damaged_frames_never_panic(damage in prop::collection::vec((0..60_usize, any::<u8>()), 1..4)) {
        let mut bytes = push(&[1, 2], true).to_bytes().to_vec();
        damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        if let Ok(Some(Frame { header: Header::Push(push), body })) = decode(&bytes) {
            prop_assert_eq!(push.targets.iter().map(|target| target.bytes).sum::<usize>(), body.len());
        }
    }
}
