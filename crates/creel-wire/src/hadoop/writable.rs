//! The variable-length integers and byte strings of `WritableUtils` and `Text`.

use bytes::{Buf, BufMut, Bytes};

use super::DecodeError;

/// The least value that is its own first byte. Bytes below it give a sign and a length.
const LEAST_INLINE: i8 = -112;
const NEGATIVE_BASE: i8 = -120;

/// Writes a VInt or VLong, which is not protobuf's varint.
pub fn put_vlong(out: &mut impl BufMut, value: i64) {
    if let Ok(small @ LEAST_INLINE..) = i8::try_from(value) {
        return out.put_i8(small);
    }
    let (base, magnitude) = if value < 0 { (NEGATIVE_BASE, !value) } else { (LEAST_INLINE, value) };
    let length = 8 - magnitude.leading_zeros() / 8;
    out.put_int(i64::from(base) - i64::from(length), 1);
    out.put_uint(magnitude.cast_unsigned(), length as usize);
}

pub fn get_vlong(input: &mut impl Buf) -> Result<i64, DecodeError> {
    let first = input.try_get_i8().or(Err(DecodeError::Truncated))?;
    if first >= LEAST_INLINE {
        return Ok(first.into());
    }
    let negative = first < NEGATIVE_BASE;
    let length = first.abs_diff(if negative { NEGATIVE_BASE } else { LEAST_INLINE });
    let magnitude = input.try_get_uint(length.into()).or(Err(DecodeError::Truncated))?;
    Ok(if negative { !magnitude } else { magnitude }.cast_signed())
}

pub fn put_length(out: &mut impl BufMut, length: usize) {
    put_vlong(out, (length as u64).cast_signed());
}

/// Reads a count of bytes or items, which cannot exceed the bytes that are left.
pub fn get_length(input: &mut impl Buf) -> Result<usize, DecodeError> {
    let length = usize::try_from(get_vlong(input)?);
    let length = length.or(Err(DecodeError::Invalid("a length is negative")))?;
    if length > input.remaining() { Err(DecodeError::Truncated) } else { Ok(length) }
}

/// Writes bytes after their length. A `Text` is written this way.
pub fn put_bytes(out: &mut impl BufMut, bytes: &[u8]) {
    put_length(out, bytes.len());
    out.put_slice(bytes);
}

pub fn get_bytes(input: &mut impl Buf) -> Result<Bytes, DecodeError> {
    let length = get_length(input)?;
    Ok(input.copy_to_bytes(length))
}

pub fn get_text(input: &mut impl Buf) -> Result<String, DecodeError> {
    String::from_utf8(get_bytes(input)?.into()).or(Err(DecodeError::Invalid("a text is not UTF-8")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn encoded(value: i64) -> Vec<u8> {
        let mut out = Vec::new();
        put_vlong(&mut out, value);
        out
    }

    #[test]
    fn the_first_byte_holds_small_values_and_describes_larger_ones() {
        assert_eq!(encoded(127), [0x7f]);
        assert_eq!(encoded(-112), [0x90]);
        assert_eq!(encoded(128), [0x8f, 0x80]);
        assert_eq!(encoded(-113), [0x87, 0x70]);
        assert_eq!(encoded(256), [0x8e, 1, 0]);
        assert_eq!(encoded(i64::MIN), [0x80, 0x7f, 255, 255, 255, 255, 255, 255, 255]);
    }

    proptest! {
        #[test]
        fn every_width_round_trips(value: i64, shift in 0..64) {
            prop_assert_eq!(get_vlong(&mut &encoded(value >> shift)[..]), Ok(value >> shift));
        }
    }
}
