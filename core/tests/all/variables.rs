//! What each library is told, and what is left to the user.

use crate::rig::*;
use nearnic_core::machine::Vantage::{self, Daemon, HiddenTask, Task};
use nearnic_core::probe::process::is_root;
use nearnic_core::text::joined;

/// What the first rank gets, without nearnic's own variables.
fn written(model: &str, settings: &str, ranks: &str, vantage: Vantage) -> String {
    let got = launch(&machine(model, settings), ranks, vantage);
    let theirs = got[0]
        .edit
        .set
        .iter()
        .filter(|(name, _)| !name.starts_with("NEARNIC_"));
    theirs
        .map(|(name, value)| format!("{name}={value}"))
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn each_fabric_gets_its_libraries_dialects() {
    for (cards, settings, ranks, expected) in [
        (
            "ib:a ib:b",
            "",
            "|",
            "UCX_NET_DEVICES=a:1 NCCL_IB_HCA==a:1,b:1 NVSHMEM_HCA_LIST=a:1",
        ),
        (
            "roce:a roce:b",
            "libraries=NCCL nccl_scope=rank",
            "|",
            "NCCL_IB_HCA==a:1",
        ),
        (
            "roce:irdma0,id=8086:1592",
            "libraries=psm3,ucx",
            "",
            "UCX_NET_DEVICES=irdma0:1 PSM3_NIC=irdma0",
        ),
        (
            "opa:hfi1_1 opa:hfi1_0",
            "",
            "|",
            "PSM3_NIC=hfi1_1 FI_OPX_HFI_SELECT=1 HFI_UNIT=1",
        ),
        ("opa:hfi1_1 opa:hfi1_0", "", "", "PSM3_NIC=@(hfi1_1|hfi1_0)"),
        ("opa:opap1s0", "", "", "PSM3_NIC=opap1s0"),
        ("efa:e0 efa:e1", "", "", ""),
        (
            "efa:e0 efa:e1",
            "libraries=auto,efa,ucx",
            "",
            "FI_EFA_IFACE=e0,e1",
        ),
        (
            "cxi:hsn2 cxi:hsn1",
            "libraries=cxi",
            "|",
            "FI_CXI_DEVICE_NAME=cxi2",
        ),
        ("ib:a", "libraries=none", "", ""),
    ] {
        assert_eq!(
            written(
                &format!("socket[ cores:2 host[ {cards} ] ]"),
                settings,
                ranks,
                Daemon
            ),
            expected
        );
    }
}

#[test]
fn lists_stay_within_each_librarys_limit() {
    let cards = joined((0..76).map(|index| format!("ib:c{index}")), " ");
    let got = launch(
        &machine(&format!("socket[ cores:2 host[ {cards} ] ]"), ""),
        "",
        Daemon,
    );
    let count = |variable| values(&got, variable).split(',').count();
    assert_eq!(
        [
            "NEARNIC_PORTS",
            "UCX_NET_DEVICES",
            "NCCL_IB_HCA",
            "NVSHMEM_HCA_LIST"
        ]
        .map(count),
        [76, 64, 32, 16]
    );
    assert!(
        values(&got, "NCCL_IB_HCA").ends_with("c73:1"),
        "the far end of the machine keeps its cards"
    );
}

#[test]
fn ucx_is_left_alone_without_an_rdma_transport() {
    for (tls, expected) in [
        ("tcp,sm", "-"),
        ("^ib", "-"),
        ("^rc,ud,dc", "-"),
        ("", "-"),
        ("sm,RC_X", "a:1"),
        ("^tcp", "a:1"),
        ("^rc", "a:1"),
        ("all", "a:1"),
    ] {
        let got = launch(
            &machine(GPU_NODE, "overwrite=1"),
            &format!("gpu=0 UCX_TLS={tls}"),
            Daemon,
        );
        assert_eq!(values(&got, "UCX_NET_DEVICES"), expected, "{tls}");
    }
}

#[test]
fn the_users_values_stay_unless_overruled() {
    let mine = "UCX_NET_DEVICES= NCCL_IB_HCA=x NVSHMEM_HCA_PE_MAPPING=x gpu=0";
    assert_eq!(written(GPU_NODE, "", mine, Daemon), "");
    assert_eq!(
        written(GPU_NODE, "overwrite=1", mine, Daemon),
        "UCX_NET_DEVICES=a:1 NCCL_IB_HCA==a:1,b:1,c:1,d:1"
    );
    assert_eq!(
        written(
            GPU_NODE,
            "",
            &format!("{mine} assigned=d | assigned=b"),
            Daemon
        ),
        "UCX_NET_DEVICES=d:1 NCCL_IB_HCA==b:1,d:1"
    );
    assert_eq!(written(GPU_NODE, "", "gpu=0", HiddenTask), "");
    assert_eq!(
        written(GPU_NODE, "overwrite=1 libraries=ucx", "gpu=0", HiddenTask),
        "UCX_NET_DEVICES=a:1"
    );
}

#[test]
fn nccl_sees_the_same_cards_from_every_rank() {
    for (settings, ranks, list) in [
        ("", "assigned=store0 | gpu=3", "=a:1,b:1,store0:1,c:1,d:1"),
        ("card_order=a,store1", "|", "=a:1,b:1,c:1,d:1,store1:1"),
    ] {
        assert_eq!(
            values(
                &launch(&machine(GPU_NODE, settings), ranks, Daemon),
                "NCCL_IB_HCA"
            ),
            format!("{list} | {list}")
        );
    }
}

#[test]
fn a_list_in_nccl_conf_is_the_users() {
    let home = tempfile::tempdir().unwrap();
    let nccl = |words: String, vantage| written(GPU_NODE, "libraries=nccl", &words, vantage);
    let (in_home, named) = (
        format!("HOME={}", home.path().display()),
        format!("NCCL_CONF_FILE={}/other", home.path().display()),
    );
    std::fs::write(home.path().join(".nccl.conf"), "# NCCL_IB_HCA=old\n").unwrap();
    assert_ne!(nccl(in_home.clone(), Task), "");
    // Root's daemon may not look, so it must assume there is one.
    assert_eq!(nccl(in_home.clone(), Daemon).is_empty(), is_root());
    std::fs::write(
        home.path().join(".nccl.conf"),
        "\u{feff}NCCL_IB_HCA=mine\r\n",
    )
    .unwrap();
    assert_eq!(nccl(in_home.clone(), Task), "");
    assert_ne!(nccl(format!("{in_home} {named}"), Task), "");
}

#[test]
fn a_nested_launch_places_afresh() {
    let inherit = |settings, rank| {
        let outer = launch(&machine(GPU_NODE, settings), rank, Task)
            .remove(0)
            .edit
            .set;
        joined(
            outer.iter().map(|(name, value)| format!("{name}={value} ")),
            "",
        )
    };
    let outer = inherit("", "gpu=0");
    assert_eq!(
        written(GPU_NODE, "libraries=ucx", &format!("gpu=3 {outer}"), Daemon),
        "UCX_NET_DEVICES=d:1"
    );
    assert_eq!(
        written(
            GPU_NODE,
            "libraries=ucx",
            &format!("gpu=3 UCX_NET_DEVICES=edited {outer}"),
            Daemon
        ),
        ""
    );
    let off = launch(&machine(GPU_NODE, "policy=off"), &outer, Daemon)
        .remove(0)
        .edit;
    assert_eq!(
        off.unset,
        [
            "UCX_NET_DEVICES",
            "NCCL_IB_HCA",
            "NVSHMEM_HCA_LIST",
            "NEARNIC_PORTS",
            "NEARNIC_WROTE"
        ]
    );

    let outer = inherit("assign_gpus=1", "gpu=1,2,3 cpus=0");
    assert!(outer.contains("CUDA_VISIBLE_DEVICES=1 "));
    assert_eq!(
        written(GPU_NODE, "libraries=ucx", &outer, Daemon),
        "UCX_NET_DEVICES=b:1,c:1,d:1 CUDA_VISIBLE_DEVICES=1,2,3"
    );
}

#[test]
fn compat_nvd_is_upstream_to_the_letter() {
    let model = "socket[ cores:2 host[ ib:a ib:b,down,alias=ib1 roce:e ] ]";
    assert_eq!(
        written(
            model,
            "compat=nvd",
            "assigned=ib1,e,a UCX_NET_DEVICES=x",
            Daemon
        ),
        "NCCL_IB_HCA=b,a UCX_NET_DEVICES=b:*,a:*"
    );
    assert!(
        launch(&machine(model, "compat=nvd"), "assigned=e |", Daemon)
            .iter()
            .all(|got| got.edit.set.is_empty())
    );
}
