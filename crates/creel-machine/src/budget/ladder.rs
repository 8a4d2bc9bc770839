//! What to give up as memory fills, cheapest first.

use std::time::Duration;

use creel_model::ByteSize;
use creel_model::events::budget::{BudgetEvent, Rung};

use super::policy::Reading;

/// Each rung, with the percentage of the capacity at which it is taken.
const RUNGS: [(Rung, u64); 3] =
    [(Rung::ShrinkShuffle, 85), (Rung::SlowPushes, 90), (Rung::StopAdmitting, 93)];
/// A rung is left this many points below where it was taken, and no sooner than `MIN_STAY`.
const HYSTERESIS_PERCENT: u64 = 3;
const MIN_STAY: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(super) struct Ladder {
    height: usize,
    climbed_at: Duration,
    /// The reading that caused the last climb, until the next one shows what it freed.
    unreported: Option<(Rung, Reading)>,
}

impl Ladder {
    pub(super) fn rung(&self) -> Option<Rung> {
        RUNGS[..self.height].last().map(|(rung, _)| *rung)
    }

    /// Moves by at most one rung, so that each has its chance before a dearer one is taken.
    pub(super) fn handle(&mut self, now: Duration, reading: &Reading, log: &mut Vec<BudgetEvent>) {
        log.extend(self.unreported.take().map(|(rung, cause)| BudgetEvent::Climbed {
            rung,
            used: ByteSize(cause.used_bytes()),
            capacity: ByteSize(cause.capacity_bytes),
            freed: ByteSize(cause.shuffle_bytes.saturating_sub(reading.shuffle_bytes)),
        }));
        let reaches = |percent| reading.used_bytes() >= reading.share(percent);
        if let Some(&(rung, percent)) = RUNGS.get(self.height)
            && reaches(percent)
        {
            (self.height, self.climbed_at) = (self.height + 1, now);
            self.unreported = Some((rung, *reading));
        } else if let Some(&(rung, percent)) = RUNGS[..self.height].last()
            && !reaches(percent - HYSTERESIS_PERCENT)
            && now >= self.climbed_at + MIN_STAY
        {
            self.height -= 1;
            log.push(BudgetEvent::Eased { rung });
        }
    }
}
