//! The command, as a user runs it. Its main output is pinned by the examples in the docs.
#![allow(clippy::unwrap_used)]

use std::process::{Command, Stdio};

struct Ran {
    status: i32,
    out: String,
    err: String,
}

/// Runs a shell line in the checkout, with `$TMP` a fresh folder and nothing of this user's configuration.
fn shell(line: &str) -> Ran {
    let (home, bin) = (
        tempfile::tempdir().unwrap(),
        std::path::Path::new(env!("CARGO_BIN_EXE_nearnic"))
            .parent()
            .unwrap(),
    );
    let mut command = Command::new("bash");
    command
        .args(["-o", "pipefail", "-c", line])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .stdin(Stdio::null())
        .env_clear();
    command
        .env("PATH", format!("{}:/usr/bin:/bin", bin.display()))
        .env("HOME", home.path())
        .env("TMP", home.path());
    let output = command
        .env("MINI", "samples/mini-2cpu.xml")
        .env("PMIX_MCA_pnet_nearnic_sysfs_root", "/nonexistent")
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran {
        status: output.status.code().unwrap(),
        out: text(output.stdout),
        err: text(output.stderr),
    }
}

#[track_caller]
fn out(line: &str) -> String {
    let ran = shell(line);
    assert_eq!((ran.status, ran.err.as_str()), (0, ""), "{line}");
    ran.out
}

#[track_caller]
fn refused(line: &str, status: i32, cause: &str) {
    let ran = shell(line);
    assert_eq!(
        (ran.status, ran.out.as_str(), ran.err.lines().count()),
        (status, "", 1),
        "{line}: {}",
        ran.err
    );
    assert!(
        ran.err.starts_with("nearnic: ") && ran.err.contains(cause),
        "{line}: {}",
        ran.err
    );
}

fn json(line: &str) -> serde_json::Value {
    serde_json::from_str(&out(line)).unwrap()
}

