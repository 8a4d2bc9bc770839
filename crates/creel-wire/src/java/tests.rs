use bytes::{BufMut, Bytes};
use proptest::prelude::*;

use super::reader::{MAX_DEPTH, MAX_ITEMS};
use super::*;

const SAMPLE: Class = Class { name: "Sample", serial_version: 1 };

fn stream(parts: &[&[u8]]) -> Bytes {
    [&MAGIC_AND_VERSION.to_be_bytes()[..], &parts.concat()].concat().into()
}

/// A descriptor without fields, up to where its parent stands.
fn descriptor(name: &str) -> Vec<u8> {
    let mut out = vec![tag::CLASS_DESCRIPTOR];
    out.put_uint(name.len() as u64, 2);
    out.put_slice(name.as_bytes());
    out.put_i64(1);
    out.put_slice(&[flag::SERIALIZABLE, 0, 0, tag::END_OF_BLOCKS]);
    out
}

const FIRST_ITEM: &[u8] = &[tag::REFERENCE, 0, 0x7E, 0, 0];

fn sample(number: i32, payload: &[u8]) -> Vec<u8> {
    let fields =
        [("n", Field::Int(number)), ("on", Field::Boolean(true)), ("p", Field::Bytes(payload))];
    let mut out = Vec::new();
    write_object(&mut out, SAMPLE, &fields);
    out
}

#[test]
fn nesting_is_bounded() {
    let nested = |levels: usize| {
        let inner = [&[tag::ARRAY], FIRST_ITEM, &[0, 0, 0, 1]].concat().repeat(levels - 2);
        read(stream(&[
            &[tag::ARRAY],
            &descriptor("[[I"),
            &[tag::NULL, 0, 0, 0, 1],
            &inner,
            &[tag::NULL],
        ]))
    };
    assert!(nested(MAX_DEPTH).is_ok());
    assert_eq!(nested(MAX_DEPTH + 1).unwrap_err(), StreamError::TooDeep);
}

#[test]
fn the_number_of_items_is_bounded() {
    let nulls = vec![tag::NULL; MAX_ITEMS];
    let array = stream(&[&[tag::ARRAY], &descriptor("[LA;"), &[tag::NULL, 0x7F, 0, 0, 0], &nulls]);
    assert_eq!(read(array).unwrap_err(), StreamError::TooLarge);
}

#[test]
fn a_claimed_length_reserves_no_memory() {
    let array = stream(&[&[tag::ARRAY], &descriptor("[B"), &[tag::NULL, 0x7F, 0xFF, 0xFF, 0xFF]]);
    assert_eq!(read(array).unwrap_err(), StreamError::Truncated);
    assert_eq!(
        read(stream(&[&[tag::LONG_STRING], &[0xFF; 8]])).unwrap_err(),
        StreamError::Truncated
    );
}

#[test]
fn a_class_cannot_inherit_from_itself() {
    let object = stream(&[&[tag::OBJECT], &descriptor("Loop"), FIRST_ITEM]);
    assert_eq!(read(object).unwrap_err(), StreamError::NotAClass);
}

#[test]
fn a_reference_must_point_backwards() {
    assert_eq!(read(stream(&[FIRST_ITEM])).unwrap_err(), StreamError::UnknownHandle(0x7E_0000));
}

proptest! {
    #[test]
    fn what_is_written_is_read_back(number: i32, payload: Vec<u8>) {
        let graph = read(sample(number, &payload).into()).unwrap();
        let object = graph.root().unwrap();
        prop_assert_eq!(object.class_name(), SAMPLE.name);
        prop_assert_eq!((object.int("n"), object.boolean("on")), (Some(number), Some(true)));
        prop_assert_eq!(object.bytes("p").unwrap(), &payload);
        prop_assert_eq!(object.int("p"), None);
    }

    #[test]
    fn a_stream_that_is_cut_short_is_refused(payload: Vec<u8>, cut: prop::sample::Index) {
        let whole = Bytes::from(sample(7, &payload));
        prop_assert_eq!(read(whole.slice(..cut.index(whole.len()))).unwrap_err(), StreamError::Truncated);
    }
}
