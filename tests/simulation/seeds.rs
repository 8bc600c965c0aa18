//! Running storms for many seeds. `SEEDS` and `FIRST_SEED` in the environment choose them.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    io::Write,
    ops::Range,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use parking_lot::Mutex;
use strum::IntoEnumIterator;

use crate::{
    run::{Failure, Report, run},
    storm::storm,
    world::faults::Fault,
};

const DEFAULT_SEEDS: u64 = 100;
/// In this many seeds, every kind of fault must have struck.
const SEEDS_FOR_EVERY_FAULT: u64 = 20;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

fn run_storm(seed: u64) -> Result<Report, Failure> {
    run(seed, async |sim| storm(sim, seed).await)
}

/// Runs the seeds on every core. After a failure no later seed is begun, unless `KEEP_GOING` is set.
fn run_storms(seeds: &Range<u64>) -> BTreeMap<u64, Result<Report, Failure>> {
    let next = AtomicU64::new(seeds.start);
    let outcomes = Mutex::new(BTreeMap::new());
    let keeps_going = std::env::var_os("KEEP_GOING").is_some();
    let work = || {
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seeds.contains(&seed)
        {
            let outcome = run_storm(seed);
            if let Err(failure) = &outcome {
                println!("seed {seed} has failed: {:.300}", failure.cause);
                next.fetch_max(if keeps_going { 0 } else { seeds.end }, Ordering::Relaxed);
            }
            outcomes.lock().insert(seed, outcome);
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(work);
        }
    });
    outcomes.into_inner()
}

#[test]
fn every_seed_holds() {
    let first = setting("FIRST_SEED", 1);
    let count = setting("SEEDS", DEFAULT_SEEDS);
    let mut simulated = Duration::ZERO;
    let mut faults: BTreeMap<Fault, u64> = Fault::iter().map(|fault| (fault, 0)).collect();
    let mut digest = DefaultHasher::new();
    for outcome in run_storms(&(first..first + count)).into_values() {
        let report = outcome.unwrap_or_else(|failure| {
            panic!("{failure:?}\nTo see every step: SIMULATION_LOG=1 make simulate SEEDS=1 FIRST_SEED={}", failure.seed)
        });
        simulated += report.simulated;
        report.digest.hash(&mut digest);
        for (fault, strikes) in report.faults {
            *faults.entry(fault).or_default() += strikes;
        }
    }
    let absent: Vec<_> = faults.iter().filter(|(_, strikes)| **strikes == 0).collect();
    assert!(absent.is_empty() || count < SEEDS_FOR_EVERY_FAULT, "these faults have never struck: {absent:?}");

    let counts: Vec<String> = faults.iter().map(|(fault, strikes)| format!("{fault}={strikes}")).collect();
    let hours = simulated.as_secs_f64() / 3600.0;
    let summary = format!("seeds={count} simulated={hours:.1}h {} digest={:016x}", counts.join(" "), digest.finish());
    // `make simulate` prints this file last, after the test harness has had its say.
    if let Some(path) = std::env::var_os("SUMMARY_FILE") {
        writeln!(std::fs::File::create(path).unwrap(), "{summary}").unwrap();
    }
}

#[test]
fn a_seed_gives_the_same_digest_twice_and_another_seed_does_not() {
    let digests = [1, 2, 3, 4].map(|seed| [(); 2].map(|()| run_storm(seed).unwrap().digest));
    for [first, second] in digests {
        assert_eq!(first, second);
    }
    assert_ne!(digests[0], digests[1]);
}
