//! The checks that were released, for a program that has only a node and no snapshot.

use crate::audit::{Finding, links, rails, variables};
use crate::node::Node;
use crate::rails::Verdicts;
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::vars::Vars;

/// Judges the cards; [`crate::audit::node`] does so with all that a snapshot knows.
pub fn cards(node: &Node, rails: &Verdicts, settings: &Settings) -> Vec<Finding> {
    let snapshot = Snapshot::from(node.clone());
    let dead = |port| rails::dead_rail(node, rails, port);
    let mut findings = vec![rails::summary(node, rails, rails.refusal(node, settings))];
    findings.extend(node.port_ids().filter_map(dead));
    findings.extend(rails::mixed_fabrics(node, rails));
    findings.extend(links::check(&snapshot, rails, None));
    findings
}

/// Judges the variables; [`crate::audit::surroundings`] reads the libraries' files too.
pub fn variables(node: &Node, rails: &Verdicts, vars: &Vars) -> Vec<Finding> {
    variables::check(&Snapshot::from(node.clone()), rails, vars)
}
