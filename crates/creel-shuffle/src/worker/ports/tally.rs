//! Works out the one reply to a push from what happened to each batch, here and on the replica.

use std::collections::BTreeSet;

use creel_wire::celeborn::data::{Mode, PushFailure, PushReply, Split};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{kind}: {detail}")]
pub struct Failure {
    pub kind: PushFailure,
    detail: String,
}

impl Failure {
    pub fn new(kind: PushFailure, detail: impl ToString) -> Self {
        Self { kind, detail: detail.to_string() }
    }

    /// Rewords a replica's error, so that the client cannot blame this worker for it.
    pub fn of_replica(error: &str) -> Self {
        let (write, other) = (PushFailure::Write(Mode::Replica), PushFailure::Other(Mode::Replica));
        Self::new(if error.starts_with(&write.to_string()) { write } else { other }, error)
    }
}

#[derive(Default)]
pub struct Tally {
    /// The batches that the client must send again, to a new location.
    refused: BTreeSet<usize>,
    failure: Option<Failure>,
    map_ended: bool,
    congested: Option<Mode>,
}

impl Tally {
    pub fn refuse(&mut self, index: usize) {
        self.refused.insert(index);
    }

    pub fn fail(&mut self, failure: Failure) {
        self.failure.get_or_insert(failure);
    }

    pub fn congest(&mut self, mode: Mode) {
        self.congested.get_or_insert(mode);
    }

    pub fn has_refusals(&self) -> bool {
        !self.refused.is_empty()
    }

    pub fn end_map(&mut self) {
        self.map_ended = true;
    }

    /// `indexes` gives the place in the client's push of each batch that the replica was sent.
    pub fn add_replica(&mut self, indexes: &[usize], reply: Result<PushReply, Failure>) {
        match reply {
            Ok(PushReply::Stored) => {}
            Ok(PushReply::Congested(_)) => self.congest(Mode::Replica),
            Ok(PushReply::MapEnded) => self.end_map(),
            Ok(PushReply::Splits(splits)) => {
                splits.into_keys().for_each(|sent| self.refuse(indexes[sent]))
            }
            Err(failure) => self.fail(failure),
        }
    }

    pub fn into_reply(self) -> Result<PushReply, Failure> {
        match self {
            Self { map_ended: true, .. } => Ok(PushReply::MapEnded),
            Self { failure: Some(failure), .. } => Err(failure),
            Self { refused, .. } if !refused.is_empty() => Ok(PushReply::Splits(
                refused.into_iter().map(|index| (index, Split::Hard)).collect(),
            )),
            Self { congested, .. } => Ok(congested.map_or(PushReply::Stored, PushReply::Congested)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_splits_of_both_copies_are_united_and_all_are_hard() {
        let mut tally = Tally::default();
        tally.congest(Mode::Primary);
        tally.refuse(0);
        let splits = [(0, Split::Hard), (2, Split::Soft)];
        tally.add_replica(&[1, 2, 3], Ok(PushReply::Splits(splits.into())));
        assert_eq!(
            tally.into_reply(),
            Ok(PushReply::Splits([0, 1, 3].map(|index| (index, Split::Hard)).into()))
        );
    }

    #[test]
    fn a_replicas_failure_hides_a_split_and_blames_the_replica() {
        let mut tally = Tally::default();
        tally.refuse(0);
        tally.add_replica(&[0], Err(Failure::of_replica("PUSH_DATA_FAIL_PARTITION_NOT_FOUND")));
        assert!(
            tally
                .into_reply()
                .unwrap_err()
                .to_string()
                .starts_with("PUSH_DATA_FAIL_NON_CRITICAL_CAUSE_REPLICA")
        );
    }
}
