//! A launch inside a rank, and the same rank placed again.

use crate::jobs::*;
use nearnic_core::settings::Layers;
use nearnic_core::vars::Vars;

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const MEMBER: &str = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_LOCALID=1 SLURM_STEP_GPUS=0,1,2,3";

/// The environment of the second of two ranks that placed themselves, having had `words`.
fn member(model: &str, words: &str) -> String {
    let site = machine(model, "assign=gpus");
    let mut changes = launch(&site, &format!("{words} | {words}"), Task)
        .remove(1)
        .changes;
    changes.hand_down(&Layers::default(), &Vars::from_entries(&rank(words).1));
    format!("{} {words}", inherited(&changes))
}

/// A variable of the first rank after its changes.
fn after(got: &[Got], words: &str, name: &str) -> Option<String> {
    let changes = &got[0].changes;
    let before = Vars::from_entries(&rank(words).1);
    let before = before
        .get(name)
        .filter(|_| !changes.unset.iter().any(|it| it == name));
    changes.get(name).or(before).map(String::from)
}

#[test]
fn an_inner_launch_sees_no_more_gpus_than_the_rank_around_it() {
    let model = pairs(["gpu"; 4]);
    for list in ["", "gpu=0,1,2,3"] {
        let member = member(&model, &format!("{MEMBER} {list}"));
        for inner in [
            "SLURM_STEP_ID=1",
            "PMIX_NAMESPACE=x@1",
            "MPI_LOCALRANKID=0",
            "LOCAL_RANK=0",
        ] {
            let words = format!("{inner} {member}");
            for (settings, expected) in [("", "2,3"), ("policy=off", "2,3"), ("assign=gpus", "2")] {
                let got = launch(
                    &machine(&model, settings),
                    &format!("{words} | {words}"),
                    Daemon,
                );
                assert_eq!(
                    after(&got, &words, CUDA).unwrap(),
                    expected,
                    "{inner} {settings}"
                );
            }
        }
    }
}

#[test]
fn placing_the_same_rank_again_starts_from_the_jobs_list() {
    let model = pairs(["gpu"; 4]);
    let off = machine(&model, "policy=off");
    let words = member(&model, &format!("{MEMBER} gpu=3,2,1,0"));
    assert_eq!(
        after(&launch(&off, &words, Task), &words, CUDA).unwrap(),
        "3,2,1,0"
    );
    // Hydra inside Hydra can have the very same variables.
    let words = member(&model, "MPI_LOCALRANKID=1 PMI_FD=6 gpu=3,2,1,0");
    assert_eq!(
        after(&launch(&off, &words, Task), &words, CUDA).unwrap(),
        "1,0"
    );
}

#[test]
fn what_counts_within_a_list_does_not_outlive_it() {
    const NAMES: [&str; 3] = [
        "ROCR_VISIBLE_DEVICES",
        "HIP_VISIBLE_DEVICES",
        "JAX_LOCAL_DEVICE_IDS",
    ];
    let model = pairs(["amd"; 4]);
    let member = member(&model, "MPI_LOCALRANKID=1");
    assert!(member.contains("JAX_LOCAL_DEVICE_IDS=0,1 "), "{member}");
    for (inner, settings, expected) in [
        ("", "", ["2,3", "0,1", "-"]),
        ("", "assign=gpus", ["2", "0", "0"]),
        ("ROCR_VISIBLE_DEVICES=3", "", ["3", "-", "-"]),
        ("JAX_LOCAL_DEVICE_IDS=5", "assign=gpus", ["2", "0", "5"]),
    ] {
        let words = format!("PMIX_NAMESPACE=x@1 {inner} {member}");
        let got = launch(
            &machine(&model, settings),
            &format!("{words} | {words}"),
            Daemon,
        );
        let values = NAMES.map(|name| after(&got, &words, name).unwrap_or("-".into()));
        assert_eq!(values, expected, "{inner} {settings}");
    }
}
