//! What a look reads, what it leaves unread, and what it does when a read fails.

use crate::bench::{Bench, Probed, hardware, is_alone};
use crate::families::*;
use crate::model::{ETH, Function, IB, Machine};
use crate::tree::{Tree, port_file};
use nearnic_core::settings::Layer;
use nearnic_core::vars::Vars;
use nearnic_os::probe::{self, Depth, Whose};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Makes every read of a file fail with EIO, as one of an unmapped page does.
pub fn spoil(tree: &Tree, file: &str) {
    let _ = std::fs::remove_file(tree.path(file));
    std::os::unix::fs::symlink("/proc/self/mem", tree.new_path(file)).unwrap();
}

fn failure(bench: &Bench, words: &str) -> Option<String> {
    let probed = bench.try_look(bench.settings(Layer::default(), words), Depth::Launch);
    probed.err().map(|error| error.to_string())
}

#[test]
fn a_failed_read_is_an_error_unless_nothing_depends_on_it() {
    let bench = Bench::new(&two_cards(IB));
    spoil(&bench.tree, &port_file("r1", "rate"));
    assert_eq!(bench.look("").live(), "r0 r1");
    spoil(&bench.tree, &port_file("r1", "state"));
    let said = failure(&bench, "").unwrap();
    assert!(
        said.contains("r1/ports/1/state\": Input/output error"),
        "{said}"
    );
    for irrelevant in ["devices=r0", "devices=^r1", "devices=^r1:1"] {
        assert_eq!(bench.look(irrelevant).live(), "r0", "{irrelevant}");
    }
    assert_eq!(failure(&bench, "policy=off"), None);
}

#[test]
fn without_a_free_descriptor_nothing_is_guessed() {
    if !is_alone(&[]) {
        return;
    }
    let bench = Bench::new(&two_cards(IB));
    let ample = getrlimit(Resource::Nofile);
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: Some(0),
            ..ample
        },
    )
    .unwrap();
    let (said, when_off) = (failure(&bench, ""), failure(&bench, "policy=off"));
    setrlimit(Resource::Nofile, ample).unwrap();
    assert!(said.unwrap().contains("Too many open files"));
    assert_eq!(when_off, None);
}

#[test]
fn a_task_adds_its_own_rights_and_reads_no_state() {
    let bench = Bench::new(&plain(IB));
    let step = bench.look("");
    bench
        .tree
        .remove("dev/infiniband/uverbs3")
        .remove("dev/nvidia0");
    for folder in ["sys", "proc"] {
        std::fs::remove_dir_all(bench.tree.path(folder)).unwrap();
    }
    let as_seen_by = |whose| {
        let mut own = step.snapshot.clone();
        probe::add_own(&mut own, &step.settings, &Vars::default(), whose).unwrap();
        let first_gpu = own.node.gpus[0].openable;
        (Probed::of(own, step.settings.clone()).live(), first_gpu)
    };
    assert_eq!(
        as_seen_by(Whose::Task),
        ("r0 r2 r3 r4 r5 r6 r7".into(), Some(false))
    );
    assert_eq!(as_seen_by(Whose::Daemon), (step.live(), Some(true)));
}

/// Soft-RoCE as the kernel makes it, on a virtio interface beside each of two GPUs.
fn soft_roce() -> Bench {
    let switch = |n: u8| {
        (
            usize::from(n),
            vec![
                gpu(0, 8 * n + 1),
                Function::new(0, 8 * n + 2, ETH, (0x1af4, 0x1041)),
            ],
        )
    };
    let bench = Bench::new(&Machine {
        roots: vec![switch(0), switch(1)],
    });
    for (card, address) in [("rxe0", "0000:0a:00.0"), ("rxe1", "0000:02:00.0")] {
        let virtio = format!("sys/devices/{address}/virtio0");
        (bench.tree.put(&format!("{virtio}/status"), 1))
            .link(&format!("sys/class/net/{card}net/device"), &virtio)
            .put(
                &format!("sys/class/infiniband/{card}/parent"),
                format!("{card}net"),
            )
            .port(card, "state", "4: ACTIVE")
            .port(card, "link_layer", "Ethernet")
            .port(card, "gids/0", "::ffff:240.0.0.1");
    }
    bench
}

#[test]
fn soft_roce_is_where_its_interface_is_and_serves_when_named() {
    let bench = soft_roce();
    let (unnamed, named) = (bench.look(""), bench.look("devices=rxe*"));
    assert_eq!(
        unnamed.reason("rxe0"),
        "soft-RoCE serves only if devices names it"
    );
    assert_eq!(named.gpu_cards(), "rxe1 | rxe0");
    let opens = |probed: &Probed| probe::has_fabric(&bench.hardware, &probed.settings);
    assert_eq!((opens(&unnamed), opens(&named)), (false, true));
}

