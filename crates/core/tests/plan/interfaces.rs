//! IP interfaces: which lead nowhere, and what each library is then told.

use nearnic_core::interfaces::{DeadEnd, Interfaces, Verdict};
use nearnic_core::inventory::{Addresses, job_subnets};
use nearnic_core::node::{Device, Interface, IpNetwork, Routes};
use nearnic_core::plan::plan;
use nearnic_core::render::render;
use nearnic_core::request::{Environment, Rank, Ranks, Request};
use nearnic_core::settings::{Layer, Layers, Settings, first_and_last_host};
use nearnic_core::snapshot::{JobSubnets, Reach, Snapshot};
use nearnic_core::vars::Vars;

const MAIN: &str = "eth0 10.1.0.7/24 default";
const DOCKER: &str = "docker0 172.17.0.1/16 guests";

/// Reads a name, then addresses, a speed in Mb/s, and words for the device and the routes.
fn interface(line: &str) -> Interface {
    let mut words = line.split(' ');
    let mut interface = Interface {
        name: words.next().unwrap().into(),
        ..Interface::default()
    };
    for word in words {
        match (word, IpNetwork::parse(word)) {
            (_, Some(own)) if own.is_link_local() => interface.link_local.push(own),
            (_, Some(own)) => interface.addresses.push(own),
            ("default", _) => interface.routes = Routes::Default,
            ("routed", _) => interface.routes = Routes::OtherSubnets,
            ("unplugged", _) => interface.lacks_carrier = true,
            ("guests", _) => (interface.device, interface.bridge) = (Device::GuestBridge, true),
            ("usb", _) => interface.device = Device::Usb,
            ("veth", _) => interface.device = Device::Veth,
            ("tunnel", _) => interface.device = Device::Tunnel,
            ("closed", _) => interface.device = Device::Closed,
            (speed, _) => interface.speed_mbps = Some(speed.parse().unwrap()),
        }
    }
    interface
}

/// A node of a larger job, whose first interface has its name and leads to the other hosts.
fn node(lines: &[&str]) -> Snapshot {
    let mut interfaces: Vec<_> = lines.iter().map(|line| interface(line)).collect();
    let own = interfaces[0].main_addresses()[0].address;
    interfaces.push(interface("lo 127.0.0.1/8"));
    Snapshot {
        interfaces,
        reach: Some(Reach {
            spans_nodes: true,
            name_address: Some(own),
            sources: vec![own],
            knows_open_mpi: true,
            ..Reach::default()
        }),
        ..Snapshot::default()
    }
}

fn reach(snapshot: &mut Snapshot) -> &mut Reach {
    snapshot.reach.as_mut().unwrap()
}

fn settings(vars: &Vars) -> Result<Settings, String> {
    let layers = Layers {
        job: Layer::from_vars(vars, true),
        ..Layers::default()
    };
    layers.resolve().map_err(|error| error.to_string())
}

/// The libraries' variables that a rank gets, without the long start of Open MPI's and its default list.
fn written(snapshot: &Snapshot, environment: &[&str]) -> String {
    let vars = Vars::from_entries(environment);
    let request = Request {
        ranks: Ranks::All(vec![Rank::default()]),
        environment: Environment::Shared(vars.clone()),
        ..Request::default()
    };
    let mut set = render(&plan(snapshot, &settings(&vars).unwrap(), &request), 0).set;
    set.retain(|(name, _)| !name.starts_with("NEARNIC_") && !name.starts_with("UCX_WARN_"));
    let entries = set.iter().map(|(name, value)| format!("{name}={value}"));
    Vec::from_iter(entries)
        .join(" ")
        .replace("OMPI_MCA_btl_tcp_", "")
        .replace("127.0.0.1/8,sppp,", "")
}

fn verdict(snapshot: &Snapshot, name: &str) -> Verdict {
    Interfaces::judge(snapshot, &Settings::default())
        .verdict(name)
        .unwrap()
}