#[test]
fn the_docs_show_real_output() {
    let mut checked = 0;
    for page in ["README.md", "docs/cli.md", "docs/placement.md"] {
        let text =
            std::fs::read_to_string(format!("{}/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        for block in text
            .split("```console\n")
            .skip(1)
            .map(|rest| rest.split("```").next().unwrap())
        {
            for example in format!("\n{block}").split("\n$ ").skip(1) {
                let (line, expected) = example.split_once('\n').unwrap_or((example, ""));
                let ran = shell(line);
                assert_eq!(
                    (ran.out + &ran.err).trim_end(),
                    expected.trim_end(),
                    "{page}: {line}"
                );
                checked += 1;
            }
        }
    }
    assert!(checked >= 8, "only {checked} examples were found");
}

#[test]
fn the_readmes_picture_is_current() {
    assert_eq!(
        out("nearnic topo --topology tests/machines/dgx-two-rails-down.xml --format svg"),
        out("cat docs/node.svg")
    );
}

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
fn a_closed_pipe_ends_quietly_and_a_full_disk_does_not() {
    assert_eq!(
        out("nearnic plan --sample -n 5000 --policy cpu | head -c 4"),
        "RANK"
    );
    refused(
        "nearnic topo --sample >/dev/full",
        1,
        "cannot write the output",
    );
}

#[test]
fn colour_reaches_only_a_terminal() {
    assert!(!out("nearnic topo --sample").contains('\x1b'));
    assert!(
        out("TERM=xterm script -qec 'nearnic topo --sample' /dev/null").contains("\x1b[32mrail")
    );
}

#[test]
fn csv_rows_all_have_the_same_fields() {
    for line in [
        "topo --topology tests/machines/tray-4gpu-9nic.xml",
        "topo --sample",
        "plan --sample -n 3 --bind package",
    ] {
        let text = out(&format!("nearnic {line} --format csv"));
        // The reader fails on a row of another length.
        let rows: Result<Vec<_>, _> = csv::Reader::from_reader(text.as_bytes())
            .records()
            .collect();
        assert!(rows.unwrap().len() >= 3);
    }
}

#[test]
fn a_cards_name_stays_text_in_every_format() {
    let topo = |format| {
        out(&format!(
            "nearnic topo --format {format} --topology <(sed 's/mlx5_0/=1+\\&lt;b\\&#10;/' $MINI)"
        ))
    };
    assert!(topo("csv").contains("\ncard,'=1+<b\\n,"));
    assert!(topo("table").contains("\n=1+<b\\n  1"));
    assert!(topo("svg").contains(">=1+&lt;b\\n:1<"));
}

#[test]
fn plans_bind_as_asked() {
    let cores = |flags: &str| {
        let plan = json(&format!("nearnic plan --sample --format json {flags}"));
        plan["ranks"]
            .as_array()
            .unwrap()
            .iter()
            .map(|rank| rank["cores"].as_str().unwrap_or("-"))
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(cores("-n 2"), "0 1");
    assert_eq!(cores("-n 2 --bind numa"), "0-3 4-7");
    assert_eq!(cores("-n 3 --bind Package"), "0-15 16-31 0-15");
    assert_eq!(cores("-n 2 --bind none"), "- -");
    assert_eq!(cores("-n 3 --bind 2,1,0:9"), "0-2 9 0-2");
    assert_eq!(cores("--cpus 4 --cpus 8-9"), "4 8-9");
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
fn exec_places_and_becomes_the_program() {
    let exec = "nearnic exec --topology $MINI";
    assert_eq!(
        out(&format!(
            "MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2 {exec} printenv UCX_NET_DEVICES"
        )),
        "mlx5_0:1\n"
    );
    assert_eq!(
        out(&format!(
            "taskset -c 1 {exec} --policy cpu -- printenv UCX_NET_DEVICES"
        )),
        "mlx5_0:1\n"
    );
    assert_eq!(
        out(&format!("{exec} -- printf '%s|' 'a b' --policy '$x'")),
        "a b|--policy|$x|"
    );
    let pids = out(&format!("{exec} sh -c 'echo $$' & wait $!; echo $!"));
    assert_eq!(pids.lines().next(), pids.lines().nth(1));
    assert_eq!(shell(&format!("{exec} -- sh -c 'exit 7'")).status, 7);
    refused(&format!("{exec} -- /absent"), 1, "cannot run \"/absent\"");
    for spoiler in ["NEARNIC_POLICY=x", "SLURM_LOCALID=x"] {
        let ran = shell(&format!(
            "{spoiler} {exec} -- sh -c 'echo ${{UCX_NET_DEVICES-untouched}}'"
        ));
        assert_eq!(
            (ran.status, ran.out.as_str(), ran.err.lines().count()),
            (0, "untouched\n", 1)
        );
    }
}

#[test]
fn verify_alone_prints_its_own_row() {
    let verify = "CUDA_VISIBLE_DEVICES=1 UCX_NET_DEVICES=mlx5_0:1 taskset -c 0,1 nearnic verify --topology $MINI --format json";
    for (variable, rank) in [
        ("RRUN_RANK=0 RRUN_NRANKS=1 SLURM_PROCID=9", 0),
        ("PMIX_RANK=5 SLURM_PROCID=9", 5),
        ("SLURM_PROCID=9", 9),
    ] {
        let report = json(&format!("{variable} {verify} --cpus 1,0 --gpus 1"));
        assert_eq!(
            (&report["ok"], &report["ranks"][0]["rank"]),
            (&true.into(), &rank.into())
        );
    }
    let ran = shell(&format!("{verify} --cpus 0 --gpus 0"));
    let report: serde_json::Value = serde_json::from_str(&ran.out).unwrap();
    assert_eq!(ran.status, 1);
    assert_eq!(
        report["ranks"][0]["problems"],
        serde_json::json!([
            "its cores are 0-1, not 0",
            "it sees GPUs [0000:91:00.0], not [0000:11:00.0]"
        ])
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
fn every_setting_is_a_flag_and_every_command_has_examples() {
    for command in ["topo", "plan", "exec", "verify", "doctor"] {
        let help = out(&format!("nearnic {command} --help"));
        assert!(help.contains("Examples:"));
        assert!(
            nearnic_core::settings::TABLE
                .iter()
                .all(|setting| help.contains(&format!("--{} ", setting.name.replace('_', "-"))))
        );
    }
}
