//! Which IP interfaces a job may use on one node, and what each library must be told of them.
//!
//! ```text
//! docker0  172.17.0.1/16  a bridge to containers     Open MPI would take all three, so it gets eth0,eth1
//! eth0     10.1.0.7/24    leads to the job's hosts   NCCL passes over docker0 by itself, so it gets nothing
//! eth1     10.2.0.7/24    may reach other hosts      Gloo takes the host's name, on eth0, so it gets nothing
//! ```

mod verdict;

pub use verdict::{DeadEnd, Verdict};

use crate::library::sockets::GLOO_INTERFACE;
use crate::library::{SOCKET_DIALECTS, SocketDialect};
use crate::node::{Interface, IpNetwork, Routes};
use crate::settings::{Field, InterfaceFilter, Settings};
use crate::snapshot::{Reach, Snapshot};
use crate::text::{joined, printable, quoted};
use std::cmp::Reverse;

/// A network is worth changing to if it is so many times as fast.
const FASTER: u32 = 2;

/// Tells whether a job needs the evidence for choosing interfaces.
pub fn are_wanted(settings: &Settings, spans_nodes: bool) -> bool {
    let is_asked_for = settings.interfaces.is_some() || settings.env.asks_for(Field::Interfaces);
    !settings.is_off() && !settings.compat_nvd && (spans_nodes || is_asked_for)
}

/// A node's interfaces, each with its verdict. There are none where the evidence was not read.
#[derive(Clone, Default)]
pub struct Interfaces {
    /// The best comes first.
    pub judged: Vec<(Interface, Verdict)>,
    reach: Reach,
    /// The `interfaces` setting has chosen.
    by_setting: bool,
    /// Says that the setting could not be followed.
    pub complaint: Option<String>,
}

impl Interfaces {
    pub fn judge(snapshot: &Snapshot, settings: &Settings) -> Self {
        let Some(reach) = &snapshot.reach else {
            return Self::default();
        };
        let all = &snapshot.interfaces;
        let by_evidence = |interface: &Interface| verdict::judge(interface, all, reach);
        let mut judged: Vec<_> = (all.iter())
            .map(|interface| (interface.clone(), by_evidence(interface)))
            .collect();
        judged.sort_by_key(|(interface, verdict)| {
            let has_default_route = interface.routes == Routes::Default;
            let is_routable = interface.is_routable();
            let merits = (has_default_route, is_routable, interface.speed_mbps);
            (*verdict, Reverse(merits))
        });
        let mut interfaces = Self {
            judged,
            reach: reach.clone(),
            ..Self::default()
        };
        if let Some(filter) = &settings.interfaces {
            interfaces.follow(filter);
        }
        interfaces
    }

    /// A list of interfaces to use overrules the evidence. A list of those to leave out adds to it.
    fn follow(&mut self, filter: &InterfaceFilter) {
        let mut judged = self.judged.clone();
        for (interface, verdict) in &mut judged {
            let can_work = !interface.is_loopback() && !interface.lacks_carrier;
            if !can_work {
                continue;
            }
            if !filter.admits(interface) || !interface.is_configured() {
                *verdict = Verdict::NotListed;
            } else if !filter.excluding {
                *verdict = Verdict::Listed;
            }
        }
        if !judged.iter().any(|(_, verdict)| verdict.is_usable()) {
            let mut names: Vec<_> = self.usable().collect();
            names.retain(|interface| interface.is_configured());
            let names = joined(names.iter().map(|usable| printable(&usable.name)), ", ");
            self.complaint = Some(format!(
                "interfaces={} leaves no working interface, and is ignored; this node has {}",
                quoted(&filter.text),
                if names.is_empty() { "none" } else { &names }
            ));
            return;
        }
        judged.sort_by_key(|(interface, verdict)| match verdict {
            Verdict::Listed => (
                *verdict,
                filter.position(interface),
                Reverse(interface.speed_mbps),
            ),
            _ => (*verdict, None, Reverse(None)),
        });
        (self.judged, self.by_setting) = (judged, true);
    }

    /// The best comes first.
    pub fn usable(&self) -> impl Iterator<Item = &Interface> {
        let usable = self
            .judged
            .iter()
            .filter(|(_, verdict)| verdict.is_usable());
        usable.map(|(interface, _)| interface)
    }

    /// The names of the usable interfaces that have an address of their own.
    pub fn names(&self) -> Vec<&str> {
        let configured = self.usable().filter(|interface| interface.is_configured());
        configured
            .map(|interface| interface.name.as_str())
            .collect()
    }

    pub fn verdict(&self, name: &str) -> Option<Verdict> {
        let found = self.judged.iter().find(|entry| entry.0.name == name);
        found.map(|entry| entry.1)
    }

    /// Tells whether the job is to be kept off this interface. Loopback stays for the ranks of one node.
    pub fn rules_out(&self, name: &str) -> bool {
        let is_unusable = |verdict: Verdict| {
            !verdict.is_usable() && verdict != Verdict::DeadEnd(DeadEnd::Loopback)
        };
        self.apply() && self.verdict(name).is_some_and(is_unusable)
    }

