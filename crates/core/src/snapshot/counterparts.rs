//! Which device of one node is which of another, or of the same node at another time.
//!
//! Neither names nor addresses always tell. A card that is missing at boot gives its name to the next one, and healthy
//! virtual machines differ in their addresses. So devices go by whichever of the two pairs more of them.
//!
//! For example, one node has mlx5_0, mlx5_1 and mlx5_2 on buses 10, 20 and 30. Another has lost the second, so it has
//! mlx5_0 on bus 10 and mlx5_1 on bus 30. Both ways pair two cards, and addresses win a tie: bus 20 has no counterpart.

use crate::node::PciAddress;

/// How a card, a port or a GPU is known on its node.
#[derive(Clone, Copy, Debug)]
pub struct Identity<'a, Model> {
    /// Empty for a device that has none.
    pub name: &'a str,
    pub address: Option<PciAddress>,
    /// A port's number on its card, and 0 for a whole device.
    pub port: u32,
    pub model: Model,
}

impl<Model> Identity<'_, Model> {
    fn has_name_of(&self, other: &Self) -> bool {
        !self.name.is_empty() && (self.name, self.port) == (other.name, other.port)
    }

    fn has_address_of(&self, other: &Self) -> bool {
        self.address.is_some() && (self.address, self.port) == (other.address, other.port)
    }
}

/// Tells whether names pair more of `ours` with the devices of the `other_nodes` than addresses do.
pub fn go_by_name<'a, Model>(
    ours: &[Identity<'a, Model>],
    other_nodes: &[&[Identity<'a, Model>]],
    are_alike: impl Fn(&Model, &Model) -> bool,
) -> bool {
    let (mut by_name, mut by_address) = (0, 0);
    for own in ours.iter().filter(|own| own.address.is_some()) {
        for theirs in other_nodes {
            let alike = || {
                theirs
                    .iter()
                    .filter(|other| are_alike(&own.model, &other.model))
            };
            if alike().any(|other| own.has_name_of(other)) {
                by_name += 1;
            }
            if alike().any(|other| own.has_address_of(other)) {
                by_address += 1;
            }
        }
    }
    by_name > by_address
}

/// For each of `ours`, the index of its counterpart in `theirs`. Those that neither name nor address pairs are paired
/// in order. Models that are not alike are paired only last, and only at one address, as after a card was replaced.
pub fn counterparts<'a, Model>(
    ours: &[Identity<'a, Model>],
    theirs: &[Identity<'a, Model>],
    are_alike: impl Fn(&Model, &Model) -> bool,
) -> Vec<Option<usize>> {
    type Rule<'r, Device> = &'r dyn Fn(&Device, &Device) -> bool;
    let same_model: Rule<Identity<'a, Model>> = &|a, b| are_alike(&a.model, &b.model);
    let same_slot: Rule<Identity<'a, Model>> = &Identity::has_address_of;
    let by_address: Rule<_> = &|a, b| same_slot(a, b) && same_model(a, b);
    let by_name: Rule<Identity<'a, Model>> = &|a, b| a.has_name_of(b) && same_model(a, b);
    let by_both: Rule<Identity<'a, Model>> = &|a, b| a.address == b.address && by_name(a, b);
    let mut rules = [by_both, by_address, by_name, same_model, same_slot];
    if go_by_name(ours, &[theirs], &are_alike) {
        rules.swap(1, 2);
    }

    let mut pairs = vec![None; ours.len()];
    let mut free: Vec<_> = (0..theirs.len()).collect();
    for rule in rules {
        for (own, pair) in ours.iter().zip(&mut pairs) {
            if pair.is_none() {
                let found = free.iter().position(|&index| rule(own, &theirs[index]));
                *pair = found.map(|found| free.remove(found));
            }
        }
    }
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is a name and a bus, as in `a10`.
    fn paired(ours: &str, theirs: &str) -> Vec<Option<usize>> {
        let [ours, theirs] = [ours, theirs].map(|words| {
            Vec::from_iter(words.split(' ').map(|word| Identity {
                name: &word[..1],
                address: PciAddress::parse(&format!("{}:00.0", &word[1..])),
                port: 0,
                model: (),
            }))
        });
        counterparts(&ours, &theirs, |(), ()| true)
    }

    #[test]
    fn devices_go_by_whichever_pairs_more_of_them() {
        let lost_second = [Some(0), None, Some(1)];
        assert_eq!(paired("a10 b20 c30", "a10 b30"), lost_second);
        assert_eq!(paired("a10 b20 c30", "a71 c93"), lost_second);
        let in_order = [Some(0), Some(1), Some(2)];
        assert_eq!(paired("a10 b20 c30", "a20 b30 c40"), in_order);
        assert_eq!(paired("a10 b20 c30", "x71 y72 z73"), in_order);
    }
}
