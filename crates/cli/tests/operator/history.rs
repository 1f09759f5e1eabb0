//! A node over many health checks: which errors are growing, and when it drains and resumes.

use crate::nodes::*;
use nearnic_cli::doctor::checks::{Action, Fitness, History};
use nearnic_core::snapshot::Snapshot;

const START: u64 = 1_800_000_000;

fn stored(history: History) -> History {
    History::from_json(history.to_json().as_bytes())
}

/// `x` for each check that finds something growing, else `.`. Before each, `change` is given its number.
fn growth(checks: u64, minutes: u64, change: impl Fn(&mut Snapshot, u64)) -> String {
    let (mut history, mut marks) = (History::default(), String::new());
    for check in 0..checks {
        let node = damaged(dgx(), |it| change(it, check));
        let findings = history.growing(&node, &rails(&node), START + check * minutes * 60);
        marks.push(if findings.is_empty() { '.' } else { 'x' });
        history = stored(history);
    }
    marks
}

fn of_counter(card: &str, counter: &str, minutes: u64, counts: &[u64]) -> String {
    growth(counts.len() as u64, minutes, |node, check| {
        match (counter, counts[check as usize]) {
            ("link_downed", downs) => counters(node, card).link_downs = Some(downs),
            (_, 0) => {}
            (_, errors) => count(node, card, counter, errors),
        }
    })
}

#[test]
fn errors_must_rise_twice_and_fast_enough() {
    let table: &[(&str, u64, &[u64], &str)] = &[
        ("symbol_error", 5, &[0, 100, 200, 300], "..xx"),
        // Old counts, one burst, and the trickle of a sound link.
        ("symbol_error", 5, &[60_000, 60_000, 60_000], "..."),
        ("symbol_error", 5, &[0, 60_000, 60_000, 60_000], "...."),
        (
            "symbol_error",
            20,
            &[0, 20, 40, 60, 80, 100, 120, 140, 160],
            ".........",
        ),
        // It lasts until the rises are an hour old, or the counter is reset.
        (
            "symbol_error",
            20,
            &[0, 100, 200, 200, 200, 200, 200],
            "..xxx..",
        ),
        ("symbol_error", 5, &[0, 100, 200, 3, 4], "..x.."),
        // Nothing says when these came.
        ("symbol_error", 90, &[0, 1000, 2000, 3000], "...."),
        // Every other reading fails.
        ("symbol_error", 5, &[5000, 0, 5000, 0, 5000], "....."),
        ("link_downed", 5, &[1, 3, 5, 7], "...x"),
        ("link_downed", 5, &[1, 2, 3, 4, 4], "....."),
        (
            "port_rcv_remote_physical_errors",
            5,
            &[0, 9000, 18_000],
            "...",
        ),
        ("roce_adp_retrans", 5, &[0, 9000, 18_000], "..."),
    ];
    for (counter, minutes, counts, expected) in table {
        assert_eq!(
            of_counter("mlx5_3", counter, *minutes, counts),
            *expected,
            "{counter} {counts:?}"
        );
    }
    assert_eq!(
        of_counter("mlx5_4", "symbol_error", 5, &[0, 900, 1800]),
        "...",
        "a storage port"
    );
}

#[test]
fn three_switch_reboots_in_an_hour_are_no_growth() {
    // The link is down at every third check, and counts errors as it falls and as it comes back.
    let marks = growth(10, 5, |node, check| {
        let (falls, returns) = (check.div_ceil(3), (check + 1) / 3);
        counters(node, "mlx5_3").link_downs = Some(1 + falls);
        count(node, "mlx5_3", "symbol_error", 1 + 4000 * (falls + returns));
        if check % 3 == 1 {
            unplug(node, "mlx5_3");
        }
    });
    assert_eq!(marks, "..........");
}

#[test]
fn a_history_that_is_cut_or_of_another_version_is_empty() {
    let mut history = History::default();
    history.growing(&dgx(), &rails(&dgx()), START);
    let json = history.to_json();
    assert_ne!(History::from_json(json.as_bytes()), History::default());
    for other in [
        &json[..json.len() / 2],
        &json.replace("\"version\":1", "\"version\":2"),
        "",
    ] {
        assert_eq!(History::from_json(other.as_bytes()), History::default());
    }
}

#[test]
fn a_history_of_version_1_is_read() {
    let json = r#"{"version":1,"sources":{"mlx5_3:1":{"read_at":1800000000,"was_down":false,"counters":{"symbol_error":
        {"count":100,"rises":[[1800000000,100]]},"link_downed":{"count":1,"rises":[]}}}},"failed":0,"passed":0,"reason":null,"drained_at":[]}"#;
    let node = damaged(dgx(), |it| count(it, "mlx5_3", "symbol_error", 250));
    let findings = History::from_json(json.as_bytes()).growing(&node, &rails(&node), START + 60);
    assert_eq!(
        lines(&findings),
        "problem growing: mlx5_3:1 has counted symbol_error=250 in the last hour"
    );
}

/// Each check finds the node unfit (`x`) or fit (`.`), or cannot tell (`?`). `!` is a reboot, and `-` a day's pause.
fn actions(checks: &str) -> String {
    let (mut history, mut now, mut letters) = (History::default(), START, String::new());
    for check in checks.chars() {
        now += 300;
        let fitness = Fitness {
            unfit: Vec::from_iter((check == 'x').then(|| "down".into())),
            is_judged: check != '?',
        };
        letters.push(match check {
            '!' | '-' => check,
            _ => match history.decide(&fitness, now) {
                Action::Wait(_) => 'w',
                Action::Drain(_) => 'D',
                Action::Hold(_) => 'h',
                Action::Resume => 'r',
                Action::Unknown => 'u',
            },
        });
        history = if check == '!' {
            History::default()
        } else {
            stored(history)
        };
        now += if check == '-' { 86_400 } else { 0 };
    }
    letters
}

#[test]
fn a_node_drains_at_the_second_check_and_resumes_later_each_time() {
    for (checks, expected) in [
        (".x.x.x.", "rwrwrwr"),
        (".xxx...", "rwDDhrr"),
        ("xx.x.x..", "wDhhhhhr"),
        ("xx..xx....xx........", "wDhrwDhhhrwDhhhhhhhr"),
        ("xx..-xx..", "wDhr-wDhr"),
        ("????", "uuuu"),
        ("x?x?", "wuwu"),
        ("xx???..", "wDhhhhr"),
        ("x!x.", "w!wr"),
        ("xx!xx", "wD!wD"),
        ("xx!.", "wD!r"),
    ] {
        assert_eq!(actions(checks), expected, "{checks}");
    }
}
