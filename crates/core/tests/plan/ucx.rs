//! What UCX keeps besides a rank's nearest ports, and which it is told to prefer.

use crate::jobs::*;
use nearnic_core::node::{CpuSet, Gid, Node, PortId};
use nearnic_core::snapshot::Configured;
use nearnic_core::text::joined;
use proptest::collection::vec;
use proptest::prelude::{any, prop_assert};
use proptest::sample::select;
use std::cmp::Reverse;

const UCX: &str = "UCX_NET_DEVICES";
const RATINGS: &str = "UCX_IB_PCI_BW";

#[track_caller]
fn rails(model: &str, planner: Planner, table: &[(&str, &str, &str)]) {
    for (settings, ranks, expected) in table {
        let got = launch(&machine(model, settings), ranks, planner);
        let lists = values(&got, UCX).replace(":1", "");
        assert_eq!(lists, *expected, "settings {settings:?}, ranks {ranks:?}");
    }
}

/// AMD's, which have no GPU-initiated devices.
fn four() -> String {
    pairs(["amd"; 4])
}

/// Each rank's rated cards, best first; `-` where nothing is rated.
fn preferred(got: &[Got]) -> String {
    each(got, |got| {
        Some(joined(ratings(got)?.iter().map(|it| it.0), ","))
    })
}

fn ratings(got: &Got) -> Option<Vec<(&str, u32)>> {
    let entries = got.changes.get(RATINGS)?.split(',');
    let entries = entries.map(|entry| entry.strip_suffix("Mbps").unwrap().split_once(':').unwrap());
    let ratings: Vec<(_, u32)> = entries.map(|it| (it.0, it.1.parse().unwrap())).collect();
    assert!(ratings.is_sorted_by(|a, b| a.1 > b.1), "{ratings:?}");
    Some(ratings)
}

#[track_caller]
fn steered(model: &str, table: &[(&str, &str)]) {
    for (ranks, expected) in table {
        for planner in [Daemon, Task] {
            let got = launch(&machine(model, ""), ranks, planner);
            assert_eq!(preferred(&got), *expected, "{ranks:?}, {planner:?}");
        }
    }
}

const ONE_SOCKET: &str =
    "socket[ cores:4 host[ amd ib:a ] host[ amd ib:b ] host[ amd ib:c ] host[ amd ib:d ] ]";
const TWO_SWITCHES: &str = "socket[ numa[ cores:2 host[ switch[ amd amd ib:a ib:b ] ] ] \
                                    numa[ cores:2 host[ switch[ amd amd ib:c ib:d ] ] ] ]";

#[test]
fn a_rank_keeps_every_rail_and_prefers_its_own() {
    let lists = "a,b,c,d | b,a,c,d | c,a,b,d | d,a,b,c";
    rails(&four(), Daemon, &[("", "|||", lists)]);
    answers(&four(), Daemon, &[("", "|||", "a | b | c | d")]);
    let table = [
        ("|||", "a,b,d,c | b,a,d,c | c,d,b,a | d,c,b,a"),
        ("gpu=3 cpus=2", "d,c,b,a"),
        ("gpu= cpus=0 | gpu= cpus=1", "a,b,d,c | b,a,d,c"),
        ("gpu=1,2 | gpu=1,2 | gpu=1,2", "b,c,a,d | b,c,a,d | b,c,a,d"),
    ];
    steered(&four(), &table);
    steered(
        ONE_SOCKET,
        &[("|||", "a,c,d,b | b,d,a,c | c,a,b,d | d,b,c,a")],
    );
    steered(
        TWO_SWITCHES,
        &[("|||", "a,b,d,c | b,a,d,c | c,d,b,a | d,c,b,a")],
    );
}

#[test]
fn a_lone_rank_on_several_sockets_is_not_rated() {
    steered(
        &four(),
        &[
            ("gpu=0", "-"),
            ("gpu=0 cpus=1-2", "-"),
            ("gpu=0 cpus=0-1", "a,b,d,c"),
        ],
    );
    steered(ONE_SOCKET, &[("gpu=0", "a,c,d,b")]);
}

