//! The site file, and the one order in which all places that give settings override each other.

use crate::jobs::*;
use nearnic_core::settings::{Layer, Layers, Policy, lists_host};
use nearnic_core::vars::Vars;
use std::path::Path;

const FILE: &str = r#"
observe = true  # everywhere
Ports-Per-Rank = 2

[env]
MY_NIC = "{cards}"
MAP = '0:0;1:1\'

[[nodes]]
hosts = "gpu[001-128,200], DGX*"
observe = false
devices = ["mlx5_[0-3]", "0000:c1:00.0"]

[[nodes]]
hosts = ["gpu1[00-99]", "r[1-2]n[1-10]"]
observe = "yes"
env.OTHER = "{gpus}"
"#;

fn site(text: &str, host: &str) -> Result<Layers, String> {
    let site = Layer::from_site_file(Path::new("site.toml"), text, host);
    Ok(Layers {
        site: site.map_err(|error| error.to_string())?,
        ..Layers::default()
    })
}

fn shown(layers: &Layers, name: &str) -> String {
    let found = layers.shown().into_iter().find(|it| it.name == name);
    found
        .map(|it| format!("{} from {}", it.value, it.source))
        .unwrap()
}

fn words(words: &str) -> Layer {
    Layer::from_words("the test", words.split_whitespace()).unwrap()
}

#[test]
fn the_sections_that_name_a_host_apply_in_order() {
    for (host, expected) in [
        ("login", "1 from site.toml:2: observe"),
        ("gpu007", "0 from site.toml:11: observe"),
        ("gpu200.cluster.example", "0 from site.toml:11: observe"),
        ("dgx-a", "0 from site.toml:11: observe"),
        ("gpu7", "1 from site.toml:2: observe"),
        ("gpu0070", "1 from site.toml:2: observe"),
        ("gpu128", "yes from site.toml:16: observe"),
        ("r2n10", "yes from site.toml:16: observe"),
        ("r2n01", "1 from site.toml:2: observe"),
    ] {
        for text in [FILE, &format!("\u{feff}{}", FILE.replace('\n', "\r\n"))] {
            assert_eq!(
                shown(&site(text, host).unwrap(), "observe"),
                expected,
                "{host}"
            );
        }
    }
}

#[test]
fn a_host_list_names_a_host_with_or_without_its_domain() {
    assert!(lists_host("login,gpu[01-16]", "gpu07.example"));
    assert!(!lists_host("gpu[01-16]", "gpu7") && !lists_host("gpu[01-", "gpu01"));
}

