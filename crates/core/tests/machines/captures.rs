//! Saving a snapshot, and loading what is or is not one.

use crate::bench::{Bench, Probed};
use crate::families::{self, SERIAL, gb300};
use nearnic_core::settings::Settings;
use nearnic_core::snapshot::{MAX_CAPTURE_BYTES, Snapshot, SnapshotError};

/// A GB300 tray with one rail down. Every later release must read this file as it is.
const VERSION_1: &str = include_str!("../../../../tests/machines/capture-v1.json");

#[test]
fn a_capture_is_the_whole_snapshot_and_holds_no_serial_number() {
    for (name, machine) in families::all() {
        let snapshot = Bench::new(&machine).look_fully().snapshot;
        let capture = snapshot.to_json();
        assert_eq!(
            Snapshot::from_json(capture.as_bytes()),
            Ok(snapshot),
            "{name}"
        );
        assert!(!capture.contains(SERIAL), "{name}");
    }
    let bench = Bench::new(&gb300());
    assert_eq!(bench.look_fully().gpu_cards(), "r1 | r0 | r3 | r2");
    assert!(
        !serde_json::to_string(&bench.hardware)
            .unwrap()
            .contains(SERIAL)
    );
}

#[test]
fn a_version_1_capture_still_means_the_same() {
    let snapshot = Snapshot::from_json(VERSION_1.as_bytes()).unwrap();
    let probed = Probed::of(snapshot, Settings::default());
    assert_eq!(probed.gpu_cards(), "r1 | r0 | r2 | r2");
    assert_eq!(probed.reason("r3"), "link is down");
    let (snapshot, port) = (&probed.snapshot, probed.port("r0"));
    let (card, counters) = (
        &snapshot.node.cards[port.card].details,
        &snapshot.node.port(port).details.counters,
    );
    assert_eq!(snapshot.host, "tray01");
    assert_eq!(card.firmware.as_deref(), Some("40.45.1000"));
    assert_eq!(
        card.pci_link.unwrap().maximum.unwrap().to_string(),
        "64 GT/s x16"
    );
    assert_eq!(
        (counters.sent_bytes, counters.errors["symbol_error"]),
        (Some(4000), 3)
    );
    assert_eq!(Vec::from_iter(snapshot.tcp_interfaces()), ["eth0", "lo"]);
    assert_eq!(
        snapshot.configured("UCX_TLS").unwrap().value.as_deref(),
        Some("rc,sm")
    );
}

#[test]
fn what_is_no_usable_capture_says_why() {
    let load = |text: &str| Snapshot::from_json(text.as_bytes()).map(|_| ());
    let edited = |old: &str, new: &str| load(&VERSION_1.replacen(old, new, 1));
    assert_eq!(load(" \n"), Err(SnapshotError::Empty));
    for length in (1..VERSION_1.trim_end().len()).step_by(97) {
        assert_eq!(
            load(&VERSION_1[..length]),
            Err(SnapshotError::Cut),
            "{length}"
        );
    }
    for foreign in [
        "<topology/>",
        "[]",
        r#"{"version": 1, "nodes": []}"#,
        "\0\0",
    ] {
        assert_eq!(load(foreign), Err(SnapshotError::Foreign), "{foreign}");
    }
    assert_eq!(
        edited("nearnic-snapshot", "other"),
        Err(SnapshotError::Foreign)
    );
    assert_eq!(
        edited(r#""version":1,"host":"tray01""#, r#""version":2,"host":7"#),
        Err(SnapshotError::Newer(2))
    );
    assert_eq!(
        load(&" ".repeat(MAX_CAPTURE_BYTES as usize + 1)),
        Err(SnapshotError::TooLarge)
    );
    for (old, new) in [
        (r#""cpus":"0-7""#, r#""cpus":"7-0""#),
        (r#""cpus":"0-7""#, r#""cpus":"""#),
        (r#""number":2"#, r#""number":1"#),
        (r#""node":"#, r#""other":"#),
    ] {
        assert!(
            matches!(edited(old, new), Err(SnapshotError::Damaged(_))),
            "{new}"
        );
    }
    assert_eq!(edited(r#""host":"#, r#""later":[1],"host":"#), Ok(()));
    assert_eq!(load(&format!("\u{feff}{VERSION_1}\r\n")), Ok(()));
}

#[test]
fn slow_cpus_that_were_stored_as_a_card_are_still_read() {
    let entry = r#""cards":{"(processors)":{"slow_cpus":"4-7"},"#;
    let old = VERSION_1.replacen(r#""cards":{"#, entry, 1);
    let snapshot = Snapshot::from_json(old.as_bytes()).unwrap();
    assert_eq!(snapshot.slow_cpus().unwrap().to_string(), "4-7");
    let capture = snapshot.to_json();
    assert!(!capture.contains("(processors)"));
    assert_eq!(Snapshot::from_json(capture.as_bytes()), Ok(snapshot));
}
