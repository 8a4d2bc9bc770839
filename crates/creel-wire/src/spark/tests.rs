use proptest::prelude::*;

use super::*;

fn fetch(maps: &[u8], lists: &[&[u8]], is_batch: bool) -> Result<Vec<Block>, DecodeError> {
    let number = |n: usize| u32::try_from(n).unwrap().to_be_bytes();
    let mut body = b"\x09\0\0\0\x01a\0\0\0\x01e\0\0\0\x07".to_vec();
    body.extend(number(maps.len()));
    body.extend(maps.iter().flat_map(|&map| i64::from(map).to_be_bytes()));
    body.extend(number(lists.len()));
    for list in lists {
        body.extend(number(list.len()));
        body.extend(list.iter().flat_map(|&partition| number(partition.into())));
    }
    body.push(is_batch.into());
    let Call::Fetch(fetch) = Call::decode(&body)? else { panic!("not a fetch") };
    Ok(fetch.blocks)
}

#[test]
fn two_numbers_are_two_partitions_or_in_a_batch_one_range() {
    let apart = [Block::partition(7, 1, 2), Block::partition(7, 1, 5)];
    assert_eq!(fetch(&[1], &[&[2, 5]], false).unwrap(), apart);
    let range = Block::Shuffle { shuffle: 7, map: 1, start: 2, end: 5 };
    assert_eq!(fetch(&[1], &[&[2, 5]], true).unwrap(), [range]);
    assert_eq!(fetch(&[1], &[&[2]], true), Err(DecodeError::UnevenFetch));
    assert_eq!(fetch(&[1, 2], &[&[2]], false), Err(DecodeError::UnevenFetch));
}

#[test]
fn a_name_with_the_one_hash_that_has_no_opposite_goes_to_the_first_folder() {
    assert_eq!(place("polygenelubricants", 3, 64), (0, "00/polygenelubricants".to_owned()));
}

#[test]
fn frame_lengths_are_bounded() {
    assert_eq!(frame_length(108i64.to_be_bytes(), 100), Ok(100));
    for length in [i64::MIN, -1, 0, 8, 109, i64::MAX] {
        assert_eq!(frame_length(length.to_be_bytes(), 100), Err(DecodeError::FrameLength(length)));
    }
}

proptest! {
    #[test]
    fn no_bytes_make_a_decoder_panic(
        kind in prop_oneof![0..20u8, Just(0xea)],
        rest in prop::collection::vec(prop_oneof![4 => Just(0), 2 => 0..4u8, 1 => any::<u8>()], 0..80),
    ) {
        let bytes = [&[kind], &rest[..]].concat();
        let _ = (Request::decode(&bytes), Call::decode(&bytes));
    }
}
