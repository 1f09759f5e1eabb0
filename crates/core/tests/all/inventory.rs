//! Records, and the checks across nodes.

use crate::rig::*;
use nearnic_core::inventory::{
    Agreement, Archive, Delivery, NodeRails, Rail, Record, agree, hosts_in, read_file,
};
use nearnic_core::node::PciAddress;
use nearnic_core::rails::Rails;
use nearnic_core::settings::Layers;
use nearnic_core::snapshot::Snapshot;

/// Version 1, which every later release must read.
const STORED: &str = r#"{"version":1,"host":"n1","cards":[{"name":"a","pci":"0000:02:00.0","nearest_gpus":["0000:01:00.0"],"ports":[{"number":1,"state":"active","link_layer":"infiniband","subnet_prefix":"fe80:0:0:0","rail":true}]}]}"#;

fn record(host: &str, cards: &str) -> Record {
    let mut snapshot = Snapshot::from(node(&format!("socket[ cores:1 host[ {cards} ] ]")));
    snapshot.host = host.into();
    Record::new(
        &snapshot,
        &Rails::find(&snapshot, &Layers::default().resolve().unwrap()),
    )
}

#[test]
fn the_format_is_stable() {
    let record = record("n1", "gpu ib:a");
    assert_eq!(String::from_utf8(record.encode()).unwrap(), STORED);
    assert_eq!(Record::decode(STORED.as_bytes()).unwrap(), record);
}

#[test]
fn a_file_is_read_back_unless_it_is_of_another_version() {
    let mut archive = Archive::default();
    archive.insert(record("n1", "gpu ib:a"));
    let file = String::from_utf8(archive.to_json()).unwrap();
    assert_eq!(file, format!("{{\"version\":1,\"nodes\":[{STORED}]}}\n"));
    assert_eq!(
        read_file(file.as_bytes()).unwrap(),
        [record("n1", "gpu ib:a")]
    );
    let error = read_file(file.replacen('1', "2", 1).as_bytes()).unwrap_err();
    assert_eq!(error.to_string(), "its version is 2, not 1");
}

#[test]
fn unsound_records_are_refused() {
    for (text, cause) in [
        (
            STORED.replace("\"version\":1", "\"version\":2"),
            "its version is 2",
        ),
        (STORED.replace("n1", ""), "it names no host"),
        (STORED[..40].into(), "it is damaged"),
        (" ".repeat(1 << 20) + STORED, "it is larger than 1 MiB"),
    ] {
        assert!(
            Record::decode(text.as_bytes())
                .unwrap_err()
                .to_string()
                .starts_with(cause)
        );
    }
}

#[test]
fn disagreements_group_the_hosts() {
    let mut archive = Archive::default();
    ["n1", "n2", "n3", "n4"]
        .iter()
        .for_each(|host| archive.insert(record(host, "ib:a ib:b")));
    assert!(archive.disagreements().is_empty());
    archive.insert(record("n4", "ib:a,subnet=fec0:0:0:1 ib:b,down"));
    archive.insert(record("e\x1b[2J", "roce:a,subnet=fd00:0:0:1 roce:b"));
    let groups: Vec<_> = archive
        .disagreements()
        .iter()
        .map(|text| text.lines().skip(1).collect::<String>())
        .collect();
    assert_eq!(
        groups,
        [
            "  fe80:0:0:0: n[1-3]  fec0:0:0:1: n4",
            "  InfiniBand: n[1-4]  RoCE: e\\u{1b}[2J",
            "  2 live rails: e\\u{1b}[2J,n[1-3]  1 live rail: n4",
        ]
    );
}

