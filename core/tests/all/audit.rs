//! Judging other people's choices, and a node's health.

use crate::rig::*;
use nearnic_core::audit::ranks::{Facts, RankReport, across_ranks};
use nearnic_core::audit::{Severity, health};
use nearnic_core::env::Vars;
use nearnic_core::job::Job;
use nearnic_core::machine::Vantage;
use nearnic_core::place::{Rails, Ranks};

fn reports(model: &str, ranks: &str) -> Vec<RankReport> {
    let ranks: Vec<_> = ranks.split('|').map(rank).collect();
    let mut job = Job::new(
        machine(model, ""),
        Ranks::All(ranks.iter().map(|rank| rank.0.clone()).collect()),
        Vantage::Task,
    );
    let reports = ranks
        .iter()
        .enumerate()
        .map(|(index, (rank, environment))| {
            let facts = Facts {
                vars: &Vars::from_entries(environment),
                unconfined: true,
                cpus: rank.cpus.clone(),
                expected_cpus: None,
                expected_gpus: None,
            };
            RankReport::new(
                index,
                "n1".into(),
                &job.launch(index, environment).unwrap(),
                &facts,
            )
        });
    reports.collect()
}

#[test]
fn a_rank_is_judged_by_what_its_libraries_will_do() {
    let model = GPU_NODE
        .replace("ib:d", "ib:d,down")
        .replace("store0", "a0");
    for (rank, expected) in [
        ("gpu=0 UCX_NET_DEVICES=a:1", ""),
        (
            "gpu=0 UCX_NET_DEVICES=b:1,a:1,eth0 NCCL_IB_HCA==c,b:1,a",
            "",
        ),
        ("gpu=0 UCX_TLS=tcp", ""),
        ("gpu=0", "UCX_NET_DEVICES is not set, so every card is used"),
        (
            "gpu=0 UCX_NET_DEVICES=c:1",
            "UCX_NET_DEVICES names c:1, which is not nearest",
        ),
        (
            "gpu=3 UCX_NET_DEVICES=d:1",
            "UCX_NET_DEVICES names d:1, which is down",
        ),
        (
            "gpu=0 UCX_NET_DEVICES=eth0",
            "UCX_NET_DEVICES=\"eth0\" has none of its nearest cards",
        ),
        (
            "gpu=0 UCX_NET_DEVICES=a:1 NCCL_IB_HCA=^store1",
            "NCCL_IB_HCA admits a0:1, which is no rail",
        ),
        (
            "gpu=0 UCX_NET_DEVICES=a:1 NVSHMEM_HCA_LIST=c:1",
            "NVSHMEM_HCA_LIST names c:1, which is not nearest",
        ),
    ] {
        assert_eq!(
            reports(&model, rank)[0].problems.join("; "),
            expected,
            "{rank}"
        );
    }
    assert_eq!(
        reports(GPU_NODE, "gpu=0 cpus=4 UCX_NET_DEVICES=a:1")[0].notes,
        ["its GPU is beside cores 0-1"]
    );
    let efa = "socket[ cores:1 host[ efa:a ] ] socket[ cores:1 host[ efa:b ] ]";
    assert_eq!(
        reports(efa, "cpus=0 NEARNIC_PORTS=b:1")[0].problems,
        ["NEARNIC_PORTS=\"b:1\" is not nearest"]
    );
    let opa = "socket[ cores:1 host[ opa:hfi1_0 ] ] socket[ cores:1 host[ opa:hfi1_1 ] ]";
    assert_eq!(
        reports(opa, "cpus=0 PSM3_NIC=hfi1_0 HFI_UNIT=1")[0].problems,
        ["HFI_UNIT names hfi1_1:1, which is not nearest"]
    );
}

#[test]
fn ranks_that_all_take_the_first_of_two_tied_cards_are_found_out() {
    let job = |ranks| across_ranks(&reports(GPU_NODE, ranks));
    assert_eq!(
        job("gpu=0 UCX_NET_DEVICES=b:1 | gpu=1 UCX_NET_DEVICES=a:1"),
        Default::default()
    );
    assert_eq!(
        job("gpu=0 UCX_NET_DEVICES=a:1 | gpu=1 UCX_NET_DEVICES=a:1").problems,
        ["n1: a carries 2.00 ranks where 1.00 is possible"]
    );
    let split =
        job("gpu=0 UCX_NET_DEVICES=a:1 NCCL_IB_HCA==a | gpu=1 UCX_NET_DEVICES=b:1 NCCL_IB_HCA==b");
    assert!(split.problems.is_empty() && split.notes[0].contains("NCCL_IB_HCA differs"));
}

#[test]
fn health() {
    for (cards, variables, expected) in [
        ("ib:a ib:b", "", ""),
        ("ib:a ib:b,down", "", "b:1 is down"),
        (
            "ib:a ib:b,speed=15.75",
            "",
            "b has a PCI link of 126 Gb/s, slower than its peers' 252",
        ),
        (
            "ib:a ib:b,subnet=fec0:0:0:1",
            "",
            "the InfiniBand rails are on different subnets",
        ),
        ("ib:a roce:e", "", "mixed fabrics: e:1 (RoCE)"),
        (
            "ib:a",
            "UCX_NET_DEVICES=a:*",
            "UCX_NET_DEVICES: \"a:*\" matches nothing",
        ),
        (
            "ib:a",
            "UCX_NET_DEVICES=a",
            "UCX_NET_DEVICES: \"a\" has no port",
        ),
        ("ib:a", "UCX_NET_DEVICES=", "UCX_NET_DEVICES: \"\" is empty"),
        (
            "ib:a",
            "UCX_NET_DEVICES=a:2",
            "UCX_NET_DEVICES: \"a:2\" is not on this node",
        ),
        (
            "ib:m1 ib:m10",
            "NCCL_IB_HCA=m1",
            "NCCL_IB_HCA: \"m1\" is a prefix that also admits m10:1",
        ),
        ("ib:m1 ib:m10", "NCCL_IB_HCA=m", ""),
        ("ib:m1 ib:m10", "NCCL_IB_HCA==m1", ""),
        (
            "ib:a",
            "NEARNIC_POLCY=cpu",
            "\"NEARNIC_POLCY\" is no setting",
        ),
    ] {
        let (node, settings) = (
            node(&format!("socket[ cores:1 host[ {cards} ] ]")),
            given("").parse().unwrap(),
        );
        let rails = Rails::choose(&node, &settings);
        let mut findings = [
            health::cards(&node, &rails, &settings),
            health::variables(&node, &rails, &Vars::from_entries(&[variables])),
        ]
        .concat();
        findings.retain(|finding| finding.severity != Severity::Ok);
        assert_eq!(
            findings.len(),
            usize::from(!expected.is_empty()),
            "{cards} {variables}: {findings:?}"
        );
        assert!(
            findings
                .iter()
                .all(|finding| finding.message.starts_with(expected) && finding.fix.is_some()),
            "{findings:?}"
        );
    }
}
