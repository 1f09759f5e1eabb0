//! `observe`: nothing changes, and one line says what would.

use crate::jobs::*;
use nearnic_core::render::{Changes, LoggedJob, observation};
use serde_json::{Value, json};

fn line(got: &[Got]) -> Value {
    let job = LoggedJob {
        name: "job\n7",
        uid: 1000,
        program: Some("./app"),
        vars: Some(&got[0].vars),
    };
    serde_json::from_str(&observation(&got[0].plan, &job)).unwrap()
}

#[test]
fn nothing_changes_not_even_an_outer_launchs_variables() {
    let outer = inherited(&launch(&machine(GPU_NODE, ""), "gpu=0", Task)[0].changes);
    let site = machine(GPU_NODE, "observe=1 report=1 assign=all env=X={cards}");
    let mut changes = launch(&site, &format!("{outer} | {outer}"), Daemon)
        .remove(0)
        .changes;
    changes.hand_down(&site.layers, &Default::default());
    let report = changes.report.take().unwrap();
    assert!(
        report.starts_with("n1 local rank 0 would get: a:1,b:1 (nearest to GPUs"),
        "{report}"
    );
    let untouched = Changes {
        only_observes: true,
        ..Changes::default()
    };
    assert_eq!(changes, untouched);
}

#[test]
fn the_line_counts_the_ranks_that_are_far_from_their_card() {
    let site = machine(CPU_NODE, "observe=1");
    let wrapped = "cpus=0 UCX_NET_DEVICES=a:1 | cpus=8 UCX_NET_DEVICES=a:1";
    let line = line(&launch(&site, wrapped, Daemon));
    assert_eq!(
        [&line["job"], &line["judged"], &line["far"]],
        [&json!("job\n7"), &json!(2), &json!(1)]
    );
    assert_eq!(line["ranks"][1]["has"]["ports"], "a:1");
    assert_eq!(line["ranks"][1]["would_get"]["ports"], "c:1,d:1");
}

#[test]
fn a_rank_that_plans_alone_speaks_for_itself_and_a_large_job_fits_a_line() {
    let site = machine(CPU_NODE, "observe=1");
    let alone = line(&launch(&site, "cpus=0 | cpus=8", Task));
    assert_eq!([&alone["local_ranks"], &alone["judged"]], [2, 1]);
    let large = launch(&site, &"|".repeat(199), Daemon);
    assert!(observation(&large[0].plan, &LoggedJob::default()).len() < 8000);
    assert_eq!(line(&large)["would_change"], 200);
}

#[test]
fn the_line_says_who_ran_what_and_what_ranks_really_got() {
    let logged = |settings, rank| line(&launch(&machine(CPU_NODE, settings), rank, Task));
    let placed = logged("", "cpus=8 USER=u1");
    assert_eq!([&placed["user"], &placed["program"]], ["u1", "./app"]);
    assert_eq!(placed["uid"], 1000);
    assert_eq!(placed["ranks"][0]["got"], placed["ranks"][0]["would_get"]);
    let with_own_list = logged("", "cpus=8 UCX_NET_DEVICES=a:1");
    assert_eq!(with_own_list["ranks"][0]["got"]["ports"], "a:1");
    assert_eq!(
        logged("observe=1", "cpus=8")["ranks"][0]["got"]["ports"],
        Value::Null
    );
}
