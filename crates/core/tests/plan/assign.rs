//! The whole rank: GPUs, cores, memory, threads and the site's own variables.

use crate::jobs::*;
use nearnic_core::render::Binding;

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
/// GPUs 0 and 1 are beside cores 4-7, GPUs 2 and 3 beside 12-15, and the other cores beside none.
const NODE: &str = "
    socket[ numa[ cores:4 ] numa[ cores:4 host[ gpu ib:a ] host[ gpu ib:b ] ] ]
    socket[ numa[ cores:4 ] numa[ cores:4 host[ gpu ib:c ] host[ gpu ib:d ] ] ]";

fn cpus(got: &[Got]) -> String {
    each(got, |got| got.changes.cpus.clone())
}

fn memory(got: &[Got]) -> String {
    each(got, |got| Some(got.changes.memory.clone()?.nodes))
}

#[test]
fn a_ranks_gpu_cores_memory_threads_and_card_lie_together() {
    for planner in [Daemon, Task] {
        let got = launch(&machine(NODE, "assign=all").with_smt(), "|||", planner);
        assert_eq!(values(&got, CUDA), "0 | 1 | 2 | 3");
        assert_eq!(values(&got, "NEARNIC_PORTS"), "a:1 | b:1 | c:1 | d:1");
        assert_eq!(
            cpus(&got),
            "0-1,4-5,16-17,20-21 | 2-3,6-7,18-19,22-23 | 8-9,12-13,24-25,28-29 | 10-11,14-15,26-27,30-31"
        );
        assert_eq!(memory(&got), "0-1 | 0-1 | 2-3 | 2-3");
        assert_eq!(values(&got, "OMP_NUM_THREADS"), "4 | 4 | 4 | 4");
        assert_eq!(values(&got[..1], "OMP_PLACES"), "-");
        assert_eq!(values(&got[..1], "OMP_PROC_BIND"), "-");
    }
    assert_eq!(cpus(&launch(&machine(NODE, ""), "|", Daemon)), "- | -");
}

#[test]
fn gpus_are_divided_evenly_in_the_order_that_the_job_sees_them() {
    for (ranks, expected) in [
        ("|", "0,1 | 2,3"),
        ("||", "0 | 1 | 2,3"),
        ("|||||||", "0 | 0 | 1 | 1 | 2 | 2 | 3 | 3"),
        ("gpu=3,1 | gpu=3,1", "3 | 1"),
        ("gpu=2 | gpu=2", "- | -"),
        ("gpu= | gpu=", "- | -"),
        ("gpu=0,1 | gpu=2,3", "- | -"),
        ("assigned=0000:07:00.0 |", "- | 2,3"),
    ] {
        let got = launch(&machine(NODE, "assign=gpus"), ranks, Daemon);
        assert_eq!(values(&got, CUDA), expected, "{ranks}");
    }
    let rank = "ROCR_VISIBLE_DEVICES=0,1,2,3 HIP_VISIBLE_DEVICES=3,2,1,0";
    let amd = machine(&pairs(["amd"; 4]), "assign=gpus");
    let got = launch(&amd, &format!("{rank} | {rank}"), Daemon);
    assert_eq!(values(&got, "ROCR_VISIBLE_DEVICES"), "3,2 | 1,0");
    assert_eq!(values(&got, "HIP_VISIBLE_DEVICES"), "0,1 | 0,1");
}

#[test]
fn intels_tiles_count_as_gpus_in_either_hierarchy() {
    let two = machine(
        "socket[ cores:4 host[ xe ib:a ] host[ xe ib:b ] ]",
        "assign=gpus",
    );
    let composite = "ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE";
    for (rank, count, masks, hierarchy) in [
        ("", 4, "0 | 1 | 2 | 3", "FLAT"),
        ("", 2, "0,1 | 2,3", "FLAT"),
        (composite, 4, "0.0 | 0.1 | 1.0 | 1.1", "-"),
        (composite, 2, "0 | 1", "-"),
        ("ZE_AFFINITY_MASK=1.0,1.1", 2, "1.0 | 1.1", "COMPOSITE"),
    ] {
        let got = launch(&two, &vec![rank; count].join("|"), Daemon);
        assert_eq!(values(&got, "ZE_AFFINITY_MASK"), masks, "{rank}");
        assert_eq!(values(&got[..1], "ZE_FLAT_DEVICE_HIERARCHY"), hierarchy);
    }
}