#[test]
fn a_rank_far_from_its_gpu_keeps_every_rail_and_prefers_those_near_its_cores() {
    let ranks = "gpu=2 cpus=0 | gpu=3 cpus=1";
    steered(&four(), &[(ranks, "a,b,c,d | b,a,d,c")]);
    answers(&four(), Daemon, &[("", ranks, "c | d")]);
}

#[test]
fn whoever_chooses_gets_only_their_choice() {
    let table = [
        ("policy=gpu", "gpu=0", "a"),
        ("ports_per_rank=1", "gpu=0", "a"),
        ("card_order=1", "", "b"),
        ("", "assigned=c", "c"),
    ];
    rails(&four(), Daemon, &table);
    for (settings, ranks, _) in table {
        let got = launch(&machine(&four(), settings), ranks, Daemon);
        assert_eq!(preferred(&got), "-", "{settings}");
    }
}

#[test]
fn a_rank_whose_socket_has_one_rail_stripes_to_the_other() {
    let broken = four().replace("ib:a", "ib:a,down");
    steered(&broken, &[("|||", "b,d,c | b,d,c | c,d,b | d,c,b")]);
}

/// The rank's list and its rated cards, with the variable in its environment and in `ucx.conf` alike.
#[track_caller]
fn with_variable(machine: &Machine, name: &str, value: &str) -> [String; 2] {
    let outcome = |got: Vec<Got>| [values(&got, UCX).replace(":1", ""), preferred(&got)];
    let in_environment = outcome(launch(
        machine,
        &format!("gpu=1 cpus=0 {name}={value}"),
        Daemon,
    ));
    let mut machine = machine.clone();
    let (value, file) = (Some(value.into()), "ucx.conf".into());
    let variables = &mut machine.snapshot.library_variables;
    variables.insert(name.into(), Configured { value, file });
    assert_eq!(
        outcome(launch(&machine, "gpu=1 cpus=0", Daemon)),
        in_environment
    );
    in_environment
}

#[test]
fn unified_mode_and_a_ucx_without_verbs_are_told_nothing() {
    for settings in ["", "policy=gpu", "card_order=0 overwrite=1"] {
        let machine = machine(&four(), settings);
        for (name, value) in [
            ("UCX_UNIFIED_MODE", "y"),
            ("UCX_MODULES", "^ib"),
            ("UCX_MODULES", "cuda"),
        ] {
            assert_eq!(
                with_variable(&machine, name, value),
                ["-", "-"],
                "{settings}: {name}"
            );
        }
    }
    let got = with_variable(&machine(&four(), ""), "UCX_UNIFIED_MODE", "n");
    assert_eq!(got, ["b,a,c,d", "b,a,d,c"]);
}

#[test]
fn a_warning_is_silenced_only_if_it_cannot_be_about_the_users_settings() {
    for (own, invalid, unused, is_rated) in [
        ("", "n", "n", true),
        ("UCX_TLS=^tcp UCX_LOG_LEVEL=warn", "n", "n", true),
        ("UCX_TLS=rc,sm,smm", "-", "n", true),
        ("UCX_SHM_DEVICES=memmory", "-", "-", false),
        ("UCX_WARN_INVALID_CONFIG=y", "-", "n", true),
        // A UCX that opens no card would add the rating to this warning.
        ("UCX_TYPO=1", "n", "-", false),
        ("UCX_WARN_UNUSED_ENV_VARS=y", "n", "-", false),
        ("UCX_TYPO=1 UCX_WARN_UNUSED_ENV_VARS=n", "n", "-", true),
        ("UCX_IB_GID_INDEX=3", "n", "-", true),
        ("UCX_TYPO=1 UCX_TLS=rc,sm", "-", "-", true),
    ] {
        let got = launch(
            &machine(&four(), ""),
            &format!("gpu=0 cpus=0 {own}"),
            Daemon,
        );
        assert_eq!(values(&got, "UCX_WARN_INVALID_CONFIG"), invalid, "{own}");
        assert_eq!(values(&got, "UCX_WARN_UNUSED_ENV_VARS"), unused, "{own}");
        assert_eq!(ratings(&got[0]).is_some(), is_rated, "{own}");
    }
}

