//! libFuzzer around the target that `CREEL_FUZZ_TARGET` names. Without one, it lists the targets.
//!
//! `cargo xtask fuzz` builds it, and runs it in the folder that holds the target's corpus.

#![no_main]

use std::sync::LazyLock;
use std::{env, fs, panic, process};

use creel_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("CREEL_FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| {
        TARGETS.iter().for_each(|target| println!("{}", target.name));
        process::exit(2)
    })
});

fn prepare() {
    // libFuzzer's own hook would abort also at a panic that the code under test catches.
    drop(panic::take_hook());
    for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        fs::write(format!("corpus/seed-{number}"), seed).expect("the corpus is writable");
    }
}

libfuzzer_sys::fuzz_target!(init: prepare(), |input: &[u8]| {
    TARGET.run(input);
});
