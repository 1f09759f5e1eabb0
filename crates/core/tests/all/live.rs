//! Live state from generated sysfs trees, and NCCL's topology file.

use crate::rig::*;
use nearnic_core::node::nccl_layout::NcclLayout;
use nearnic_core::node::{Node, RoceVersion};
use nearnic_core::vars::Vars;
use nearnic_os::probe::Whose::{Daemon, Task};
use nearnic_os::probe::process::is_root;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

/// Cards at 01:00.0 and 02:00.0.
const TWO_CARDS: &str = "socket[ cores:2 host[ ib:a ib:b ] ]";

/// A root with `sys`, and perhaps `dev` and `proc`.
struct Tree(tempfile::TempDir);

impl Tree {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, path: &str) -> PathBuf {
        let path = self.0.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn put(&self, path: &str, text: &str) -> &Self {
        std::fs::write(self.path(path), format!("{text}\n")).unwrap();
        self
    }

    fn function(&self, address: &str, id: &str) -> &Self {
        for (file, value) in ["vendor", "device", "class"].iter().zip(id.split(':')) {
            self.put(
                &format!("sys/bus/pci/devices/{address}/{file}"),
                &format!("0x{value}"),
            );
        }
        self
    }

    fn card(&self, name: &str, address: &str, state: &str, rate: &str, link: &str) -> &Self {
        self.function(address, "15b3:101b:020700");
        symlink(
            format!("../../../bus/pci/devices/{address}"),
            self.path(&format!("sys/class/infiniband/{name}/device")),
        )
        .unwrap();
        self.port(name, "state", state)
            .port(name, "rate", rate)
            .port(name, "link_layer", link)
    }

    fn up(&self, name: &str, address: &str) -> &Self {
        self.card(
            name,
            address,
            "4: ACTIVE",
            "200 Gb/sec (4X HDR)",
            "InfiniBand",
        )
    }

    fn port(&self, card: &str, file: &str, text: &str) -> &Self {
        self.put(&format!("sys/class/infiniband/{card}/ports/1/{file}"), text)
    }

    fn setting(&self) -> String {
        format!("sysfs_root={}", self.path("sys").display())
    }

    fn node(&self, model: &str) -> Node {
        let machine = machine(model, &self.setting());
        machine.read(&Vars::default(), Daemon).unwrap().0.node
    }

    fn verdicts(&self, model: &str) -> String {
        verdicts(&self.node(model), "")
    }
}

#[test]
fn each_job_sees_the_links_as_they_are() {
    let tree = Tree::new();
    let machine = machine(
        &TWO_CARDS.replace("ib:a", "ib:a,down"),
        &tree
            .up("a", "0000:01:00.0")
            .up("b", "0000:02:00.0")
            .setting(),
    );
    assert_eq!(
        values(&launch(&machine, "|", Daemon), "NEARNIC_PORTS"),
        "a:1 | b:1"
    );
    tree.port("b", "state", "2: INIT");
    assert_eq!(
        values(&launch(&machine, "|", Daemon), "NEARNIC_PORTS"),
        "a:1 | a:1"
    );
}

#[test]
fn another_machines_sysfs_is_not_believed() {
    let tree = Tree::new();
    tree.card("a", "0000:77:00.0", "1: DOWN", "10 Gb/sec", "InfiniBand");
    assert_eq!(tree.verdicts(TWO_CARDS), "a:1 rail; b:1 rail");
}

#[test]
fn rates_beat_pci_speeds_but_a_dead_ports_rate_means_nothing() {
    let tree = Tree::new();
    tree.up("a", "0000:01:00.0").card(
        "b",
        "0000:02:00.0",
        "4: ACTIVE",
        "100 Gb/sec (4X EDR)",
        "InfiniBand",
    );
    assert_eq!(
        tree.verdicts(TWO_CARDS),
        "a:1 rail; b:1 slower than the rails"
    );
    tree.port("b", "state", "1: DOWN")
        .port("b", "rate", "10 Gb/sec (4X SDR)");
    assert_eq!(tree.verdicts(TWO_CARDS), "a:1 rail; b:1 link is down");
}

#[test]
fn a_bond_has_its_members_bandwidth_and_its_best_gid() {
    let tree = Tree::new();
    tree.card("a", "0000:01:00.0", "4: ACTIVE", "100 Gb/sec", "InfiniBand")
        .card("b", "0000:02:00.0", "4: ACTIVE", "200 Gb/sec", "Ethernet");
    assert_eq!(
        tree.verdicts(TWO_CARDS),
        "a:1 rail; b:1 lesser fabric than the InfiniBand rails"
    );
    tree.port("b", "gid_attrs/ndevs/0", "bond0")
        .put("sys/class/net/bond0/speed", "400000")
        .put("sys/class/net/bond0/bonding/mode", "4");
    assert_eq!(
        tree.verdicts(TWO_CARDS),
        "a:1 lesser fabric than the RoCE rails; b:1 rail"
    );
    for (index, gid, kind) in [
        (0, "fe80::1", "RoCE v2"),
        (1, "::", ""),
        (4, "::ffff:10.0.0.1", "IB/RoCE v1"),
        (5, "::ffff:10.0.0.1", "RoCE v2"),
    ] {
        tree.port("b", &format!("gids/{index}"), gid).port(
            "b",
            &format!("gid_attrs/types/{index}"),
            kind,
        );
    }
    let best = tree.node(TWO_CARDS).cards[1].ports[0]
        .best_gid()
        .cloned()
        .unwrap();
    assert_eq!((best.index, best.version), (5, Some(RoceVersion::V2)));
}

