//! Judging running ranks: others' choices, and what happened after nearnic's.
#![cfg(test)]

#[allow(dead_code, reason = "the planner's tests use the rest")]
#[path = "../../../core/tests/plan/jobs.rs"]
mod jobs;
#[path = "../../../core/tests/all/model.rs"]
mod model;

use crate::jobs::*;
use nearnic_cli::verify::analysis::{Facts, RankReport, Running, across_ranks};
use nearnic_core::render::Binding;
use nearnic_core::request::{Environment, Rank, Ranks, Request};
use nearnic_core::snapshot::Configured;
use nearnic_core::vars::Vars;

/// Ranks are separated by `|`. The word `has=1;bind=0` gives one its real memory policy.
fn reports(machine: &Machine, ranks: &str) -> Vec<RankReport> {
    let ranks: Vec<_> = ranks.split('|').map(rank).collect();
    let report = |(local_rank, (rank, environment)): (usize, &(Rank, Vec<String>))| {
        let vars = Vars::from_entries(environment);
        let request = Request {
            ranks: Ranks::All(ranks.iter().map(|rank| rank.0.clone()).collect()),
            environment: Environment::Own(vars.clone()),
            unconfined: true,
            ..machine.request.clone()
        };
        let running = Running {
            rank: local_rank,
            local_rank,
            launcher_cpus: None,
            memory: vars
                .get("has")
                .and_then(|it| Binding::from_variable(it).unwrap().memory),
            facts: Facts {
                vars: &vars,
                unconfined: true,
                cpus: rank.cpus.clone(),
                expected_cpus: None,
                expected_gpus: None,
            },
        };
        let settings = machine.layers.resolve().unwrap();
        RankReport::judge(&machine.snapshot, &settings, request, &running)
    };
    ranks.iter().enumerate().map(report).collect()
}

fn problems(machine: &Machine, ranks: &str) -> String {
    reports(machine, ranks)[0].problems().join("; ")
}

fn all_problems(reports: &[RankReport]) -> Vec<String> {
    let own = reports.iter().flat_map(|report| report.findings.clone());
    let problems = own
        .chain(across_ranks(reports))
        .filter(|finding| finding.is_problem());
    problems.map(|problem| problem.message).collect()
}

#[test]
fn a_rank_is_judged_by_what_its_libraries_will_do() {
    let model = GPU_NODE
        .replace("ib:d", "ib:d,down")
        .replace("store0", "a0");
    #[rustfmt::skip]
    let cases = [
        ("gpu=0 UCX_NET_DEVICES=a:1", ""),
        ("gpu=0 UCX_NET_DEVICES=b:1,a:1,cuda0-a:1,eth0,lo NCCL_IB_HCA==c,b:1,a", ""),
        ("gpu=0 UCX_NET_DEVICES=a:1,b:1,c:1", ""),
        ("gpu=0 UCX_NET_DEVICES=a:1 NCCL_IB_HCA==a,b,c,d", "NCCL_IB_HCA names d:1, which is down"),
        ("gpu=0 UCX_TLS=tcp", "UCX_TLS=\"tcp\" takes UCX off the fabric"),
        ("gpu=0", ""),
        ("gpu= cpus=0", "UCX_NET_DEVICES is not set, so every card is used"),
        ("gpu=0 UCX_NET_DEVICES=c:1", "UCX_NET_DEVICES names c:1, which is not nearest"),
        ("gpu=3 UCX_NET_DEVICES=d:1", "UCX_NET_DEVICES names d:1, which is down"),
        ("gpu=0 UCX_NET_DEVICES=eth0", "UCX_NET_DEVICES=\"eth0\" has none of its nearest cards"),
        ("gpu=0 UCX_NET_DEVICES=a:1 NCCL_IB_HCA=^store1", "NCCL_IB_HCA admits a0:1, which is no rail"),
        ("gpu=0 UCX_NET_DEVICES=a:1 NVSHMEM_HCA_LIST=a:1,b:1,c:1", ""),
        ("gpu=0 UCX_NET_DEVICES=a:1 NVSHMEM_HCA_LIST=c:1", "NVSHMEM_HCA_LIST=\"c:1\" has none of its nearest cards"),
        ("gpu=GPU-77 UCX_NET_DEVICES=a:1", "its GPU cannot be identified: \"GPU-77\" in CUDA_VISIBLE_DEVICES is no GPU known here"),
    ];
    for (rank, expected) in cases {
        assert_eq!(
            problems(&machine(&model, "libraries=auto,nvshmem"), rank),
            expected,
            "{rank}"
        );
    }
    let far = reports(&machine(GPU_NODE, ""), "gpu=0 cpus=4 UCX_NET_DEVICES=a:1");
    assert_eq!(far[0].notes(), ["its GPU is beside cores 0-1"]);
    let efa = "socket[ cores:1 host[ efa:a ] ] socket[ cores:1 host[ efa:b ] ]";
    assert_eq!(
        problems(&machine(efa, ""), "cpus=0 NEARNIC_PORTS=b:1"),
        "NEARNIC_PORTS=\"b:1\" is not nearest"
    );
    let opa = "socket[ cores:1 host[ opa:hfi1_0 ] ] socket[ cores:1 host[ opa:hfi1_1 ] ]";
    assert_eq!(
        problems(&machine(opa, ""), "cpus=0 PSM3_NIC=hfi1_0 HFI_UNIT=1"),
        "HFI_UNIT names hfi1_1:1, which is not nearest"
    );
}