#[test]
fn a_bound_rank_gets_the_gpu_nearest_its_cores_whatever_shape_its_mask_has() {
    let smt = machine(&pairs(["gpu"; 4]), "assign=gpus").with_smt();
    for (planner, ranks, expected) in [
        (Daemon, "cpus=2 | cpus=0 | cpus=3 | cpus=1", "2 | 0 | 3 | 1"),
        (Daemon, "cpus=2 | cpus=6 | cpus=0 | cpus=4", "2 | 3 | 0 | 1"),
        (Daemon, "cpus=1-3 | cpus=0-2", "2,3 | 0,1"),
        (Daemon, "cpus=0 | cpus=0 | cpus=1 | cpus=1", "0 | 1 | 2 | 3"),
        (
            Task,
            "cpus=2,6 | cpus=0,4 | cpus=3,7 | cpus=1,5",
            "2 | 0 | 3 | 1",
        ),
        // Half a core could be any rank's, so these go by number and never double up.
        (Task, "cpus=2 | cpus=6 | cpus=0 | cpus=4", "0 | 1 | 2 | 3"),
    ] {
        assert_eq!(
            values(&launch(&smt, ranks, planner), CUDA),
            expected,
            "{ranks}"
        );
    }
    let reserved = machine(NODE, "assign=gpus").with(|it| it.job_cpus = "1-7,9-15".parse().ok());
    for planner in [Daemon, Task] {
        let got = launch(&reserved, "cpus=9-15 | cpus=1-7", planner);
        assert_eq!(values(&got, CUDA), "2,3 | 0,1");
    }
}

#[test]
fn what_the_user_chose_stays_and_the_rest_follows_it() {
    let ranks = "cpus=12-13 | cpus=4-5";
    let default = launch(&machine(NODE, "assign=all"), ranks, Daemon);
    assert_eq!(cpus(&default), "0-7 | 8-15");
    let chosen = machine(NODE, "assign=all").with(|it| it.binding_is_chosen = true);
    let got = launch(&chosen, ranks, Daemon);
    assert_eq!([cpus(&got), memory(&got)], ["- | -", "3 | 1"]);
    assert_eq!(values(&got, CUDA), "2,3 | 0,1");
    assert_eq!(values(&got, "OMP_NUM_THREADS"), "2 | 2");
    let got = launch(&chosen.with(|it| it.memory_is_chosen = true), ranks, Daemon);
    assert_eq!(memory(&got), "- | -");
}

#[test]
fn threads_are_pinned_only_to_cores_that_are_the_ranks_alone() {
    for (planner, ranks, counts, places) in [
        (Daemon, "cpus=0-7 | cpus=0-7", "4 | 4", "- | -"),
        (Daemon, "cpus=0-3 | cpus=2-5", "3 | 3", "- | -"),
        (Daemon, "|||", "4 | 4 | 4 | 4", "- | - | - | -"),
        (Task, "cpus=0-3 | cpus=0-3", "4 | 4", "- | -"),
        (Task, "cpus=0-7 | cpus=8-15", "8 | 8", "cores | cores"),
        (
            Daemon,
            "cpus=0-3 OMP_NUM_THREADS=2 | cpus=4-7 OMP_NUM_THREADS=1",
            "- | -",
            "cores | -",
        ),
        (
            Daemon,
            "cpus=0-3 OMP_PLACES=threads | cpus=4-7 KMP_AFFINITY=none",
            "4 | 4",
            "- | -",
        ),
    ] {
        let got = launch(&machine(NODE, "assign=pin-threads"), ranks, planner);
        assert_eq!(values(&got, "OMP_NUM_THREADS"), counts, "{ranks}");
        assert_eq!(values(&got, "OMP_PLACES"), places, "{ranks}");
    }
}

#[test]
fn without_gpus_or_cards_the_cores_are_cut_into_blocks() {
    let got = launch(
        &machine(CPU_NODE, "assign=cores,strict-memory"),
        "|||||",
        Task,
    );
    assert_eq!(cpus(&got), "0-1 | 2-4 | 5-7 | 8-9 | 10-12 | 13-15");
    assert_eq!(
        values(&got, "NEARNIC_PORTS").replace(":1", ""),
        "a | b | a | c | d | c"
    );
    assert!(got[0].changes.memory.as_ref().unwrap().strict);
    let bare = machine("socket[ cores:2 ]", "assign=all").with_smt();
    assert_eq!(cpus(&launch(&bare, "|", Daemon)), "0,2 | 1,3");
    assert_eq!(cpus(&launch(&bare, "|||", Daemon)), "0 | 2 | 1 | 3");
    assert_eq!(cpus(&launch(&bare, "||||", Daemon)[..1]), "0-3");
}

