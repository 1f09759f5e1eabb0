//! Reading settings, and the manual's table of them.

use nearnic_core::settings::{
    Layer, Layers, Parameter, Policy, Setting, Settings, TABLE, unknown_variables,
};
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

    let layer = Layer::from_parameters(&Parameter::read_file(
        "file".as_ref(),
        "# pnet_nearnic_report = 1\r\n pnet_nearnic_policy = cpu\r\nother = 1\r\n",
    ));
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

#[test]
fn the_default_settings_are_the_documented_ones() {
    let settings = Settings::default();
    assert_eq!(settings.sysfs_root.to_str(), Some("/sys"));
    assert_eq!(settings.priority, 10);
    assert!(settings.include_envars.matches("UCX_TLS"));
    assert_eq!(Layers::default().resolve().unwrap(), settings);
}

/// Each expected value is what libpmix's own parser makes of that text.
#[test]
fn a_parameter_file_is_read_as_pmix_reads_it() {
    for (text, expected) in [
        ("a = 1\n\n\tb=two words \n", "f:1 a=1|f:3 b=two words"),
        ("a = 1 # why\r\n", "f:1 a=1 # why\r"),
        ("# a = 1\n// b = 2\n", ""),
        ("# a = 1", "f:1 a=1"),
        ("/*\na = 1\n*/ b = 2\n/**/c=3", "f:3 b=2|f:4 c=3"),
        ("/*/ a = 1\nb = 2\n", ""),
        ("a = 1\na =\n", "f:1 a=1|f:2 a="),
        ("--mca a 1 -x V=2 -x W -mca b 3\n", "f:1 a=1|f:1 b=3"),
        ("--mca a 'x y' \n--mca b \"x y\"\n", "f:1 a=x y|f:2 b=x"),
        ("--mca a\n--mca b \nc = 1\n", "f:3 c=1"),
        ("export a = 1\nb c d = 2\n", "f:2 d=2"),
        ("\u{feff}a = 1\n", "f:1 a=1"),
    ] {
        let parameters = Parameter::read_file("f".as_ref(), text);
        let shown = |Parameter { place, name, value }| format!("{place} {name}={value}");
        let found: Vec<_> = parameters.into_iter().map(shown).collect();
        assert_eq!(found.join("|"), expected, "{text:?}");
    }
}

#[test]
fn pmixs_parameters_are_one_place_in_which_the_last_value_counts() {
    let text = "pnet_nearnic_devices = a\npnet_nearnic_devices =\npnet_nearnic_Report = 1\n\
        pnet_nearnic_card_order = 0\npnet_nearnic_policy = cpu\npnet_nearnic_assign_gpus = 1\n";
    let layer = Layer::from_parameters(&Parameter::read_file("f".as_ref(), text));
    let settings = resolved(layer).unwrap();
    assert!(settings.devices.is_none() && !settings.report && !settings.assign.gpus);
    assert_eq!(
        (settings.policy, settings.card_order.len()),
        (Policy::Cpu, 1)
    );
    assert!(
        settings.notices[0].starts_with("f:6: pnet_nearnic_assign_gpus is no longer a setting")
    );
}

#[test]
fn a_variable_that_means_nothing_is_named_with_what_was_meant() {
    for (variable, ending) in [
        ("NEARNIC_POLICE", "the nearest is NEARNIC_POLICY"),
        ("NEARNIC_policy", "the nearest is NEARNIC_POLICY"),
        ("NEARNIC_DEVICE", "the nearest is NEARNIC_DEVICES"),
        ("NEARNIC_CONF", "the nearest is NEARNIC_CONFIG"),
        ("NEARNIC_TOPO", "the nearest is NEARNIC_TOPOLOGY"),
        ("NEARNIC_ASSIGN_GPUS", "(NEARNIC_ASSIGN=gpus) instead"),
        ("NEARNIC_NCCL_SCOPE", "all the node's rails, so delete it"),
    ] {
        let messages = unknown_variables(&Vars::from_entries(&[format!("{variable}=1")]));
        assert_eq!(messages.len(), 1, "{variable}");
        let message = &messages[0];
        assert!(
            message.contains(variable) && message.ends_with(ending),
            "{message}"
        );
    }
    let harmless = [
        "NEARNIC_POLICE=",
        "NEARNIC_ROOT=/opt",
        "NEARNIC_WROTE=x",
        "NEARNICE=1",
    ];
    assert_eq!(unknown_variables(&Vars::from_entries(&harmless)), [""; 0]);

    let flood: Vec<_> = (0..1000).map(|n| format!("NEARNIC_\x1b{n}=1")).collect();
    let messages = unknown_variables(&Vars::from_entries(&flood));
    assert!(messages.len() == 11 && messages[10].starts_with("990 more"));
    assert!(!messages.concat().contains('\x1b'));
}

#[test]
fn every_variable_in_the_manual_is_known() {
    let docs = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs")).unwrap();
    let mut entries = Vec::new();
    for page in docs {
        let text = std::fs::read_to_string(page.unwrap().path()).unwrap_or_default();
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let variables = words.filter(|word| word.starts_with("NEARNIC_") && *word != "NEARNIC_");
        entries.extend(variables.map(|variable| format!("{variable}=1")));
    }
    // The manual's example of a typo.
    entries.retain(|entry| entry != "NEARNIC_POLICE=1");
    assert!(entries.len() > 20);
    assert_eq!(unknown_variables(&Vars::from_entries(&entries)), [""; 0]);
}