#[test]
fn a_list_in_the_librarys_file_counts() {
    let with_file = |list: &str, rank| {
        let mut machine = machine(GPU_NODE, "");
        let (value, file) = (Some(list.into()), "/etc/ucx/ucx.conf".into());
        let variables = &mut machine.snapshot.library_variables;
        variables.insert("UCX_NET_DEVICES".into(), Configured { value, file });
        problems(&machine, rank)
    };
    assert_eq!(with_file("a:1", "gpu=0"), "");
    assert_eq!(with_file("c:1", "gpu=0 UCX_NET_DEVICES=a:1"), "");
    assert_eq!(
        with_file("c:1", "gpu=0"),
        "UCX_NET_DEVICES names c:1, which is not nearest (set in \"/etc/ucx/ucx.conf\")"
    );
}

#[test]
fn ranks_that_all_take_the_first_of_two_tied_cards_are_found_out() {
    let job = |ranks| across_ranks(&reports(&machine(GPU_NODE, ""), ranks));
    assert_eq!(
        job("gpu=0 UCX_NET_DEVICES=b:1 | gpu=1 UCX_NET_DEVICES=a:1"),
        []
    );
    assert_eq!(
        job("gpu=0 UCX_NET_DEVICES=a:1 | gpu=1 UCX_NET_DEVICES=a:1")[0].message,
        "n1: a carries 2.00 ranks where 1.00 is possible"
    );
    let split =
        job("gpu=0 UCX_NET_DEVICES=a:1 NCCL_IB_HCA==a | gpu=1 UCX_NET_DEVICES=b:1 NCCL_IB_HCA==b");
    assert!(
        split.len() == 1
            && !split[0].is_problem()
            && split[0].message.contains("NCCL_IB_HCA differs")
    );
}

#[test]
fn ranks_on_rails_that_do_not_meet_fail() {
    let model = "socket[ cores:1 host[ switch[ gpu roce:a,subnet=fd00:0:0:1 ] ] ] \
                 socket[ cores:1 host[ switch[ gpu roce:b,subnet=fd00:0:0:2 ] ] ]";
    let together = machine(model, "");
    // With their addresses known, and no route between the two subnets.
    let mut apart = together.clone();
    for card in &together.snapshot.node.cards {
        let address = card.ports[0].best_gid().unwrap().value;
        let json = format!(
            r#"{{"name": "e{}", "addresses": ["{address}/64"]}}"#,
            card.name
        );
        apart
            .snapshot
            .interfaces
            .push(serde_json::from_str(&json).unwrap());
    }
    let job = |machine, first, second| {
        let ranks = format!("gpu=0 UCX_NET_DEVICES={first} | gpu=1 UCX_NET_DEVICES={second}");
        all_problems(&reports(machine, &ranks)).concat()
    };
    assert_eq!(job(&together, "a:1", "b:1"), "");
    assert_eq!(job(&apart, "a:1,b:1", "a:1,b:1"), "");
    let pinned = job(&apart, "a:1", "b:1");
    assert!(
        pinned.starts_with("ranks 0 and 1 are pinned to rails that do not reach"),
        "{pinned}"
    );
}

/// What each rank has once its changes are applied, after the words in `later`, which count first.
fn running(got: &[Got], later: &str) -> String {
    let words = |got: &Got| {
        let binding = got.changes.binding().unwrap_or_default();
        let cpus = got.share.cpus.iter().map(|cpus| format!("cpus={cpus}"));
        let own = format!(
            "has={binding} NEARNIC_BOUND={binding} {}",
            inherited(&got.changes)
        );
        // Of several masks, the last counts.
        format!("{} {later} {own}", cpus.collect::<String>())
    };
    got.iter().map(words).collect::<Vec<_>>().join(" | ")
}

