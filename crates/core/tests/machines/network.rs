//! Interfaces, subnets and routes, from the real kernel in a network namespace of the test's own.

use crate::bench::{Bench, Probed, is_alone};
use crate::families::{CX6, card, two_cards};
use crate::model::{ETH, Gids, IB, Machine};
use nearnic_core::node::Interface;
use nearnic_core::plan::plan;
use nearnic_core::request::Request;
use std::process::Command;

const NAMESPACE: &[&str] = &["unshare", "--map-root-user", "--net", "--mount"];

fn run(script: &str) {
    let script = format!("PATH=$PATH:/usr/sbin:/sbin\n{script}");
    let status = Command::new("sh").args(["-ec", &script]).status().unwrap();
    assert!(status.success(), "{script}");
}

/// Makes a running interface with an address. The kernel takes a moment to call it running.
fn interface(name: &str, address: &str) {
    run(&format!(
        "ip link add name {name} type veth peer name {name}peer
         ip link set dev {name} up
         ip link set dev {name}peer up
         ip address add {address} dev {name}
         until ip link show dev {name} | grep -q 'state UP'; do sleep 0.05; done"
    ));
}

/// Gives the cards `r0` and `r1` an interface each, and its address as their GID.
fn rails(addresses: [&str; 2]) -> Bench {
    addressed(&two_cards(ETH), addresses)
}

fn addressed(machine: &Machine, addresses: [&str; 2]) -> Bench {
    let bench = Bench::new(machine);
    for (n, address) in addresses.into_iter().enumerate() {
        interface(&format!("rail{n}"), address);
        let address = address.split('/').next().unwrap();
        let mapping = if address.contains('.') { "::ffff:" } else { "" };
        for file in ["gids/2", "gids/3"] {
            bench
                .tree
                .port(&format!("r{n}"), file, format!("{mapping}{address}"));
        }
    }
    bench
}

/// Returns whether the rails are on one subnet, and whether they reach each other.
fn reach(bench: &Bench) -> (bool, bool) {
    let rails = bench.look("").rails;
    (rails.on_one_ip_subnet(), rails.reach_each_other())
}

