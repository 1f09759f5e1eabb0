//! The blob, the harvest and the merge.

use crate::rig::*;
use nearnic_core::forward::blob::{BlobError, MAX_RAW_BYTES, MAX_VARIABLES, encode, unpack};
use nearnic_core::forward::{Entry, ForwardError, Forwarded, carrier, harvest};
use nearnic_core::plan::plan;
use nearnic_core::render::render;
use nearnic_core::request::{Environment, Rank, Ranks, Request};
use nearnic_core::settings::Layers;
use nearnic_core::vars::Vars;
use proptest::prelude::*;
use std::io::Write;
use std::path::Path;

fn entries(words: &str) -> Vec<Entry> {
    words.split_whitespace().map(|word| word.into()).collect()
}

fn decode(compressed: bool, bytes: &[u8]) -> Result<Vec<Entry>, BlobError> {
    let mut entries = Vec::new();
    match unpack(compressed, bytes, &mut entries) {
        Ok(()) => Ok(entries),
        Err(ForwardError::Blob(error)) => Err(error),
        Err(other) => panic!("{other}"),
    }
}

/// The files in `blobs/` were written by upstream's component.
fn upstream(name: &str) -> Vec<u8> {
    std::fs::read(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/blobs")
            .join(name),
    )
    .unwrap()
}

fn variables(set: &str) -> Vec<Entry> {
    upstream(&format!("{set}.env"))
        .split(|&byte| byte == b'\n')
        .filter(|line| !line.is_empty())
        .map(Vec::from)
        .collect()
}

fn zlib(raw: &[u8], claimed: usize) -> Vec<u8> {
    let mut encoder = flate2::write::ZlibEncoder::new(
        (claimed as u32).to_ne_bytes().to_vec(),
        flate2::Compression::fast(),
    );
    encoder.write_all(raw).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn reads_what_upstream_writes_and_writes_the_same() {
    for set in ["empty", "one", "odd", "nonutf8"] {
        for form in ["desc", "nondesc"] {
            assert_eq!(
                decode(false, &upstream(&format!("{set}.{form}.raw.bin"))).unwrap(),
                variables(set),
                "{set} {form}"
            );
        }
    }
    assert_eq!(
        encode(&variables("one")).unwrap().bytes,
        upstream("one.nondesc.raw.bin")
    );
    for name in ["large.nondesc.zlib.bin", "large.desc.zstd.bin"] {
        assert_eq!(
            decode(true, &upstream(name)).unwrap(),
            variables("large"),
            "{name}"
        );
    }
}

#[test]
fn any_variables_round_trip_and_only_cuts_between_records_pass() {
    let bytes = |length| prop::collection::vec(1u8.., length);
    let entry = (bytes(1..9), bytes(0..600)).prop_map(|(name, value)| {
        [
            name.iter()
                .map(|&b| if b == b'=' { b'_' } else { b })
                .collect(),
            vec![b'='],
            value,
        ]
        .concat()
    });
    let check = |(entries, cut): (Vec<Entry>, prop::sample::Index)| {
        let blob = encode(&entries).unwrap();
        prop_assert_eq!(&decode(blob.compressed, &blob.bytes).unwrap(), &entries);
        let carried = format!("{}={}", carrier::VARIABLE, carrier::encode(&blob).unwrap());
        prop_assert_eq!(
            &carrier::unpack(&[b"A=1", carried.as_bytes()])
                .unwrap()
                .unwrap(),
            &entries
        );
        let cut = &blob.bytes[..cut.index(blob.bytes.len())];
        match decode(blob.compressed, cut) {
            Ok(fewer) => {
                prop_assert!(
                    !blob.compressed
                        && entries.starts_with(&fewer)
                        && encode(&fewer).unwrap().bytes == cut
                )
            }
            Err(error) => prop_assert!(matches!(error, BlobError::Cut | BlobError::BadStream(_))),
        }
        Ok(())
    };
    runner(200)
        .run(
            &(
                prop::collection::vec(entry, 1..30),
                any::<prop::sample::Index>(),
            ),
            check,
        )
        .unwrap();
}

#[test]
fn damage_is_named() {
    let good = upstream("one.nondesc.raw.bin");
    let zstd = upstream("large.desc.zstd.bin");
    for (compressed, bytes, cause) in [
        (
            false,
            [&good[..], b"\x07"].concat(),
            "record 2 is damaged: it is not a variable",
        ),
        (
            false,
            b"\x02\x08A=B\0\x04x\0:".into(),
            "its name is empty or holds '='",
        ),
        (
            false,
            b"\x02\x04A\0\x0ax\0B=\0:".into(),
            "a string does not end where its length says",
        ),
        (
            false,
            b"\x02\xff\xff\xff\xff\xff\x01".into(),
            "impossible length",
        ),
        (true, zlib(&good, 5), "does not hold the 5 bytes it claims"),
        (
            true,
            zlib(&good, 4096),
            "does not hold the 4096 bytes it claims",
        ),
        (
            true,
            [zlib(&good, good.len()), vec![0]].concat(),
            "bytes follow",
        ),
        (true, [&zstd[..], &[0]].concat(), "bytes follow"),
        (
            true,
            zstd[..zstd.len() - 1].into(),
            "zstd stream is damaged or cut short",
        ),
        (
            true,
            b"\x10\0\0\0\x28\xb5\x2f\xfd\x00\xf8".into(),
            "zstd stream is damaged",
        ),
        (
            true,
            b"\x10\0\0\0\x04\x22\x4d\x18".into(),
            "compressed with lz4",
        ),
    ] {
        let error = decode(compressed, &bytes).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}, not {cause}");
    }
}

