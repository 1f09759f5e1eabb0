//! Whether a job's TCP bytes go by a slow interface, beside a fast one that it leaves idle.

use super::words::{named, percent, size};
use super::{COSTLY, Host, Job, Rank, numbers};
use crate::finding::{Finding, finding};
use crate::interfaces::{CHECK, with_speed};
use nearnic_core::interfaces::Interfaces;
use nearnic_core::library::SOCKET_DIALECTS;
use nearnic_core::library::sockets::OPEN_MPI_EXCLUDE;
use nearnic_core::node::Interface;
use nearnic_core::settings::Settings;
use nearnic_core::wrote;

/// A link that is busy for less of the time does not hold the job up.
const NOTICEABLE: f64 = 0.05;

pub fn slow_beside_idle(host: &Host, job: &Job) -> Option<Finding> {
    // The setting may be what chose the slow one.
    let interfaces = Interfaces::judge(host.snapshot, &Settings::default());
    let bytes = |interface| {
        job.ranks
            .iter()
            .map(|rank| bytes_by(rank, interface))
            .sum::<u64>()
    };
    let slow = host
        .snapshot
        .interfaces
        .iter()
        .max_by_key(|interface| bytes(interface))?;
    let (fast, subnet) = interfaces.faster_than(slow)?;
    // The bytes are those of both directions, so the busier one had at least half.
    let bits = bytes(slow) as f64 / 2.0 * 8.0;
    let busy = (bits / (f64::from(slow.speed_mbps?) * 1e6 * host.seconds)).min(1.0);
    if busy < NOTICEABLE || bytes(fast) > bytes(slow) / 10 {
        return None;
    }
    let ranks = numbers(job.ranks.iter().filter(|rank| bytes_by(rank, slow) > 0));
    let message = format!(
        "{} exchanged {} by {}, which was busy {} of the time, while the job left {} idle",
        named(&ranks),
        size(bytes(slow)),
        with_speed(slow),
        percent(busy, 1.0),
        with_speed(fast),
    );
    let mut fix =
        format!("if all the job's nodes are on {subnet}, start it through nearnic with:\n");
    for name in users_variables(job) {
        fix += &format!("unset {name}\n");
    }
    fix += &format!("export NEARNIC_INTERFACES={subnet}");
    Some(finding(busy >= COSTLY, CHECK, message, &fix).about(ranks))
}

fn bytes_by(rank: &Rank, interface: &Interface) -> u64 {
    let addresses = interface.all_addresses();
    addresses
        .filter_map(|own| rank.tcp_bytes.get(&own.address))
        .sum()
}

/// The lists of interfaces that the user set, which nearnic would leave as they are.
fn users_variables(job: &Job) -> Vec<&'static str> {
    let is_users = |name: &&str| {
        let mut all = job.ranks.iter().map(|rank| &rank.vars);
        all.any(|vars| vars.get(name).is_some() && !wrote::is_unchanged(vars, name))
    };
    let lists = SOCKET_DIALECTS.iter().map(|dialect| dialect.variable);
    lists.chain([OPEN_MPI_EXCLUDE]).filter(is_users).collect()
}
