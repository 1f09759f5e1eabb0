//! Launching pretend jobs on model machines, whose live state comes from a generated sysfs tree.

use crate::model;
use crate::ranks::rank;
use nearnic_core::node::Node;
use nearnic_core::plan::plan;
use nearnic_core::rails::Rails;
use nearnic_core::render::{Changes, render};
use nearnic_core::request::{Environment, Ranks, Request};
use nearnic_core::settings::{Layer, Layers, Settings};
use nearnic_core::snapshot::Snapshot;
use nearnic_core::vars::Vars;
use nearnic_os::probe::{self, Depth, Hardware, ProbeError, Whose, hwloc, process};

/// Two sockets, each with two GPUs and two cards on a switch, and a storage card.
pub const GPU_NODE: &str = "
    socket[ numa[ cores:2 host[ switch[ gpu gpu ib:a ib:b ] ] ] numa[ cores:2 host[ ib:store0 ] ] ]
    socket[ numa[ cores:2 host[ switch[ gpu gpu ib:c ib:d ] ] ] numa[ cores:2 host[ ib:store1 ] ] ]";
/// Two sockets of eight cores, each with two cards.
pub const CPU_NODE: &str =
    "socket[ cores:8 host[ ib:a ] host[ ib:b ] ] socket[ cores:8 host[ ib:c ] host[ ib:d ] ]";

pub struct Machine {
    hardware: Hardware,
    site: Layer,
}

pub fn node(model: &str) -> Node {
    machine(model, "").hardware.node().clone()
}

/// From `name=value` words. Nothing is read from this machine's sysfs.
pub fn given(settings: &str) -> Layer {
    let words = std::iter::once("sysfs_root=/nonexistent").chain(settings.split_whitespace());
    Layer::from_words("the test", words).unwrap()
}

pub fn machine(model: &str, settings: &str) -> Machine {
    Machine {
        hardware: hwloc::replay_hardware(&model::xml(model)).unwrap(),
        site: given(settings),
    }
}

fn settings(site: Layer, job: Layer) -> Settings {
    let layers = Layers {
        site,
        job,
        ..Layers::default()
    };
    layers.resolve().unwrap()
}

impl Machine {
    /// Reads the node as it is now, for a job with these variables.
    pub fn read(&self, vars: &Vars, whose: Whose) -> Result<(Snapshot, Settings), ProbeError> {
        let takes_paths = whose == Whose::Task || !process::is_root();
        let settings = settings(self.site.clone(), Layer::from_vars(vars, takes_paths));
        let mut snapshot = probe::look(&self.hardware, &settings, Depth::Launch)?;
        probe::add_own(&mut snapshot, &settings, vars, whose)?;
        Ok((snapshot, settings))
    }
}

/// Each port's verdict, as `a:1 rail; b:1 link is down`.
pub fn verdicts(node: &Node, site: &str) -> String {
    let rails = Rails::find(
        &node.clone().into(),
        &settings(given(site), Layer::default()),
    );
    rails
        .verdicts
        .iter()
        .map(|(&port, verdict)| format!("{} {verdict}", node.port_name(port)))
        .collect::<Vec<_>>()
        .join("; ")
}

pub struct Got {
    pub changes: Changes,
    pub messages: Vec<String>,
}

/// Launches `ranks`, separated by `|`: all from one daemon, or each as a task that knows only itself.
pub fn launch(machine: &Machine, ranks: &str, whose: Whose) -> Vec<Got> {
    let ranks: Vec<_> = ranks.split('|').map(rank).collect();
    let mut got = Vec::new();
    for (local_rank, (rank, environment)) in ranks.iter().enumerate() {
        let vars = Vars::from_entries(environment);
        let (snapshot, settings) = machine.read(&vars, whose).unwrap();
        let request = Request {
            ranks: match whose {
                Whose::Daemon => Ranks::All(ranks.iter().map(|rank| rank.0.clone()).collect()),
                Whose::Task => Ranks::Own {
                    rank: rank.clone(),
                    count: Some(ranks.len()),
                },
            },
            environment: Environment::Own(vars),
            unconfined: whose == Whose::Task,
            ..Request::default()
        };
        let plan = plan(&snapshot, &settings, &request);
        let changes = render(&plan, local_rank);
        let messages = [plan.complaints.clone(), changes.notes.clone()].concat();
        got.push(Got { changes, messages });
    }
    got
}

/// Each rank's value of `variable`, as `a:1 | b:1`; `-` if it is not written.
pub fn values(got: &[Got], variable: &str) -> String {
    got.iter()
        .map(|got| got.changes.get(variable).unwrap_or("-"))
        .collect::<Vec<_>>()
        .join(" | ")
}

/// What the user is told, each line once and without the host's name.
pub fn messages(got: &[Got]) -> String {
    let mut lines = Vec::new();
    for message in got.iter().flat_map(|got| &got.messages) {
        let line = message.split_once(": ").unwrap().1;
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
    lines.join("\n")
}

/// Checks a table of (settings, ranks, each rank's ports). A port 1 is written without its `:1`.
#[track_caller]
pub fn answers(model: &str, whose: Whose, table: &[(&str, &str, &str)]) {
    for (settings, ranks, expected) in table {
        let got = values(
            &launch(&machine(model, settings), ranks, whose),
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