#[test]
fn tasks_with_gpus_of_their_own_move_their_cores_to_them() {
    let got = launch(
        &machine(NODE, "assign=all"),
        "gpu=2,3 cpus=0-7 | gpu=0,1 cpus=8-15",
        Task,
    );
    assert_eq!([cpus(&got), values(&got, CUDA)], ["8-15 | 0-7", "- | -"]);
    // Where their peers' GPUs cannot be told, a guess could put two on the same cores.
    let got = launch(
        &machine(NODE, "assign=all"),
        "gpu=2 cpus=0-7 | gpu=3 cpus=8-15",
        Task,
    );
    assert_eq!(cpus(&got), "- | -");
}

#[test]
fn a_lone_rank_may_be_a_launcher_unless_its_own_command_asks() {
    for (settings, threads) in [("assign=all", "-"), ("-- assign=all", "16")] {
        let got = launch(&machine(NODE, settings), "", Task);
        assert_eq!(values(&got, "OMP_NUM_THREADS"), threads);
    }
    assert_eq!(
        values(&launch(&machine(NODE, "assign=gpus"), "cpus=4", Task), CUDA),
        "-"
    );
}

#[test]
fn a_lone_rank_keeps_its_list_and_two_divide_it() {
    let node = machine(NODE, "assign=gpus");
    for (ranks, expected) in [("", "-"), ("|", "0,1 | 2,3")] {
        assert_eq!(values(&launch(&node, ranks, Daemon), CUDA), expected);
    }
}

#[test]
fn a_program_that_takes_the_gpu_of_its_local_rank_keeps_the_whole_list() {
    let torchrun = machine(NODE, "assign=all").with(|it| it.keeps_gpu_list = true);
    let got = launch(&torchrun, "gpu=3,0,1 | gpu=3,0,1", Task);
    assert_eq!([values(&got, CUDA), cpus(&got)], ["- | -", "8-15 | 0-7"]);
    assert_eq!(values(&got, "NEARNIC_PORTS"), "d:1 | a:1");
}

#[test]
fn with_fewer_ranks_than_gpus_each_stays_on_its_gpus_socket() {
    let site = machine(NODE, "assign=cores,memory");
    let torchrun = site.clone().with(|request| request.keeps_gpu_list = true);
    for (machine, ranks, cores, numa_nodes) in [
        (&torchrun, "|", "0-1,4-5 | 2-3,6-7", "0-1 | 0-1"),
        (
            &torchrun,
            "||",
            "0-1,4-5 | 2-3,6-7 | 8-15",
            "0-1 | 0-1 | 2-3",
        ),
        (
            &site,
            "gpu=2,3 | gpu=2,3",
            "8-9,12-13 | 10-11,14-15",
            "2-3 | 2-3",
        ),
        (&site, "|", "0-7 | 8-15", "0-1 | 2-3"),
        (&site, "||", "0-1,4-5 | 2-3,6-7 | 8-15", "0-1 | 0-1 | 2-3"),
    ] {
        for planner in [Daemon, Task] {
            let got = launch(machine, ranks, planner);
            assert_eq!([cpus(&got), memory(&got)], [cores, numa_nodes], "{ranks}");
        }
    }
    // A rank that sees only its own GPU is not bound to the other socket.
    assert_eq!(cpus(&launch(&site, "gpu=0 | gpu=1", Task)), "0-7 | -");
    // A lone rank may use all the GPUs.
    assert_eq!(
        cpus(&launch(&machine(NODE, "-- assign=cores"), "", Task)),
        "0-15"
    );
    // A job with few cores on that socket keeps the others.
    let elsewhere = torchrun.with(|request| request.job_cpus = "7-15".parse().ok());
    assert_eq!(cpus(&launch(&elsewhere, "|", Task)), "7,12-15 | 8-11");
}

#[test]
fn cores_and_gpus_follow_the_card_that_the_launcher_gave() {
    let swapped = "assigned=d | assigned=c | assigned=b | assigned=a";
    let got = launch(&machine(NODE, "assign=all"), swapped, Daemon);
    assert_eq!(memory(&got), "2-3 | 2-3 | 0-1 | 0-1");
    assert_eq!(values(&got, CUDA), "2 | 3 | 0 | 1");
    let cores = machine(CPU_NODE, "assign=cores");
    for (ranks, expected) in [
        ("assigned=c | assigned=a", "8-15 | 0-7"),
        ("assigned=c | assigned=d", "8-11 | 12-15"),
    ] {
        assert_eq!(cpus(&launch(&cores, ranks, Daemon)), expected, "{ranks}");
    }
}