#[test]
fn renamed_late_and_departed_cards() {
    let tree = Tree::new();
    tree.up("ibp1s0", "0000:01:00.0")
        .function("0000:02:00.0", "15b3:101b:020700")
        .up("wide", "10000:01:00.0");
    assert_eq!(
        tree.verdicts(TWO_CARDS),
        "ibp1s0:1 rail; b:1 link is unreadable; wide:1 rail"
    );
}

#[test]
fn a_withheld_card_is_not_used_but_its_virtual_function_may_be() {
    let tree = Tree::new();
    tree.up("a", "0000:01:00.0")
        .up("b", "0000:02:00.0")
        .put("sys/bus/pci/devices/0000:02:00.0/physfn", "");
    tree.put("sys/class/infiniband_verbs/uverbs0/ibdev", "a")
        .put("sys/class/infiniband_verbs/uverbs1/ibdev", "b");
    assert_eq!(
        tree.verdicts(TWO_CARDS),
        "a:1 rail; b:1 virtual function of another card"
    );
    tree.put("dev/infiniband/uverbs1", "");
    assert_eq!(
        tree.verdicts(TWO_CARDS),
        "a:1 its device file cannot be opened; b:1 rail"
    );
}

#[test]
fn files_that_vanish_block_or_hold_nonsense_cost_at_most_their_card() {
    let tree = Tree::new();
    tree.up("a", "0000:01:00.0").up("b", "0000:02:00.0");
    for nonsense in ["", "NaN", "inf Gb/sec", "-5", "1e300", "é", "\0\0"] {
        tree.port("a", "rate", nonsense)
            .port("a", "link_layer", nonsense)
            .port("a", "gids/0", nonsense)
            .port("b", "state", nonsense);
        tree.put("sys/class/infiniband/a/node_type", nonsense)
            .put("sys/class/infiniband/a/ports/x/state", nonsense);
        assert_eq!(
            tree.verdicts(TWO_CARDS),
            "a:1 rail; b:1 link is unreadable",
            "{nonsense:?}"
        );
    }
    let state = tree.path("sys/class/infiniband/b/ports/1/state");
    std::fs::remove_file(&state).unwrap();
    assert_eq!(tree.verdicts(TWO_CARDS), "a:1 rail; b:1 link is unreadable");
    rustix::fs::mkfifoat(rustix::fs::CWD, &state, rustix::fs::Mode::RWXU).unwrap();
    assert_eq!(tree.verdicts(TWO_CARDS), "a:1 rail; b:1 link is unreadable");
    std::fs::remove_dir_all(tree.path("sys/class/infiniband/b/ports")).unwrap();
    assert_eq!(tree.verdicts(TWO_CARDS), "a:1 rail; b:1 link is unreadable");
}

#[test]
fn slingshot_takes_its_name_and_state_from_sysfs() {
    let tree = Tree::new();
    for (name, address, state) in [
        ("cxi1", "0000:01:00.0", "up"),
        ("cxi0", "0000:02:00.0", "down"),
    ] {
        tree.function(address, "17db:0501:020000").put(
            &format!("sys/bus/pci/devices/{address}/net/hsn/operstate"),
            state,
        );
        symlink(
            format!("../../../bus/pci/devices/{address}"),
            tree.path(&format!("sys/class/cxi/{name}/device")),
        )
        .unwrap();
    }
    assert_eq!(
        tree.verdicts("socket[ cores:2 host[ cxi:hsn0 cxi:hsn1 ] ]"),
        "cxi1:1 rail; cxi0:1 link is down"
    );
}

#[test]
fn ordinals_count_within_the_device_cgroup() {
    let tree = Tree::new();
    // Minor numbers need not follow PCI order.
    for (address, minor) in [("0000:01:00.0", 1), ("0000:03:00.0", 0)] {
        tree.function(address, "10de:20b0:030200");
        tree.put(
            &format!("proc/driver/nvidia/gpus/{address}/information"),
            &format!("GPU UUID: \t GPU-{minor}abc\nDevice Minor: \t {minor}"),
        );
    }
    let model = "socket[ cores:2 host[ gpu ib:a ] host[ gpu ib:b ] ]";
    answers(
        model,
        Task,
        &[(&tree.put("dev/null", "").setting(), "|", "a | b")],
    );
    answers(
        model,
        Task,
        &[(&tree.put("dev/nvidiactl", "").setting(), "", "a,b")],
    );
    let setting = tree.put("dev/nvidia0", "").setting();
    answers(
        model,
        Task,
        &[(
            &setting,
            "gpu=0 | SLURM_STEP_GPUS=0,1 gpu=0 | | gpu=GPU-0abc",
            "b | b | b | b",
        )],
    );
}

