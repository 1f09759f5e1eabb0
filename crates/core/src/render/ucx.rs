//! What UCX is told: the devices that it may use, and the cards that it should prefer.
//!
//! A job may set `UCX_TLS` later, connect by IP address or bring a UCX built without verbs. So the
//! list has the rails, then their GPU-initiated devices, then the node's TCP interfaces.

use super::Changes;
use crate::library::ucx::{
    self, Choices, INVALID_CONFIG, RATINGS, Steering, UNUSED_VARIABLES, Warning,
};
use crate::library::{Dialect, UCX};
use crate::node::{GpuVendor, Node, PortId};
use crate::plan::{Plan, Share};
use crate::rails::Rails;
use crate::request::visible::VisibleGpu;
use crate::text::{is_plain_name, joined};

/// However many cards there are, so many interfaces stay in the list.
const LEAST_INTERFACES: usize = 8;
const MELLANOX: u16 = 0x15b3;

pub fn write(
    changes: &mut Changes,
    plan: &Plan,
    local_rank: usize,
    share: &Share,
    dialect: &Dialect,
) {
    let (node, app) = (plan.node(), plan.app(local_rank));
    let choices = &app.libraries.ucx;
    let mut usable = share.wide_ports.clone();
    usable.retain(|&port| dialect.drives(node, port));
    let gpus = match share.handed_out.as_slice() {
        [] => app.gpus(),
        narrowed => narrowed,
    };
    write_list(
        changes,
        plan,
        choices,
        &share.ports,
        &mut usable,
        gpus,
        dialect,
    );
    // Where rails do not meet, both ends must pick the same one, as they do when all are alike.
    let has_favourites = usable.iter().any(|port| !share.ports.contains(port));
    if has_favourites && choices.steering == Steering::Allowed && plan.rails_meet() {
        steer(changes, plan, local_rank, &usable);
    }
}

/// Writes the list, with `own` first. `usable` loses the ports for which UCX has no room.
fn write_list(
    changes: &mut Changes,
    plan: &Plan,
    choices: &Choices,
    own: &[PortId],
    usable: &mut Vec<PortId>,
    gpus: &[VisibleGpu],
    dialect: &Dialect,
) {
    let node = plan.node();
    let may_warn = choices.invalid_config == Warning::MustStay;
    let interfaces = interfaces(plan, may_warn);
    let room = dialect.limit - interfaces.len().min(LEAST_INTERFACES);
    if usable.len() > room {
        let (own, others): (Vec<_>, Vec<_>) = usable.iter().partition(|port| own.contains(port));
        let mut kept = dialect.usable(node, &own, room);
        kept.extend(others.iter().take(room - kept.len()));
        usable.retain(|port| kept.contains(port));
    }
    let mut ports = usable.clone();
    ports.sort_unstable_by_key(|port| (!own.contains(port), *port));

    let mut entries: Vec<_> = ports.iter().map(|&port| node.port_name(port)).collect();
    if choices.may_use_gpu_initiated {
        let devices = gpu_initiated(node, &plan.rails, gpus, &ports).into_iter();
        let names =
            devices.map(|(ordinal, port)| format!("cuda{ordinal}-{}", node.port_name(port)));
        entries.extend(names.take(room - ports.len()));
    }
    entries.extend(interfaces.into_iter().map(String::from));
    entries.truncate(dialect.limit);
    changes.put(UCX, joined(entries, ","));
    if choices.invalid_config == Warning::MaySilence {
        changes.put(INVALID_CONFIG, "n".into());
    }
}

/// Writes the list of a UCX that has no card to use.
pub fn write_interfaces(changes: &mut Changes, plan: &Plan, choices: &Choices) {
    let may_warn = choices.invalid_config == Warning::MustStay;
    changes.put(UCX, joined(interfaces(plan, may_warn), ","));
    if choices.invalid_config == Warning::MaySilence {
        changes.put(INVALID_CONFIG, "n".into());
    }
}

