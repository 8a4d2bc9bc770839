//! What has happened since the daemon started, for metrics.

use std::collections::BTreeMap;

use creel_model::events::Event;
use creel_model::events::container::ContainerEvent;
use creel_model::events::enforcement::EnforcementEvent;
use creel_model::{EndCause, ExitStatus};

#[derive(Clone, Debug, Default)]
pub struct Counters {
    /// How many containers have ended with each exit status.
    pub endings: BTreeMap<i32, u64>,
    pub accepted: u64,
    pub started: u64,
    /// Spent by those that started: on their files and on waiting for room, and then on the launch.
    pub preparation_ms: u64,
    pub launch_ms: u64,
    pub failed_downloads: u64,
    pub observed_kills: u64,
    pub delayed_uploads: u64,
    /// Applications whose logs were deleted without having been uploaded.
    pub lost_uploads: u64,
}

impl Counters {
    pub(super) fn new() -> Self {
        // A counter that first appears at 1 shows no increase, and these are the ones to alert on.
        let watched =
            [ExitStatus::SUCCESS, ExitStatus::PREEMPTED, ExitStatus::EXCEEDED_PHYSICAL_MEMORY];
        Self { endings: watched.map(|status| (status.0, 0)).into(), ..Self::default() }
    }

    pub(super) fn add(&mut self, event: &Event) {
        match event {
            Event::Container(ContainerEvent::Accepted { .. }) => self.accepted += 1,
            Event::Container(ContainerEvent::Started { waited_ms, launch_ms, .. }) => {
                self.started += 1;
                self.preparation_ms += waited_ms.saturating_sub(*launch_ms);
                self.launch_ms += launch_ms;
            }
            Event::Container(ContainerEvent::Finished { exit_status, cause, .. }) => {
                *self.endings.entry(exit_status.0).or_default() += 1;
                self.failed_downloads += u64::from(*cause == Some(EndCause::Download));
            }
            Event::Container(ContainerEvent::LogUploadDelayed { .. }) => self.delayed_uploads += 1,
            Event::Container(ContainerEvent::LogsDropped { unsafe_because: Some(_), .. }) => {
                self.lost_uploads += 1
            }
            Event::Enforcement(EnforcementEvent::WouldHaveKilled { .. }) => {
                self.observed_kills += 1
            }
            _ => {}
        }
    }

    pub fn ended(&self, is_counted: impl Fn(ExitStatus) -> bool) -> u64 {
        self.endings.iter().filter(|(end, _)| is_counted(ExitStatus(**end))).map(|it| it.1).sum()
    }
}
