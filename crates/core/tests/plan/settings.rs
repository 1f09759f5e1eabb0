//! Reading settings, and the manual's table of them.

use nearnic_core::settings::{Layer, Layers, Policy, Setting, Settings, TABLE};
use nearnic_core::vars::Vars;

fn parse(variable: &str, value: &str) -> Result<Settings, String> {
    let vars = Vars::from_entries(&[format!("{variable}={value}")]);
    resolved(Layer::from_vars(&vars, true))
}

fn resolved(job: Layer) -> Result<Settings, String> {
    let layers = Layers {
        job,
        ..Layers::default()
    };
    layers.resolve().map_err(|error| error.to_string())
}

#[test]
fn every_row_is_consistent() {
    for setting in TABLE {
        assert_eq!(
            setting.variable,
            format!("NEARNIC_{}", setting.name.to_uppercase())
        );
        assert!(
            setting.default.is_empty() || setting.check(setting.default).is_ok(),
            "{}",
            setting.name
        );
        assert!(setting.name.len() < 32, "the shim's room for a name");
    }
}

#[test]
fn the_manual_has_exactly_the_tables_rows() {
    let manual = std::fs::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../docs/settings.md"
    ))
    .unwrap();
    let section = manual
        .split("\n## ")
        .find(|section| section.starts_with("The settings"))
        .unwrap();
    let row = |setting: &Setting| {
        let default = if setting.default.is_empty() {
            String::new()
        } else {
            format!("`{}` ", setting.default)
        };
        let alias = setting
            .alias
            .map(|alias| format!("; also read from `{alias}`"))
            .unwrap_or_default();
        format!(
            "| `{}` | {default}| {}{alias} |",
            setting.name, setting.help
        )
    };
    let (documented, expected): (Vec<_>, Vec<_>) = (
        section
            .lines()
            .filter(|line| line.starts_with("| `"))
            .collect(),
        TABLE.iter().map(row).collect(),
    );
    assert!(
        documented == expected,
        "docs/settings.md should have:\n{}",
        expected.join("\n")
    );
}

#[test]
fn values_are_read_as_people_type_them() {
    for value in [
        "round-robin",
        " Round_Robin\r\n",
        "\u{feff}ROUNDROBIN",
        "\"round robin\"",
    ] {
        assert_eq!(
            parse("NEARNIC_POLICY", value).unwrap().policy,
            Policy::RoundRobin,
            "{value:?}"
        );
    }
    assert_eq!(parse("NEARNIC_POLICY", " ").unwrap().policy, Policy::Auto);
    assert!(
        parse("NEARNIC_REPORT", "Yes").unwrap().report
            && !parse("NEARNIC_REPORT", "OFF").unwrap().report
    );
    assert_eq!(
        parse("MPI_IB_CARD_ORDER", " 0 : 1; mlx5_0 ,")
            .unwrap()
            .card_order,
        parse("NEARNIC_CARD_ORDER", "0:1,mlx5_0")
            .unwrap()
            .card_order
    );

    let layer = Layer::from_parameter_file(
        "file".as_ref(),
        "# pnet_nearnic_report = 1\r\n pnet_nearnic_policy = cpu\r\nother = 1\r\n",
    );
    assert!(
        resolved(layer).is_ok_and(|settings| settings.policy == Policy::Cpu && !settings.report)
    );
}

#[test]
fn a_device_list_of_several_lines_is_shown_on_one() {
    let filter = parse("NEARNIC_DEVICES", "^a\r\nb\x0cc\u{85}d")
        .unwrap()
        .devices
        .unwrap();
    assert_eq!(filter.text, r"^a\r\nb\u{c}c\u{85}d");
}

#[test]
fn a_bad_value_is_named_with_what_is_valid() {
    for (variable, value, expected) in [
        (
            "NEARNIC_POLICY",
            "fast\x1b[2J",
            r#"NEARNIC_POLICY="fast\u{1b}[2J" is not valid: use one of auto, gpu, cpu, round-robin, block, off"#,
        ),
        ("NEARNIC_OVERWRITE", "2", "use 0 or 1"),
        (
            "NEARNIC_ASSIGN",
            "gpus,disks",
            "use all, none, or any of gpus",
        ),
        ("NEARNIC_ENV", "A=0:0;1:1", r"and \; for a semicolon"),
        ("NEARNIC_ENV", "A={cards", "a brace has no partner"),
        ("NEARNIC_ENV", "NEARNIC_WROTE=x", "is nearnic's own"),
        ("NEARNIC_DEVICES", "mlx5_[0-3", "is no name or glob"),
        ("NEARNIC_PORTS_PER_RANK", "0", "use a number from 1 to 1024"),
        (
            "MPI_IB_CARD_ORDER",
            "0:x",
            "\"x\" is no port; use a list such as 0,1:1",
        ),
        ("NEARNIC_CARD_ORDER", "-1", "\"-1\" is no card"),
        ("NEARNIC_DEVICES", "a,^b", "\"^b\" is no name or glob"),
        ("NEARNIC_DEVICES", "^", "it names no card"),
        ("MPI_IB_PORT_GID", "fe80", "use a prefix such as"),
        (
            "NEARNIC_LIBRARIES",
            "mpi",
            "use auto, none, or any of ucx, nccl",
        ),
        (
            "NEARNIC_DEVICES",
            &"a,".repeat(40_000),
            "a setting may be 64 KiB at most",
        ),
    ] {
        let error = parse(variable, value).unwrap_err();
        assert!(
            error.starts_with(variable) && error.contains(expected) && error.len() < 400,
            "{error}"
        );
    }
}

#[test]
fn bytes_that_are_not_utf8_are_kept_in_a_variable_and_refused_in_a_setting() {
    use std::os::unix::ffi::OsStrExt;
    let vars = Vars::from_entries(&[&b"MY=caf\xe9"[..], b"NEARNIC_ENV=A=caf\xe9"]);
    assert!(vars.get("MY").is_some());
    assert_eq!(vars.get_os("MY").unwrap().as_bytes(), b"caf\xe9");
    let error = resolved(Layer::from_vars(&vars, true)).unwrap_err();
    assert!(
        error.ends_with("it has bytes that are not UTF-8"),
        "{error}"
    );
}
