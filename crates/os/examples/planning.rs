//! `planning MACHINE.xml RANKS [NAME=VALUE]...` prints the median microseconds of a plan and every rank's
//! share of it, for `ci/bench`.

use nearnic_core::plan::plan;
use nearnic_core::request::{Environment, Rank, Ranks, Request};
use nearnic_core::settings::{Layer, Layers};
use nearnic_core::vars::Vars;
use nearnic_os::probe::{self, Depth, hwloc};
use std::error::Error;
use std::time::Instant;

const SAMPLES: usize = 15;

fn main() -> Result<(), Box<dyn Error>> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let [machine, count, environment @ ..] = &words[..] else {
        return Err("usage: planning MACHINE.xml RANKS [NAME=VALUE]...".into());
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
        environment: Environment::Shared(vars),
        ..Request::default()
    };
    let snapshot = probe::look(&hardware, &settings, Depth::Launch)?;
    let mut samples = [(); SAMPLES].map(|()| {
        let start = Instant::now();
        let plan = plan(&snapshot, &settings, &request);
        let shares = (0..count).filter_map(|rank| plan.rank(rank));
        let placed =
            shares.filter(|it| !it.ports.is_empty() && it.rebinds == settings.assign.cores);
        // A plan that did nothing would make a fine figure.
        assert_eq!(placed.count(), count, "a rank was not placed");
        start.elapsed()
    });
    samples.sort();
    println!("plan {}", samples[SAMPLES / 2].as_secs_f64() * 1e6);
    Ok(())
}
