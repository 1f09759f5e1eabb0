//! Pretend jobs on model machines. Nothing here reads the machine that runs the tests.

#[path = "../all/ranks.rs"]
mod ranks;

use crate::model;
use nearnic_core::node::{CpuSet, Node};
use nearnic_core::plan::{Plan, Share, plan};
use nearnic_core::render::{Changes, render, summary};
use nearnic_core::request::{Environment, Rank, Ranks, Request};
use nearnic_core::settings::{Layer, Layers};
use nearnic_core::snapshot::Snapshot;
use nearnic_core::text::joined;
use nearnic_core::vars::Vars;
use nearnic_os::probe::hwloc;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

pub use Planner::*;
pub use ranks::rank;

/// Two sockets, each with two GPUs and two cards on a switch, and a storage card.
pub const GPU_NODE: &str = "
    socket[ numa[ cores:2 host[ switch[ gpu gpu ib:a ib:b ] ] ] numa[ cores:2 host[ ib:store0 ] ] ]
    socket[ numa[ cores:2 host[ switch[ gpu gpu ib:c ib:d ] ] ] numa[ cores:2 host[ ib:store1 ] ] ]";
/// Two sockets of eight cores, each with two cards.
pub const CPU_NODE: &str =
    "socket[ cores:8 host[ ib:a ] host[ ib:b ] ] socket[ cores:8 host[ ib:c ] host[ ib:d ] ]";

/// Two sockets of two cores, and each of `gpus` with a card of its own: a, b, c, d.
pub fn pairs([a, b, c, d]: [&str; 4]) -> String {
    format!(
        "socket[ cores:2 host[ {a} ib:a ] host[ {b} ib:b ] ] \
         socket[ cores:2 host[ {c} ib:c ] host[ {d} ib:d ] ]"
    )
}

/// Who plans a rank.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Planner {
    /// It knows every rank's binding.
    Daemon,
    /// It is the rank, and knows only itself and how many there are.
    Task,
    /// It is the rank, and cannot even see its environment.
    HiddenTask,
}

#[derive(Clone)]
pub struct Machine {
    pub snapshot: Snapshot,
    pub layers: Layers,
    /// What a launch does not fill in.
    pub request: Request,
}

pub fn node(model: &str) -> Node {
    let hardware = hwloc::replay_hardware(&model::xml(model)).unwrap();
    hardware.node().clone()
}

/// `settings` are `name=value` words, given as the site's, or as flags after `--`.
pub fn machine(model: &str, settings: &str) -> Machine {
    let layer = |words: &str| Layer::from_words("the test", words.split_whitespace()).unwrap();
    let (site, flags) = settings.split_once("--").unwrap_or((settings, ""));
    let mut machine = Machine {
        snapshot: node(model).into(),
        layers: Layers::default(),
        request: Request::default(),
    };
    (machine.layers.site, machine.layers.flags) = (layer(site), layer(flags));
    machine.snapshot.host = "n1".into();
    machine
}

impl Machine {
    /// Gives each core a second thread, numbered as Linux does on x86.
    pub fn with_smt(mut self) -> Self {
        let node = &mut self.snapshot.node;
        let count = node.cores.len();
        let doubled = |cpus: &CpuSet| cpus.iter().flat_map(|cpu| [cpu, cpu + count]).collect();
        node.cores = node.cores.iter().map(doubled).collect::<Vec<_>>().into();
        let cards = node.cards.iter_mut().map(|card| &mut card.location);
        let places = cards.chain(node.gpus.iter_mut().map(|gpu| &mut gpu.location));
        let regions = node.packages.iter_mut().chain(&mut node.numa_nodes);
        let sets = places.flat_map(|place| &mut place.regions);
        let sets = sets.chain(regions.map(|region| &mut region.cpus));
        for cpus in sets.chain([&mut node.cpus, &mut node.allowed_cpus]) {
            *cpus = doubled(cpus);
        }
        self
    }

    pub fn with(mut self, change: impl FnOnce(&mut Request)) -> Self {
        change(&mut self.request);
        self
    }
}

pub struct Got {
    /// What it was launched with.
    pub vars: Vars,
    pub plan: Plan,
    pub share: Share,
    pub changes: Changes,
    pub summary: String,
}

/// Launches `ranks`, separated by `|`. The launcher knows it if they all have one environment.
pub fn launch(machine: &Machine, ranks: &str, planner: Planner) -> Vec<Got> {
    let ranks: Vec<_> = ranks.split('|').map(rank).collect();
    let is_shared = ranks.iter().all(|rank| rank.1 == ranks[0].1);
    let launch = |(local_rank, (rank, environment)): (usize, &(Rank, Vec<String>))| {
        let vars = Vars::from_entries(environment);
        let mut layers = machine.layers.clone();
        layers.job = Layer::from_vars(&vars, true);
        let request = Request {
            ranks: match planner {
                Daemon => Ranks::All(ranks.iter().map(|rank| rank.0.clone()).collect()),
                Task | HiddenTask => Ranks::Own {
                    rank: rank.clone(),
                    count: Some(ranks.len()),
                },
            },
            environment: match planner {
                HiddenTask => Environment::Hidden,
                _ if is_shared => Environment::Shared(vars.clone()),
                _ => Environment::Own(vars.clone()),
            },
            unconfined: planner == Task,
            ..machine.request.clone()
        };
        let plan = plan(&machine.snapshot, &layers.resolve().unwrap(), &request);
        let (share, changes) = (plan.rank(local_rank).unwrap(), render(&plan, local_rank));
        Got {
            summary: summary(&plan, &share, &changes),
            vars,
            plan,
            share,
            changes,
        }
    };
    ranks.iter().enumerate().map(launch).collect()
}

/// What `of` says of each rank, as `a | b`; `-` for nothing.
pub fn each<T: ToString>(got: &[Got], of: impl Fn(&Got) -> Option<T>) -> String {
    let shown = |got| of(got).map_or("-".into(), |it| it.to_string());
    joined(got.iter().map(shown), " | ")
}

pub fn values(got: &[Got], variable: &str) -> String {
    each(got, |got| got.changes.get(variable).map(String::from))
}

/// A rank's variables as the words of a launch inside it.
pub fn inherited(changes: &Changes) -> String {
    joined(
        changes.set.iter().map(|it| format!("{}={}", it.0, it.1)),
        " ",
    )
}

/// What the user is told, without the host's name.
pub fn messages(got: &[Got]) -> String {
    let notes = got.iter().flat_map(|got| &got.changes.notes);
    let messages = got[0].plan.complaints.iter().chain(notes);
    joined(messages.map(|it| it.strip_prefix("n1: ").unwrap()), "\n")
}

/// Checks a table of (settings, ranks, each rank's ports). A port 1 is written without its `:1`.
#[track_caller]
pub fn answers(model: &str, planner: Planner, table: &[(&str, &str, &str)]) {
    for (settings, ranks, expected) in table {
        let got = launch(&machine(model, settings), ranks, planner);
        let ports = values(&got, "NEARNIC_PORTS").replace(":1", "");
        assert_eq!(ports, *expected, "settings {settings:?}, ranks {ranks:?}");
    }
}

/// Seeded, so that a run can be repeated.
pub fn runner(cases: u32) -> TestRunner {
    let config = Config {
        cases,
        failure_persistence: None,
        ..Config::default()
    };
    TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha))
}
