//! Which logs are uploaded. The rest are deleted, so any doubt is settled by uploading.

use creel_containers::ContainerLogs;
use creel_model::ExitStatus;
use creel_wire::yarn::LogAggregationContext;
use regex_lite::Regex;

const POLICY_PACKAGE: &str =
    "org.apache.hadoop.yarn.server.nodemanager.containermanager.logaggregation.";
/// The shell's codes for death by SIGKILL and SIGTERM.
const KILLED: [i32; 2] = [137, 143];

/// A container, and the names of its logs to upload.
pub type Chosen<'a> = (&'a ContainerLogs, Vec<String>);

pub struct Selection {
    policy_class: String,
    include: Option<Regex>,
    exclude: Option<Regex>,
}

impl Selection {
    pub fn new(wishes: &LogAggregationContext, node_policy_class: Option<&str>) -> Self {
        let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        let pattern = |text| Regex::new(&given(text)?).ok();
        Self {
            policy_class: given(&wishes.policy_class)
                .unwrap_or_else(|| node_policy_class.unwrap_or_default().to_owned()),
            include: pattern(&wishes.include_pattern),
            exclude: pattern(&wishes.exclude_pattern),
        }
    }

    pub fn among<'a>(&self, containers: &'a [ContainerLogs]) -> Vec<Chosen<'a>> {
        let choose = |container: &'a ContainerLogs| {
            let names = container.files().into_iter().map(|file| file.name);
            (container, names.filter(|name| self.takes_file(name)).collect::<Vec<_>>())
        };
        containers
            .iter()
            .filter(|logs| self.takes_container(logs.is_application_master(), logs.exit_status()))
            .map(choose)
            .filter(|(_, names)| !names.is_empty())
            .collect()
    }

    fn takes_container(&self, is_master: bool, exit_status: Option<ExitStatus>) -> bool {
        let succeeded = exit_status == Some(ExitStatus::SUCCESS);
        let failed = !succeeded && !exit_status.is_some_and(|status| KILLED.contains(&status.0));
        match self.policy_class.strip_prefix(POLICY_PACKAGE).unwrap_or_default() {
            "NoneContainerLogAggregationPolicy" => false,
            "AMOnlyLogAggregationPolicy" => is_master,
            "AMOrFailedContainerLogAggregationPolicy" => is_master || failed,
            "FailedContainerLogAggregationPolicy" => failed,
            "FailedOrKilledContainerLogAggregationPolicy" => !succeeded,
            "LimitSizeContainerLogAggregationPolicy" => {
                exit_status != Some(ExitStatus::EXCEEDED_LOG_LIMIT)
            }
            _ => true,
        }
    }

    fn takes_file(&self, name: &str) -> bool {
        self.include.as_ref().is_none_or(|include| include.is_match(name))
            && !self.exclude.as_ref().is_some_and(|exclude| exclude.is_match(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_policy_takes_the_containers_that_hadoop_takes() {
        let containers = [(true, 0), (false, 0), (false, 1), (false, 143), (false, -109)];
        for (policy, expected) in [
            ("AllContainer", [true, true, true, true, true]),
            ("NoneContainer", [false, false, false, false, false]),
            ("AMOnly", [true, false, false, false, false]),
            ("AMOrFailedContainer", [true, false, true, false, true]),
            ("FailedContainer", [false, false, true, false, true]),
            ("FailedOrKilledContainer", [false, false, true, true, true]),
            ("LimitSizeContainer", [true, true, true, true, false]),
        ] {
            let class = format!("{POLICY_PACKAGE}{policy}LogAggregationPolicy");
            let selection = Selection::new(&LogAggregationContext::default(), Some(&class));
            let takes =
                |(is_master, code)| selection.takes_container(is_master, Some(ExitStatus(code)));
            assert_eq!(containers.map(takes), expected, "{policy}");
        }
    }

    #[test]
    fn patterns_match_anywhere_in_a_name_and_a_broken_one_drops_nothing() {
        let takes = |include: &str, exclude: &str| {
            let wishes = LogAggregationContext {
                include_pattern: Some(include.into()),
                exclude_pattern: Some(exclude.into()),
                ..LogAggregationContext::default()
            };
            ["stdout", "stderr", "gc.log"]
                .map(|name| Selection::new(&wishes, None).takes_file(name))
        };
        assert_eq!(takes("std", "err"), [true, false, false]);
        assert_eq!(takes("(", ""), [true, true, true]);
    }
}