    /// The verdicts bind a job on several nodes, or one that has the setting, if they leave it an interface.
    pub fn apply(&self) -> bool {
        (self.reach.spans_nodes || self.by_setting) && !self.names().is_empty()
    }

    /// Tells whether some library is to be kept from its own choice.
    pub fn have_list(&self) -> bool {
        let mut dialects = SOCKET_DIALECTS.iter();
        dialects.any(|dialect| self.list_for(dialect).is_some())
    }

    /// Returns what a library must be told, or `None` if its own choice is sound.
    pub fn list_for(&self, dialect: &SocketDialect) -> Option<Vec<&Interface>> {
        if !self.apply() {
            return None;
        }
        let mut list: Vec<_> = self.usable().collect();
        list.retain(|interface| dialect.accepts(interface));
        if !self.by_setting {
            if dialect.variable == GLOO_INTERFACE {
                if let Some(faster) = self.proven_faster() {
                    return Some(vec![faster]);
                }
            }
            if self.traps(dialect).is_empty() {
                return None;
            }
            // It should have what it would take on a node without the dead ends, as its peers may be.
            let kept = (dialect.own_choice)(&list, self.named());
            if !kept.is_empty() {
                list = kept;
            }
        }
        if dialect.takes_one {
            list.truncate(1);
        }
        if list.is_empty() { None } else { Some(list) }
    }

    /// Returns the interfaces that a library may take when it is told nothing.
    pub fn own_choice(&self, dialect: &SocketDialect) -> Vec<&Interface> {
        let mut offered: Vec<_> = self.judged.iter().map(|entry| &entry.0).collect();
        // Gloo alone takes the loopback, if the host's name leads there.
        offered.retain(|interface| !interface.is_loopback() || dialect.variable == GLOO_INTERFACE);
        (dialect.own_choice)(&offered, self.named())
    }

    /// Returns the interfaces that a library's variables leave it, where `value` looks those up, or `None` if
    /// they say nothing.
    pub fn chosen_by<'v>(
        &self,
        dialect: &SocketDialect,
        value: impl Fn(&str) -> Option<&'v str>,
    ) -> Option<Vec<&Interface>> {
        let all: Vec<_> = self.judged.iter().map(|entry| &entry.0).collect();
        dialect.chosen_by(&all, value)
    }

    /// Returns the dead ends in a library's own choice.
    pub fn traps(&self, dialect: &SocketDialect) -> Vec<(&Interface, DeadEnd)> {
        let mut traps = Vec::new();
        for interface in self.own_choice(dialect) {
            if let Some(Verdict::DeadEnd(why)) = self.verdict(&interface.name) {
                traps.push((interface, why));
            }
        }
        traps
    }

    /// The interface that has the address of the host's name. A routed host may keep a real address on the
    /// loopback, which then counts as no interface.
    fn named(&self) -> Option<&Interface> {
        let address = self.reach.name_address?;
        let mut interfaces = self.judged.iter().map(|entry| &entry.0);
        if address.is_loopback() {
            return interfaces.find(|interface| interface.is_loopback());
        }
        interfaces.find(|interface| !interface.is_loopback() && verdict::has(interface, address))
    }

    /// The interface on the subnet that joins all the job's nodes, if Gloo's own is much slower.
    fn proven_faster(&self) -> Option<&Interface> {
        let proven = self.reach.subnets.proven?;
        // Gloo needs one kind of address on all nodes, and others may keep theirs.
        let has_ipv4_name = self.reach.name_address?.is_ipv4();
        if !has_ipv4_name || !is_much_faster(Some(proven.speed_mbps), self.named()?) {
            return None;
        }
        let is_on_it = |interface: &&Interface| {
            interface.main_addresses().first().map(|own| own.base()) == Some(proven.subnet)
        };
        self.usable().find(is_on_it)
    }

    /// Returns the fastest usable interface and its subnet, if it is much faster than `slow`.
    pub fn faster_than(&self, slow: &Interface) -> Option<(&Interface, IpNetwork)> {
        let routable = self.usable().filter(|interface| interface.is_routable());
        let fastest = routable.min_by_key(|interface| Reverse(interface.speed_mbps))?;
        let subnet = fastest.main_addresses().first()?.base();
        is_much_faster(fastest.speed_mbps, slow).then_some((fastest, subnet))
    }

    /// Returns the interface that Gloo would take, unless the setting has chosen.
    pub fn gloo_default(&self) -> Option<&Interface> {
        if self.by_setting {
            return None;
        }
        let named = self.named().filter(|named| !named.is_loopback());
        named.or(self.usable().next())
    }
}

fn is_much_faster(speed_mbps: Option<u32>, slow: &Interface) -> bool {
    match (speed_mbps, slow.speed_mbps) {
        (Some(fast), Some(slow)) => fast >= slow.saturating_mul(FASTER),
        _ => false,
    }
}
