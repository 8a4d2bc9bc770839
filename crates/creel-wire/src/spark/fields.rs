//! Spark's `Encoders`: big-endian numbers, and texts and lists after a 32-bit length.

use bytes::{Buf, BufMut};

use super::DecodeError;

type Result<T> = std::result::Result<T, DecodeError>;

/// A count of bytes or items, which cannot exceed the bytes that are left.
fn get_length(input: &mut &[u8]) -> Result<usize> {
    let length = input.try_get_u32()? as usize;
    if length <= input.len() { Ok(length) } else { Err(DecodeError::Truncated) }
}

pub fn get_bytes<'a>(input: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = get_length(input)?;
    input.split_off(..length).ok_or(DecodeError::Truncated)
}

pub fn get_text(input: &mut &[u8]) -> Result<String> {
    String::from_utf8(get_bytes(input)?.to_vec()).or(Err(DecodeError::NotText))
}

pub fn get_list<T>(input: &mut &[u8], item: impl Fn(&mut &[u8]) -> Result<T>) -> Result<Vec<T>> {
    (0..get_length(input)?).map(|_| item(input)).collect()
}

pub fn put_length(out: &mut Vec<u8>, length: usize) {
    out.put_u32(length.try_into().expect("messages are bounded far below 4 GB"));
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: impl AsRef<[u8]>) {
    put_length(out, bytes.as_ref().len());
    out.put_slice(bytes.as_ref());
}

pub fn put_texts<'a>(out: &mut Vec<u8>, texts: impl Iterator<Item = &'a String> + Clone) {
    put_length(out, texts.clone().count());
    texts.for_each(|text| put_bytes(out, text));
}