#[test]
fn limits() {
    assert_eq!(
        decode(true, &zlib(b"", MAX_RAW_BYTES + 1)),
        Err(BlobError::TooLarge)
    );
    assert_eq!(
        decode(false, &vec![0; MAX_RAW_BYTES + 1]),
        Err(BlobError::TooLarge)
    );
    assert_eq!(
        decode(false, &b"\x02\x04A\0\0:".repeat(MAX_VARIABLES + 1)),
        Err(BlobError::TooMany)
    );
    assert_eq!(
        encode(&[vec![b'A'; MAX_RAW_BYTES]]),
        Err(BlobError::TooLarge)
    );
    assert!(
        !encode(&[vec![b'A'; 4000]]).unwrap().compressed
            && encode(&[vec![b'A'; 4100]]).unwrap().compressed
    );
}

#[test]
fn the_harvest() {
    for (settings, environment, expected) in [
        (
            "",
            "UCX_TLS=rc MY_UCX_X=1 NCCL_HOSTID=h SHARP_A= PATH=/bin",
            "UCX_TLS=rc SHARP_A=",
        ),
        (
            "include_envars=A?,*_Z exclude_envars=B*",
            "A1=1 A12=1 B_Z=1 C_Z=1",
            "A1=1 C_Z=1",
        ),
        (
            "include_envars=",
            "UCX_TLS=rc NEARNIC_POLICY=off MPI_IB_CARD_ORDER=1",
            "NEARNIC_POLICY=off MPI_IB_CARD_ORDER=1",
        ),
        (
            "include_envars=*",
            "NEARNIC_SYSFS_ROOT=/x NEARNIC_PORTS=a NEARNIC_FORWARD=b A=1",
            "A=1",
        ),
        (
            "",
            "NEARNIC_INCLUDE_ENVARS=A A=1 UCX_TLS=rc",
            "NEARNIC_INCLUDE_ENVARS=A A=1",
        ),
        ("", "NEARNIC_POLICY=bad UCX_TLS=rc", "NEARNIC_POLICY=bad"),
        ("", "NEARNIC_OBSERVE=1 UCX_TLS=rc", "NEARNIC_OBSERVE=1"),
        ("observe=1", "UCX_TLS=rc", ""),
    ] {
        assert_eq!(
            harvest(&entries(environment), &given(settings)),
            entries(expected),
            "{environment}"
        );
    }
    let request = Request {
        ranks: Ranks::All(vec![Rank::default()]),
        environment: Environment::Shared(Vars::default()),
        ..Request::default()
    };
    let layers = Layers {
        site: given("policy=gpu"),
        ..Layers::default()
    };
    let mut outer = render(
        &plan(&node(GPU_NODE).into(), &layers.resolve().unwrap(), &request),
        0,
    );
    outer.hand_down(&layers, &Vars::default());
    assert!(outer.get("NCCL_IB_HCA").is_some() && outer.get("NEARNIC_POLICY").is_some());
    let mut inherited: Vec<Entry> = outer
        .set
        .iter()
        .map(|(name, value)| format!("{name}={value}").into())
        .collect();
    inherited.push("UCX_TLS=rc".into());
    assert_eq!(harvest(&inherited, &given("")), entries("UCX_TLS=rc"));
}

#[test]
fn the_job_beats_the_launch_shell_which_beats_the_daemon() {
    let forwarded = Forwarded::keep(
        entries("A=old A=shell B=shell C=shell"),
        &entries("A=daemon B=daemon D=daemon"),
    )
    .unwrap();
    let environment = entries("A=daemon B=job D=daemon");
    let mut merged = environment.iter().map(Vec::as_slice).collect();
    forwarded.merge(&mut merged).unwrap();
    assert_eq!(merged, entries("A=shell B=job D=daemon C=shell"));
}
