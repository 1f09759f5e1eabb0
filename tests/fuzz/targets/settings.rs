//! A whole environment, one variable a line: settings, GPU lists and an outer launch's record.
#![no_main]
mod sample;
use nearnic_core::job::Job;
use nearnic_core::machine::{Machine, Vantage};
use nearnic_core::place::{Rank, Ranks};
use nearnic_core::settings::Given;
use std::sync::Arc;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // Paths would send the fuzzer round this machine's files.
    let is_path = |entry: &&[u8]| {
        [&b"HOME"[..], b"_FILE", b"_ROOT"]
            .iter()
            .any(|part| entry.windows(part.len()).any(|window| window == *part))
    };
    let environment: Vec<_> = bytes
        .split(|&byte| byte == b'\n')
        .filter(|entry| !is_path(entry))
        .collect();
    let machine = Arc::new(Machine::new(sample::NODE.clone(), true, Given::default()));
    let ranks = ["0", "1-2", "20"].map(|cpus| Rank {
        cpus: cpus.parse().ok(),
        assigned: Vec::new(),
    });
    let mut job = Job::new(machine, Ranks::All(ranks.into()), Vantage::Daemon);
    for local_rank in 0..3 {
        let launch = job.launch(local_rank, &environment).unwrap();
        assert!(
            !launch
                .messages(true)
                .any(|message| message.chars().any(char::is_control))
        );
        if let Ok((plan, placement)) = &launch.placement {
            assert!(
                !placement.ports.is_empty()
                    && placement.ports.iter().all(|&port| plan.node.is_live(port))
            );
        }
    }
});
