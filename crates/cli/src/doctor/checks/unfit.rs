//! The faults for which a node may be drained: a rail or GPU that is gone, down, slow, narrow or on another subnet.
//!
//! A wrong answer here takes a cluster out of service, so whatever may be a design or a mistake in the settings is left
//! out. Errors that are growing are in `history`.

use super::links::Links;
use super::{Profile, missing, pci, rails};
use crate::finding::{Finding, Severity};
use nearnic_core::node::{Link, PortId, Subnet};
use nearnic_core::rails::{Rails, Refusal, Verdict};
use nearnic_core::settings::Settings;
use nearnic_core::snapshot::Snapshot;
use std::collections::BTreeMap;

/// What is known of how the node should be.
#[derive(Clone, Copy)]
pub enum Baseline<'a> {
    None,
    Given(&'a Snapshot),
    /// One was named, and cannot be read.
    Unusable,
}

/// Why a node would slow a job now.
#[derive(Debug, Default, PartialEq)]
pub struct Fitness {
    pub unfit: Vec<String>,
    /// False if nearnic's own trouble kept it from judging everything. No reason then does not mean that the node is fit.
    pub is_judged: bool,
}

impl Fitness {
    pub fn of(snapshot: &Snapshot, settings: &Settings, rails: &Rails, baseline: Baseline) -> Self {
        let mut unfit = dead_devices(snapshot, rails);
        match baseline {
            // It may have shown that anything else is by design.
            Baseline::Unusable => {
                return Self {
                    unfit,
                    is_judged: false,
                };
            }
            Baseline::None => unfit.extend(degraded(snapshot, settings, rails, None)),
            Baseline::Given(good) => {
                let good_rails = Rails::of(good, settings);
                let (now, then) = (Profile::of(snapshot, rails), Profile::of(good, &good_rails));
                // One image often gives the same baseline to nodes of several kinds.
                let good =
                    Some(good).filter(|good| good.is_same_host(snapshot) || now.resembles(&then));
                unfit.extend(degraded(snapshot, settings, rails, good));
                if let Some(good) = good {
                    let by_design = [
                        dead_devices(good, &good_rails),
                        degraded(good, settings, &good_rails, None),
                    ]
                    .concat();
                    unfit.retain(|reason| !by_design.contains(reason));
                    unfit.extend(now.losses_since(&then));
                }
            }
        }
        let refusal = rails.refusal(&snapshot.node, settings);
        Self {
            unfit,
            is_judged: !matches!(refusal, Some(Refusal::NothingLeft { .. })),
        }
    }
}

/// Whether a card may be opened depends on who asks, so that is no reason.
fn dead_devices(snapshot: &Snapshot, rails: &Rails) -> Vec<String> {
    let ports = snapshot.node.port_ids();
    let ports =
        ports.filter(|&port| !rails.is_spare(port) && rails.verdicts[&port] != Verdict::Withheld);
    let dead = ports.filter_map(|port| rails::dead_rail(&snapshot.node, rails, port));
    problems(dead.chain(pci::fallen_gpus(snapshot)))
}

fn degraded(
    snapshot: &Snapshot,
    settings: &Settings,
    rails: &Rails,
    baseline: Option<&Snapshot>,
) -> Vec<String> {
    let links = Links::new(snapshot, rails);
    let narrow = links.narrow_cards(baseline).into_iter();
    let narrow = narrow.chain(pci::narrow_links(snapshot, rails, baseline));
    let mut findings = missing::check(snapshot, settings, rails);
    findings.extend(links.slow_ports());
    findings.extend(
        narrow
            .filter(|link| !link.is_uniform)
            .map(|link| link.finding),
    );
    findings.extend(rails::apart(snapshot, rails));
    let mut reasons = problems(findings);
    reasons.extend(stray_prefix(snapshot, settings, rails));
    reasons
}

fn problems(findings: impl IntoIterator<Item = Finding>) -> Vec<String> {
    let problems = findings
        .into_iter()
        .filter(|one| one.severity == Severity::Problem);
    problems.map(|problem| problem.message).collect()
}

/// One InfiniBand rail whose prefix is not that of all the others. Several on a second prefix may be a second fabric.
fn stray_prefix(snapshot: &Snapshot, settings: &Settings, rails: &Rails) -> Option<String> {
    let node = &snapshot.node;
    if !matches!(
        rails.refusal(node, settings),
        Some(Refusal::MixedSubnets(_))
    ) {
        return None;
    }
    let mut subnets = BTreeMap::<Subnet, Vec<PortId>>::new();
    for &port in rails
        .live
        .iter()
        .filter(|&&port| node.port(port).link == Link::InfiniBand)
    {
        if let Some(subnet) = node.port(port).subnet() {
            subnets.entry(subnet).or_default().push(port);
        }
    }
    let mut subnets: Vec<_> = subnets.into_iter().collect();
    subnets.sort_by_key(|(_, ports)| ports.len());
    let [(odd, stray), (usual, rest)] = &subnets[..] else {
        return None;
    };
    let name = node.port_list(stray);
    (stray.len() == 1 && rest.len() > 1)
        .then(|| format!("{name} is on subnet {odd}, and the other rails on {usual}"))
}