#[test]
fn the_warning_about_ten_thousand_unlike_nodes_fits_a_screen() {
    let kinds: Vec<_> = (1..9)
        .map(|count| record("", &["ib:a ", "roce:a ", "opa:a "][count % 3].repeat(count)))
        .collect();
    let mut archive = Archive::default();
    for index in 0..10_000 {
        let mut record = Record {
            host: format!("node{index:05}"),
            ..kinds[index % kinds.len()].clone()
        };
        record.cards[0].ports[0].subnet_prefix = Some(format!("fec0:0:0:{index:x}"));
        archive.insert(Record::decode(&record.encode()).unwrap());
    }
    let warning = archive.disagreements().join("\n");
    assert_eq!(
        (archive.host_count(), archive.disagreements().len()),
        (10_000, 3)
    );
    assert!(
        warning.lines().count() <= 20 && warning.lines().all(|line| line.len() <= 132),
        "{warning}"
    );
}

/// Nodes are split by `|` and named n0, n1 and so on. A rail is a name, perhaps with `@` and its PCI bus;
/// `!` marks a dead one.
fn agreed(nodes: &str) -> String {
    let hosts: Vec<_> = (0..nodes.len()).map(|it| format!("n{it}")).collect();
    let nodes = nodes.split('|').zip(&hosts).map(|(rails, host)| NodeRails {
        host,
        working: (rails
            .split_whitespace()
            .filter(|it| !it.starts_with('!'))
            .map(rail))
        .collect(),
        dead: (rails
            .split_whitespace()
            .flat_map(|it| it.strip_prefix('!'))
            .map(rail))
        .collect(),
    });
    let agreement = agree(&nodes.collect::<Vec<_>>());
    match (&agreement, agreement.shell_line()) {
        (Agreement::Devices { value, dropped }, Ok(line)) => {
            assert_eq!(line, format!("export NEARNIC_DEVICES='{value}'"));
            format!("{value} -{}", dropped.join(","))
        }
        (_, hosts) => format!("without {}", hosts.unwrap_err()),
    }
}

fn rail(word: &str) -> Rail<'_> {
    let (card, bus) = word.split_once('@').unwrap_or((word, ""));
    let pci = PciAddress::parse(&format!("0000:{bus}:00.0"));
    Rail { card, port: 1, pci }
}

#[test]
fn nodes_agree_on_the_rails_that_work_on_all() {
    for (nodes, expected) in [
        ("a b | a b", "a:1,b:1 -"),
        ("a b | a", "a:1 -b:1"),
        ("a b c d | a b c | a b c", "a:1,b:1,c:1 -d:1"),
        (
            "a b c d e f g h | !a b c d e f g h | a b c d e f g !h",
            "b:1,c:1,d:1,e:1,f:1,g:1 -a:1,h:1",
        ),
        // The second card was missing at boot, and the third has its name.
        ("a@01 b@02 c@03 | a@01 b@03", "a:1,0000:03:00.0:1 -b:1"),
        // Virtual machines, and nodes whose udev rules differ.
        ("a@01 b@02 | a@11 b@12 | a@21", "a:1 -b:1"),
        ("a@01 b@02 | x@01 b@02", "0000:01:00.0:1,b:1 -"),
        ("a b | a b $(x)'", "a:1,b:1 -"),
    ] {
        assert_eq!(agreed(nodes), expected, "{nodes}");
    }
}

#[test]
fn nodes_are_left_out_before_many_rails_are() {
    for (nodes, expected) in [
        ("a b c d | a b", "without n1"),
        ("a b c d | a b c d | !a b c d | a b c !d", "without n[2-3]"),
        ("a b | a b | x y", "without n2"),
        ("a b | a b | a x", "without n2"),
        ("a | ", "without n1"),
        (" | ", "without n[0-1]"),
    ] {
        assert_eq!(agreed(nodes), expected, "{nodes}");
    }
}

