//! YARN's identifiers, spelled as Hadoop spells them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The bits of a container's number below the ResourceManager's epoch.
const SEQUENCE_BITS: u32 = 40;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ApplicationId {
    /// When the ResourceManager that accepted the application started, in milliseconds.
    pub cluster_timestamp: i64,
    pub id: i32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AttemptId {
    pub application: ApplicationId,
    pub attempt: i32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ContainerId {
    pub attempt: AttemptId,
    /// The number as it travels: the epoch above the sequence number.
    pub id: i64,
}

impl ApplicationId {
    pub const fn attempt(self, attempt: i32) -> AttemptId {
        AttemptId { application: self, attempt }
    }
}

impl AttemptId {
    pub const fn container(self, id: i64) -> ContainerId {
        ContainerId { attempt: self, id }
    }
}

impl ContainerId {
    pub const fn application(self) -> ApplicationId {
        self.attempt.application
    }

    /// How often the ResourceManager had restarted when it granted the container.
    pub const fn epoch(self) -> i64 {
        self.id >> SEQUENCE_BITS
    }

    pub const fn sequence(self) -> i64 {
        self.id & ((1 << SEQUENCE_BITS) - 1)
    }
}

impl fmt::Display for ApplicationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "application_{}_{:04}", self.cluster_timestamp, self.id)
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ApplicationId { cluster_timestamp, id } = self.application;
        write!(f, "appattempt_{cluster_timestamp}_{id:04}_{:06}", self.attempt)
    }
}

impl fmt::Display for ContainerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("container_")?;
        if self.epoch() > 0 {
            write!(f, "e{:02}_", self.epoch())?;
        }
        let ApplicationId { cluster_timestamp, id } = self.application();
        write!(f, "{cluster_timestamp}_{id:04}_{:02}_{:06}", self.attempt.attempt, self.sequence())
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not an id of the form {example}")]
pub struct InvalidId {
    text: String,
    example: &'static str,
}

/// Exactly `N` unsigned numbers between underscores.
fn numbers<const N: usize>(text: &str) -> Option<[i64; N]> {
    let number = |part: &str| i64::try_from(part.parse::<u64>().ok()?).ok();
    text.split('_').map(number).collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn application(cluster_timestamp: i64, id: i64) -> Option<ApplicationId> {
    Some(ApplicationId { cluster_timestamp, id: id.try_into().ok()? })
}

fn parse_application(text: &str) -> Option<ApplicationId> {
    let [timestamp, id] = numbers(text.strip_prefix("application_")?)?;
    application(timestamp, id)
}

fn parse_attempt(text: &str) -> Option<AttemptId> {
    let [timestamp, id, attempt] = numbers(text.strip_prefix("appattempt_")?)?;
    Some(application(timestamp, id)?.attempt(attempt.try_into().ok()?))
}

fn parse_container(text: &str) -> Option<ContainerId> {
    let text = text.strip_prefix("container_")?;
    let [epoch, timestamp, id, attempt, sequence] = match text.strip_prefix('e') {
        Some(with_epoch) => numbers(with_epoch)?,
        None => numbers(&format!("0_{text}"))?,
    };
    let number = epoch.checked_mul(1 << SEQUENCE_BITS)? | sequence;
    let attempt = application(timestamp, id)?.attempt(attempt.try_into().ok()?);
    (sequence >> SEQUENCE_BITS == 0).then_some(attempt.container(number))
}

/// An id is its text wherever people or JSON see it.
macro_rules! textual {
    ($id:ty, $parse:ident, $example:literal) => {
        impl FromStr for $id {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                $parse(text).ok_or_else(|| InvalidId { text: text.to_owned(), example: $example })
            }
        }

        impl fmt::Debug for $id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl Serialize for $id {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $id {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

textual!(ApplicationId, parse_application, "application_1700000000000_0001");
textual!(AttemptId, parse_attempt, "appattempt_1700000000000_0001_000001");
textual!(ContainerId, parse_container, "container_1700000000000_0001_01_000002");

#[cfg(test)]
mod tests {
    use super::*;

    const APPLICATION: ApplicationId = ApplicationId { cluster_timestamp: 1700000000000, id: 1 };

    #[test]
    fn ids_are_spelled_as_hadoop_spells_them() {
        let attempt = APPLICATION.attempt(1);
        assert_eq!(APPLICATION.to_string(), "application_1700000000000_0001");
        assert_eq!(attempt.to_string(), "appattempt_1700000000000_0001_000001");
        assert_eq!(attempt.container(2).to_string(), "container_1700000000000_0001_01_000002");
        assert_eq!(
            attempt.container(17 << 40 | 2).to_string(),
            "container_e17_1700000000000_0001_01_000002"
        );
    }

    #[test]
    fn malformed_ids_are_refused() {
        for text in [
            "container_1_1_1",
            "container_1_1_1_1_1",
            "container_1_1_1_-1",
            "container_1_1_1_1099511627776",
            "container_e9999999999_1_1_1_1",
            "container_1_1_1_1/..",
        ] {
            assert!(text.parse::<ContainerId>().is_err(), "{text}");
        }
    }

    proptest::proptest! {
        #[test]
        fn ids_survive_their_text(timestamp in 0i64.., id in 0i32.., try_ in 0i32.., n in 0i64..) {
            let application = ApplicationId { cluster_timestamp: timestamp, id };
            let container = application.attempt(try_).container(n);
            assert_eq!(application.to_string().parse(), Ok(application));
            assert_eq!(container.attempt.to_string().parse(), Ok(container.attempt));
            assert_eq!(container.to_string().parse(), Ok(container));
        }
    }
}
