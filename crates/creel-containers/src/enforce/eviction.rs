//! Whom to evict when the node is short of memory.

use std::cmp::Reverse;
use std::time::Duration;

use super::grant::Role;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Candidate {
    pub(super) name: String,
    pub(super) role: Role,
    pub(super) used_bytes: u64,
    pub(super) granted_bytes: u64,
    /// The work that an eviction throws away.
    pub(super) cpu: Duration,
}

impl Candidate {
    pub(super) fn is_over_grant(&self) -> bool {
        self.used_bytes > self.granted_bytes
    }

    fn rank(&self) -> impl Ord + use<> {
        (!self.is_over_grant(), self.role, self.cpu, Reverse(self.used_bytes), self.name.clone())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Ranked {
    pub(super) candidate: Candidate,
    pub(super) evicted: bool,
}

/// Ranks the candidates, and marks those whose eviction frees `needed_bytes`.
///
/// It goes no further down the ranking than it must, and marks nobody who could be spared.
pub(super) fn choose(mut candidates: Vec<Candidate>, needed_bytes: u64) -> Vec<Ranked> {
    candidates.sort_by_cached_key(Candidate::rank);
    let mut freed = 0;
    let mut ranking = Vec::with_capacity(candidates.len());
    for candidate in candidates {
        let evicted = freed < needed_bytes && candidate.used_bytes > 0;
        freed += if evicted { candidate.used_bytes } else { 0 };
        ranking.push(Ranked { candidate, evicted });
    }
    // A large victim can make earlier ones needless. Sparing the smallest first spares the most,
    // and among equals, the one with the better claim to stay.
    let mut victims: Vec<_> = ranking.iter_mut().rev().filter(|entry| entry.evicted).collect();
    victims.sort_by_key(|victim| victim.candidate.used_bytes);
    for victim in victims {
        if freed - victim.candidate.used_bytes >= needed_bytes {
            freed -= victim.candidate.used_bytes;
            victim.evicted = false;
        }
    }
    ranking
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const ROLES: [Role; 3] = [Role::ReduceTask, Role::Task, Role::ApplicationMaster];

    fn candidate(name: &str, role: Role, used_bytes: u64, cpu_seconds: u64) -> Candidate {
        let cpu = Duration::from_secs(cpu_seconds);
        Candidate { name: name.into(), role, used_bytes, granted_bytes: 100, cpu }
    }

    fn victims(candidates: &[Candidate], needed_bytes: u64) -> Vec<String> {
        let ranking = choose(candidates.to_vec(), needed_bytes).into_iter();
        ranking.filter(|entry| entry.evicted).map(|entry| entry.candidate.name).collect()
    }

    #[test]
    fn the_order_is_over_grant_then_reduces_then_least_progress_then_masters() {
        let node = [
            candidate("master", Role::ApplicationMaster, 100, 0),
            candidate("old map", Role::Task, 100, 90),
            candidate("young map", Role::Task, 100, 1),
            candidate("reduce", Role::ReduceTask, 100, 500),
            candidate("greedy", Role::Task, 101, 900),
        ];
        assert_eq!(victims(&node, 501), ["greedy", "reduce", "young map", "old map", "master"]);
        assert_eq!(victims(&node, 102), ["greedy", "reduce"]);
        assert!(victims(&node, 0).is_empty());
    }

    #[test]
    fn small_containers_are_spared_when_a_large_one_must_go_anyway() {
        let node = [candidate("small", Role::Task, 5, 1), candidate("large", Role::Task, 90, 2)];
        assert_eq!(victims(&node, 50), ["large"]);
    }

    fn nodes() -> impl Strategy<Value = Vec<Candidate>> {
        prop::collection::vec((0..3_usize, 0..160_u64, 0..5_u64), 0..10).prop_map(|drawn| {
            let build = |(index, (role, used, cpu)): (usize, (usize, u64, u64))| {
                candidate(&index.to_string(), ROLES[role], used, cpu)
            };
            drawn.into_iter().enumerate().map(build).collect()
        })
    }

    proptest! {
        #[test]
        fn the_fewest_are_evicted_from_the_shortest_head_of_the_ranking(
            node in nodes(),
            needed in 1..600_u64,
        ) {
            let ranking = choose(node, needed);
            let size = |entry: &Ranked| entry.candidate.used_bytes;
            let freed: u64 = ranking.iter().filter(|entry| entry.evicted).map(size).sum();
            let everything: u64 = ranking.iter().map(size).sum();
            prop_assert!(freed >= needed.min(everything));

            let Some(last) = ranking.iter().rposition(|entry| entry.evicted) else { return Ok(()) };
            prop_assert!(ranking[..last].iter().map(size).sum::<u64>() < needed);
            let mut head: Vec<u64> = ranking[..=last].iter().map(size).collect();
            head.sort_by_key(|bytes| Reverse(*bytes));
            let count = ranking.iter().filter(|entry| entry.evicted).count();
            prop_assert!(head[..count - 1].iter().sum::<u64>() < needed.min(everything));
        }

        #[test]
        fn a_master_within_its_grant_goes_only_if_all_else_is_not_enough(
            node in nodes(),
            needed in 1..600_u64,
        ) {
            let sheltered = |c: &Candidate| c.role == Role::ApplicationMaster && !c.is_over_grant();
            let rest: u64 = node.iter().filter(|c| !sheltered(c)).map(|c| c.used_bytes).sum();
            let ranking = choose(node, needed);
            let lost_one = ranking.iter().any(|entry| entry.evicted && sheltered(&entry.candidate));
            prop_assert!(!lost_one || rest < needed);
        }

        #[test]
        fn the_order_of_arrival_does_not_matter(node in nodes(), needed in 1..600_u64) {
            let reversed = node.iter().rev().cloned().collect();
            prop_assert_eq!(choose(node, needed), choose(reversed, needed));
        }
    }
}
