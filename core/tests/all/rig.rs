//! Launching pretend jobs on model machines.

use crate::model;
use nearnic_core::env::Edit;
use nearnic_core::job::Job;
use nearnic_core::machine::{Machine, Vantage};
use nearnic_core::node::Node;
use nearnic_core::place::{Rails, Rank, Ranks};
use nearnic_core::probe::hwloc;
use nearnic_core::settings::{Given, Setting};
use std::sync::Arc;

/// Two sockets, each with two GPUs and two cards on a switch, and a storage card.
pub const GPU_NODE: &str = "
    socket[ numa[ cores:2 host[ switch[ gpu gpu ib:a ib:b ] ] ] numa[ cores:2 host[ ib:store0 ] ] ]
    socket[ numa[ cores:2 host[ switch[ gpu gpu ib:c ib:d ] ] ] numa[ cores:2 host[ ib:store1 ] ] ]";
/// Two sockets of eight cores, each with two cards.
pub const CPU_NODE: &str =
    "socket[ cores:8 host[ ib:a ] host[ ib:b ] ] socket[ cores:8 host[ ib:c ] host[ ib:d ] ]";

pub fn node(model: &str) -> Node {
    hwloc::replay(&model::xml(model)).unwrap()
}

/// From `name=value` words. Nothing is read from this machine's sysfs.
pub fn given(settings: &str) -> Given {
    let mut given = Given::default();
    for (name, value) in ["sysfs_root=/nonexistent"]
        .into_iter()
        .chain(settings.split_whitespace())
        .filter_map(|word| word.split_once('='))
    {
        given.set(Setting::named(name).unwrap(), name, value);
    }
    given
}

pub fn machine(model: &str, settings: &str) -> Arc<Machine> {
    Arc::new(Machine::new(node(model), true, given(settings)))
}

/// Each port's verdict, as `a:1 rail; b:1 link is down`.
pub fn verdicts(node: &Node, settings: &str) -> String {
    let rails = Rails::choose(node, &given(settings).parse().unwrap());
    rails
        .verdicts
        .iter()
        .map(|(&port, verdict)| format!("{} {verdict}", node.port_name(port)))
        .collect::<Vec<_>>()
        .join("; ")
}

pub struct Got {
    pub edit: Edit,
    pub messages: Vec<String>,
}

/// A rank from words such as `cpus=0-3 assigned=a,b CUDA_VISIBLE_DEVICES=1`; `gpu=1` is short for the last.
pub fn rank(words: &str) -> (Rank, Vec<String>) {
    let (mut rank, mut environment) = (Rank::default(), Vec::new());
    for word in words.split_whitespace() {
        match word.split_once('=').unwrap() {
            ("cpus", cpus) => rank.cpus = Some(cpus.parse().unwrap()),
            ("assigned", names) => rank.assigned = names.split(',').map(String::from).collect(),
            ("gpu", list) => environment.push(format!("CUDA_VISIBLE_DEVICES={list}")),
            _ => environment.push(word.into()),
        }
    }
    (rank, environment)
}

/// Launches `ranks`, separated by `|`: all from one daemon, or each as a task that knows only itself.
pub fn launch(machine: &Arc<Machine>, ranks: &str, vantage: Vantage) -> Vec<Got> {
    let ranks: Vec<_> = ranks.split('|').map(rank).collect();
    let mut job = Job::new(
        machine.clone(),
        Ranks::All(ranks.iter().map(|rank| rank.0.clone()).collect()),
        vantage,
    );
    let mut got = Vec::new();
    for (local_rank, (rank, environment)) in ranks.iter().enumerate() {
        if vantage != Vantage::Daemon {
            job = Job::new(
                machine.clone(),
                Ranks::Own {
                    rank: rank.clone(),
                    count: Some(ranks.len()),
                },
                vantage,
            );
        }
        let launch = job.launch(local_rank, environment).unwrap();
        got.push(Got {
            edit: Edit::clone(&launch.edit),
            messages: launch.messages(true).map(String::from).collect(),
        });
    }
    got
}

/// Each rank's value of `variable`, as `a:1 | b:1`; `-` if it is not written.
pub fn values(got: &[Got], variable: &str) -> String {
    got.iter()
        .map(|got| got.edit.get(variable).unwrap_or("-"))
        .collect::<Vec<_>>()
        .join(" | ")
}

pub fn messages(got: &[Got]) -> String {
    got.iter()
        .flat_map(|got| &got.messages)
        .map(|message| message.split_once(": ").unwrap().1)
        .collect::<Vec<_>>()
        .join("\n")
}

/// Checks a table of (settings, ranks, each rank's ports). A port 1 is written without its `:1`.
#[track_caller]
pub fn answers(model: &str, vantage: Vantage, table: &[(&str, &str, &str)]) {
    for (settings, ranks, expected) in table {
        let got = values(
            &launch(&machine(model, settings), ranks, vantage),
            "NEARNIC_PORTS",
        );
        assert_eq!(
            got.replace(":1", ""),
            *expected,
            "settings {settings:?}, ranks {ranks:?}"
        );
    }
}

/// Seeded, so that a run can be repeated.
pub fn runner(cases: u32) -> proptest::test_runner::TestRunner {
    use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
    TestRunner::new_with_rng(
        Config {
            cases,
            failure_persistence: None,
            ..Config::default()
        },
        TestRng::deterministic_rng(RngAlgorithm::ChaCha),
    )
}
