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

/// For each of `ours`, the index of its counterpart in `theirs`. Those that neither name nor address pairs are paired
/// in order. Models that are not alike are paired only last, and only at one address, as after a card was replaced.
pub fn counterparts<Model>(
    ours: &[Identity<Model>],
    theirs: &[Identity<Model>],
    are_alike: impl Fn(&Model, &Model) -> bool,
) -> Vec<Option<usize>> {
    type Rule<'r, Model> = &'r dyn Fn(&Identity<Model>, &Identity<Model>) -> bool;
    let same_model: Rule<Model> = &|a, b| are_alike(&a.model, &b.model);
    let same_slot: Rule<Model> =
        &|a, b| a.address.is_some() && (a.address, a.port) == (b.address, b.port);
    let by_address: Rule<Model> = &|a, b| same_slot(a, b) && same_model(a, b);
    let by_name: Rule<Model> = &|a, b| !a.name.is_empty() && a.name == b.name && same_model(a, b);
    let by_both: Rule<Model> = &|a, b| a.address == b.address && by_name(a, b);
    let count = |rule: Rule<Model>| {
        let on_bus = ours.iter().filter(|own| own.address.is_some());
        on_bus
            .filter(|own| theirs.iter().any(|other| rule(own, other)))
            .count()
    };
    let mut rules = [by_both, by_address, by_name, same_model, same_slot];
    if count(by_name) > count(by_address) {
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
