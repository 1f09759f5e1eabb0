//! A rank that is planned by a daemon, passes through a wrapper, and corrects itself.

use crate::jobs::*;
use nearnic_core::correction::{RunningRank, correct};
use nearnic_core::library::ucx::Observed;
use nearnic_core::node::CpuSet;
use nearnic_core::render::{Changes, Handover, PackedNode};
use nearnic_core::settings::Settings;
use nearnic_core::snapshot::{Configured, Snapshot};
use nearnic_core::vars::Vars;
use nearnic_core::wrote;

const PORTS: &str = "NEARNIC_PORTS";
const LIST: &str = "UCX_NET_DEVICES";
const RATINGS: &str = "UCX_IB_PCI_BW";
const NCCL: &str = "NCCL_IB_HCA";
const REFERENCE: &str = "UCX_SELECT_DISTANCE_MD";
/// Both are on the first socket, whose cards are a and b.
const TWO_RANKS: &str = "cpus=0 | cpus=1";

#[derive(Clone, Default)]
struct Process {
    vars: Vars,
    cpus: Option<CpuSet>,
    ucx: Observed,
    /// What its `ucx.conf` says.
    in_file: Option<(&'static str, &'static str)>,
}

impl RunningRank for Process {
    fn cpus(&self) -> Option<CpuSet> {
        self.cpus.clone()
    }

    fn read_library_files(&self, snapshot: &mut Snapshot, _: &Settings) -> bool {
        if let Some((name, value)) = self.in_file {
            let (value, file) = (Some(value.into()), "ucx.conf".into());
            snapshot
                .library_variables
                .insert(name.into(), Configured { value, file });
        }
        true
    }

    fn observe_ucx(&self) -> Observed {
        self.ucx
    }
}

impl Process {
    /// The last of `ranks`, as its launcher starts it.
    fn launched(machine: &Machine, ranks: &str, planner: Planner) -> Self {
        let mut got = launch(machine, ranks, planner).pop().unwrap();
        let (_, mut entries) = rank(ranks.rsplit('|').next().unwrap());
        let vars = Vars::from_entries(&entries);
        let visible = if planner == HiddenTask {
            None
        } else {
            Some(&vars)
        };
        let settings = machine.layers.folded();
        got.changes.hand_over(
            "job:1".into(),
            settings,
            visible,
            &mut PackedNode::default(),
        );
        entries.extend(["PMIX_NAMESPACE=job".into(), "PMIX_RANK=1".into()]);
        let mut process = Self {
            vars: Vars::from_entries(&entries),
            cpus: got.share.cpus,
            ..Self::default()
        };
        process.apply(&got.changes);
        process
    }

    /// A wrapper's words: `cpus=8`, `NAME=value`, or `NAME` to remove a variable.
    fn wrapped(mut self, words: &str) -> Self {
        for word in words.split_whitespace() {
            match word.split_once('=') {
                Some(("cpus", cpus)) => self.cpus = Some(cpus.parse().unwrap()),
                Some((name, value)) => self.vars.replace(name, Some(value)),
                None => self.vars.replace(word, None),
            }
        }
        self
    }

    fn apply(&mut self, changes: &Changes) {
        for name in &changes.unset {
            self.vars.replace(name, None);
        }
        for (name, value) in &changes.set {
            self.vars.replace(name, Some(value));
        }
    }

    fn changes(&self) -> Changes {
        correct(
            &Handover::received(&self.vars, "n1").unwrap(),
            &self.vars,
            self,
        )
    }

    /// Its values of `names` once it has started. A second start must change nothing.
    fn started<const N: usize>(mut self, names: [&str; N]) -> [String; N] {
        self.apply(&self.changes());
        assert_eq!(self.changes(), Changes::default());
        names.map(|name| {
            let value = self.vars.get(name).unwrap_or("-");
            // The best card stands for a rating.
            let is_rating = name == RATINGS && wrote::is_unchanged(&self.vars, name);
            if is_rating {
                value[..1].into()
            } else {
                value.replace(":1", "")
            }
        })
    }
}

fn second_rank() -> Process {
    Process::launched(&machine(CPU_NODE, ""), TWO_RANKS, Daemon)
}