#[test]
fn whatever_nearnic_gave_passes() {
    for model in [GPU_NODE, CPU_NODE, &pairs(["gpu"; 4])] {
        for assign in [
            "none",
            "gpus",
            "cores",
            "cores,memory,threads",
            "all",
            "all,strict-memory",
            "gpus policy=gpu",
            "all policy=gpu",
            "all policy=cpu",
        ] {
            for count in 1..=9 {
                let machine = machine(model, &format!("assign={assign}"));
                let got = launch(&machine, &vec![""; count].join("|"), Daemon);
                let all = all_problems(&reports(&machine, &running(&got, "")));
                assert!(
                    all.is_empty(),
                    "{count} ranks with {assign} on {model}: {all:?}"
                );
            }
        }
    }
}

#[test]
fn what_changed_after_nearnic_is_named() {
    let assigning = machine(&pairs(["gpu"; 4]), "assign=all");
    let got = launch(&assigning, "|||", Daemon);
    #[rustfmt::skip]
    let cases = [
        ("cpus=0-1", "its cores are 0-1, not 0"),
        ("has=1", "its memory policy is the default, not prefer 0"),
        ("has=1;bind=0", "its memory policy is bind 0, not prefer 0"),
        ("OMP_NUM_THREADS=2", "OMP_NUM_THREADS is 2, more than its cores 0"),
        ("gpu=3", "CUDA_VISIBLE_DEVICES was changed after nearnic set it; remove the wrapper or TaskProlog line that does so"),
    ];
    for (later, expected) in cases {
        let reports = reports(&assigning, &running(&got, later));
        assert_eq!(
            reports[0].problems().last().copied(),
            Some(expected),
            "{later}"
        );
    }
    let plain = machine(&pairs(["gpu"; 4]), "");
    let picked = problems(&plain, &running(&launch(&plain, "|||", Daemon), "gpu=3"));
    assert!(
        picked.contains("picked its GPU after nearnic chose its card"),
        "{picked}"
    );
}

#[test]
fn ranks_that_nothing_bound_fail_if_assign_asks() {
    let machine = machine(CPU_NODE, "assign=all");
    assert_eq!(
        problems(&machine, "cpus=0-15 UCX_NET_DEVICES=a:1 | cpus=0-15"),
        "its cores are 0-15, not 0-7; its memory policy is the default, not prefer 0; OMP_NUM_THREADS is not set"
    );
}

#[test]
fn a_rank_that_was_moved_off_a_crowded_rail_is_right() {
    let broken = machine(&pairs(["gpu"; 4]).replace("ib:a", "ib:a,down"), "");
    let got = launch(&broken, "gpu=0,1 | gpu=0,1", Daemon);
    let ranks: Vec<_> = got
        .iter()
        .map(|it| format!("gpu=0,1 {}", inherited(&it.changes)))
        .collect();
    let ranks = ranks.join("|").replace("gpu=0,1", "gpu=0");
    assert_eq!(problems(&broken, &ranks), "");
    assert_ne!(problems(&broken, "gpu=0 UCX_NET_DEVICES=c:1 | gpu=1"), "");
}

#[test]
fn where_nearnic_only_observes_a_wrapper_is_judged_by_itself() {
    let observing = machine(GPU_NODE, "observe=true assign=cores,memory");
    assert_eq!(problems(&observing, "gpu=0 cpus=0 UCX_NET_DEVICES=a:1"), "");
    assert_eq!(
        problems(&observing, "gpu=0 cpus=0 UCX_NET_DEVICES=c:1"),
        "UCX_NET_DEVICES names c:1, which is not nearest"
    );
}

#[test]
fn a_low_limit_on_locked_memory_is_wrong_only_beside_a_rail() {
    for (model, rank, expected) in [
        (
            GPU_NODE,
            "gpu=0 UCX_NET_DEVICES=a:1",
            "locked memory is limited to 64 KiB, too little for RDMA",
        ),
        ("socket[ cores:2 ]", "cpus=0", ""),
    ] {
        let mut machine = machine(model, "");
        machine.snapshot.replayed = false;
        machine.snapshot.locked_memory = Some(64 << 10);
        assert_eq!(problems(&machine, rank), expected);
    }
}
