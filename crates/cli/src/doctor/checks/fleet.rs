//! Sorting many nodes into kinds, and finding the odd ones of each kind.
//!
//! Nodes with equal profiles are kept once. Those with the same hardware form a build. From the commonest build down,
//! each either joins a kind that it resembles, as nodes of that kind that lack something, or founds a kind. The nodes
//! of a kind then vote on every fact, and a node that departs from the result is odd.

use super::profile::{Class, Part, Profile, Topic, Value};
use nearnic_core::text::{counted, joined};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// So many nodes with one build are unlikely to be so by accident.
const SEVERAL: usize = 3;

/// The nodes to compare. They are numbered from 0 in the order in which they are added.
#[derive(Default)]
pub struct Fleet {
    nodes: BTreeMap<Profile, Vec<usize>>,
    count: usize,
}

/// The nodes of one kind.
#[derive(Debug)]
pub struct Group {
    /// The kind in words, such as `8 GPUs, 8 InfiniBand cards, 112 cores`.
    pub description: String,
    /// The nodes that are as most of the kind are.
    pub usual: Vec<usize>,
    /// The others, gathered by how they differ.
    pub odd: Vec<Odd>,
}

/// Nodes that differ from their kind in the same ways.
#[derive(Debug)]
pub struct Odd {
    /// The nodes, in the order in which they were added.
    pub nodes: Vec<usize>,
    /// Each difference, in words.
    pub differences: Vec<String>,
}

/// Profiles with the nodes that have them. The first stands for the hardware of all.
#[derive(Default)]
struct Members(Vec<(Profile, Vec<usize>)>);

impl Fleet {
    pub fn add(&mut self, profile: Profile) {
        self.nodes.entry(profile).or_default().push(self.count);
        self.count += 1;
    }

    /// Sorts the nodes into groups, the largest first.
    pub fn groups(self) -> Vec<Group> {
        let mut kinds: Vec<Members> = Vec::new();
        for build in self.builds() {
            // Of the kinds that would take it, the one with which it shares most; the first wins a tie.
            let takers = kinds.iter_mut().filter(|kind| kind.takes(&build));
            match takers.min_by_key(|kind| Reverse(kind.first().shared_with(build.first()))) {
                Some(kind) => kind.0.extend(build.0),
                None => kinds.push(build),
            }
        }
        kinds.sort_by_key(|kind| Reverse(kind.count()));
        kinds.iter().map(Members::group).collect()
    }

    /// The commonest first and, of two as common, the one with more devices.
    fn builds(self) -> Vec<Members> {
        let mut profiles: Vec<_> = self.nodes.into_iter().collect();
        profiles.sort_by_key(|(_, nodes)| (Reverse(nodes.len()), nodes[0]));
        let mut builds = BTreeMap::<_, Members>::new();
        for (profile, nodes) in profiles {
            let hardware = |part: &Part| (part.class, part.model);
            let mut devices: Vec<_> = profile.parts.iter().map(hardware).collect();
            devices.sort_unstable();
            let build = builds.entry((Reverse(profile.cores), devices)).or_default();
            build.0.push((profile, nodes));
        }
        let mut builds: Vec<_> = builds.into_values().collect();
        builds.sort_by_key(|build| Reverse((build.count(), build.first().parts.len())));
        builds
    }
}

impl Members {
    fn first(&self) -> &Profile {
        &self.0[0].0
    }

    fn count(&self) -> usize {
        self.0.iter().map(|(_, nodes)| nodes.len()).sum()
    }

    /// Whether the nodes of `build` are likelier of this kind than of their own.
    fn takes(&self, build: &Self) -> bool {
        let (ours, theirs) = (self.first(), build.first());
        let cores = ours.cores.zip(theirs.cores);
        if ours.has_other_processor(theirs) {
            return false;
        }
        let devices = |profile: &Profile| profile.parts.len() - 1;
        let (shared, most) = (ours.shared_with(theirs), devices(ours).max(devices(theirs)));
        let same_cores = cores.is_none_or(|(a, b)| a == b);
        let is_rare = build.count() < SEVERAL;
        let is_minority = is_rare || build.count() * 4 < self.count();
        let is_the_same = shared == most && same_cores;
        // All cards vanish together when their driver does not load.
        let only_lacks = shared == devices(theirs) && same_cores && stays_in_place(ours, theirs);
        is_the_same || (is_minority && ours.resembles(theirs)) || (only_lacks && is_rare)
    }

    /// The hardware of the first, with each fact as most nodes have it. The better value wins a tie.
    fn usual(&self) -> Profile {
        let mut usual = self.first().clone();
        let mut votes = vec![BTreeMap::<(Topic, &Value), usize>::new(); usual.parts.len()];
        for (profile, nodes) in &self.0 {
            for (votes, pair) in votes.iter_mut().zip(usual.paired_with(profile)) {
                for (topic, value) in pair.iter().flat_map(|&part| &profile.parts[part].facts) {
                    *votes.entry((*topic, value)).or_default() += nodes.len();
                }
            }
        }
        for (part, votes) in usual.parts.iter_mut().zip(votes) {
            let votes: Vec<_> = votes.into_iter().collect();
            let topics = votes.chunk_by(|a, b| a.0.0 == b.0.0);
            let winners = topics.filter_map(|votes| votes.iter().max_by_key(|vote| vote.1));
            part.facts = winners
                .map(|((topic, value), _)| (*topic, (*value).clone()))
                .collect();
        }
        usual
    }

    fn group(&self) -> Group {
        let usual = self.usual();
        let mut by_differences = BTreeMap::<Vec<String>, Vec<usize>>::new();
        for (profile, nodes) in &self.0 {
            let differences = profile.differences_from(&usual).into_iter();
            let messages = differences.map(|difference| difference.message).collect();
            by_differences.entry(messages).or_default().extend(nodes);
        }
        by_differences.values_mut().for_each(|nodes| nodes.sort());
        let as_usual = by_differences.remove(&Vec::new()).unwrap_or_default();
        let odd = by_differences.into_iter();
        let mut odd: Vec<_> = odd
            .map(|(differences, nodes)| Odd { nodes, differences })
            .collect();
        odd.sort_by_key(|odd| odd.nodes[0]);
        Group {
            description: describe(&usual),
            usual: as_usual,
            odd,
        }
    }
}

/// Whether every device of `theirs` is at an address where `ours` has one.
fn stays_in_place(ours: &Profile, theirs: &Profile) -> bool {
    let is_ours = |part: &Part| ours.parts.iter().any(|own| own.address == part.address);
    theirs.parts.iter().all(is_ours)
}

fn describe(profile: &Profile) -> String {
    let mut counts = BTreeMap::new();
    for part in &profile.parts {
        let noun = match part.class {
            Class::Node => continue,
            Class::Gpu => "GPU".into(),
            Class::Card(None) => "card".into(),
            Class::Card(Some(link)) => format!("{link} card"),
        };
        *counts.entry((noun, part.model)).or_insert(0) += 1;
    }
    let devices = counts.into_iter().map(|((noun, model), count)| {
        let model = model.map(|(vendor, device)| format!(" ({vendor:04x}:{device:04x})"));
        counted(count, &noun) + &model.unwrap_or_default()
    });
    let cores = profile.cores.map(|cores| counted(cores, "core"));
    match joined(devices.chain(cores), ", ") {
        nothing if nothing.is_empty() => "no cards".into(),
        description => description,
    }
}
