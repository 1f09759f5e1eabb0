//! What the command makes of its files and flags.

use crate::shell::{json, out, refused, shell};

#[test]
fn bad_files_get_one_line_and_never_this_machine() {
    for (make, cause) in [
        ("true", "No such file"),
        ("mkdir $TMP/f", "Is a directory"),
        ("touch $TMP/f", "it is empty"),
        ("head -c 2000 $MINI >$TMP/f", "it is cut short"),
        ("echo '<system/>' >$TMP/f", "it is not an hwloc file"),
        ("gzip <$MINI >$TMP/f", "it is not an hwloc file"),
        (
            "sed 's/version=\"2.0\"/version=\"3.0\"/' $MINI >$TMP/f",
            "export version 2 with `lstopo --export-xml-flags v2",
        ),
        ("truncate -s 65M $TMP/f", "larger than 64 MiB"),
        ("ln -s /dev/zero $TMP/f", "larger than 64 MiB"),
        ("sed 's/\"Core\"/\"Nonsense\"/' $MINI >$TMP/f", "hwloc"),
        (
            "sed 's/ complete_cpuset=\"[^\"]*\"//' $MINI >$TMP/f",
            "hwloc",
        ),
    ] {
        for command in ["topo", "plan -n 1", "doctor", "verify"] {
            refused(
                &format!("{make}; nearnic {command} --topology $TMP/f"),
                1,
                cause,
            );
        }
    }
    refused(
        "HWLOC_XMLFILE=/absent nearnic exec -- echo ran",
        1,
        "No such file",
    );
    refused(
        "nearnic plan -n 1 --sample --nccl-topo-file /absent",
        1,
        "the NCCL topology file \"/absent\" is unusable",
    );
}

#[test]
fn files_are_read_however_they_were_saved() {
    let plain = out("nearnic topo --topology $MINI");
    for filter in [
        "sed 's/$/\\r/'",
        "(printf '\\xef\\xbb\\xbf'; cat)",
        "iconv -t UTF-16",
        "(echo; echo 'Last login'; cat; echo)",
    ] {
        assert_eq!(
            out(&format!("nearnic topo --topology <({filter} <$MINI)")),
            plain,
            "{filter}"
        );
    }
}

#[test]
fn wrong_usage_is_status_2() {
    for count in ["0", "65536", "-1", "x"] {
        refused(
            &format!("nearnic plan --sample --ranks {count}"),
            2,
            "use a number from 1 to 65535",
        );
    }
    refused(
        "nearnic plan --sample -n 1 --policy fast",
        2,
        "use one of auto, gpu",
    );
    refused(
        "NEARNIC_POLICY=fast nearnic topo --sample",
        2,
        "NEARNIC_POLICY=\"fast\" is not valid",
    );
    refused(
        "nearnic plan --sample -n 1 --bind $'\\e[2J'",
        2,
        "use core, numa, package, none",
    );
    refused(
        "nearnic plan --sample --cpus 0:999",
        2,
        "CPUs 999 are not all on this machine",
    );
    refused("nearnic verify --timeout nan", 2, "use a number of seconds");
    assert_eq!(
        [
            shell("nearnic").status,
            shell("nearnic plan --sample").status,
            shell("nearnic exec").status
        ],
        [2, 2, 2]
    );
}

#[test]
fn a_machine_without_fabric_points_to_the_sample() {
    refused(
        "nearnic plan -n 1 --topology tests/machines/no-fabric.xml",
        1,
        "no fabric card; try the bundled sample",
    );
    let topo = shell("nearnic topo --topology tests/machines/no-fabric.xml");
    assert!(topo.status == 1 && topo.out.contains("NVIDIA") && topo.err.contains("--sample"));
    assert_eq!(
        shell("nearnic exec --topology tests/machines/no-fabric.xml -- echo ran").out,
        "ran\n"
    );
}

#[test]
fn flags_beat_variables_which_beat_parameters() {
    let ports = |line: &str| {
        json(&format!("{line} --sample -n 1 --format json"))["ranks"][0]["ports"][0].clone()
    };
    let file = "mkdir ~/.pmix; echo pnet_nearnic_card_order=1 >~/.pmix/mca-params.conf;";
    assert_eq!(ports(&format!("{file} nearnic plan")), "mlx5_1:1");
    assert_eq!(
        ports(&format!("{file} NEARNIC_CARD_ORDER=2 nearnic plan")),
        "mlx5_2:1"
    );
    assert_eq!(
        ports(&format!(
            "{file} NEARNIC_CARD_ORDER=2 nearnic plan --card-order 3"
        )),
        "mlx5_3:1"
    );
}

#[test]
fn a_list_of_gpus_that_the_machine_lacks_is_no_pass() {
    for command in ["plan", "verify"] {
        refused(
            &format!("nearnic {command} --topology tests/machines/two-subnets.xml --gpus 0"),
            1,
            "has no GPU",
        );
    }
    for (seen, listed) in [(1, 7), (7, 1)] {
        let ran = shell(&format!(
            "CUDA_VISIBLE_DEVICES={seen} UCX_NET_DEVICES=mlx5_0:1 nearnic verify --topology $MINI --gpus {listed}"
        ));
        assert!(
            ran.status == 1 && ran.out.contains("its GPUs cannot be compared: \"7\""),
            "{}",
            ran.out
        );
    }
}

#[test]
fn pmixs_files_and_variables_override_each_other_as_in_pmix() {
    let files = "mkdir ~/.pmix; echo --mca pnet_nearnic_policy cpu >~/.pmix/mca-params.conf;
        echo pnet_nearnic_policy=gpu >a; echo pnet_nearnic_policy=block >b;";
    for (variables, expected) in [
        ("", "cpu"),
        ("PMIX_MCA_pnet_nearnic_policy=off", "off"),
        ("PMIX_MCA_pnet_nearnic_policy=", "auto"),
        ("PMIX_MCA_mca_base_param_files=a,b", "gpu"),
        ("PMIX_MCA_mca_base_param_files=none", "auto"),
        (
            "PMIX_MCA_pnet_nearnic_policy=off PMIX_MCA_mca_base_override_param_file=b",
            "block",
        ),
    ] {
        let shown = json(&format!(
            "{files} {variables} nearnic settings --format json"
        ));
        assert_eq!(shown["settings"][0]["value"], expected, "{variables}");
    }
}

#[test]
fn settings_names_what_it_ignores_and_succeeds() {
    let ran = shell("echo 'nccl_scope = \"rank\"' >.site; NEARNIC_ASIGN=all nearnic settings");
    let messages: Vec<_> = ran.err.lines().collect();
    assert_eq!((ran.status, messages.len()), (0, 2), "{}", ran.err);
    assert!(messages[0].contains(".site:1: nccl_scope is no longer a setting"));
    assert!(messages[1].ends_with("the nearest is NEARNIC_ASSIGN"));
}
