//! What each library is told, and what is left to the user.

use crate::jobs::*;
use nearnic_core::snapshot::Configured;
use nearnic_core::text::joined;
use nearnic_core::vars::Vars;
use nearnic_os::probe::{self, Whose};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// What the first rank gets, without nearnic's own variables or UCX's besides its list, and on AMD's GPUs.
fn written(model: &str, settings: &str, ranks: &str, planner: Planner) -> String {
    let got = launch(
        &machine(&model.replace("gpu", "amd"), settings),
        ranks,
        planner,
    );
    let theirs = got[0]
        .changes
        .set
        .iter()
        .filter(|(name, _)| !name.starts_with("NEARNIC_") && !name.starts_with("UCX_WARN_"))
        .filter(|(name, _)| name != "UCX_IB_PCI_BW");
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
            "UCX_NET_DEVICES=a:1,b:1 NCCL_IB_HCA==a:1,b:1",
        ),
        (
            "roce:a roce:b",
            "libraries=NCCL",
            "|",
            "NCCL_IB_HCA==a:1,b:1",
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
        (
            "ib:a ib:b",
            "libraries=nvshmem",
            "|",
            "NVSHMEM_HCA_LIST=a:1,b:1",
        ),
        (
            "ib:a,ports=2 ib:b",
            "libraries=mvapich",
            "",
            "MV2_IBA_HCA=a:b",
        ),
        ("opa:hfi1_0", "libraries=psm3", "PSM3_HAL=sockets", ""),
        (
            "opa:hfi1_0",
            "libraries=psm3",
            "PSM3_HAL=Verbs",
            "PSM3_NIC=hfi1_0",
        ),
        (
            "opa:hfi1_0",
            "libraries=psm3 overwrite=1",
            "PSM3_MULTIRAIL_MAP=0:1",
            "",
        ),
        (
            "cxi:hsn1 cxi:hsn0",
            "libraries=cray-mpich",
            "||",
            "MPICH_OFI_NIC_POLICY=USER MPICH_OFI_NIC_MAPPING=0:1;1:0,2",
        ),
        (
            "cxi:hsn1 cxi:hsn0",
            "libraries=cray-mpich",
            "MPICH_OFI_NIC_POLICY=GPU",
            "",
        ),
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
        &machine(
            &format!("socket[ cores:2 host[ {cards} ] ]"),
            "libraries=auto,nvshmem",
        ),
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
        [76, 64, 32, 48]
    );
    assert!(
        values(&got, "NCCL_IB_HCA").ends_with("c73:1"),
        "the far end of the machine keeps its cards"
    );
}

#[test]
fn the_users_values_stay_unless_overruled() {
    let mine = "UCX_NET_DEVICES= NCCL_IB_HCA=x NVSHMEM_HCA_PE_MAPPING=x gpu=0";
    assert_eq!(written(GPU_NODE, "", mine, Daemon), "");
    assert_eq!(
        written(GPU_NODE, "overwrite=1 libraries=auto,nvshmem", mine, Daemon),
        "UCX_NET_DEVICES=a:1,b:1,c:1,d:1 NCCL_IB_HCA==a:1,b:1,c:1,d:1"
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
        written(GPU_NODE, "overwrite=1 libraries=ucx", "|||", HiddenTask),
        "UCX_NET_DEVICES=a:1,b:1,c:1,d:1"
    );
}

#[test]
fn psm3_keeps_every_rail_when_asked_to_stripe() {
    let model = "socket[ cores:2 host[ opa:hfi1_0 opa:hfi1_1 ] ]";
    let (own, all) = ("hfi1_0 | hfi1_1", "@(hfi1_0|hfi1_1) | @(hfi1_0|hfi1_1)");
    for (settings, mode, expected) in [
        ("", "1", all),
        ("", "2", all),
        ("", "0", own),
        ("", "-1", own),
        ("card_order=0,1", "1", own),
    ] {
        let mut machine = machine(model, settings);
        let ranks = format!("PSM3_MULTIRAIL={mode} | PSM3_MULTIRAIL={mode}");
        assert_eq!(
            values(&launch(&machine, &ranks, Daemon), "PSM3_NIC"),
            expected
        );
        let (value, file) = (Some(mode.into()), "/etc/psm3.conf".into());
        let files = &mut machine.snapshot.library_variables;
        files.insert("PSM3_MULTIRAIL".into(), Configured { value, file });
        assert_eq!(values(&launch(&machine, "|", Daemon), "PSM3_NIC"), expected);
    }
}