#[test]
fn a_bridge_is_listed_only_where_that_brings_no_warning_or_it_is_the_only_way_out() {
    let listed = |names: &[&str], rank: &str| {
        let mut machine = machine(CPU_NODE, "");
        let interface = |name: &&str| {
            let bridge = name.starts_with("br");
            let address = if *name == "lo" {
                "127.0.0.1/8"
            } else {
                "10.0.0.1/24"
            };
            let json =
                format!(r#"{{"name": "{name}", "addresses": ["{address}"], "bridge": {bridge}}}"#);
            serde_json::from_str(&json).unwrap()
        };
        machine.snapshot.interfaces = names.iter().map(interface).collect();
        values(&launch(&machine, rank, Daemon), UCX).replace("a:1,b:1,c:1,d:1,", "")
    };
    assert_eq!(listed(&["lo", "br0", "eth0"], ""), "eth0,br0,lo");
    assert_eq!(listed(&["lo", "br0", "eth0"], "UCX_TLS=rc,tcp"), "eth0,lo");
    assert_eq!(listed(&["lo", "br0"], "UCX_TLS=rc,tcp"), "br0,lo");
}

#[test]
fn the_users_rating_stays_and_chooses_among_all_rails() {
    let machine = machine(&four(), "overwrite=1");
    for name in [RATINGS, "UCX_PCI_BW"] {
        assert_eq!(with_variable(&machine, name, "a:1Gbps"), ["b,a,c,d", "-"]);
    }
    let hidden = launch(&machine, "cpus=0 | cpus=1", HiddenTask);
    assert_eq!(preferred(&hidden), "- | -");
}

#[test]
fn where_ucx_stays_on_its_subnet_every_rail_is_listed_and_none_is_rated() {
    let mut machine = machine(&four().replace("ib:", "roce:"), "");
    let snapshot = &mut machine.snapshot;
    for (index, card) in snapshot.node.cards.iter_mut().enumerate() {
        let address = format!("10.0.{}.1", index / 2);
        card.ports[0].gids = Vec::from_iter(Gid::parse(0, &format!("::ffff:{address}")));
        let interface = format!(r#"{{"name": "eth{index}", "addresses": ["{address}/24"]}}"#);
        snapshot
            .interfaces
            .push(serde_json::from_str(&interface).unwrap());
        for subnet in 0..2 {
            let route =
                format!(r#"{{"interface": "eth{index}", "destination": "10.0.{subnet}.0/24"}}"#);
            snapshot.routes.push(serde_json::from_str(&route).unwrap());
        }
    }
    for (name, value, ports, rated) in [
        (
            "UCX_IB_ROCE_REACHABILITY_MODE",
            "route",
            "b,a,c,d,eth",
            "b,a,d,c",
        ),
        (
            "UCX_IB_ROCE_REACHABILITY_MODE",
            "local_subnet",
            "b,a,c,d,eth",
            "-",
        ),
        ("UCX_IB_ROCE_LOCAL_SUBNET", "y", "b,a,c,d,eth", "-"),
    ] {
        let [list, preferred] = with_variable(&machine, name, value);
        assert!(
            list.starts_with(ports) && preferred == rated,
            "{value}: {list}; {preferred}"
        );
    }
}

#[test]
fn a_nested_launch_rates_afresh() {
    let machine = machine(&four(), "");
    let outer = inherited(&launch(&machine, "gpu=0 cpus=0", Task)[0].changes);
    let inner = |rank| launch(&machine, &format!("{rank} {outer}"), Daemon);
    assert_eq!(preferred(&inner("gpu=3 cpus=3")), "d,c,b,a");
    assert!(
        inner("gpu=0,1,2,3")[0]
            .changes
            .unset
            .contains(&RATINGS.into())
    );
}

/// UCX's own figures follow from `uct_ib_iface_query` and `ucs_topo_get_pci_bw`, in its Mbps of 2^20 bits.
#[test]
fn a_rating_is_just_under_what_ucx_makes_of_the_card() {
    let rated = |cards: &str, rate_mbps, pci_mbps| {
        let mut machine = machine(&format!("socket[ cores:2 host[ {cards} ] ]"), "");
        for card in &mut machine.snapshot.node.cards {
            (card.ports[0].rate_mbps, card.pci_mbps) = (rate_mbps, pci_mbps);
        }
        let got = launch(&machine, "|", Daemon);
        assert!(values(&got[..1], UCX).contains(','));
        ratings(&got[0]).map(|it| (it[0].1, it[1].1))
    };
    let (gen3_x16, gen5_x16) = (Some(126_030), Some(504_123));
    for (cards, rate_mbps, pci_mbps, by_ucx) in [
        ("ib:a ib:b", Some(400_000), gen5_x16, 365_000),
        ("ib:a ib:b", Some(100_000), None, 94_100),
        ("ib:a ib:b", Some(200_000), gen3_x16, 107_500),
        ("ib:a ib:b", None, gen3_x16, 107_500),
        ("roce:a roce:b", Some(100_000), gen3_x16, 87_500),
        ("roce:bond0 roce:bond1", Some(400_000), gen5_x16, 350_000),
    ] {
        let (own, second) = rated(cards, rate_mbps, pci_mbps).unwrap();
        assert!((by_ucx * 94 / 100..by_ucx).contains(&own), "{cards}: {own}");
        assert!(second > own * 99 / 100, "{cards}: {second}");
    }
    assert_eq!(rated("ib:a ib:b", None, None), None);
    assert_eq!(
        rated("roce:bond0 roce:bond1", Some(200_000), gen3_x16),
        None
    );
}

/// The cards that UCX 1.22 sends a message of host memory by, if it may use `count` of them.
fn used(node: &Node, cpus: &CpuSet, got: Option<&Got>, count: usize) -> Vec<usize> {
    let list = got.map(|got| got.changes.get(UCX).unwrap());
    let ratings = got.and_then(ratings).unwrap_or_default();
    let is_listed = |&port: &PortId| list.is_none_or(|it| it.contains(&node.port_name(port)));
    let ports = node.port_ids().filter(|&port| node.is_live(port));
    let mut cards: Vec<_> = ports.filter(is_listed).map(|port| port.card).collect();
    cards.sort_by_key(|&card| {
        let card = &node.cards[card];
        let rating = ratings.iter().find(|it| it.0 == card.name).map(|it| it.1);
        let near = card.location.nearness_to_cpus(cpus);
        // Latency decides for small messages, and bandwidth for large ones.
        Reverse((Some(near).filter(|_| count == 1), rating, near))
    });
    cards.truncate(count);
    cards
}

#[test]
fn no_card_carries_more_than_the_busiest_would_without_nearnic() {
    let models = [
        four(),
        ONE_SOCKET.into(),
        TWO_SWITCHES.into(),
        CPU_NODE.into(),
    ];
    let rank = (0..4_usize, 0..4_usize, any::<bool>());
    let job = (
        select(models.to_vec()),
        0..8_usize,
        any::<bool>(),
        vec(rank, 1..6),
    );
    let check =
        |(model, dead, is_bound, ranks): (String, usize, bool, Vec<(usize, usize, bool)>)| {
            let card = format!("ib:{}", char::from(b'a' + dead as u8));
            let machine = machine(&model.replace(&card, &format!("{card},down")), "");
            let node = &machine.snapshot.node;
            let cpus = |core: usize| match is_bound {
                true => node.cores[core * node.cores.len() / 4].clone(),
                false => node.cpus.clone(),
            };
            let words = ranks
                .iter()
                .map(|it| format!("gpu={} cpus={}", it.0, cpus(it.1)));
            let got = launch(&machine, &joined(words, "|"), Daemon);
            for count in [1, 2] {
                let busiest = |has_nearnic: bool| {
                    let mut loads = [0; 4];
                    for (rank, got) in ranks.iter().zip(&got).filter(|(rank, _)| rank.2) {
                        let cards = used(node, &cpus(rank.1), has_nearnic.then_some(got), count);
                        cards
                            .iter()
                            .for_each(|&card| loads[card] += 2 / cards.len());
                    }
                    loads.into_iter().max()
                };
                prop_assert!(
                    busiest(true) <= busiest(false),
                    "{count}: {}",
                    preferred(&got)
                );
            }
            Ok(())
        };
    runner(300).run(&job, check).unwrap();
}

#[test]
fn gpu_initiated_devices_stay_under_the_ranks_own_ordinals() {
    let model = pairs(["gpu"; 4]);
    let table = [
        ("", "gpu=2", "c,a,b,d,cuda0-c"),
        // A worker that is narrowed to one of its GPUs later calls that one cuda0.
        ("", "gpu=0,3", "a,d,b,c,cuda0-a,cuda1-d,cuda0-d"),
        (
            "assign=gpus",
            "|",
            "a,b,c,d,cuda0-a,cuda1-b,cuda0-b | c,d,a,b,cuda0-c,cuda1-d,cuda0-d",
        ),
        ("", "gpu= cpus=0", "a,b,c,d"),
        // They could not be used, and most builds would warn of them.
        ("", "gpu=2 UCX_TLS=rc,sm", "c,a,b,d"),
        ("", "gpu=2 UCX_TLS=rc,rc_gda", "c,a,b,d,cuda0-c"),
    ];
    rails(&model, Daemon, &table);
}

#[test]
fn interfaces_stay_however_many_cards_there_are() {
    let listed = |model: &str, interfaces: usize| {
        let mut machine = machine(model, "");
        let interface = |index| {
            let json = format!(r#"{{"name": "eth{index}", "addresses": ["10.0.{index}.1/24"]}}"#);
            serde_json::from_str(&json).unwrap()
        };
        machine.snapshot.interfaces = (0..interfaces).map(interface).collect();
        values(&launch(&machine, "", Daemon), UCX)
    };
    assert_eq!(listed(CPU_NODE, 2), "a:1,b:1,c:1,d:1,eth0,eth1");
    assert_eq!(listed(CPU_NODE, 100).split(',').count(), 64);
    let cards: Vec<_> = (0..76).map(|index| format!("ib:c{index}")).collect();
    let many = listed(&format!("socket[ cores:2 host[ {} ] ]", cards.join(" ")), 1);
    assert!(
        many.ends_with(":1,eth0") && many.split(',').count() == 64,
        "{many}"
    );
}

#[test]
fn ucx_is_left_alone_without_an_rdma_transport() {
    for (transports, expected) in [
        ("tcp,sm", "-"),
        ("^ib", "-"),
        ("^rc,ud,dc", "-"),
        ("", "-"),
        ("sm,RC_X", "a:1,b:1,c:1,d:1"),
        ("^tcp", "a:1,b:1,c:1,d:1"),
        ("^rc", "a:1,b:1,c:1,d:1"),
        ("all", "a:1,b:1,c:1,d:1"),
    ] {
        let mut machine = machine(&four(), "overwrite=1");
        let got = launch(&machine, &format!("gpu=0 UCX_TLS={transports}"), Daemon);
        assert_eq!(values(&got, UCX), expected, "{transports}");
        let (value, file) = (Some(transports.into()), "ucx.conf".into());
        let variables = &mut machine.snapshot.library_variables;
        variables.insert("UCX_TLS".into(), Configured { value, file });
        assert_eq!(values(&launch(&machine, "gpu=0", Daemon), UCX), expected);
    }
}

#[test]
fn ranks_that_reach_each_other_through_the_cards_are_not_steered() {
    let (steered, left_alone) = (["b,a,c,d", "b,a,d,c"], ["b,a,c,d", "-"]);
    for (transports, expected) in [
        ("rc", left_alone),
        ("rc,mm,self", left_alone),
        ("^cma", left_alone),
        ("^sm", left_alone),
        ("rc,CMA", steered),
        ("rc,shm", steered),
        ("^knem,xpmem", steered),
    ] {
        let got = with_variable(&machine(&four(), ""), "UCX_TLS", transports);
        assert_eq!(got, expected, "{transports}");
    }
}
