//! `costs MACHINE.xml RANKS [NAME=VALUE]...` times the steps of a job's first fork, each alone, for `ci/bench`.
//! It prints each one's name and its median in microseconds.

use nearnic_core::plan::plan;
use nearnic_core::probe::{self, Depth, Whose, hwloc};
use nearnic_core::request::{Environment, Rank, Ranks, Request};
use nearnic_core::settings::{Layer, Layers};
use nearnic_core::vars::Vars;
use nearnic_os::{Helper, reading_limit};
use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

const SAMPLES: usize = 15;

fn time<T>(name: &str, mut step: impl FnMut() -> T) -> T {
    let mut samples = [(); SAMPLES].map(|()| {
        let start = Instant::now();
        let result = black_box(step());
        (start.elapsed(), result)
    });
    samples.sort_by_key(|sample| sample.0);
    println!("{name} {}", samples[SAMPLES / 2].0.as_secs_f64() * 1e6);
    step()
}

fn main() -> Result<(), Box<dyn Error>> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let [machine, count, environment @ ..] = &words[..] else {
        return Err("usage: costs MACHINE.xml RANKS [NAME=VALUE]...".into());
    };
    let count: usize = count.parse()?;
    let hardware = hwloc::replay_hardware(&std::fs::read_to_string(machine)?)?;
    let vars = Vars::from_entries(environment);
    let layers = Layers {
        job: Layer::from_vars(&vars, true),
        ..Layers::default()
    };
    let settings = layers.resolve()?;
    let request = Request {
        ranks: Ranks::All(vec![Rank::default(); count]),
        environment: Environment::Shared(vars.clone()),
        ..Request::default()
    };

    time("helper", || {
        Helper::start(|| ())?.wait(Instant::now() + reading_limit())
    })?;
    let snapshot = time("look", || {
        let mut snapshot = probe::look(&hardware, &settings, Depth::Launch)?;
        probe::add_own(&mut snapshot, &settings, &vars, Whose::Daemon).map(|()| snapshot)
    })?;
    let shares = time("plan", || {
        let plan = plan(&snapshot, &settings, &request);
        (0..count)
            .filter_map(|rank| plan.rank(rank))
            .collect::<Vec<_>>()
    });
    // A plan that did nothing would make a fine figure.
    let is_whole = |rank: usize| {
        !shares[rank].ports.is_empty() && shares[rank].rebinds == settings.assign.cores
    };
    match (0..count).all(is_whole) {
        true => Ok(()),
        false => Err("a rank was not placed".into()),
    }
}
