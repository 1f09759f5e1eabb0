//! Choosing the retests: each suspect port gets two more tries or more, with the peers that can best clear it.

use super::Evidence;
use super::pairing::{Round, Trial};
use super::ports::Ports;
use super::rates::{RECEIVE, Rates, SEND, Verdict};
use super::wiring::{Contact, Place, sorted};
use std::collections::{BTreeMap, BTreeSet, HashMap};

const TRIES: usize = 2;
/// Three or four do, unless there are too few good nodes to go round.
const MAX_ROUNDS: usize = 8;
/// How many near nodes on each side, and how many far ones, are considered as a suspect's peer.
const CANDIDATES: usize = 16;

/// What a retest is to settle about a port: whom it reaches, or its rate alone or with all rails busy.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Question {
    Reach,
    Alone,
    AtOnce,
}

type Suspect = (usize, Question);

#[derive(Default)]
pub(super) struct Retests {
    pub rounds: usize,
    tries: HashMap<Suspect, usize>,
}

impl Retests {
    pub fn next(
        &mut self,
        ports: &Ports,
        evidence: &Evidence,
        contacts: &BTreeMap<[usize; 2], Contact>,
    ) -> Round {
        let mut round = Round::default();
        if self.rounds == MAX_ROUNDS {
            return round;
        }
        let order = ports.order();
        let suspects = self.suspects(ports, evidence, &order);
        let mut busy = BTreeSet::new();
        for (place, &node) in order.iter().enumerate() {
            let Some(own) = suspects.get(&node) else {
                continue;
            };
            if busy.contains(&node) {
                continue;
            }
            let free = candidates(&order, place).filter(|peer| !busy.contains(peer));
            let Some(peer) = free.rev().max_by_key(|&peer| {
                let worth = own
                    .iter()
                    .map(|&suspect| worth(ports, evidence, suspect, peer));
                let is_new = !contacts.contains_key(&sorted([node, peer]));
                (worth.sum::<u32>(), !suspects.contains_key(&peer), is_new)
            }) else {
                continue;
            };
            busy.extend([node, peer]);
            // The peer's own suspects wait for a peer of their choice, if there is a choice.
            let mut asked: Vec<_> = own.iter().collect();
            if order.len() == 2 {
                asked.extend(suspects.get(&peer).into_iter().flatten());
            }
            // A result with all rails at once counts only if each is good alone.
            if asked
                .iter()
                .any(|(_, question)| *question == Question::Alone)
            {
                asked.retain(|(_, question)| *question != Question::AtOnce);
            }
            for &suspect in &asked {
                *self.tries.entry(*suspect).or_default() += 1;
            }
            round.add([node, peer], trial(ports, evidence, [node, peer], &asked));
        }
        for ends in &evidence.wiring.holes {
            let pair = ends.map(|port| ports[port].node);
            if contacts[&pair].times <= TRIES && !pair.iter().any(|node| busy.contains(node)) {
                busy.extend(pair);
                round.add(pair, ports.reach_trial(pair));
            }
        }
        self.rounds += usize::from(!round.is_empty());
        round
    }

    /// By node, those that have a try left.
    fn suspects(
        &self,
        ports: &Ports,
        evidence: &Evidence,
        order: &[usize],
    ) -> BTreeMap<usize, Vec<Suspect>> {
        let cut_off = evidence.wiring.cut_off_rails(ports);
        let mut suspects = BTreeMap::<_, Vec<_>>::new();
        for port in ports.ids().filter(|&port| ports.is_tested(port)) {
            let node = ports[port].node;
            // One node is enough to ask again for a whole rail.
            let is_cut_off = node == order[0] && cut_off.contains(&ports[port].rail);
            let is_astray = is_cut_off || evidence.wiring.places[port] != Place::Home;
            let is_slow = evidence.alone.verdicts[port] != [Verdict::Good; 2]
                || evidence.loss.is_suspect(port);
            let mut at_once = evidence.at_once.verdicts[port].iter();
            let shares =
                at_once.any(|verdict| !matches!(verdict, Verdict::Good | Verdict::Unmeasured));
            for (question, holds, is_unsure) in [
                (Question::Reach, is_astray, false),
                (Question::Alone, is_slow, evidence.alone.is_unsure(port)),
                (Question::AtOnce, shares, evidence.at_once.is_unsure(port)),
            ] {
                let most = if is_unsure { MAX_ROUNDS } else { TRIES };
                if holds
                    && self
                        .tries
                        .get(&(port, question))
                        .is_none_or(|&tries| tries < most)
                {
                    suspects.entry(node).or_default().push((port, question));
                }
            }
        }
        suspects
    }
}

/// Near nodes come first, as they are of the same kind and likely on the same switch.
fn candidates(order: &[usize], place: usize) -> impl DoubleEndedIterator<Item = usize> {
    let count = order.len();
    let near = (1..=CANDIDATES.min(count - 1)).flat_map(move |step| [step, count - step]);
    let far = (1..CANDIDATES).map(move |part| part * count / CANDIDATES);
    let steps = near.chain(far).filter(|&step| step > 0);
    steps.map(move |step| order[(place + step) % count])
}

/// How much a try with `peer` can tell of a suspect.
fn worth(ports: &Ports, evidence: &Evidence, (port, question): Suspect, peer: usize) -> u32 {
    let twin = ports.twin(port, peer);
    match question {
        Question::Reach => {
            8 * u32::from(twin.is_some_and(|twin| evidence.wiring.places[twin] == Place::Home))
        }
        Question::Alone => partner(ports, evidence, port, peer).map_or(0, |(worth, _)| worth),
        Question::AtOnce => {
            4 * u32::from(twin.is_some_and(|twin| can_judge(&evidence.at_once, twin, port)))
        }
    }
}

/// Whether `peer` can judge `port` in each direction in which that is not yet cleared.
fn can_judge(rates: &Rates, peer: usize, port: usize) -> bool {
    [SEND, RECEIVE].into_iter().all(|direction| {
        rates.verdicts[port][direction] == Verdict::Good || rates.can_judge(peer, port, direction)
    })
}

/// The port of `peer` to measure `port` with, and its worth. Where rails reach each other, one on another rail can
/// tell which of two nodes is at fault.
fn partner(ports: &Ports, evidence: &Evidence, port: usize, peer: usize) -> Option<(u32, usize)> {
    let networks = &evidence.wiring.networks;
    let ranked = ports.tested_on(peer).map(|other| {
        let is_reached = networks[other] == networks[port];
        let is_judge = is_reached
            && can_judge(&evidence.alone, other, port)
            && !evidence.loss.is_suspect(other);
        let is_twin = ports[other].rail == ports[port].rail;
        let worth = 4 * u32::from(is_judge) + 2 * u32::from(is_reached) + u32::from(is_twin);
        (worth, other)
    });
    ranked.max().filter(|&(worth, _)| worth > 0)
}

fn trial(ports: &Ports, evidence: &Evidence, pair: [usize; 2], asked: &[&Suspect]) -> Trial {
    let mut lanes = BTreeSet::new();
    for &&(port, question) in asked {
        let side = usize::from(ports[port].node == pair[1]);
        match (question, partner(ports, evidence, port, pair[1 - side])) {
            (Question::AtOnce, _) => return ports.whole_trial(pair),
            (Question::Alone, Some((_, other))) => {
                let mut lane = [port, other].map(|end| ports[end].place);
                lane.rotate_left(side);
                lanes.insert(lane);
            }
            _ => {}
        }
    }
    Trial {
        lanes: lanes.into_iter().collect(),
        ..ports.reach_trial(pair)
    }
}
