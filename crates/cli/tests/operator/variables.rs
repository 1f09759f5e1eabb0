//! Variables that would keep a job from the rails.

use crate::nodes::*;
use nearnic_cli::doctor::checks;
use nearnic_core::node::{Gid, Link};
use nearnic_core::snapshot::{Configured, Snapshot};
use nearnic_core::vars::Vars;

fn judged(snapshot: &Snapshot, variables: &[&str]) -> String {
    let findings = checks::surroundings(snapshot, &rails(snapshot), &Vars::from_entries(variables));
    lines(&findings).replace(" variables:", "")
}

#[test]
fn the_slow_ways_are_named() {
    let (off, direct) = ("off the fabric", "turns GPUDirect RDMA off");
    for (variable, effect) in [
        ("NCCL_IB_DISABLE=1", off),
        ("NCCL_NET=Socket", off),
        ("NCCL_NET=socket", off),
        ("UCX_TLS=tcp", off),
        ("UCX_TLS=tcp,sm,cuda_copy", off),
        ("UCX_TLS=^ib", off),
        ("FI_PROVIDER=tcp;ofi_rxm", off),
        ("NCCL_NET_GDR_LEVEL=0", direct),
        ("NCCL_NET_GDR_LEVEL=LOC", direct),
        ("UCX_IB_GPU_DIRECT_RDMA=no", direct),
        (
            "NCCL_IB_HCA=mlx5",
            "admits mlx5_4:1,mlx5_5:1,mlx5_10:1,mlx5_11:1 beside the rails",
        ),
        (
            "NCCL_IB_HCA=^=mlx5_4,mlx5_5",
            "admits mlx5_10:1,mlx5_11:1 beside the rails",
        ),
        (
            "NCCL_IB_HCA==mlx5_0::0:0,mlx5_4::1:0",
            "admits mlx5_4:1 beside the rails",
        ),
        ("UCX_NET_DEVICES=mlx5_4:1", "admits no rail"),
        ("UCX_NET_DEVICES=eth0", "admits no rail"),
    ] {
        let (said, name) = (
            judged(&dgx(), &[variable]),
            variable.split('=').next().unwrap(),
        );
        assert!(
            said.starts_with(&format!("problem {name}=")) && said.contains(effect),
            "{variable}: {said}"
        );
    }
}

#[test]
fn harmless_values_pass() {
    for variable in [
        "NCCL_IB_DISABLE=0",
        "NCCL_IB_DISABLE=",
        "NCCL_NET=IB",
        "NCCL_NET_PLUGIN=none",
        "UCX_TLS=rc,tcp",
        "UCX_TLS=^tcp",
        "FI_PROVIDER=verbs,tcp",
        "FI_PROVIDER=^tcp",
        "NCCL_NET_GDR_LEVEL=PHB",
        "NCCL_IB_HCA=^=mlx5_4,mlx5_5,mlx5_10,mlx5_11",
        "NCCL_IB_HCA==mlx5_0::0:0,mlx5_1:1:1:0,mlx5_2::2,mlx5_3:,",
        "NEARNIC_CONFIG=/x",
    ] {
        assert_eq!(judged(&dgx(), &[variable]), "", "{variable}");
    }
    let no_gpus = damaged(dgx(), |it| it.node.gpus.clear());
    assert_eq!(judged(&no_gpus, &["NCCL_NET_GDR_LEVEL=0"]), "");
    let mut slingshot = mini();
    slingshot
        .node
        .cards
        .iter_mut()
        .for_each(|card| card.ports[0].link = Link::Slingshot);
    assert_eq!(judged(&slingshot, &["NCCL_IB_DISABLE=1"]), "");
}

#[test]
fn a_librarys_file_counts_unless_the_environment_beats_it() {
    let mut node = dgx();
    let (value, file) = (Some("1".into()), "/etc/nccl.conf".into());
    node.library_variables
        .insert("NCCL_IB_DISABLE".into(), Configured { value, file });
    assert_eq!(
        judged(&node, &[]),
        "problem NCCL_IB_DISABLE=\"1\" (in \"/etc/nccl.conf\") takes NCCL off the fabric"
    );
    assert_eq!(judged(&node, &["NCCL_IB_DISABLE=0"]), "");
}

#[test]
fn locked_memory() {
    let mut node = damaged(dgx(), |it| it.locked_memory = Some(64 << 10));
    let low = "memlock: locked memory is limited to 64 KiB, too little for RDMA";
    assert_eq!(judged(&node, &[]), format!("problem {low}"));
    node.replayed = true;
    assert_eq!(judged(&node, &[]), format!("note {low}"));
}

#[test]
fn a_gid_index_must_have_an_address() {
    let mut node = mini();
    for card in &mut node.node.cards {
        card.ports[0].link = Link::Roce;
        card.ports[0].gids = Vec::from_iter(Gid::parse(7, "::ffff:10.0.0.1"));
    }
    for variable in ["NCCL_IB_GID_INDEX", "UCX_IB_GID_INDEX"] {
        assert_eq!(
            judged(&node, &[&format!("{variable}=5")]),
            format!("problem {variable}=\"5\" names no GID of mlx5_1:1,mlx5_0:1")
        );
        for harmless in ["7", "-1", "auto"] {
            assert_eq!(judged(&node, &[&format!("{variable}={harmless}")]), "");
        }
    }
    assert_eq!(judged(&mini(), &["NCCL_IB_GID_INDEX=5"]), "");
}

#[test]
fn direct_paths_between_gpus_matter_most_with_nvlink() {
    let with_gpus = |class, device| {
        let mut node = mini();
        for gpu in &mut node.node.gpus {
            (gpu.id.class, gpu.id.device) = (class, device);
        }
        node
    };
    let (sxm, pcie, desktop) = (
        with_gpus(0x302, 0x2330),
        with_gpus(0x302, 0x2331),
        with_gpus(0x300, 0x2684),
    );
    for variable in ["NCCL_P2P_DISABLE=1", "NCCL_P2P_LEVEL=loc"] {
        assert!(judged(&sxm, &[variable]).starts_with("problem NCCL_P2P"));
        assert!(judged(&pcie, &[variable]).starts_with("note NCCL_P2P"));
        assert_eq!(judged(&desktop, &[variable]), "");
    }
    assert_eq!(
        judged(&sxm, &["NCCL_P2P_DISABLE=0", "NCCL_P2P_LEVEL=NVL"]),
        ""
    );
}
