//! An operator's script that the node runs from time to time.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

const MAX_OUTPUT_BYTES: u64 = 1 << 20;
/// The report travels in every heartbeat.
const MAX_REPORT_CHARACTERS: usize = 2000;

#[derive(Debug, Clone)]
pub struct SiteScript {
    pub path: PathBuf,
    pub arguments: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub interval: Duration,
    pub timeout: Duration,
}

impl SiteScript {
    /// Runs it once, and returns what it has printed.
    pub async fn run(&self) -> io::Result<String> {
        let late = || {
            io::Error::new(io::ErrorKind::TimedOut, format!("took longer than {:?}", self.timeout))
        };
        tokio::time::timeout(self.timeout, self.output()).await.map_err(|_| late())?
    }

    /// What makes the node unhealthy, if anything, as Hadoop's `NodeHealthScriptRunner` judges it.
    pub(super) async fn judge_health(&self) -> Option<String> {
        let path = self.path.display();
        match self.run().await {
            Err(late) if late.kind() == io::ErrorKind::TimedOut => {
                Some(format!("the health script {path} {late}"))
            }
            // A fault of the script, which a whole cluster may share, is not a fault of the node.
            Err(error) => {
                tracing::warn!("the health script {path} is ignored: {error}");
                None
            }
            Ok(output) => {
                let errors: Vec<_> =
                    output.lines().filter(|line| line.starts_with("ERROR")).collect();
                (!errors.is_empty())
                    .then(|| errors.join("\n").chars().take(MAX_REPORT_CHARACTERS).collect())
            }
        }
    }

    async fn output(&self) -> io::Result<String> {
        let mut command = Command::new(&self.path);
        command.args(&self.arguments).envs(&self.environment).process_group(0);
        let mut group = Group(
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?,
        );
        let mut stdout = group.0.stdout.take().expect("standard output is piped");
        let mut output = Vec::new();
        (&mut stdout).take(MAX_OUTPUT_BYTES).read_to_end(&mut output).await?;
        tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await?;
        match group.0.wait().await? {
            status if status.success() => Ok(String::from_utf8_lossy(&output).into_owned()),
            status => Err(io::Error::other(format!("it ended with {status}"))),
        }
    }
}

/// Kills a script that is given up on, together with its children.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0.id().and_then(|pid| Pid::from_raw(pid.cast_signed())) {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_report_has_at_most_2000_characters() {
        let full = format!("ERROR{}", "é".repeat(1995));
        for printed in [full.clone(), format!("{full}é"), format!("{full}\nERROR")] {
            let script = SiteScript {
                path: "/bin/sh".into(),
                arguments: vec!["-c".into(), r#"printf %s "$0""#.into(), printed],
                environment: BTreeMap::new(),
                interval: Duration::ZERO,
                timeout: Duration::from_secs(600),
            };
            assert_eq!(script.judge_health().await.as_ref(), Some(&full));
        }
    }
}
