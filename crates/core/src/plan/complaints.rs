//! What the user is told once for a job.

use super::{NoCards, Plan};
use crate::interfaces::Interfaces;
use crate::node::{Node, PortId};
use crate::rails::{Rails, Refusal};
use crate::request::launcher::Launcher;
use crate::settings::{Settings, unknown_variables};
use crate::snapshot::Snapshot;
use crate::text::{joined, quoted};
use crate::vars::Vars;

pub fn collect(
    snapshot: &Snapshot,
    settings: &Settings,
    no_cards: Option<&NoCards>,
    interfaces: &Interfaces,
) -> Vec<String> {
    let ignored = |name| {
        format!("{name} is ignored, since a process running as root takes no path from a job")
    };
    let mut complaints: Vec<_> = snapshot.ignored_paths.iter().map(ignored).collect();
    complaints.extend(settings.notices.iter().cloned());
    complaints.extend(interfaces.complaint.clone());
    match no_cards {
        Some(NoCards::Off | NoCards::Nvd) => return Vec::new(),
        Some(NoCards::Refused(Refusal::NoFabric)) => {}
        Some(why) => complaints.push(format!("{why}; no card is chosen for this job")),
        None => {
            complaints.extend(unmatched_devices(&snapshot.node, settings));
        }
    }
    let on_host = |complaint| format!("{}: {complaint}", snapshot.host);
    complaints.into_iter().map(on_host).collect()
}

impl Plan {
    /// The complaints, and the rails that the job runs without. A preview leaves those to `topo`.
    /// `vars` are those of the rank that starts, or `None` where they are hidden.
    pub fn complaints_at_launch(&self, vars: Option<&Vars>) -> Vec<String> {
        let mut complaints = self.complaints.clone();
        if let (None, Some(dead)) = (&self.no_cards, dead_rails(self.node(), &self.rails)) {
            complaints.push(format!("{}: {dead}", self.snapshot.host));
        }
        if let Some(vars) = vars {
            complaints.extend(self.unknown_variables(vars));
        }
        complaints
    }

    /// Every node may have them, so only the node of the job's first ranks names them.
    fn unknown_variables(&self, vars: &Vars) -> Vec<String> {
        let rank = Launcher(|name: &str| vars.get(name).map(String::from)).rank();
        let is_first_node = rank.unwrap_or(0) < self.ranks().count().unwrap_or(1);
        if !is_first_node || self.settings.is_off() {
            return Vec::new();
        }
        unknown_variables(vars)
    }
}

fn unmatched_devices(node: &Node, settings: &Settings) -> Option<String> {
    let filter = settings.devices.as_ref()?;
    let mut unmatched = filter.unmatched(node);
    // A glob that leaves cards out is often meant for the nodes that have them.
    unmatched.retain(|entry| !filter.excluding || !entry.contains(['*', '?']));
    let (names, cards) = (quoted(&unmatched.join(",")), node.card_list());
    (!unmatched.is_empty())
        .then(|| format!("{names} in devices matches no port; the cards here are {cards}"))
}

/// A port that was never cabled is not missed, nor a card that the scheduler withheld.
fn dead_rails(node: &Node, rails: &Rails) -> Option<String> {
    let mut dead = rails.all();
    dead.retain(|&port| !node.port(port).is_up() && !rails.is_spare(port));
    let state = |&port: &PortId| {
        let (name, state) = (node.port_name(port), node.port(port).state);
        format!("{name} (link is {state})")
    };
    let list = joined(dead.iter().map(state), ", ");
    (!dead.is_empty()).then(|| format!("this job runs without {list}"))
}