#[test]
fn a_rank_that_nothing_touched_changes_nothing() {
    let gpus = pairs(["gpu"; 4]);
    for (model, settings, ranks) in [
        (CPU_NODE, "", TWO_RANKS),
        // By its own cores alone, it would take b.
        (CPU_NODE, "", "cpus=8 | cpus=1"),
        (CPU_NODE, "", "||"),
        (CPU_NODE, "policy=block", "||"),
        (CPU_NODE, "assign=all", "||"),
        (CPU_NODE, "", "assigned=c | assigned=a"),
        (&gpus, "", "|||"),
        (&gpus, "assign=all", "|"),
        (&gpus, "", "gpu=1 | gpu=2 UCX_TLS=rc"),
    ] {
        for planner in [Daemon, Task] {
            let process = Process::launched(&machine(model, settings), ranks, planner);
            assert_eq!(
                process.changes(),
                Changes::default(),
                "{settings}: {ranks}, {planner:?}"
            );
        }
    }
}

#[test]
fn a_rank_follows_its_wrapper_and_keeps_the_users_values() {
    let rails = "=a,b,c,d";
    for (wrapper, expected) in [
        ("cpus=2-3", ["b", "b,a,c,d", "b", rails]),
        ("cpus=8", ["c", "c,a,b,d", "c", rails]),
        ("cpus=8 UCX_NET_DEVICES=mine", ["c", "mine", "-", rails]),
        ("cpus=8 UCX_NET_DEVICES NCCL_IB_HCA", ["c", "-", "-", "-"]),
        (
            "UCX_IB_PCI_BW=mine NCCL_IB_HCA=mine",
            ["b", "b,a,c,d", "mine", "mine"],
        ),
        ("UCX_IB_PCI_BW", ["b", "b,a,c,d", "-", rails]),
        ("UCX_TLS=rc", ["b", "b,a,c,d", "-", rails]),
        ("UCX_UNIFIED_MODE=y", ["b", "-", "-", rails]),
        (
            "VLLM_NIC_SELECTION_VARS=NCCL_IB_HCA:1",
            ["b", "b,a,c,d", "b", "-"],
        ),
        ("NEARNIC_CARD_ORDER=d", ["d", "d", "-", rails]),
        ("NEARNIC_DEVICES=c,d", ["d", "d,c", "d", "=c,d"]),
        ("NEARNIC_POLICY=off", ["-", "-", "-", "-"]),
    ] {
        let got = second_rank()
            .wrapped(wrapper)
            .started([PORTS, LIST, RATINGS, NCCL]);
        assert_eq!(got, expected, "{wrapper}");
    }
}

#[test]
fn a_rank_follows_a_late_list_of_gpus() {
    let machine = machine(&pairs(["amd"; 4]), "");
    let process = Process::launched(&machine, "|||", Daemon);
    assert_eq!(process.clone().started([PORTS, RATINGS]), ["d", "d"]);
    assert_eq!(
        process
            .wrapped("ROCR_VISIBLE_DEVICES=1")
            .started([PORTS, RATINGS]),
        ["b", "b"]
    );
}

#[test]
fn a_list_from_the_sites_template_stays() {
    let machine = machine(CPU_NODE, "env=UCX_NET_DEVICES={ports}");
    let process = Process::launched(&machine, TWO_RANKS, Daemon);
    assert_eq!(process.started([LIST, RATINGS]), ["b", "-"]);
}

#[test]
fn a_late_setting_gets_its_warning_back() {
    let warnings = ["UCX_WARN_INVALID_CONFIG", "UCX_WARN_UNUSED_ENV_VARS"];
    assert_eq!(second_rank().started(warnings), ["n", "n"]);
    assert_eq!(
        second_rank().wrapped("UCX_TLS=rc,sm,smm").started(warnings),
        ["-", "n"]
    );
    assert_eq!(
        second_rank().wrapped("UCX_TYPO=1").started(warnings),
        ["n", "-"]
    );
}