#[test]
fn amd_partitions_and_order_come_from_kfd() {
    let tree = Tree::new();
    tree.function("0000:01:00.0", "1002:7408:038000")
        .function("0000:03:00.0", "1002:7408:038000");
    for (number, location, simds) in [(0, 0, 0), (1, 0x300, 8), (2, 0x301, 8), (10, 0x100, 8)] {
        let properties = format!(
            "simd_count {simds}\nlocation_id {location}\ndomain 0\ndrm_render_minor {}",
            128 + number
        );
        tree.put(
            &format!("sys/class/kfd/kfd/topology/nodes/{number}/properties"),
            &properties,
        );
    }
    let model = "socket[ cores:2 host[ amd ib:a ] host[ amd ib:b ] ]";
    answers(model, Task, &[(&tree.setting(), "||", "b | b | a")]);
    answers(
        model,
        Task,
        &[(
            &tree.put("dev/dri/renderD138", "").setting(),
            "ROCR_VISIBLE_DEVICES=0",
            "a",
        )],
    );
}

const FLAT: &str = "socket[ cores:2 ] socket[ cores:2 ] host[ gpu,at=0001:00:00.0 ] host[ gpu,at=0002:00:00.0 ] \
                    host[ ib:a,at=0101:00:00.0 ] host[ ib:b,at=0102:00:00.0 ]";
const LAYOUT: &str = r#"<!-- a vendor's -- comment --><system version="1">
  <cpu numaid="0"><pci busid="ffff:ff:01.0"><pci busid="0001:00:00.0"><gpu/></pci><pci busid="0102:00:00.0"/></pci></cpu>
  <cpu numaid="7" affinity="0000000c"><pci busid="ffff:ff:02.0"><pci busid="0002:00:00.0"/><pci busid="0101:00:00.0"/></pci></cpu>
</system>"#;

#[test]
fn a_flat_machine_takes_its_layout_from_nccls_file() {
    let tree = Tree::new();
    let file = tree
        .put("layout.xml", LAYOUT)
        .path("layout.xml")
        .display()
        .to_string();
    let setting = format!("nccl_topo_file={file}");
    answers(
        FLAT,
        Task,
        &[
            ("", "gpu=0", "a"),
            (
                &setting,
                "gpu=0 | gpu=1 | gpu= cpus=0 | gpu= cpus=3",
                "b | a | b | a",
            ),
        ],
    );
    let home = tree
        .put(".nccl.conf", &format!("NCCL_TOPO_FILE={file}"))
        .path("");
    answers(
        FLAT,
        Task,
        &[(
            "",
            &format!(
                "gpu=0 NCCL_TOPO_FILE={file} | gpu=0 HOME={}",
                home.display()
            ),
            "b | b",
        )],
    );

    let from_job = launch(
        &machine(FLAT, ""),
        &format!("gpu=0 NEARNIC_NCCL_TOPO_FILE={file} | gpu=0 NCCL_TOPO_FILE={file}"),
        Daemon,
    );
    assert_eq!(
        values(&from_job, "NEARNIC_PORTS"),
        if is_root() { "a:1 | a:1" } else { "b:1 | b:1" }
    );
    assert_eq!(
        messages(&from_job).contains("running as root takes no path"),
        is_root()
    );
}

#[test]
fn a_bad_layout_file_is_named() {
    let error = |settings| {
        let read = machine(FLAT, settings).read(&Vars::default(), Daemon);
        read.unwrap_err().to_string()
    };
    assert!(
        error("nccl_topo_file=/absent.xml")
            .starts_with("the NCCL topology file \"/absent.xml\" is unusable: No such file")
    );
    assert!(error("nccl_topo_file=/dev/zero").contains("not a regular file"));
    for (xml, cause) in [
        ("", "it lists no <pci> device"),
        (&LAYOUT[..LAYOUT.len() - 9], "it is cut short"),
        ("<topology/>", "line 1: its first element is not <system>"),
        (
            "<system>\n<pci busid='x'/></system>",
            "line 2: \"x\" is no PCI address",
        ),
        (
            &"<system>".repeat(100_000),
            "line 1: elements nest more than 64 deep",
        ),
        (
            &format!("<system>{}", "<cpu/>".repeat(5000)),
            "line 1: it has more than 4096 CPUs or devices",
        ),
    ] {
        assert_eq!(NcclLayout::parse(xml).unwrap_err(), cause);
    }
}
