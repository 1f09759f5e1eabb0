//! Every port of the job in one table: which rail of the job it is on, and which ports are similar to it.

use super::{Host, Rail, Trial};
use nearnic_core::snapshot::counterparts;
use std::collections::HashMap;
use std::hash::Hash;
use std::ops::{Index, Range};

pub(super) struct Port {
    pub node: usize,
    /// Its place among its node's rails.
    pub place: usize,
    /// Which of the job's rails it is on.
    pub rail: usize,
    /// Ports with the same number should be equally fast.
    pub like: usize,
    /// What it should carry by its own account, or by the user's.
    pub rated_mbps: Option<f64>,
}

pub(super) struct Ports {
    pub hosts: Vec<Host>,
    /// The job's rails, as most nodes name them.
    pub rails: Vec<String>,
    /// A node of the commonest kind.
    pub usual: usize,
    /// For each node, the first one with the same rails.
    pub kinds: Vec<usize>,
    ports: Vec<Port>,
    /// Where each node's ports start.
    starts: Vec<usize>,
}

impl Index<usize> for Ports {
    type Output = Port;

    fn index(&self, port: usize) -> &Port {
        &self.ports[port]
    }
}

/// For each key, the place of the first that equals it.
pub(super) fn firsts<K: Hash + Eq>(keys: impl Iterator<Item = K>) -> Vec<usize> {
    let mut seen = HashMap::new();
    let places = keys.enumerate();
    places
        .map(|(place, key)| *seen.entry(key).or_insert(place))
        .collect()
}

fn names(host: &Host) -> Vec<&str> {
    host.rails.iter().map(|rail| rail.name.as_str()).collect()
}

fn commonest(hosts: &[Host], kinds: &[usize]) -> usize {
    let mut counts = vec![0; hosts.len()];
    kinds.iter().for_each(|&kind| counts[kind] += 1);
    let with_rails = (0..hosts.len()).filter(|&node| !hosts[node].rails.is_empty());
    let usual = with_rails.max_by_key(|&node| (counts[node], hosts[node].rails.len()));
    usual.unwrap_or(0)
}

/// Which of the job's rails each of a node's is on. Those that the usual node lacks are numbered after its own.
fn rails_of(own: &[Rail], usual: &[Rail]) -> Vec<usize> {
    let [own_ids, usual_ids] =
        [own, usual].map(|rails| Vec::from_iter(rails.iter().map(Rail::identity)));
    // Cards of different models can be on one rail.
    let pairs = counterparts(&own_ids, &usual_ids, |(), ()| true);
    let mut extra = usual.len()..;
    let rails = pairs.into_iter();
    rails
        .filter_map(|rail| rail.or_else(|| extra.next()))
        .collect()
}

impl Ports {
    pub fn new(hosts: Vec<Host>, mbps: Option<f64>) -> Self {
        let kinds = firsts(hosts.iter().map(|host| (names(host), host.grade())));
        let usual = commonest(&hosts, &kinds);
        let usual_rails = hosts.get(usual).map_or(&[][..], |host| &host.rails);
        let layouts = hosts.iter().map(|host| rails_of(&host.rails, usual_rails));
        let layouts: Vec<_> = layouts.collect();
        let kinds = firsts(kinds.iter().zip(&layouts));
        let mut rails: Vec<_> = usual_rails.iter().map(|rail| rail.name.clone()).collect();
        let (mut ports, mut starts) = (Vec::new(), Vec::new());
        for (node, host) in hosts.iter().enumerate() {
            starts.push(ports.len());
            for (place, rail) in layouts[node].iter().copied().enumerate() {
                if rail == rails.len() {
                    rails.push(host.rails[place].name.clone());
                }
                ports.push(Port {
                    node,
                    place,
                    rail,
                    like: 0,
                    rated_mbps: mbps.or(host.rails[place].rated_mbps().map(f64::from)),
                });
            }
        }
        find_likes(&hosts, &mut ports);
        Self {
            hosts,
            rails,
            usual,
            kinds,
            ports,
            starts,
        }
    }

    pub fn ids(&self) -> Range<usize> {
        0..self.ports.len()
    }

    pub fn id(&self, node: usize, place: usize) -> usize {
        self.starts[node] + place
    }

    pub fn on(&self, node: usize) -> Range<usize> {
        self.starts[node]..self.starts[node] + self.hosts[node].rails.len()
    }

    pub fn described(&self, port: usize) -> &Rail {
        &self.hosts[self[port].node].rails[self[port].place]
    }

    pub fn host_name(&self, port: usize) -> &str {
        &self.hosts[self[port].node].name
    }

    /// As in `n1 mlx5_0:1`.
    pub fn name(&self, port: usize) -> String {
        format!("{} {}", self.host_name(port), self.described(port).name)
    }

    pub fn is_tested(&self, port: usize) -> bool {
        self.hosts[self[port].node].trouble.is_none() && !self.described(port).is_out()
    }

    pub fn tested_on(&self, node: usize) -> impl Iterator<Item = usize> {
        self.on(node).filter(|&port| self.is_tested(port))
    }

    /// The tested port of `node` that is on the same rail as `port`.
    pub fn twin(&self, port: usize, node: usize) -> Option<usize> {
        self.tested_on(node)
            .find(|&other| self[other].rail == self[port].rail)
    }

    /// The nodes that take part, each kind together and otherwise in the job's order.
    pub fn order(&self) -> Vec<usize> {
        let mut nodes: Vec<_> = (0..self.hosts.len()).collect();
        nodes.retain(|&node| self.tested_on(node).next().is_some());
        nodes.sort_by_key(|&node| self.kinds[node]);
        nodes
    }

    /// Each rail that both nodes have.
    pub fn whole_trial(&self, pair: [usize; 2]) -> Trial {
        let twins = self.tested_on(pair[0]);
        let twins = twins.filter_map(|port| Some([port, self.twin(port, pair[1])?]));
        let lanes: Vec<_> = twins.map(|ends| ends.map(|end| self[end].place)).collect();
        let is_all = pair.iter().all(|&node| self.on(node).len() == lanes.len());
        Trial {
            at_once: is_all && lanes.len() > 1,
            lanes,
            ..self.reach_trial(pair)
        }
    }

    /// No lanes: it only finds who reaches whom.
    pub fn reach_trial(&self, pair: [usize; 2]) -> Trial {
        Trial {
            rails: pair.map(|node| self.on(node).len()),
            lanes: Vec::new(),
            at_once: false,
        }
    }
}

/// Similar ports are one product with one rating. That is the best of their rail on nodes of their kind, since a link that came
/// up slow must not pass as a kind of its own.
fn find_likes(hosts: &[Host], ports: &mut [Port]) {
    let grades: Vec<_> = hosts.iter().map(Host::grade).collect();
    let described: Vec<_> = hosts.iter().flat_map(|host| &host.rails).collect();
    let keys = ports.iter().zip(&described);
    let columns = firsts(keys.map(|(port, rail)| (rail.product, grades[port.node], port.rail)));
    let mut ratings = vec![None; ports.len()];
    for (&column, rail) in columns.iter().zip(&described) {
        ratings[column] = rail.rated_mbps().max(ratings[column]);
    }
    let keys = columns.iter().zip(&described);
    let likes = firsts(keys.map(|(&column, rail)| (rail.product, ratings[column])));
    for (port, like) in ports.iter_mut().zip(likes) {
        port.like = like;
    }
}