#[test]
fn each_dead_end_has_its_reason() {
    for (line, why) in [
        ("x 172.17.0.1/16 guests", DeadEnd::Guests),
        ("x 10.2.0.7/24 unplugged", DeadEnd::NoCarrier),
        ("x 10.96.0.1/24 closed routed", DeadEnd::Closed),
        ("x 10.244.1.1/32", DeadEnd::NoRoute),
        ("x 169.254.3.1/16 usb", DeadEnd::Bmc),
        ("x 16.1.15.2/30 usb", DeadEnd::Bmc),
        ("x 169.254.3.1/24 veth", DeadEnd::LinkLocal),
        ("x fe80::1/64 veth routed", DeadEnd::LinkLocal),
        ("x 100.64.0.7/32 tunnel routed", DeadEnd::Tunnel),
    ] {
        assert_eq!(
            verdict(&node(&[MAIN, line]), "x"),
            Verdict::DeadEnd(why),
            "{line}"
        );
    }
}

#[test]
fn what_only_looks_like_a_dead_end_is_kept() {
    for line in [
        // Two DGX Sparks on one cable, a cloud's second card, a rail of its own, and a USB card.
        "x 169.254.12.7/16",
        "x 10.2.0.7/32 routed",
        "x 10.2.0.6/31",
        "x 10.2.0.7/24 usb",
        "x 10.2.0.7/24 guests",
        "x 10.2.0.7/24 veth",
        "docker0 10.2.0.7/24",
    ] {
        let name = line.split(' ').next().unwrap();
        assert_eq!(
            verdict(&node(&[MAIN, line]), name),
            Verdict::MayReach,
            "{line}"
        );
    }
    for first in [
        "x 10.9.0.7/32 closed",
        "x 172.17.0.1/16 guests",
        "x 10.8.0.2/24 tunnel",
    ] {
        assert_eq!(
            verdict(&node(&[first, MAIN]), "x"),
            Verdict::LeadsToHosts,
            "{first}"
        );
    }
}

#[test]
fn only_a_library_that_would_be_trapped_is_told() {
    let second = "eth1 10.2.0.7/24";
    assert_eq!(written(&node(&[MAIN, second]), &[]), "");
    let idle_docker = "docker0 172.17.0.1/16 unplugged";
    assert_eq!(
        written(&node(&[MAIN, second, idle_docker]), &[]),
        "if_exclude=docker0"
    );
    // NCCL takes only ib0 where there is one, and libfabric only the fastest.
    let bmc = "usb0 169.254.3.1/24 usb 10";
    assert_eq!(
        written(&node(&[MAIN, "ib0 10.3.0.7/24 100000", bmc]), &[]),
        "if_exclude=usb0"
    );
    assert_eq!(
        written(&node(&[MAIN, second, "cni 10.244.1.1/32 10000"]), &[]),
        "if_exclude=cni UCX_NET_DEVICES=eth0,eth1,lo NCCL_SOCKET_IFNAME==eth0,eth1 FI_TCP_IFACE=eth0"
    );
}

#[test]
fn nothing_is_written_without_other_nodes_or_a_way_out() {
    let mut snapshot = node(&[MAIN, DOCKER]);
    assert_ne!(written(&snapshot, &[]), "");
    reach(&mut snapshot).spans_nodes = false;
    assert_eq!(written(&snapshot, &[]), "");
    let mut closed_in = node(&[DOCKER]);
    (
        reach(&mut closed_in).sources,
        reach(&mut closed_in).name_address,
    ) = (Vec::new(), None);
    assert_eq!(written(&closed_in, &[]), "");
}

#[test]
fn gloo_is_told_only_where_the_name_is_known_to_lead_nowhere() {
    let mut snapshot = node(&["eth1 10.2.0.7/24", MAIN]);
    reach(&mut snapshot).name_address = None;
    assert_eq!(written(&snapshot, &[]), "");
    reach(&mut snapshot).name_address = "127.0.1.1".parse().ok();
    assert_eq!(written(&snapshot, &[]), "GLOO_SOCKET_IFNAME=eth1");
    reach(&mut snapshot).sources.clear();
    assert_eq!(written(&snapshot, &[]), "GLOO_SOCKET_IFNAME=eth0");
}

