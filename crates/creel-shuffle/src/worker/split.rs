//! When a partition has grown enough to be continued elsewhere.

use creel_wire::celeborn::data::{Mode, Split};

use super::store::{ShuffleOptions, Slot};

#[derive(Clone, Copy, Debug)]
pub struct SplitPolicy {
    pub enabled: bool,
    pub hard_limit_bytes: u64,
    pub spread: f64,
}

impl SplitPolicy {
    /// Only the primary decides, or the two copies would ask twice.
    pub fn judge(&self, options: &ShuffleOptions, slot: Slot, stored_bytes: u64) -> Option<Split> {
        if !self.enabled
            || slot.mode() == Mode::Replica
            || stored_bytes as f64 <= self.threshold(options, slot)
        {
            return None;
        }
        Some(if options.hard_splits || stored_bytes >= self.hard_limit_bytes {
            Split::Hard
        } else {
            Split::Soft
        })
    }

    /// Partitions fill at the same pace, so with one threshold every map task would ask the driver
    /// about all of them at once.
    fn threshold(&self, options: &ShuffleOptions, slot: Slot) -> f64 {
        // A map partition has only one writer.
        let spread = if options.map_partitions { 0.0 } else { self.spread };
        options.split_threshold_bytes as f64 * (1.0 - spread * slot.stagger())
    }
}

#[cfg(test)]
mod tests {
    use creel_wire::celeborn::data::LocationId;

    use super::*;

    const POLICY: SplitPolicy = SplitPolicy { enabled: true, hard_limit_bytes: 2000, spread: 0.5 };

    fn judge(
        policy: SplitPolicy,
        partition: u32,
        mode: Mode,
        hard_splits: bool,
        stored_bytes: u64,
    ) -> Option<Split> {
        let options = ShuffleOptions {
            split_threshold_bytes: 1000,
            hard_splits,
            ..ShuffleOptions::default()
        };
        policy.judge(&options, Slot::new(LocationId { partition, epoch: 0 }, mode), stored_bytes)
    }

    #[test]
    fn a_split_is_soft_until_the_limit_unless_the_client_wants_it_hard() {
        assert_eq!(
            [1000, 1001, 2000].map(|bytes| judge(POLICY, 0, Mode::Primary, false, bytes)),
            [None, Some(Split::Soft), Some(Split::Hard)]
        );
        assert_eq!(judge(POLICY, 0, Mode::Primary, true, 1001), Some(Split::Hard));
        assert_eq!(judge(POLICY, 0, Mode::Replica, true, 5000), None);
        assert_eq!(
            judge(SplitPolicy { enabled: false, ..POLICY }, 0, Mode::Primary, true, 5000),
            None
        );
    }

    #[test]
    fn equal_partitions_reach_their_thresholds_evenly_and_never_late() {
        let split_at = |bytes| {
            (0..1000)
                .filter(|partition| {
                    judge(POLICY, *partition, Mode::Primary, false, bytes).is_some()
                })
                .count()
        };
        assert_eq!((split_at(500), split_at(1001)), (0, 1000));
        assert!((500..1000).step_by(10).all(|bytes| split_at(bytes + 10) - split_at(bytes) <= 25));
    }
}
