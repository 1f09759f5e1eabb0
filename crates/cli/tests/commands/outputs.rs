//! Tables, CSV and pictures.

use crate::shell::{out, refused};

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
fn a_picture_joins_each_rank_to_its_gpu_and_each_gpu_to_its_card() {
    let lines = |flags: &str| {
        let picture = out(&format!("nearnic plan --format svg {flags}"));
        // The legend has one dashed line of its own.
        (
            picture.matches("class=\"near\"").count(),
            picture.matches("class=\"far\"").count() - 1,
        )
    };
    assert_eq!(lines("--sample -n 8 --assign cores"), (16, 0));
    // Cores 0-7 are on one socket, and four of the GPUs on the other.
    assert_eq!(lines("--sample -n 8"), (12, 4));
    assert_eq!(lines("--sample -n 800 --assign gpus --bind none"), (16, 0));
    assert_eq!(
        lines("--topology tests/machines/dgx-two-rails-down.xml -n 8 --assign cores"),
        (14, 2)
    );
}
