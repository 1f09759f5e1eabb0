//! `plan` and `card`.

use crate::shell::{json, out, refused, shell};

#[test]
fn plans_bind_as_asked() {
    let cores = |flags: &str| {
        let plan = json(&format!("nearnic plan --sample --format json {flags}"));
        plan["ranks"]
            .as_array()
            .unwrap()
            .iter()
            .map(|rank| rank["cores"].as_str().unwrap_or("-"))
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(cores("-n 2"), "0 1");
    assert_eq!(cores("-n 2 --bind numa"), "0-3 4-7");
    assert_eq!(cores("-n 3 --bind Package"), "0-15 16-31 0-15");
    assert_eq!(cores("-n 2 --bind none"), "- -");
    assert_eq!(cores("-n 3 --bind 2,1,0:9"), "0-2 9 0-2");
    assert_eq!(cores("--cpus 4 --cpus 8-9"), "4 8-9");
}

/// One member of each rank of a plan on the sample.
fn ranks(flags: &str, member: &str) -> String {
    let plan = json(&format!("nearnic plan --sample --format json {flags}"));
    let ranks = plan["ranks"].as_array().unwrap().iter();
    let values: Vec<_> = ranks.map(|rank| rank[member].to_string()).collect();
    values.join(" ").replace('"', "")
}

#[test]
fn a_range_of_gpus_is_spelt_out() {
    assert_eq!(ranks("-n 4 --gpus 4-7", "gpus"), "[4] [5] [6] [7]");
    assert_eq!(
        ranks("--gpus 6,0-1:2-3", "ports"),
        ranks("--gpus 6,0,1:2,3", "ports")
    );
    for range in ["3-0", "0-99999999999"] {
        refused(
            &format!("nearnic plan --sample --gpus {range}"),
            2,
            "a range rises",
        );
    }
}

#[test]
fn one_list_is_the_jobs_and_several_are_a_choice() {
    let job = "-n 2 --assign all --gpus 0,1 --cpus 12-15";
    assert_eq!(ranks(job, "cores"), "12-13 14-15");
    assert_eq!(ranks(job, "gpus"), "[0] [1]");
    assert_eq!(ranks(job, "memory"), "3 3");
    assert_eq!(ranks(job, "threads"), "2 2");
    assert_eq!(ranks("--assign all --cpus 12:28-30", "cores"), "12 28-30");
    assert_eq!(ranks("-n 2 --assign all --bind core", "cores"), "0 1");
    assert_eq!(ranks("-n 2 --assign all", "cores"), "0-15 16-31");
}

#[test]
fn no_binding_gives_way_to_the_jobs_assign_and_not_to_the_sites() {
    for (variable, cores) in [
        ("PMIX_MCA_pnet_nearnic_assign", None),
        ("NEARNIC_ASSIGN", Some("0-15")),
    ] {
        let plan = json(&format!(
            "{variable}=all nearnic plan --sample -n 2 --bind none --format json"
        ));
        assert_eq!(plan["ranks"][0]["cores"].as_str(), cores, "{variable}");
    }
}

#[test]
fn a_plan_under_observe_shows_what_would_be() {
    let (observed, plain) = (
        shell("nearnic plan --sample -n 2 --observe"),
        out("nearnic plan --sample -n 2"),
    );
    assert!(
        observed.out == plain && observed.err.contains("observe is on"),
        "{}",
        observed.err
    );
}

#[test]
fn a_gpus_card_is_that_of_a_job_with_a_rank_on_each() {
    for machine in [
        "tests/machines/tray-4gpu-9nic.xml",
        "tests/machines/dgx-two-rails-down.xml",
        "$MINI",
    ] {
        let gpus = json(&format!("nearnic card --topology {machine} --format json"));
        let gpus = gpus["gpus"].as_array().unwrap();
        let plan = json(&format!(
            "nearnic plan --topology {machine} -n {} --format json",
            gpus.len()
        ));
        for (gpu, rank) in gpus.iter().zip(plan["ranks"].as_array().unwrap()) {
            assert_eq!(gpu["ports"], rank["ports"], "{machine}");
        }
    }
}

#[test]
fn card_prints_the_ports_and_nothing_else() {
    for line in [
        "nearnic card --sample --gpu 5",
        "nearnic card --sample --gpu 89:00.0",
        "CUDA_VISIBLE_DEVICES=5 NEARNIC_POLICY=off NEARNIC_REPORT=1 nearnic card --sample --gpu 5",
    ] {
        assert_eq!(out(line), "mlx5_7:1\n");
    }
    for gpu in ["8", "-1", "x", "''"] {
        refused(
            &format!("nearnic card --sample --gpu {gpu}"),
            2,
            "there is no GPU",
        );
    }
    refused(
        "nearnic card --topology tests/machines/no-fabric.xml --gpu 0",
        1,
        "no fabric card",
    );
    refused(
        "nearnic card --topology tests/machines/two-subnets.xml",
        1,
        "no GPU",
    );
}

#[test]
fn doctor_notes_a_sites_assign_that_breaks_programs() {
    for (variable, notes) in [
        ("PMIX_MCA_pnet_nearnic_assign", "1"),
        ("NEARNIC_ASSIGN", "0"),
    ] {
        let doctor = format!("{variable}=all nearnic doctor --sample --format csv");
        let count = "awk '/^note,assign,.*GROMACS/ { n++ } END { if (NR > 1) print n + 0 }'";
        assert_eq!(out(&format!("({doctor} || true) | {count}")).trim(), notes);
    }
}
