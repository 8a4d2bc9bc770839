//! A launch context's retry policy. It is a loop in the launch script, so it goes on without the
//! daemon, and inside an image too.

use std::time::Duration;

use crate::request::RetryPolicy;

/// The end of a script that runs `command` as often as Hadoop's `SlidingWindowRetryPolicy` would.
pub fn repeating(command: &str, policy: &RetryPolicy, least_interval: Duration) -> String {
    let retried = match &policy.exit_codes {
        // No exit code is empty, and bash needs a pattern.
        Some(codes) => codes.iter().fold("''".to_owned(), |all, code| format!("{all}|{code}")),
        None => "*".to_owned(),
    };
    let window = policy.window.map_or(i64::MAX.cast_unsigned(), |it| it.as_secs());
    let count = policy.max_retries.map(|max| {
        format!(
            "  while [ $# -gt 0 ] && [ $((SECONDS - $1)) -gt {window} ]; do shift; done
  [ $# -lt {max} ] || exit $creel_code
  set -- \"$@\" $SECONDS\n"
        )
    });
    let (count, pause) =
        (count.unwrap_or_default(), policy.interval.max(least_interval).as_secs_f64());
    // The arguments hold the times of the retries that count. `kill` ends what an attempt left behind.
    format!(
        "set --
while :; do
  {command} && exit
  creel_code=$?
  case $creel_code in 137|143) exit $creel_code ;; {retried}) ;; *) exit $creel_code ;; esac
{count}  echo \"The command ended with $creel_code, and is run again.\" >&2
  trap '' TERM; kill -TERM 0; trap - TERM
  sleep {pause}
done\n"
    )
}
