//! Each target as a property test. The mutations are the same in every run.

mod samples;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use creel_fuzz::{TARGETS, Target};
use creel_helper::{Request, frames};
use fastrand::Rng;

const MUTATIONS: usize = 3000;
const TELLING: [&[u8]; 8] =
    [b"\0", b"\xff\xff\xff\xff", b"\x7f\xff\xff\xff", b"\x03\0\0\0", b"../", b"/", b"\"", b"-"];

fn mutate(input: &mut Vec<u8>, other: &[u8], rng: &mut Rng) {
    let start = rng.usize(..=input.len());
    let end = input.len().min(start + rng.usize(..5));
    let from = rng.usize(..other.len());
    let replacement = match rng.u8(..4) {
        0 => Vec::new(),
        1 => (start..end).map(|_| rng.u8(..)).collect(),
        2 => TELLING[rng.usize(..TELLING.len())].to_vec(),
        _ => other[from..other.len().min(from + rng.usize(..32))].to_vec(),
    };
    input.splice(start..end, replacement);
}

fn accepts(target: &Target, input: &[u8]) -> bool {
    catch_unwind(AssertUnwindSafe(|| target.run(input)))
        .unwrap_or_else(|_| panic!("{} fails on b\"{}\"", target.name, input.escape_ascii()))
}

fn check(target: &Target) {
    let (seeds, mut rng) = ((target.seeds)(), Rng::with_seed(1));
    for seed in &seeds {
        assert!(accepts(target, seed), "a seed is refused: {}", seed.escape_ascii());
    }
    let mut is_accepted = || {
        let mut input = rng.choice(&seeds).unwrap().clone();
        for _ in 0..rng.u8(1..4) {
            mutate(&mut input, rng.choice(&seeds).unwrap(), &mut rng);
        }
        accepts(target, &input)
    };
    let accepted = (0..MUTATIONS).filter(|_| is_accepted()).count();
    assert!((1..MUTATIONS).contains(&accepted), "{accepted} mutations were accepted");
}

#[test]
fn every_target_holds_for_its_seeds_and_for_damaged_ones() {
    thread::scope(|scope| {
        for target in TARGETS {
            let named = thread::Builder::new().name(target.name.into());
            named.spawn_scoped(scope, || check(target)).unwrap();
        }
    });
}

#[test]
fn a_zip_on_which_a_decoder_panics_is_refused() {
    let archives = TARGETS.iter().find(|target| target.name == "archives").unwrap();
    assert!(!accepts(archives, include_bytes!("../../findings/archives-shrink.bin")));
}

#[test]
fn the_length_of_an_order_reserves_no_memory() {
    let claim = b"\x03\0\0\0{";
    let used =
        allocation_counter::measure(|| assert!(frames::read::<Request>(&claim[..]).is_err()));
    assert!(used.bytes_max < 1 << 20, "{used:?}");
}