#[test]
fn tcp_gets_the_running_interfaces_that_have_an_address() {
    if !is_alone(NAMESPACE) {
        return;
    }
    for (name, address) in [
        ("west", "10.0.0.1/24"),
        ("six", "fd00::1/64"),
        ("local", "169.254.0.1/16"),
        ("off", "10.2.0.1/24"),
    ] {
        interface(name, address);
    }
    run("mount -t sysfs sysfs /sys
         ip link set dev lo up
         ip link set dev off down
         ip address add 10.9.0.1/24 dev west label west:1
         ip link add name br0 type bridge
         ip link set dev westpeer master br0
         ip link set dev br0 up
         ip address add 10.3.0.1/24 dev br0
         until ip link show dev br0 | grep -q 'state UP'; do sleep 0.05; done");
    let snapshot = Bench::new(&two_cards(ETH)).look("").snapshot;
    assert_eq!(
        Vec::from_iter(snapshot.tcp_interfaces()),
        ["six", "west", "br0", "lo"]
    );
}

#[test]
fn rails_on_two_subnets_reach_each_other_only_by_routes_that_ucx_takes() {
    if !is_alone(NAMESPACE) {
        return;
    }
    let bench = rails(["10.1.0.5/24", "10.1.1.5/24"]);
    assert_eq!(reach(&bench), (false, false));
    let doubts = bench.look("").doubts();
    assert_eq!(doubts[0].lines.last().unwrap(), r#"subnet = "10.1.0.0/24""#);
    run("ip route add default via 10.1.0.1 dev rail0");
    assert_eq!(reach(&bench), (false, false));
    run("ip route add 10.1.0.0/16 via 10.1.1.1 dev rail1 table 101");
    assert_eq!(reach(&bench), (false, false));
    assert_eq!(bench.look("").doubts(), []);
    run("ip route add 10.1.0.0/24 via 10.1.1.1 dev rail1 table 101");
    assert_eq!(reach(&bench), (false, false));
    run(
        "ip route add 10.1.1.0/24 table 100 nexthop via 10.1.0.1 dev rail0 nexthop via 10.1.0.2 dev rail0",
    );
    assert_eq!(reach(&bench), (false, true));
    run("ip route flush table 100");
    bench.tree.port("r1", "state", "1: DOWN");
    assert_eq!(reach(&bench), (true, true));
}

#[test]
fn ipv6_rails_are_judged_alike() {
    if !is_alone(NAMESPACE) {
        return;
    }
    let bench = rails(["fd00:0:0:1::5/64", "fd00:0:0:2::5/64"]);
    assert_eq!(reach(&bench), (false, false));
    run("ip route add fd00:0:0:2::/64 dev rail0; ip route add fd00:0:0:1::/64 dev rail1");
    assert_eq!(reach(&bench), (false, true));
}

#[test]
fn the_subnet_is_the_interfaces_and_the_setting_takes_it() {
    if !is_alone(NAMESPACE) {
        return;
    }
    let unknown = Bench::new(&two_cards(ETH));
    let probed = unknown.look("");
    assert_eq!(
        (probed.snapshot.subnet(probed.port("r0")), reach(&unknown)),
        (None, (true, true))
    );

    let bench = rails(["10.1.0.5/23", "10.1.1.5/23"]);
    let probed = bench.look("");
    assert_eq!(
        probed
            .snapshot
            .subnet(probed.port("r1"))
            .unwrap()
            .to_string(),
        "10.1.0.0/23"
    );
    assert_eq!(reach(&bench), (true, true));
    for (subnet, live) in [
        ("10.1.1.0/24", "r1"),
        ("10.1.0.0/23", "r0 r1"),
        ("::ffff:10.1.0.99", "r0 r1"),
        ("0:0:0:0", "r0 r1"),
        ("10.2.0.0/16", ""),
    ] {
        assert_eq!(
            bench.look(&format!("subnet={subnet}")).live(),
            live,
            "{subnet}"
        );
    }
}

#[test]
fn a_clouds_front_end_is_no_rail_and_is_never_advised() {
    if !is_alone(NAMESPACE) {
        return;
    }
    let uncabled = card(0, 1, "twin", ETH, CX6).with(|twin| {
        (twin.at.2, twin.ports, twin.gids) = (1, vec![false], Gids::LinkLocal);
    });
    let mut cloud = two_cards(ETH).changed("r0", |front| (front.id, front.rate) = (CX6, 200));
    cloud.roots[0].1.push(uncabled);
    let bench = addressed(&cloud, ["10.0.65.0/23", "10.0.145.0/23"]);
    assert_eq!(bench.look("").live(), "r0 r1");
    run("ip route add default via 10.0.64.1 dev rail0");
    let probed = bench.look("");
    assert_eq!(probed.rails.all(), [probed.port("r1")]);
    assert_eq!(
        probed.reason("r0"),
        "on the default route's card (front end)"
    );
    let doubts = probed.doubts();
    let advice = doubts.iter().map(|doubt| doubt.lines.last().unwrap());
    assert_eq!(Vec::from_iter(advice), [r#"devices = "r1""#]);
    assert_eq!(bench.look("devices=r0").live(), "r0");

    for (rate, live) in [("400", "r1"), ("800", "r0 r1")] {
        bench.tree.port("r0", "rate", rate);
        assert_eq!(bench.look("").live(), live, "at {rate} Gb/s");
    }
    bench.tree.port("r0", "rate", "200");
    run("ip route add default via 10.0.64.1 dev rail0 table 1001");
    assert_eq!(bench.look("").live(), "r0 r1");

    run("ip route flush table 1001; ip link set dev rail1 down");
    bench.tree.port("r1", "state", "1: DOWN");
    assert_eq!(bench.look("").live(), "");
}

#[test]
fn a_rail_like_the_others_may_have_the_default_route() {
    if !is_alone(NAMESPACE) {
        return;
    }
    let bench = rails(["10.0.65.0/23", "10.0.145.0/23"]);
    run("ip route add default via 10.0.64.1 dev rail0");
    let probed = bench.look("");
    assert_eq!(probed.live(), "r0 r1");
    let advice = probed.doubts()[0].lines.pop().unwrap();
    assert_eq!(advice, r#"subnet = "10.0.144.0/23""#);
    run("ip route add default via 10.0.64.1 dev rail0 table 101
         ip route add default via 10.0.144.1 dev rail1 table 102");
    assert_eq!(bench.look("").live(), "r0 r1");
}

/// Returns the list that NCCL gets.
fn node_wide(probed: &Probed) -> String {
    let plan = plan(&probed.snapshot, &probed.settings, &Request::default());
    plan.node().port_list(&plan.node_ports).replace(":1", "")
}

/// Two rails, and a card `slow` that is none.
fn with_slow_card(class: u16) -> Machine {
    let slow = card(0, 9, "slow", class, CX6).with(|slow| slow.rate = 100);
    two_cards(class).plus(0, vec![slow])
}

#[test]
fn nccl_keeps_a_card_that_is_known_to_reach_the_rails() {
    if !is_alone(NAMESPACE) {
        return;
    }
    let bench = addressed(&with_slow_card(ETH), ["10.1.0.5/24", "10.1.0.6/24"]);
    let address_slow_card = |address: &str| {
        run(&format!(
            "ip address flush dev storage; ip address add {address}/24 dev storage"
        ));
        for file in ["gids/2", "gids/3"] {
            bench.tree.port("slow", file, format!("::ffff:{address}"));
        }
    };
    let list = |settings| node_wide(&bench.look(settings));
    assert_eq!(list(""), "r0,r1", "without an address");
    interface("storage", "10.1.0.7/24");
    address_slow_card("10.1.0.7");
    assert_eq!(list(""), "r0,r1,slow", "on the rails' subnet");
    assert_eq!(bench.look("").live(), "r0 r1");
    for settings in ["devices=^slow", "devices=r*"] {
        assert_eq!(list(settings), "r0,r1", "{settings}");
    }

    address_slow_card("10.9.0.7");
    run("ip route add default via 10.9.0.1 dev storage table 100
         ip route add default via 10.1.0.1 dev rail0 table 101
         ip route add default via 10.1.0.1 dev rail1 table 102 onlink");
    assert_eq!(list(""), "r0,r1", "with only default routes");
    run("ip route add 10.1.0.0/16 via 10.9.0.1 dev storage
         ip route add 10.9.0.0/24 via 10.1.0.1 dev rail0 table 101");
    assert_eq!(list(""), "r0,r1", "with no way back from one rail");
    run("ip route add 10.9.0.0/24 via 10.1.0.1 dev rail1 table 102 onlink");
    assert_eq!(list(""), "r0,r1,slow", "with routes both ways");
    bench.tree.port("slow", "state", "1: DOWN");
    assert_eq!(list(""), "r0,r1", "with its link down");
}

#[test]
fn on_infiniband_only_a_shared_ipoib_subnet_shows_that() {
    let probed = Bench::new(&with_slow_card(IB)).look("");
    assert_eq!(node_wide(&probed), "r0,r1");
    for (address, expected) in [("10.1.0.7", "r0,r1,slow"), ("10.9.0.7", "r0,r1")] {
        let mut snapshot = probed.snapshot.clone();
        for (card, address) in [("r0", "10.1.0.5"), ("slow", address)] {
            let name = format!("ib_{card}");
            snapshot.node.cards[probed.port(card).card]
                .aliases
                .push(name.clone());
            let address = nearnic_core::node::IpNetwork::parse(&format!("{address}/24"));
            snapshot.interfaces.push(Interface {
                name,
                addresses: Vec::from_iter(address),
                ..Interface::default()
            });
        }
        let addressed = Probed::of(snapshot, probed.settings.clone());
        assert_eq!(node_wide(&addressed), expected, "{address}");
    }
}