#[test]
fn open_mpi_gets_no_list_that_it_would_refuse() {
    let mut snapshot = node(&[MAIN, "docker0 172.17.0.1/16 unplugged", "eth1 fd00::7/64"]);
    assert_eq!(written(&snapshot, &[]), "if_exclude=docker0");
    let lookalikes = node(&[MAIN, "eth1 10.2.0.7/24 unplugged", "eth10 10.3.0.7/24"]);
    assert_eq!(written(&lookalikes, &[]), "if_include=eth0,eth10");
    let own_list = "OMPI_MCA_btl_tcp_if_include=docker0";
    assert_eq!(written(&snapshot, &[own_list]), "");
    assert_eq!(
        written(&snapshot, &[own_list, "NEARNIC_OVERWRITE=1"]),
        "if_include=eth0"
    );
    for own in [
        "OMPI_MCA_btl_tcp_if_exclude=lo",
        "OMPI_MCA_mca_base_envar_file_prefix=my.conf",
    ] {
        assert_eq!(
            written(&snapshot, &[own, "NEARNIC_OVERWRITE=1"]),
            "",
            "{own}"
        );
    }
    reach(&mut snapshot).knows_open_mpi = false;
    assert_eq!(written(&snapshot, &[]), "");
}

#[test]
fn ucx_loses_no_card_to_a_list_of_interfaces() {
    let mut snapshot = node(&[MAIN, "cni 10.244.1.1/32"]);
    let only_ucx = "NEARNIC_LIBRARIES=ucx";
    reach(&mut snapshot).has_rdma_devices = true;
    assert_eq!(written(&snapshot, &[only_ucx]), "");
    assert_eq!(
        written(&snapshot, &[only_ucx, "UCX_TLS=tcp,sm"]),
        "UCX_NET_DEVICES=eth0,lo"
    );
    assert_eq!(written(&snapshot, &[only_ucx, "UCX_TLS=sm"]), "");
    assert_eq!(
        written(&snapshot, &[only_ucx, "UCX_TLS=tcp", "UCX_UNIFIED_MODE=y"]),
        ""
    );
}

#[test]
fn the_setting_gives_every_library_one_answer() {
    let snapshot = node(&[
        MAIN,
        "eth1 10.2.0.7/24 1000",
        "eth2 10.3.0.7/24 25000",
        DOCKER,
    ]);
    assert_eq!(
        written(&snapshot, &["NEARNIC_INTERFACES=10.2.0.0/16"]),
        "if_exclude=eth0,eth2,docker0 UCX_NET_DEVICES=eth1,lo NCCL_SOCKET_IFNAME==eth1 GLOO_SOCKET_IFNAME=eth1 FI_TCP_IFACE=eth1"
    );
    for (list, expected) in [
        ("eth1, eth2", "eth1,eth2"),
        ("ETH[1-2]", "eth2,eth1"),
        ("=docker0", "docker0"),
        ("^eth1", "eth0,eth2"),
        ("ib0,eth1", "eth1"),
        ("ib0", "eth0,eth2,eth1"),
        ("auto", "eth0,eth2,eth1"),
    ] {
        let setting = format!("NEARNIC_INTERFACES={list}");
        let environment = [
            &setting,
            "NEARNIC_LIBRARIES=none",
            "NEARNIC_ENV=X={interfaces}",
        ];
        assert_eq!(
            written(&snapshot, &environment),
            format!("X={expected}"),
            "{list}"
        );
    }
}

#[test]
fn a_mistyped_subnet_is_refused() {
    for list in ["10.1.0.0/33", "10.1.*", "10.1.0/24", "^", "eth[0-"] {
        let error =
            settings(&Vars::from_entries(&[format!("NEARNIC_INTERFACES={list}")])).unwrap_err();
        assert!(error.contains("such as ib0"), "{error}");
    }
}

