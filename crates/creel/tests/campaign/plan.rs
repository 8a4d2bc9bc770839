//! What a seed decides: the order of the faults, and the victim, moment and length of each.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;

use crate::application::{Copies, DATA_SETS, DataSet, Phase};
use crate::faults::Fault;
use crate::machine::Role;

/// One job, and the fault that it meets.
#[derive(Debug, PartialEq)]
pub struct Trial {
    pub copies: Copies,
    pub fault: Fault,
    pub role: Role,
    /// Orders the machines of that role, and chooses among the ways to do the damage.
    pub dice: u64,
    pub data: DataSet,
    pub phase: Phase,
    /// How many of the phase's tasks start before the fault.
    pub percent: u8,
    /// With `None` it lasts until the job has ended.
    pub length: Option<Duration>,
}

pub const TRIALS: usize = 100;

/// Each fault on each role that can have it: in every phase with two copies, and in one with one.
/// Further draws make up the number.
pub fn trials(seed: u64) -> Vec<Trial> {
    let mut rng = Rng::with_seed(seed);
    let mut trials = Vec::new();
    for fault in Fault::ALL {
        for role in fault.roles() {
            let alone = (Copies::One, rng.choice(Phase::ALL).unwrap());
            for (copies, phase) in Phase::ALL.map(|it| (Copies::Two, it)).into_iter().chain([alone])
            {
                trials.push(Trial::draw(&mut rng, copies, fault, *role, phase));
            }
        }
    }
    while trials.len() < TRIALS {
        let (fault, phase) = (rng.choice(Fault::ALL).unwrap(), rng.choice(Phase::ALL).unwrap());
        let role = *rng.choice(fault.roles()).unwrap();
        trials.push(Trial::draw(&mut rng, Copies::Two, fault, role, phase));
    }
    rng.shuffle(&mut trials);
    trials
}

impl Trial {
    fn draw(rng: &mut Rng, copies: Copies, fault: Fault, role: Role, phase: Phase) -> Self {
        // Small partitions may stay in memory until their commit.
        let needs_early_files = fault == Fault::DamageFile && phase == Phase::Pushing;
        let fits = |data: &&DataSet| !needs_early_files || data.has_large_partitions();
        let data = *rng.choice(Vec::from_iter(DATA_SETS.iter().filter(fits))).unwrap();
        let length = rng.bool().then(|| Duration::from_millis(rng.u64(100..6000)));
        Self { copies, fault, role, dice: rng.u64(..), data, phase, percent: rng.u8(..50), length }
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { copies, fault, role, phase, .. } = self;
        write!(f, "{copies:?}/{fault:?}/{role:?}/{phase:?}")?;
        match self.length {
            Some(length) => write!(f, " for {length:.1?}"),
            None => write!(f, " to the end"),
        }
    }
}

#[test]
fn a_seed_decides_the_whole_plan() {
    assert_eq!(trials(1), trials(1));
    assert_eq!(trials(1).len(), TRIALS);
    assert_ne!(trials(1), trials(2));
    assert!(trials(1).iter().filter(|trial| trial.copies == Copies::Two).count() >= 50);
}