#[test]
fn nccl_sees_the_same_cards_from_every_rank() {
    for (settings, ranks, list) in [
        ("", "assigned=store0 | gpu=3", "=a:1,b:1,c:1,d:1"),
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
            .all(|got| got.changes.set.is_empty())
    );
}

#[test]
fn a_list_in_a_librarys_own_file_is_the_users() {
    for dialect in nearnic_core::library::DIALECTS
        .iter()
        .filter(|it| it.by_default)
    {
        let model = "socket[ cores:2 host[ ib:a opa:hfi1_0 ] ]";
        let mut machine = machine(model, "devices=* card_order=hfi1_0,a");
        let is_written =
            |machine: &Machine| values(&launch(machine, "|", Daemon), dialect.variable) != "- | -";
        assert!(is_written(&machine), "{}", dialect.variable);
        let (value, file) = (Some("mine".into()), "its.conf".into());
        machine
            .snapshot
            .library_variables
            .insert(dialect.variable.into(), Configured { value, file });
        assert!(!is_written(&machine), "{}", dialect.variable);
    }
}

#[test]
fn a_librarys_file_counts_whatever_bytes_it_and_its_path_hold() {
    let top = tempfile::tempdir().unwrap();
    let folder = top.path().join(OsStr::from_bytes(b"caf\xe9"));
    std::fs::create_dir_all(folder.join("lib")).unwrap();
    std::fs::create_dir_all(folder.join("etc/ucx")).unwrap();
    std::fs::write(folder.join("lib/libucs.so.0"), "").unwrap();
    for (leader, leads_to, file, variable) in [
        ("HOME", "", ".nccl.conf", "NCCL_IB_HCA"),
        ("NCCL_CONF_FILE", "mine", "mine", "NCCL_IB_HCA"),
        (
            "LD_LIBRARY_PATH",
            "lib",
            "etc/ucx/ucx.conf",
            "UCX_NET_DEVICES",
        ),
    ] {
        let text = [b"# \xe9\n", variable.as_bytes(), b"=\xe9\n"].concat();
        std::fs::write(folder.join(file), text).unwrap();
        let path = folder.join(leads_to);
        let vars =
            Vars::from_entries(&[[leader.as_bytes(), b"=", path.as_os_str().as_bytes()].concat()]);
        let mut machine = machine(GPU_NODE, "");
        assert_ne!(values(&launch(&machine, "", Daemon), variable), "-");
        let settings = machine.layers.resolve().unwrap();
        probe::add_own(&mut machine.snapshot, &settings, &vars, Whose::Task).unwrap();
        assert_eq!(
            values(&launch(&machine, "", Daemon), variable),
            "-",
            "{leader}"
        );
    }
}

#[test]
fn a_nested_launch_places_afresh() {
    let model = GPU_NODE.replace("gpu", "amd");
    let outer =
        |settings, ranks| inherited(&launch(&machine(&model, settings), ranks, Task)[0].changes);
    let inner = |rank: String| written(GPU_NODE, "libraries=ucx", &rank, Daemon);
    let placed = outer("", "gpu=0 cpus=0");
    assert_eq!(
        inner(format!("gpu=3 {placed}")),
        "UCX_NET_DEVICES=d:1,a:1,b:1,c:1"
    );
    assert_eq!(inner(format!("gpu=3 UCX_NET_DEVICES=edited {placed}")), "");
    let off = launch(&machine(GPU_NODE, "policy=off"), &placed, Daemon);
    let names = [
        "NEARNIC_PORTS",
        "UCX_NET_DEVICES",
        "UCX_WARN_INVALID_CONFIG",
        "UCX_IB_PCI_BW",
        "UCX_WARN_UNUSED_ENV_VARS",
        "NCCL_IB_HCA",
        "NEARNIC_WROTE",
    ];
    assert_eq!(off[0].changes.unset, names);

    let narrowed = outer(
        "assign=gpus",
        "ROCR_VISIBLE_DEVICES=1,2 | ROCR_VISIBLE_DEVICES=1,2",
    );
    assert!(narrowed.contains("ROCR_VISIBLE_DEVICES=1 "));
    assert_eq!(inner(narrowed), "UCX_NET_DEVICES=b:1,a:1,c:1,d:1");
}