/// What the head makes of nodes that each have these interfaces and neighbours.
fn compared(nodes: &[(&[&str], &[&str])], are_all: bool) -> JobSubnets {
    let record = |(lines, neighbours): &(&[&str], &[&str])| {
        let neighbours = neighbours.iter().map(|text| text.parse().unwrap());
        Addresses::decode(&Addresses::new(&node(lines), neighbours.collect()).encode()).unwrap()
    };
    let records: Vec<_> = nodes.iter().map(record).collect();
    let subnets = job_subnets(&Vec::from_iter(&records), are_all);
    JobSubnets::from_variable(&subnets.to_variable()).unwrap()
}

#[test]
fn the_nodes_records_show_what_no_node_can_alone() {
    let one = [
        "eth0 10.1.0.7/24",
        "nat 10.0.2.15/24 default",
        "stor 10.5.7.1/24",
        "rail 10.6.7.1/24 routed",
    ];
    let other = [
        "eth0 10.1.0.8/24",
        "nat 10.0.2.15/24 default",
        "stor 10.5.8.1/24",
    ];
    let mut snapshot = node(&one);
    reach(&mut snapshot).subnets = compared(&[(&one, &[]), (&other, &[])], true);
    assert_eq!(
        verdict(&snapshot, "nat"),
        Verdict::DeadEnd(DeadEnd::Duplicate)
    );
    assert_eq!(verdict(&snapshot, "stor"), Verdict::DeadEnd(DeadEnd::Alone));
    assert_eq!(verdict(&snapshot, "rail"), Verdict::MayReach);
    let bridged = ["eth0 10.1.0.7/24", "br1 10.7.0.1/24 guests"];
    let mut on_bridge = node(&bridged);
    reach(&mut on_bridge).subnets =
        compared(&[(&bridged, &[]), (&["eth1 10.7.0.2/24"], &[])], true);
    assert_eq!(verdict(&on_bridge, "br1"), Verdict::MayReach);
    // A node that sent no record may be on that subnet.
    reach(&mut snapshot).subnets = compared(&[(&one, &[]), (&other, &[])], false);
    assert_eq!(
        verdict(&snapshot, "nat"),
        Verdict::DeadEnd(DeadEnd::Duplicate)
    );
    assert_eq!(verdict(&snapshot, "stor"), Verdict::MayReach);
}

#[test]
fn gloo_takes_a_faster_network_only_where_it_joins_all_nodes() {
    let a = ["eth0 10.1.0.1/24 1000", "eth1 10.2.0.1/24 10000"];
    let b = ["eth0 10.1.0.2/24 1000", "eth1 10.2.0.2/24 10000"];
    let c = ["eth0 10.1.0.3/24 1000", "eth1 10.2.0.3/24 10000"];
    let slow_c = ["eth0 10.1.0.3/24 1000", "eth1 10.2.0.3/24 1000"];
    let gloo = |last: (&[&str], &[&str])| {
        let mut snapshot = node(&a);
        reach(&mut snapshot).subnets = compared(&[(&a, &["10.2.0.2"]), (&b, &[]), last], true);
        written(&snapshot, &[])
    };
    assert_eq!(gloo((&c, &["10.2.0.2"])), "GLOO_SOCKET_IFNAME=eth1");
    assert_eq!(gloo((&c, &["10.1.0.2", "10.2.0.99"])), "");
    assert_eq!(gloo((&c[..1], &[])), "");
    assert_eq!(gloo((&slow_c, &["10.2.0.2"])), "");
}

#[test]
fn a_list_of_hosts_is_never_expanded() {
    for (list, ends) in [
        ("n1", "n1 n1"),
        ("n[0001-9999]", "n0001 n9999"),
        ("a[01-04,09],b-[1-2]x[3,5].net", "a01 b-2x5.net"),
        ("", ""),
    ] {
        assert_eq!(first_and_last_host(list).join(" "), ends);
    }
}