#[test]
fn soft_roce_is_found_in_the_real_sys_beside_a_hosts_topology() {
    if !is_alone(&["unshare", "--map-root-user", "--mount"]) {
        return;
    }
    let mut bench = soft_roce();
    let mut mount = std::process::Command::new("mount");
    mount.arg("--bind").arg(bench.tree.path("sys")).arg("/sys");
    assert!(mount.status().unwrap().success());
    let mut settings = bench.settings(Layer::default(), "devices=rxe*");
    settings.sysfs_root = "/sys".into();
    assert_eq!(
        bench
            .try_look(settings.clone(), Depth::Launch)
            .unwrap()
            .live(),
        "rxe0 rxe1"
    );
    bench.hardware = hardware(&plain(IB).without(&["r0"]));
    assert_eq!(bench.try_look(settings, Depth::Launch).unwrap().live(), "");
}

#[test]
fn counters_are_in_bytes_on_every_fabric() {
    let efa = card(0, 9, "efa", ETH, (0x1d0f, 0xefa1));
    let bench = Bench::new(&two_cards(IB).plus(0, vec![efa]));
    for (card, file, count) in [
        ("r0", "counters/port_xmit_data", 100),
        ("r0", "counters/port_rcv_data", 5),
        ("r0", "counters/link_downed", 2),
        ("r0", "counters/symbol_error", 7),
        ("r0", "counters/port_rcv_errors", 0),
        ("efa", "hw_counters/tx_bytes", 100),
    ] {
        bench.tree.port(card, file, count);
    }
    let soft = soft_roce();
    soft.tree
        .put("sys/class/net/rxe0net/statistics/tx_bytes", 100);
    let counters = |probed: Probed, card| {
        probed
            .snapshot
            .node
            .port(probed.port(card))
            .details
            .counters
            .clone()
    };
    let infiniband = counters(bench.look_fully(), "r0");
    assert_eq!(
        (infiniband.sent_bytes, infiniband.received_bytes),
        (Some(400), Some(20))
    );
    assert_eq!(infiniband.link_downs, Some(2));
    assert_eq!(
        Vec::from_iter(infiniband.errors),
        [("symbol_error".into(), 7)]
    );
    assert_eq!(counters(bench.look_fully(), "efa").sent_bytes, Some(100));
    assert_eq!(counters(soft.look_fully(), "rxe0").sent_bytes, Some(100));
    assert_eq!(counters(bench.look_fully(), "r1").sent_bytes, None);
    assert_eq!(counters(bench.look(""), "r0").sent_bytes, None);
}

#[test]
fn a_thousand_cards_are_read() {
    let with_functions = |_, own: Function| {
        let more = (1..125).map(|n| virtual_function(&own, n, format!("vf{n}_{}", own.name)));
        [own.clone()].into_iter().chain(more).collect()
    };
    let probed = Bench {
        hardware: hardware(&plain(IB)),
        tree: Tree::of(&hgx(IB, CX7, with_functions)),
    }
    .look("");
    assert_eq!(
        (probed.snapshot.node.cards.len(), probed.rails.live.len()),
        (1000, 8)
    );
}

#[test]
fn ordinary_memory_is_neither_hbm_nor_a_gpus() {
    let plain = two_cards(IB).xml();
    let first = plain.lines().next().unwrap();
    let first = &first[first.find(r#"<object type="NUMANode""#).unwrap()..];
    let memories = |own_kind: &str, added_kind: &str| {
        let kind = |kind| first.replace("os_index", &format!("{kind} os_index"));
        let added = kind(added_kind).replace(r#"os_index="0""#, r#"os_index="2""#);
        let added = added.replace(r#"nodeset="0x1""#, r#"nodeset="0x4""#);
        let xml = plain
            .replace(first, &(kind(own_kind) + &added))
            .replace(r#"nodeset="0x3""#, r#"nodeset="0x7""#);
        let hardware = probe::hwloc::replay_hardware(&xml).unwrap();
        let probed = Bench {
            hardware,
            tree: Tree::empty(),
        }
        .look("");
        assert_eq!(probed.snapshot.node.numa_nodes.len(), 3);
        Vec::from_iter(probed.snapshot.cpu_memories().map(|region| region.number))
    };
    let (hbm, gpu) = (r#"subtype="HBM""#, r#"subtype="GPUMemory""#);
    assert_eq!(memories("", ""), [0, 1]);
    assert_eq!(memories(hbm, ""), [1, 2]);
    assert_eq!(memories(gpu, hbm), [1, 2]);
}