/// The hashes are FNV-1a, as the first release wrote them.
#[test]
fn the_first_releases_record_is_understood() {
    let rank = "gpu=3 UCX_NET_DEVICES=mlx5_0:1 NEARNIC_WROTE=UCX_NET_DEVICES:59686cc1";
    assert_eq!(
        written(GPU_NODE, "libraries=ucx", rank, Daemon),
        "UCX_NET_DEVICES=d:1,a:1,b:1,c:1"
    );
}

#[test]
fn a_list_that_vllm_fills_in_is_left_to_it() {
    let with = |named: &str| {
        let rank = format!("gpu=0 VLLM_NIC_SELECTION_VARS={named}");
        written(CPU_NODE, "", &rank, Daemon)
    };
    assert_eq!(with("UCX_NET_DEVICES:1,NCCL_IB_HCA"), "");
    assert_eq!(with("UCX_NET_DEVICES:1"), "NCCL_IB_HCA==a:1,b:1,c:1,d:1");
}

#[test]
fn only_the_sections_of_ucx_conf_that_match_this_machine_count() {
    let folder = tempfile::tempdir().unwrap();
    let vars = Vars::from_entries(&[format!("UCX_CONFIG_DIR={}", folder.path().display())]);
    for (text, counts) in [
        ("[Other]\nCPU model=No such\nUCX_NET_DEVICES=a:1", false),
        (
            "[Other]\r\nCPU vendor = *\r\nProduct name = No such\r\nUCX_NET_DEVICES=a:1",
            false,
        ),
        ("[Any]\nCPU model=*\nUCX_NET_DEVICES=a:1", true),
        (
            "[Other]\nCPU model=No such\n[Next]\nUCX_NET_DEVICES=a:1",
            true,
        ),
        // A filter holds from its own line on.
        ("[Other]\nUCX_NET_DEVICES=a:1\nCPU model=No such", true),
    ] {
        std::fs::write(folder.path().join("ucx.conf"), text).unwrap();
        let mut machine = machine(GPU_NODE, "");
        let settings = machine.layers.resolve().unwrap();
        probe::add_own(&mut machine.snapshot, &settings, &vars, Whose::Task).unwrap();
        let found = machine.snapshot.configured("UCX_NET_DEVICES");
        assert_eq!(found.is_some(), counts, "{text}");
    }
}

#[test]
fn ucx_is_found_in_any_folder_of_the_search_path() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(folder.path().join("etc/ucx")).unwrap();
    std::fs::create_dir(folder.path().join("lib")).unwrap();
    std::fs::write(folder.path().join("lib/libucs.so.0"), "").unwrap();
    std::fs::write(folder.path().join("etc/ucx/ucx.conf"), "UCX_TLS=rc").unwrap();
    let path = format!(
        "LD_LIBRARY_PATH={}{}/lib",
        "/absent:".repeat(500),
        folder.path().display()
    );
    let mut machine = machine(GPU_NODE, "");
    let settings = machine.layers.resolve().unwrap();
    probe::add_own(
        &mut machine.snapshot,
        &settings,
        &Vars::from_entries(&[path]),
        Whose::Task,
    )
    .unwrap();
    assert!(machine.snapshot.configured("UCX_TLS").is_some());
}