/// Later releases of UCX pass over a bridge, and warn if it is listed. Where that warning would be
/// seen, bridges are listed only if nothing else leads off the node.
fn interfaces(plan: &Plan, may_warn: bool) -> Vec<&str> {
    let snapshot = &plan.snapshot;
    let is_bridge = |name: &str| {
        let mut interfaces = snapshot.interfaces.iter();
        interfaces.any(|interface| interface.name == name && interface.bridge)
    };
    let mut names: Vec<_> = snapshot.tcp_interfaces().collect();
    names.retain(|name| is_plain_name(name) && !plan.interfaces.rules_out(name));
    // Bridges come after the other interfaces, and before loopback.
    let has_other_way = names.first().is_some_and(|name| !is_bridge(name));
    if may_warn && has_other_way {
        names.retain(|name| !is_bridge(name));
    }
    names
}

/// Tells UCX to prefer the ports of `best_first` in that order, in each way that cannot slow the rank.
fn steer(changes: &mut Changes, plan: &Plan, local_rank: usize, best_first: &[PortId]) {
    let (node, app) = (plan.node(), plan.app(local_rank));
    let choices = &app.libraries.ucx;
    let has_gpus = !app.sees_no_gpu() || plan.snapshot.has_unknown_accelerators();
    let best_card = &node.cards[best_first[0].card];
    if choices.takes_distances && !has_gpus && best_card.has_plain_name() {
        for (name, value) in ucx::distances(&best_card.name) {
            changes.put(name, value.into());
        }
    }
    // A rank on several sockets may have a UCX worker on each, and a rating would send them all by
    // one socket's cards. A lone rank has no peers to keep apart from, so it could only lose.
    let is_lone = plan.ranks().count() == Some(1);
    if is_lone && spans_sockets(plan, local_rank, best_first) {
        return;
    }
    let would_be_warned_of =
        !choices.expects_verbs && choices.unused_variables == Warning::MustStay;
    if would_be_warned_of {
        return changes.leave(RATINGS, "a UCX without RDMA would warn that it is unused");
    }
    if let Some(ratings) = ucx::ratings(node, best_first) {
        changes.put(RATINGS, ratings);
        if choices.unused_variables == Warning::MaySilence {
            changes.put(UNUSED_VARIABLES, "n".into());
        }
    }
}

/// Tells whether the rank's CPUs lie beside different ones of these ports' cards.
fn spans_sockets(plan: &Plan, local_rank: usize, ports: &[PortId]) -> bool {
    let node = plan.node();
    let cpus = plan.binding(local_rank).unwrap_or(&node.cpus);
    let sides = ports
        .iter()
        .filter_map(|port| node.cards[port.card].location.cpus());
    let sides: Vec<_> = sides.filter(|side| side.intersects(cpus)).collect();
    sides.iter().any(|side| *side != sides[0])
}

/// UCX pairs each CUDA device with the ConnectX cards nearest to it, as `cuda3-mlx5_3:1`. A worker
/// that is narrowed to that GPU later, as Ray's are, calls the same device `cuda0-mlx5_3:1`.
fn gpu_initiated(
    node: &Node,
    rails: &Rails,
    gpus: &[VisibleGpu],
    ports: &[PortId],
) -> Vec<(usize, PortId)> {
    let mut devices = Vec::new();
    let is_cuda = |gpu: &VisibleGpu| node.gpus[gpu.index].vendor == GpuVendor::Nvidia;
    for (ordinal, gpu) in gpus.iter().enumerate().filter(|(_, gpu)| is_cuda(gpu)) {
        let near = &rails.cards_for_gpu(gpu.index).cards;
        let paired = ports.iter().filter(|port| near.contains(&port.card));
        let paired = paired.filter(|&&port| is_connectx(node, port));
        devices.extend(paired.map(|&port| (ordinal, port)));
    }
    for index in 0..devices.len() {
        let narrowed = (0, devices[index].1);
        if !devices.contains(&narrowed) {
            devices.push(narrowed);
        }
    }
    devices
}

fn is_connectx(node: &Node, port: PortId) -> bool {
    let id = node.cards[port.card].id;
    id.is_some_and(|id| id.maker() == MELLANOX)
}