#[test]
fn a_sections_variables_add_to_the_top_levels() {
    let settings = site(FILE, "gpu128").unwrap().resolve().unwrap();
    let filled: Vec<_> = settings.env.filled(|_| "x".into()).collect();
    let expected = [("MAP", r"0:0;1:1\"), ("MY_NIC", "x"), ("OTHER", "x")];
    assert_eq!(
        filled,
        expected.map(|(name, value)| (name, Some(value.into())))
    );
    let mut layers = site(FILE, "gpu128").unwrap();
    layers.job = words("env=none");
    assert!(layers.resolve().unwrap().env.is_empty());
}

#[test]
fn env_is_read_in_every_form() {
    for (text, expected) in [
        (r#"env = ['A=1\', "B=2,3;C=4"]"#, r"A=1\ B=2,3 C=4"),
        (
            "[env]\nDEVICES = 'a'\ndevices = '{cards}'",
            "DEVICES=a devices=x",
        ),
        ("env.report = 'a'", "report=a"),
        ("env = { report = true }", "report=1"),
    ] {
        let settings = site(text, "n1").unwrap().resolve().unwrap();
        let entry = |(name, value): (_, Option<String>)| format!("{name}={}", value.unwrap());
        let filled: Vec<_> = settings.env.filled(|_| "x".into()).map(entry).collect();
        assert_eq!(filled.join(" "), expected);
    }
}

#[test]
fn a_stored_assign_gpus_means_what_it_did() {
    let section = "[[nodes]]\nhosts = 'n1'";
    for (text, expected) in [
        (
            "assign_gpus = true".into(),
            "gpus from site.toml:1: assign_gpus",
        ),
        (
            "Assign-GPUs = 'yes'\nassign = 'cores'".into(),
            "cores,gpus from site.toml:2: assign",
        ),
        (
            "assign = 'all'\nassign_gpus = false".into(),
            "all from site.toml:1: assign",
        ),
        (
            format!("assign = 'all'\n{section}\nassign_gpus = 0"),
            "none from site.toml:4: assign_gpus",
        ),
        (
            format!("assign_gpus = 1\n{section}\nassign = 'cores'"),
            "cores from site.toml:4: assign",
        ),
    ] {
        let layers = site(&text, "n1").unwrap();
        assert_eq!(shown(&layers, "assign"), expected);
        assert!(layers.resolve().unwrap().notices.is_empty());
    }
    for (line, expected) in [
        ("assign_gpus", "gpus from the test's assign_gpus"),
        (
            "assign_gpus=1 assign=cores",
            "cores,gpus from the test's assign",
        ),
        (
            "assign_gpus=1 assign_gpus=0",
            "none from the test's assign_gpus",
        ),
    ] {
        let mut layers = site("assign = 'memory'", "n1").unwrap();
        layers.launcher = words(line);
        assert_eq!(shown(&layers, "assign"), expected);
    }
}

#[test]
fn a_stored_nccl_scope_is_dropped_with_a_notice_and_the_rest_applies() {
    let text =
        "policy = 'cpu'\nnccl_scope = 'rank'\n[[nodes]]\nhosts = 'other'\nnccl_scope = 'node'";
    let mut layers = site(text, "n1").unwrap();
    layers.launcher = words("nccl_scope=rank report");
    let settings = layers.resolve().unwrap();
    assert!(settings.policy == Policy::Cpu && settings.report);
    let notice = |origin| {
        format!(
            "{origin} is no longer a setting, and is ignored; NCCL always gets all the node's rails, so delete it"
        )
    };
    assert_eq!(
        settings.notices,
        ["site.toml:2: nccl_scope", "the test's nccl_scope"].map(notice)
    );
}

#[test]
fn a_mistake_anywhere_is_named_with_its_line() {
    for (text, expected) in [
        (
            "\nobserv = 1",
            "site.toml:2: \"observ\" is no setting; the nearest is observe",
        ),
        (
            "[[node]]",
            "site.toml:1: \"node\" is no setting; the nearest is nodes",
        ),
        (
            "[[nodes]]\nhost = 'a'",
            "site.toml:2: \"host\" is no setting; the nearest is hosts",
        ),
        (
            "hosts = 'a'",
            "site.toml:1: hosts belongs in a [[nodes]] section",
        ),
        (
            "[nodes]\nhosts = 'a'",
            "site.toml:1: start each section with [[nodes]]",
        ),
        (
            "[[nodes]]\nreport = true",
            "site.toml:1: this section needs hosts",
        ),
        (
            "[[nodes]]\nhosts = 'a[3-1]'",
            "site.toml:2: \"a[3-1]\" is no name or glob",
        ),
        (
            "[[nodes]]\nhosts = 'other'\npolicy = 'x'",
            "site.toml:3: policy=\"x\" is not valid",
        ),
        ("policy = cpu", "site.toml:1: "),
        ("[policy]", "site.toml:1: a table is no value here"),
        (
            "[env]\n\nA = '{card}'",
            "site.toml:3: \"card\" is no field; use one of local_rank",
        ),
        (
            "[env]\n'A B' = 'x'",
            "site.toml:2: \"A B=x\" sets no variable",
        ),
        (
            "[env]\nA = 'x'\n\nobserve = true",
            "site.toml:4: \"observe\" is a setting, but below the env header",
        ),
        (
            "[[nodes]]\nhosts = 'a'\n[nodes.env]\nPolicy = 'off'",
            "site.toml:4: \"Policy\" is a setting",
        ),
        (
            "\u{feff}[ env ]\nOBSERVE = true",
            "site.toml:2: \"OBSERVE\" is a setting",
        ),
        (
            "[[nodes]]\nhosts = 'a'\n[[Nodes]]\nhosts = 'b'",
            "site.toml:3: \"Nodes\" is another spelling of \"nodes\" on line 1",
        ),
        (
            "card_order = 0\ncard-order = 1",
            "site.toml:2: \"card-order\" is another spelling",
        ),
        (
            "sysfs_root = ['/a', '/b']",
            "site.toml:1: sysfs_root takes one path",
        ),
        (
            "version = 2\nnew = 1",
            "site.toml:1: this release reads only version 1",
        ),
    ] {
        let error = site(text, "n1").unwrap_err();
        assert!(error.starts_with(expected), "{text}: {error}");
    }
}

#[test]
fn each_place_overrides_the_one_below() {
    let mut layers = site("policy = 'cpu'\ncard_order = '1,0'\nassign = 'all'", "n1").unwrap();
    let policy = |layers: &Layers| layers.resolve().unwrap().policy;
    assert_eq!(policy(&layers), Policy::Cpu);
    layers.launcher = words("policy=gpu");
    assert_eq!(policy(&layers), Policy::Gpu);
    assert!(layers.resolve().unwrap().card_order.is_empty());
    layers.job = words("policy=block card_order=0 assign=none");
    assert_eq!(policy(&layers), Policy::Block);
    layers.flags = words("policy=none");
    let settings = layers.resolve().unwrap();
    assert!(settings.is_off() && settings.card_order.is_empty() && !settings.assign.any());
    assert_eq!(shown(&layers, "subnet"), " from default");
}

#[test]
fn a_task_is_told_its_settings_but_a_launch_from_it_does_not_take_the_sites() {
    let site = machine(CPU_NODE, "devices=a,c sysfs_root=/x -- policy=cpu");
    let vars = Vars::from_entries(&["MPI_IB_CARD_ORDER=0"]);
    let mut layers = site.layers.clone();
    layers.job = Layer::from_vars(&vars, true);
    let mut changes = launch(&site, "MPI_IB_CARD_ORDER=0", Task).remove(0).changes;
    changes.hand_down(&layers, &vars);
    assert_eq!(changes.unset, ["MPI_IB_CARD_ORDER"]);

    let task = Vars::from_entries(&rank(&inherited(&changes)).1);
    let settings = |job| {
        let layers = Layers {
            job,
            ..Layers::default()
        };
        let settings = layers.resolve().unwrap();
        (
            settings.policy,
            settings.devices.is_some(),
            settings.sysfs_root,
        )
    };
    assert_eq!(
        settings(Layer::from_own_vars(&task)),
        (Policy::Cpu, true, "/x".into())
    );
    assert_eq!(
        settings(Layer::from_vars(&task, true)),
        (Policy::Cpu, false, "/sys".into())
    );
}

#[test]
fn devices_takes_ranges_and_addresses_and_names_what_matches_nothing() {
    let model = "socket[ cores:2 host[ ib:m0 ib:m1 ib:m2,ports=2 ib:m10 ] ]";
    answers(
        model,
        Daemon,
        &[
            ("devices=m[0-1]", "", "m0,m1"),
            ("devices=^M[1,10]", "", "m0,m2,m2:2"),
            ("devices=0000:04:00.0,03:00.0:2", "", "m2:2,m10"),
            ("card_order=0000:02:00.0", "", "m1"),
        ],
    );
    let said = |settings| messages(&launch(&machine(model, settings), "|", Daemon));
    let cards = "in devices matches no port; the cards here are m0, m1, m2, m10";
    assert_eq!(said("devices=m0,m7,m1:2"), format!("\"m7,m1:2\" {cards}"));
    assert_eq!(said("devices=^m7,bond*"), format!("\"m7\" {cards}"));
    assert_eq!(said("devices=m*"), "");
}
