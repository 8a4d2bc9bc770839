//! A launch context's retry policy.

use std::time::Duration;

use creel_containers::{ContainerRequest, RetryPolicy};
use creel_model::ExitStatus;
use creel_testkit::wait_until;

use crate::node::*;

fn policy(exit_codes: Option<&[i32]>, max_retries: Option<u32>) -> RetryPolicy {
    RetryPolicy {
        exit_codes: exit_codes.map(Vec::from),
        max_retries,
        interval: Duration::ZERO,
        window: None,
    }
}

#[test]
fn a_command_is_repeated_as_often_as_its_policy_says() {
    isolated(|root| {
        let node =
            Setup::new(root).set("yarn.nodemanager.container-retry-minimum-interval-ms", 1).start();
        let start = |number, policy, end: &str| {
            let code = format!(
                "echo >>$LOG_DIRS/tries; tries=$(wc -l <$LOG_DIRS/tries); echo $tries; {end}"
            );
            node.submit(ContainerRequest { retry: Some(policy), ..bash(number, &code) }).unwrap()
        };
        let slow = RetryPolicy { window: Some(Duration::from_secs(1)), ..policy(None, Some(1)) };
        let cases = [
            (policy(None, Some(2)), "exit 5", 5, "3\n"),
            (policy(None, Some(0)), "exit 5", 5, "1\n"),
            (policy(None, None), "[ $tries = 7 ]", 0, "7\n"),
            (policy(None, None), "exit 143", 143, "1\n"),
            (policy(Some(&[1, 2]), None), "exit $tries", 3, "3\n"),
            (policy(Some(&[]), None), "exit 1", 1, "1\n"),
            (slow, "sleep 2; [ $tries = 3 ]", 0, "3\n"),
        ];
        for (number, (policy, end, exit_code, tries)) in (1..).zip(cases) {
            let id = start(number, policy, end);
            assert_ended(&node.ended(id), exit_code, "");
            assert_eq!(node.stdout(id), tries, "{end}");
        }

        let endless = start(9, policy(None, None), "[ $tries -lt 3 ] && exit 1; sleep 600");
        wait_until("the third try", || node.stdout(endless) == "3\n");
        node.stop(endless, ExitStatus::KILLED_BY_RESOURCE_MANAGER, "enough").unwrap();
        assert_ended(&node.ended(endless), -106, "enough");
    });
}
