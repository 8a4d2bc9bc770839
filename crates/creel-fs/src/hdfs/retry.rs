//! Which failed calls are repeated, and after what pause, by the rules of Hadoop's
//! `FailoverOnNetworkExceptionRetry`.

use std::time::Duration;

use hdfs_native::HdfsError;
use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("no answer in {0:?}")]
    Timeout(Duration),
    #[error("it is not the active NameNode")]
    NotActive,
    #[error("no NameNode is active ({})", .0.join("; "))]
    NoActiveNameNode(Vec<String>),
    #[error("no working DataNodes were found for a block ({})", .0.join("; "))]
    NoDataNodes(Vec<String>),
    #[error("the DataNodes have not reported the file's last block")]
    Incomplete,
    #[error("{}", summary(.0))]
    Hdfs(#[from] HdfsError),
}

/// Leaves out a NameNode's stack trace, and hdfs-native's dump of the DataNodes that it tried.
fn summary(error: &HdfsError) -> String {
    let text = error.to_string();
    // hdfs-native's own words are advice for whoever builds it.
    if text.contains("encryption zone") && matches!(error, HdfsError::UnsupportedFeature(_)) {
        return "the file lies in an encryption zone".to_owned();
    }
    let line = text.lines().next().unwrap_or_default();
    line.split(": [DatanodeInfoProto").next().unwrap_or(line).to_owned()
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Remedy {
    /// Look for the active NameNode again.
    FailOver,
    /// Call the same NameNode again.
    Retry,
    Fail,
}

impl CallError {
    pub fn remedy(&self) -> Remedy {
        match self {
            Self::Timeout(_)
            | Self::NotActive
            | Self::NoActiveNameNode(_)
            | Self::Hdfs(HdfsError::IOError(_)) => Remedy::FailOver,
            Self::Incomplete => Remedy::Retry,
            Self::Hdfs(HdfsError::RPCError(class, _) | HdfsError::FatalRPCError(class, _)) => {
                match class.rsplit('.').next() {
                    Some("StandbyException" | "ObserverRetryOnActiveException") => Remedy::FailOver,
                    Some(
                        "RetriableException" | "SafeModeException" | "NotReplicatedYetException",
                    ) => Remedy::Retry,
                    _ => Remedy::Fail,
                }
            }
            Self::NoDataNodes(_) | Self::Hdfs(_) => Remedy::Fail,
        }
    }
}

/// A number of further attempts, with pauses that double up to a limit.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Backoff {
    pub attempts: u32,
    pub base: Duration,
    pub max: Duration,
}

impl Backoff {
    /// The pause before each further attempt. The first follows at once.
    pub fn pauses(self) -> impl Iterator<Item = Duration> {
        (0..self.attempts).map(move |attempt| match attempt {
            0 => Duration::ZERO,
            _ => self.base.saturating_mul(2u32.saturating_pow(attempt)).min(self.max),
        })
    }
}

/// Sleeps for a half to one and a half times `pause`, so that a cluster's nodes spread their retries.
pub fn sleep_about(pause: Duration) {
    std::thread::sleep((pause / 100).saturating_mul(fastrand::u32(50..150)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_their_limit_and_then_end() {
        let (base, max) = (Duration::from_millis(500), Duration::from_secs(15));
        let pauses = Backoff { attempts: 40, base, max }.pauses().map(|pause| pause.as_secs());
        assert!(pauses.eq([0, 1, 2, 4, 8].into_iter().chain([15; 35])));
    }

    #[test]
    fn only_what_may_pass_is_tried_again() {
        for (class, remedy) in [
            ("org.apache.hadoop.ipc.StandbyException", Remedy::FailOver),
            ("org.apache.hadoop.ipc.RetriableException", Remedy::Retry),
            ("org.apache.hadoop.hdfs.server.namenode.SafeModeException", Remedy::Retry),
            ("org.apache.hadoop.hdfs.protocol.DSQuotaExceededException", Remedy::Fail),
            ("org.apache.hadoop.security.AccessControlException", Remedy::Fail),
        ] {
            let error = CallError::Hdfs(HdfsError::RPCError(class.into(), "why\n\tat A.b".into()));
            assert_eq!(error.remedy(), remedy, "{class}");
            assert!(error.to_string().ends_with("why"));
        }
    }
}
