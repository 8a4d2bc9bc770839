//! Bounds what a protobuf message may grow to. An empty field takes two bytes on the wire, and dozens once decoded.

use prost::decode_length_delimiter as take_varint;

/// prost refuses what nests deeper.
const MAX_DEPTH: usize = 100;

pub fn has_more_than(limit: usize, message: &[u8]) -> bool {
    let mut room = limit + 1;
    if message.len() > 2 * limit {
        count(message, 0, &mut room);
    }
    room == 0
}

/// Counts only fields with a length, since a number grows little and plain text reads as numbers.
/// Without a schema, whatever reads as a nested message counts as one. Counting stops where the
/// bytes stop making sense, since decoding would stop there too.
fn count(mut message: &[u8], depth: usize, room: &mut usize) -> Option<()> {
    while !message.is_empty() && depth <= MAX_DEPTH && *room > 0 {
        let key = take_varint(&mut message).ok().filter(|key| key >> 3 != 0)?;
        *room -= usize::from(key & 7 == 2);
        let length = match key & 7 {
            0 => take_varint(&mut message).map(|_| 0).ok()?,
            1 => 8,
            2 => take_varint(&mut message).ok()?,
            3 | 4 => 0,
            5 => 4,
            _ => return None,
        };
        count(message.split_off(..length)?, depth + 1, room);
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::celeborn::control::{CommitFiles, ControlError, MAX_FIELDS, Numbered, ReserveSlots};
    use crate::celeborn::data::RpcBody;
    use crate::hadoop::rpc::take_argument;
    use crate::yarn::{LaunchContext, LinkedResource, LocalResource, Url};

    /// A nested message in the field whose key is given.
    fn wrap(key: u8, inner: &[u8]) -> Vec<u8> {
        let mut outer = vec![key];
        prost::encode_length_delimiter(inner.len(), &mut outer).unwrap();
        [&outer, inner].concat()
    }

    #[test]
    fn millions_of_empty_fields_are_refused_at_any_depth() {
        let empty_names = [4 << 3 | 2, 0].repeat(MAX_FIELDS + 1);
        assert!(has_more_than(MAX_FIELDS, &empty_names));
        assert!(!has_more_than(MAX_FIELDS, &empty_names[2..]));
        let payload = wrap(13 << 3 | 2, &wrap(1 << 3 | 2, &empty_names)).into();
        let decoded =
            ReserveSlots::from_body(RpcBody { message_type: ReserveSlots::TYPE, payload });
        assert!(matches!(decoded, Err(ControlError::TooManyFields)));
    }

    #[test]
    fn a_container_may_have_twenty_thousand_files() {
        let file = |number| {
            let link = format!("part-{number}.jar");
            let url = Url {
                scheme: Some("hdfs".into()),
                host: Some("namenode".into()),
                port: 8020,
                user_info: None,
                path: format!("/user/alice/.staging/job_1700000000000_0001/libjars/{link}"),
            };
            let (url, kind, visibility) = (Some(url), Some(2), Some(3));
            let resource = LocalResource { url, kind, visibility, ..LocalResource::default() };
            LinkedResource { link, resource }
        };
        let resources = (0..20_000).map(file).collect();
        let context = LaunchContext { resources, ..LaunchContext::default() };
        let mut encoded = prost::Message::encode_length_delimited_to_vec(&context).into();
        assert!(take_argument(&mut encoded) == Ok(context));
    }

    #[test]
    fn a_commit_may_name_a_million_maps() {
        let commit =
            CommitFiles { map_attempts: [0, -1, 1].repeat(400_000), ..CommitFiles::default() };
        assert!(commit.to_body().payload.len() > 2 * MAX_FIELDS);
        assert!(CommitFiles::from_body(commit.to_body()).unwrap() == commit);
    }
}
