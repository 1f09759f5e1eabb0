//! Who reaches whom: the networks that the ports turn out to be on, and the ports that are on the wrong one.
//!
//! Ports that reach each other, directly or through others, are on one network. A rail's home is the network that
//! most of its ports are on.

use super::MAX_RAILS;
use super::ports::Ports;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// What two nodes have found of each other.
#[derive(Default)]
pub(super) struct Contact {
    pub times: usize,
    /// For each rail of the lower node, a bit for each of the higher one's that it ever reached.
    reached: [u32; MAX_RAILS],
}

pub(super) fn sorted([a, b]: [usize; 2]) -> [usize; 2] {
    [a.min(b), a.max(b)]
}

impl Contact {
    /// A write completes only once it is acknowledged, so either node's proves both directions.
    pub fn add(&mut self, is_from_lower: bool, reached: &[u32]) {
        for (from, mut bits) in reached.iter().copied().enumerate().take(MAX_RAILS) {
            while bits != 0 {
                let to = bits.trailing_zeros() as usize;
                bits &= bits - 1;
                if is_from_lower {
                    self.reached[from] |= 1 << to;
                } else {
                    self.reached[to] |= 1 << from;
                }
            }
        }
    }
}

/// Calls `visit` for every two ports that were tried, with whether they reach each other.
fn each_try(
    ports: &Ports,
    contacts: &BTreeMap<[usize; 2], Contact>,
    mut visit: impl FnMut([usize; 2], bool),
) {
    for (&[lower, higher], contact) in contacts {
        let peers = ports.tested_on(higher);
        let peers: Vec<_> = peers.map(|port| (port, ports[port].place)).collect();
        for port in ports.tested_on(lower) {
            let reached = contact.reached[ports[port].place];
            for &(peer, place) in &peers {
                visit([port, peer], (reached >> place) & 1 == 1);
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Untried,
    Home,
    /// It reaches nothing.
    Alone,
    /// It reaches some ports, and not the rest of its rail.
    Apart,
    /// On this other rail's network.
    OnRail(usize),
}

pub(super) struct Wiring {
    /// By port. A network goes by one of its ports.
    pub networks: Vec<usize>,
    pub places: Vec<Place>,
    /// By rail; `None` if no two nodes reach each other on it.
    pub homes: Vec<Option<usize>>,
    /// By rail: whether another network could as well be its home, as with two nodes.
    pub is_tied: Vec<bool>,
    /// The network that joins most of the rails, if one does.
    pub spine: Option<usize>,
    /// Ports of one network that do not reach each other.
    pub holes: Vec<[usize; 2]>,
}

fn root(parents: &mut [usize], mut port: usize) -> usize {
    while parents[port] != port {
        parents[port] = parents[parents[port]];
        port = parents[port];
    }
    port
}

impl Wiring {
    pub fn new(ports: &Ports, contacts: &BTreeMap<[usize; 2], Contact>) -> Self {
        let mut parents: Vec<_> = ports.ids().collect();
        let mut is_tried = vec![false; parents.len()];
        each_try(ports, contacts, |[a, b], is_reached| {
            // Where rails are separate networks, missing another rail says nothing of a port.
            if is_reached || ports[a].rail == ports[b].rail {
                (is_tried[a], is_tried[b]) = (true, true);
            }
            if is_reached {
                let [first, second] = sorted([root(&mut parents, a), root(&mut parents, b)]);
                parents[second] = first;
            }
        });
        let networks: Vec<_> = ports.ids().map(|port| root(&mut parents, port)).collect();
        let mut holes = Vec::new();
        each_try(ports, contacts, |[a, b], is_reached| {
            if !is_reached && networks[a] == networks[b] {
                holes.push([a, b]);
            }
        });
        let mut sizes = vec![0; networks.len()];
        networks.iter().for_each(|&network| sizes[network] += 1);
        let mut members = vec![Members::new(); ports.rails.len()];
        for port in ports.ids().filter(|&port| sizes[networks[port]] > 1) {
            let members = members[ports[port].rail].entry(networks[port]);
            members.or_default().push(port);
        }
        let (mut homes, mut is_tied): (Vec<_>, Vec<_>) =
            members.iter().map(|members| home(members, &sizes)).unzip();
        let spine = spine(&homes);
        for (rail, members) in members.iter().enumerate() {
            // However few of a rail's ports reach the spine, it is the others that are cut off.
            if spine.is_some_and(|spine| members.contains_key(&spine)) {
                (homes[rail], is_tied[rail]) = (spine, false);
            }
        }
        let places = ports.ids().map(|port| match Some(networks[port]) {
            _ if !is_tried[port] => Place::Untried,
            _ if sizes[networks[port]] == 1 => Place::Alone,
            network if network == homes[ports[port].rail] => Place::Home,
            network => {
                let rail = homes.iter().position(|&home| home == network);
                rail.map_or(Place::Apart, Place::OnRail)
            }
        });
        Self {
            places: places.collect(),
            networks,
            homes,
            is_tied,
            spine,
            holes,
        }
    }

    /// The rails that reach each other, the largest group first.
    pub fn groups(&self) -> Vec<Vec<usize>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (rail, home) in self.homes.iter().enumerate() {
            if let Some(home) = home {
                groups.entry(home).or_default().push(rail);
            }
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_by_key(|rails| (Reverse(rails.len()), rails[0]));
        groups
    }

    /// The rails that jobs would expect to reach the others, and that do not.
    pub fn cut_off_rails(&self, ports: &Ports) -> Vec<usize> {
        let usual = ports.hosts.get(ports.usual);
        if self.spine.is_none() && !usual.is_some_and(|host| host.one_fabric) {
            return Vec::new();
        }
        self.groups().into_iter().skip(1).flatten().collect()
    }
}

/// One rail's ports, by their network.
type Members = BTreeMap<usize, Vec<usize>>;

/// Returns a rail's home, and whether that is a tie. A tie goes to the first node, so that all rails settle it alike.
fn home(members: &Members, sizes: &[usize]) -> (Option<usize>, bool) {
    let ranked = members.iter();
    let ranked =
        ranked.map(|(&network, ports)| (Reverse((ports.len(), sizes[network])), ports[0], network));
    let mut ranked: Vec<_> = ranked.collect();
    ranked.sort_unstable();
    let is_tied = matches!(ranked[..], [first, second, ..] if first.0 == second.0);
    (ranked.first().map(|&(.., network)| network), is_tied)
}

fn spine(homes: &[Option<usize>]) -> Option<usize> {
    let homes: Vec<_> = homes.iter().flatten().copied().collect();
    homes.iter().copied().find(|network| {
        let rails = homes.iter().filter(|&home| home == network).count();
        rails > 1 && 2 * rails > homes.len()
    })
}
