//! Bounds what a message may grow to. An empty field takes two bytes on the wire, and dozens once decoded.

use prost::decode_length_delimiter as take_varint;

/// Room for a reservation of half a million partitions on one worker.
pub(super) const MAX_FIELDS: usize = 1 << 21;
/// prost refuses what nests deeper.
const MAX_DEPTH: usize = 100;

pub(super) fn has_too_many(message: &[u8]) -> bool {
    let mut fields = 0;
    if message.len() > 2 * MAX_FIELDS {
        count(message, 0, &mut fields);
    }
    fields > MAX_FIELDS
}

/// Without a schema, whatever reads as a nested message counts as one. Counting stops where the
/// bytes stop making sense, since decoding would stop there too.
fn count(mut message: &[u8], depth: usize, fields: &mut usize) -> Option<()> {
    while !message.is_empty() && depth <= MAX_DEPTH && *fields <= MAX_FIELDS {
        let key = take_varint(&mut message).ok().filter(|key| key >> 3 != 0)?;
        *fields += 1;
        let length = match key & 7 {
            0 => take_varint(&mut message).map(|_| 0).ok()?,
            1 => 8,
            2 => take_varint(&mut message).ok()?,
            3 | 4 => 0,
            5 => 4,
            _ => return None,
        };
        count(message.split_off(..length)?, depth + 1, fields);
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::super::{CommitFiles, ControlError, Numbered, ReserveSlots};
    use super::*;
    use crate::celeborn::data::RpcBody;

    /// A nested message in the field whose key is given.
    fn wrap(key: u8, inner: &[u8]) -> Vec<u8> {
        let mut outer = vec![key];
        prost::encode_length_delimiter(inner.len(), &mut outer).unwrap();
        [&outer, inner].concat()
    }

    #[test]
    fn millions_of_empty_fields_are_refused_at_any_depth() {
        let empty_names = [4 << 3 | 2, 0].repeat(MAX_FIELDS + 1);
        assert!(has_too_many(&empty_names));
        let payload = wrap(13 << 3 | 2, &wrap(1 << 3 | 2, &empty_names)).into();
        let decoded =
            ReserveSlots::from_body(RpcBody { message_type: ReserveSlots::TYPE, payload });
        assert!(matches!(decoded, Err(ControlError::TooManyFields)));
    }

    #[test]
    fn a_commit_may_name_a_million_maps() {
        let commit =
            CommitFiles { map_attempts: [0, -1, 1].repeat(400_000), ..CommitFiles::default() };
        assert!(commit.to_body().payload.len() > 2 * MAX_FIELDS);
        assert!(CommitFiles::from_body(commit.to_body()).unwrap() == commit);
    }
}
