//! The machine that the targets plan for, and what must hold of any plan.
#![allow(dead_code, reason = "each target uses some")]

use nearnic_core::plan::plan;
use nearnic_core::render::{observation, render};
use nearnic_core::request::{Environment, Rank, Ranks, Request};
use nearnic_core::settings::Settings;
use nearnic_core::snapshot::Snapshot;
use nearnic_core::vars::Vars;
use std::sync::LazyLock;

pub static SNAPSHOT: LazyLock<Snapshot> = LazyLock::new(|| {
    let xml = include_str!("../../../tests/machines/dgx-two-rails-down.xml");
    let hardware = nearnic_os::probe::hwloc::replay_hardware(xml).unwrap();
    hardware.node().clone().into()
});

pub fn is_one_line(message: &str) -> bool {
    !message.chars().any(char::is_control)
}

/// Three ranks get only live ports, variables that an environment can hold, and messages of one line.
pub fn check_plan(snapshot: &Snapshot, settings: &Settings, vars: Vars) {
    let ranks = ["0", "1-2", "20"].map(|cpus| Rank {
        cpus: cpus.parse().ok(),
        assigned: Vec::new(),
    });
    let request = Request {
        ranks: Ranks::All(ranks.into()),
        environment: Environment::Shared(vars),
        ..Request::default()
    };
    let plan = plan(snapshot, settings, &request);
    assert!(plan.complaints.iter().all(|message| is_one_line(message)));
    assert!(!observation(&plan, &Default::default()).contains('\n'));
    for local_rank in 0..3 {
        let (share, changes) = (plan.rank(local_rank).unwrap(), render(&plan, local_rank));
        assert_eq!(share.ports.is_empty(), plan.no_cards.is_some());
        assert!(
            share
                .wide_ports
                .iter()
                .all(|&port| plan.node().is_live(port))
        );
        assert!(
            changes
                .notes
                .iter()
                .chain(&changes.report)
                .all(|message| is_one_line(message))
        );
        for (name, value) in &changes.set {
            assert!(!name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0'));
        }
    }
}