#[test]
fn a_task_whose_environment_was_hidden_writes_the_lists_itself() {
    let task = || Process::launched(&machine(CPU_NODE, ""), "cpus=0 | cpus=9", HiddenTask);
    assert_eq!(task().vars.get(LIST), None);
    assert_eq!(
        task().started([LIST, RATINGS, NCCL]),
        ["d,a,b,c", "d", "=a,b,c,d"]
    );
    assert_eq!(
        task()
            .wrapped("UCX_NET_DEVICES=lo")
            .started([LIST, RATINGS]),
        ["lo", "-"]
    );
    assert_eq!(task().wrapped("NEARNIC_OBSERVE=1").started([LIST]), ["-"]);
    let in_file = Some((LIST, "lo"));
    assert_eq!(
        Process { in_file, ..task() }.started([LIST, NCCL]),
        ["-", "=a,b,c,d"]
    );
}

#[test]
fn a_card_that_the_front_end_did_not_read_is_not_given() {
    let process = Process::launched(&machine(CPU_NODE, "devices=a,b"), TWO_RANKS, Daemon);
    assert_eq!(
        process.wrapped("NEARNIC_DEVICES=c").started([PORTS, LIST]),
        ["-", "-"]
    );
}

#[test]
fn what_the_rank_sees_of_its_ucx_decides_how_it_is_steered() {
    let with = |process: Process, change: fn(&mut Observed)| {
        let mut ucx = Observed::default();
        change(&mut ucx);
        Process { ucx, ..process }.started([RATINGS, REFERENCE])
    };
    let recent: fn(&mut Observed) = |ucx| ucx.knows_distances = true;
    assert_eq!(with(second_rank(), recent), ["b", "b"]);
    let without_cma =
        |ucx: &mut Observed| (ucx.knows_distances, ucx.cma_is_forbidden) = (true, true);
    assert_eq!(with(second_rank(), without_cma), ["-", "-"]);
    assert_eq!(
        with(
            second_rank().wrapped("UCX_DISTANCE_BW=1GBs UCX_TLS=rc,sm"),
            recent
        ),
        ["b", "-"]
    );

    let with_gpus = Process::launched(&machine(&pairs(["gpu"; 4]), ""), "gpu=0 | gpu=1", Daemon);
    assert_eq!(with(with_gpus.clone(), recent), ["b", "-"]);
    let hidden = with_gpus.wrapped("CUDA_VISIBLE_DEVICES= cpus=1");
    assert_eq!(with(hidden, recent), ["b", "b"]);

    let typo = second_rank().wrapped("UCX_TYPO=1");
    assert_eq!(with(typo.clone(), |_| {}), ["-", "-"]);
    assert_eq!(with(typo, |ucx| ucx.has_verbs = true), ["b", "-"]);
}

#[test]
fn a_handover_for_another_rank_host_or_version_is_passed_over() {
    let is_received = |process: Process, host| Handover::received(&process.vars, host).is_some();
    assert!(is_received(second_rank(), "n1"));
    assert!(!is_received(second_rank(), "n2"));
    assert!(!is_received(
        second_rank().wrapped("PMIX_NAMESPACE=inner"),
        "n1"
    ));
    let value = second_rank().vars.get(wrote::NODE).unwrap().to_owned();
    let mut spoilt = vec![value.replacen("1;", "2;", 1), value.replace('A', "B")];
    spoilt.extend(
        (0..value.len() - 8)
            .step_by(7)
            .map(|length| value[..length].into()),
    );
    for value in spoilt {
        assert!(!is_received(
            second_rank().wrapped(&format!("{}={value}", wrote::NODE)),
            "n1"
        ));
    }
}

#[test]
fn a_variable_that_means_nothing_is_named_by_the_first_rank_that_can_see_it() {
    let machine = machine(CPU_NODE, "");
    let said = |ranks| {
        let first = &launch(&machine, ranks, Daemon)[0];
        first.plan.complaints_at_launch(Some(&first.vars)).join("")
    };
    assert!(said("NEARNIC_POLCY=cpu PMIX_RANK=0").contains("NEARNIC_POLICY"));
    assert_eq!(said("NEARNIC_POLCY=cpu PMIX_RANK=1"), "");

    let notes = |planner, rank: &str| {
        let process = Process::launched(&machine, "cpus=0", planner);
        process
            .wrapped(&format!("NEARNIC_POLCY=cpu SLURM_PROCID={rank}"))
            .changes()
            .notes
            .join("")
    };
    assert!(notes(HiddenTask, "0").contains("NEARNIC_POLICY"));
    assert_eq!(notes(HiddenTask, "1") + &notes(Daemon, "0"), "");
}