/// Hosts n0.site, n1.site and so on, as their daemons deliver them.
fn delivered(nodes: &[&str], rails_apart: bool) -> Archive {
    let mut archive = Archive::default();
    for (index, cards) in nodes.iter().enumerate() {
        let record = record(&format!("n{index}.site"), cards);
        let delivery = Delivery {
            record: record.clone(),
            rails_apart,
            has_card_order: false,
        };
        let bytes = delivery.encode_within_limit().unwrap();
        assert_eq!(Record::decode(&bytes).unwrap(), record);
        archive.deliver(Delivery::decode(&bytes).unwrap());
    }
    archive
}

#[test]
fn the_head_chooses_only_for_a_job_whose_rails_are_apart_and_unequal() {
    let (whole, broken) = ("roce:a roce:b", "roce:a roce:b,down");
    let needed = |nodes: &[&str], rails_apart, hosts: &str| {
        let hosts: Vec<_> = hosts.split(' ').map(String::from).collect();
        let archive = delivered(nodes, rails_apart);
        Some(archive.of_hosts(&hosts)?.needed_devices()?.0)
    };
    let nodes = [whole, whole, broken, "ib:a"];
    assert_eq!(needed(&nodes, true, "n0 n2").as_deref(), Some("a:1"));
    assert_eq!(needed(&nodes, false, "n0 n2"), None);
    for hosts in ["n0 n1.site", "n2", "n0 n2 unknown", "n0 n3"] {
        assert_eq!(needed(&nodes, true, hosts), None, "{hosts}");
    }
}

#[test]
fn the_head_does_not_choose_for_a_node_with_an_order_of_its_own() {
    let mut archive = delivered(
        &["roce:a roce:b", "roce:a roce:b,down", "roce:a roce:b"],
        true,
    );
    let ordering = Delivery {
        record: record("n2.site", "roce:a roce:b"),
        rails_apart: true,
        has_card_order: true,
    };
    archive.deliver(Delivery::decode(&ordering.encode_within_limit().unwrap()).unwrap());
    let needed = |hosts: [&str; 2]| archive.of_hosts(&hosts.map(String::from))?.needed_devices();
    assert_eq!(needed(["n0", "n1"]).unwrap().0, "a:1");
    assert_eq!(needed(["n1", "n2"]), None);
}

#[test]
fn the_warning_says_what_would_make_the_nodes_agree() {
    let remedy = |nodes: &[&str]| {
        let warning = delivered(nodes, false).disagreements().concat();
        warning.lines().last().unwrap_or("none").trim().to_owned()
    };
    let line = "to use the rails that work on all of them: export NEARNIC_DEVICES=";
    assert_eq!(
        remedy(&["ib:a ib:b", "ib:a ib:b,down"]),
        format!("{line}'a:1'")
    );
    assert_eq!(
        remedy(&["ib:a,down ib:b ib:c", "ib:a ib:b,down ib:c"]),
        format!("{line}'c:1'")
    );
    assert_eq!(
        remedy(&["ib:a ib:b ib:c", "ib:a ib:b,down ib:c,down"]),
        "to have nodes that agree, leave out n1.site"
    );
    assert_eq!(remedy(&["ib:a ib:b", "ib:x ib:y"]), "none");
}

#[test]
fn a_jobs_hosts_are_read_in_both_forms_that_pmix_makes() {
    use std::io::Write;
    let hosts = Some(vec!["n1".to_owned(), "n2.site".to_owned()]);
    assert_eq!(hosts_in(b"raw:n1,n2.site\0"), hosts);
    let mut stream =
        flate2::write::ZlibEncoder::new(10u32.to_ne_bytes().to_vec(), Default::default());
    stream.write_all(b"n1,n2.site").unwrap();
    let stream = stream.finish().unwrap();
    let heading = format!("blob:\0component=zlib:\0size={}:\0", stream.len());
    let blob = [heading.as_bytes(), &stream, b"\0"].concat();
    assert_eq!(hosts_in(&blob), hosts);
    for map in [&blob[..blob.len() - 3], b"pmix[n[1:1-2]]", b""] {
        assert_eq!(hosts_in(map), None);
    }
}