#[test]
fn a_launchers_card_that_is_no_rail_is_named_and_stays_with_its_rank() {
    let node = machine(GPU_NODE, "");
    let got = launch(&node, "assigned=a | assigned=store0", Daemon);
    assert_eq!(values(&got, "NEARNIC_PORTS"), "a:1 | store0:1");
    assert_eq!(values(&got[..1], "NCCL_IB_HCA"), "=a:1,b:1,c:1,d:1");
    assert!(!values(&got[..1], "UCX_NET_DEVICES").contains("store0"));
    assert_eq!(
        messages(&got),
        "the launcher assigned store0:1, which is no rail: nearest to no GPU (storage or front end); \
         only the ranks that were assigned it use it"
    );
    let got = launch(&node, "assigned=store0 | assigned=store0", Daemon);
    assert_eq!(values(&got, "NCCL_IB_HCA"), "=store0:1 | =store0:1");
}

#[test]
fn templates_write_any_variable_and_a_nested_launch_takes_it_back() {
    let env = r"env=ALL={local_rank}/{gpus}/{cores}/{memory}/{cards}/{ports};ODD={{a\;b}}";
    let site = machine(NODE, &format!("assign=all {env}"));
    let got = launch(&site, "|", Daemon);
    assert_eq!(values(&got[1..], "ALL"), "1/2,3/8-15/2,3/c,d/c:1,d:1");
    assert_eq!(values(&got[1..], "ODD"), "{a;b}");
    assert_eq!(
        values(&launch(&site, "ODD=mine | ODD=mine", Daemon), "ODD"),
        "- | -"
    );
    let unbound = launch(&machine(NODE, env), "|", Daemon);
    assert_eq!(values(&unbound, "ALL"), "- | -");

    let inner = launch(&machine(NODE, ""), &inherited(&got[1].changes), Daemon);
    for name in ["ALL", "OMP_NUM_THREADS"] {
        assert!(inner[0].changes.unset.iter().any(|it| it == name), "{name}");
    }
}

#[test]
fn a_daemon_leaves_the_binding_in_a_variable() {
    let mut changes = launch(&machine(NODE, "assign=all"), "|", Daemon)
        .remove(1)
        .changes;
    let binding = changes.binding().unwrap();
    changes.defer_binding();
    assert_eq!(
        changes.get("NEARNIC_BINDING"),
        Some("1;cpus=8-15;prefer=2-3")
    );
    assert_eq!(changes.binding(), None);
    assert_eq!(
        Binding::from_variable("1;cpus=8-15;prefer=2-3"),
        Ok(binding)
    );
    for text in ["", "2;cpus=0", "1;cpus=", "1;gpus=0", "1;cpus"] {
        assert!(Binding::from_variable(text).is_err(), "{text}");
    }
}

#[test]
fn templates_that_fill_out_too_far_are_left_out_with_a_note() {
    let long = "{rails}".repeat(4500);
    let site = machine(NODE, &format!("env=A={long};B={long};RAILS={{rails}}"));
    let got = launch(&site, "", Daemon);
    assert_eq!(got[0].changes.get("A").unwrap().len(), 4500 * 15);
    assert_eq!(
        [values(&got, "B"), values(&got, "RAILS")],
        ["-", "a:1,b:1,c:1,d:1"]
    );
    assert_eq!(
        messages(&got),
        "B is not set, since the templates fill out to over 120 KiB"
    );
}

#[test]
fn a_list_of_mig_instances_is_divided_though_their_gpus_are_unknown() {
    let site = machine(NODE, "assign=gpus");
    for (list, count, expected) in [
        ("MIG-a,MIG-b,MIG-c", 4, "MIG-a | MIG-b | MIG-c | MIG-a"),
        ("MIG-a,MIG-b,MIG-c", 2, "MIG-a | MIG-b"),
        ("MIG-a,1", 2, "- | -"),
    ] {
        let got = launch(&site, &vec![format!("gpu={list}"); count].join("|"), Task);
        assert_eq!(values(&got, CUDA), expected);
        assert_eq!(values(&got[..1], "NEARNIC_PORTS"), "a:1,b:1,c:1,d:1");
    }
}
