//! `capture`, `--snapshot`, `--baseline` and `compare`.

use crate::shell::{Folder, out, refused, shell};

/// Defines `capture HOST FLAG...`, which writes HOST.json.
const CAPTURE: &str = r#"capture() { nearnic capture "${@:2}" | sed "s/\"host\":\"[^\"]*\"/\"host\":\"$1\"/" >"$1.json"; };"#;
const DEGRADED: &str = "--topology tests/machines/dgx-two-rails-down.xml";

#[test]
fn a_capture_gives_what_its_machine_gave() {
    for machine in [
        "--sample",
        DEGRADED,
        "--topology tests/machines/tray-4gpu-9nic.xml",
    ] {
        for command in [
            "topo --format json",
            "plan -n 8 --assign all --format json",
            "card",
            "capture",
        ] {
            assert_eq!(
                out(&format!(
                    "nearnic {command} --snapshot <(nearnic capture {machine})"
                )),
                out(&format!("nearnic {command} {machine}")),
            );
        }
    }
}

#[test]
fn a_bad_capture_is_named_with_its_cause() {
    for (make, cause) in [
        (
            "nearnic capture --sample >all; head -c 999 all >f",
            "it is cut short",
        ),
        ("cp $MINI f", "it is not a capture"),
        (
            "nearnic capture --sample | sed 's/\"version\":1/\"version\":2/' >f",
            "it is a version 2 capture",
        ),
        ("true", "No such file"),
    ] {
        for command in ["topo --snapshot f", "doctor --sample --baseline f"] {
            refused(
                &format!("{make}; nearnic {command}"),
                1,
                &format!("\"f\" is unusable: {cause}"),
            );
        }
    }
}

#[test]
fn the_lines_that_settle_a_doubt_do_settle_it() {
    let folder = Folder::new();
    let lost = r#"sed '/<object type="PCIDev"[^>]*0000:0[79]:00.0/d' samples/dgx-8gpu-12nic.xml >lost.xml"#;
    let before = folder
        .run(&format!("{lost}; nearnic topo --topology lost.xml"))
        .out;
    assert!(before.contains("Uncertain: "), "{before}");
    let doctor = folder
        .run("nearnic doctor --snapshot <(nearnic capture --topology lost.xml)")
        .out;
    assert!(
        doctor.contains("uncertain") && doctor.contains(" [[nodes]]\n"),
        "{doctor}"
    );
    let settle = "nearnic topo --topology lost.xml | grep '^    ' >site.toml";
    let after = folder.run(&format!(
        "{settle}; NEARNIC_CONFIG=site.toml nearnic topo --topology lost.xml"
    ));
    assert!(
        after.status == 0 && !after.out.contains("Uncertain"),
        "{}{}",
        after.out,
        after.err
    );
}

#[test]
fn the_quick_form_says_nothing_or_one_line() {
    assert_eq!(out("NCCL_IB_DISABLE=1 nearnic doctor --quick --sample"), "");
    let ran = shell(&format!("nearnic doctor --quick {DEGRADED}"));
    let reason = "mlx5_0:1 is down, so its ranks share another rail (and 1 more)\n";
    assert_eq!(
        (ran.status, ran.out.as_str(), ran.err.as_str()),
        (1, reason, "")
    );
}

#[test]
fn compare_names_an_unreadable_file_and_goes_on() {
    let ran = shell(&format!(
        "{CAPTURE} capture n1 --sample; capture n2 --sample; capture n3 {DEGRADED}; head -c 99 n1.json >cut.json;
         nearnic compare --format json *.json"
    ));
    assert_eq!(
        (ran.status, ran.err.as_str()),
        (1, "nearnic: \"cut.json\" is left out: it is cut short\n")
    );
    let report: serde_json::Value = serde_json::from_str(&ran.out).unwrap();
    let differences = ["mlx5_0:1, mlx5_1:1: state is down, not active"];
    let odd = serde_json::json!([{"host": "n3", "file": "n3.json", "group": 0, "differences": differences}]);
    assert_eq!(
        (&report["odd"], &report["groups"][0]["hosts"]),
        (&odd, &"n[1-3]".into())
    );
}

#[test]
fn compare_passes_a_fleet_of_two_kinds() {
    let fleet = "capture n1 --sample; capture n2 --sample; capture login --topology $MINI";
    let listing = out(&format!("{CAPTURE} {fleet}; nearnic compare *.json"));
    assert!(
        listing.ends_with("3 nodes of 2 kinds, 0 odd\n"),
        "{listing}"
    );
}

#[test]
fn compare_reads_the_first_releases_inventory() {
    let node = |host: &str, prefix: &str| {
        let port = serde_json::json!({
            "number": 1, "state": "active", "link_layer": "infiniband", "subnet_prefix": prefix, "rail": true
        });
        let card = serde_json::json!({"name": "mlx5_0", "pci": "0000:02:00.0", "nearest_gpus": [], "ports": [port]});
        serde_json::json!({"version": 1, "host": host, "cards": [card]})
    };
    let nodes = [
        node("n1", "fe80:0:0:0"),
        node("n2", "fec0:0:0:1"),
        node("n3", "fe80:0:0:0"),
    ];
    let file = serde_json::json!({"version": 1, "nodes": nodes});
    assert_eq!(
        shell(&format!("echo '{file}' >f; nearnic compare --format csv f")).out,
        "host,file,group,difference\nn2,f,0,\"mlx5_0:1: subnet is fec0:0:0:1, not fe80:0:0:0\"\n"
    );
}
