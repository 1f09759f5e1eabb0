//! The libraries' own files, and writing a file safely.

use crate::bench::{Bench, is_alone};
use crate::families::{plain, two_cards};
use crate::model::IB;
use crate::reading::spoil;
use crate::tree::Tree;
use nearnic_core::snapshot::Snapshot;
use nearnic_core::vars::Vars;
use nearnic_os::probe::files::write_atomically;
use nearnic_os::probe::{self, Whose, process};
use rustix::process::{Resource, Rlimit, setrlimit};
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

/// Takes the job's variables as words, in which `@` is the tree.
fn own(bench: &Bench, settings: &str, job: &str, whose: Whose) -> Result<Snapshot, String> {
    let root = bench.tree.path("").display().to_string();
    let job: Vec<_> = job
        .split(' ')
        .map(|entry| entry.replace('@', &root))
        .collect();
    let mut probed = bench.look(settings);
    let added = probe::add_own(
        &mut probed.snapshot,
        &probed.settings,
        &Vars::from_entries(&job),
        whose,
    );
    added
        .map(|()| probed.snapshot)
        .map_err(|error| error.to_string())
}

fn value(bench: &Bench, job: &str, variable: &str) -> Option<String> {
    let snapshot = own(bench, "", job, Whose::Task).unwrap();
    snapshot.configured(variable)?.value.clone()
}

#[test]
fn each_librarys_files_count_in_its_own_order() {
    let bench = Bench::new(&two_cards(IB));
    (bench.tree.put("ucx/lib/libucs.so.0", "").put("ucx/lib/libfabric.so.1", ""))
        .put("ucx/etc/ucx/ucx.conf", "UCX_TLS=installed")
        .put("ucx/etc/libfabric.conf", "FI_OPX_HFI_SELECT=1")
        .put("home/ucx.conf", "\u{feff}UCX_TLS=early\r\n[site]\r\n UCX_TLS = home ; why\r\n#UCX_NET_DEVICES=r0\r\nUCX_SECRET=1")
        .put("chosen/ucx.conf", "UCX_TLS: chosen").put("work/ucx.conf", "UCX_TLS=work")
        .put("home/.rccl.conf", "NCCL_IB_HCA==r0:1\nNCCL_IB_HCA=late")
        .put("named.conf", "NCCL_NET=Socket");
    let mut job = String::new();
    for (variable, expected) in [
        ("LD_LIBRARY_PATH=/absent:@ucx/lib", "installed"),
        ("HOME=@home", "home"),
        ("UCX_CONFIG_DIR=@chosen", "chosen"),
        ("PWD=@work", "work"),
    ] {
        job = format!("{job} {variable}");
        assert_eq!(value(&bench, &job, "UCX_TLS").as_deref(), Some(expected));
    }
    for (variable, expected) in [
        ("UCX_NET_DEVICES", None),
        ("UCX_SECRET", None),
        ("NCCL_IB_HCA", Some("=r0:1")),
        ("FI_OPX_HFI_SELECT", Some("1")),
    ] {
        assert_eq!(
            value(&bench, &job, variable).as_deref(),
            expected,
            "{variable}"
        );
    }
    for file in ["@named.conf", "/dev/null"] {
        assert_eq!(
            value(
                &bench,
                &format!("{job} NCCL_CONF_FILE={file}"),
                "NCCL_IB_HCA"
            ),
            None
        );
    }
}

#[test]
fn the_systems_files_count_too() {
    if !is_alone(&["unshare", "--map-root-user", "--mount"]) {
        return;
    }
    let bench = Bench::new(&two_cards(IB));
    let files = [
        ("ucx/ucx.conf", "UCX_NET_DEVICES"),
        ("rccl.conf", "NCCL_IB_HCA"),
        ("nccl.conf", "NCCL_NET"),
        ("psm3.conf", "PSM3_HAL"),
        ("libfabric.conf", "FI_OPX_HFI_SELECT"),
    ];
    for (file, variable) in files {
        bench
            .tree
            .put(&format!("etc/{file}"), format!("{variable}=1"));
    }
    let mut mount = std::process::Command::new("mount");
    mount.arg("--bind").arg(bench.tree.path("etc")).arg("/etc");
    assert!(mount.status().unwrap().success());
    let snapshot = bench.look("").snapshot;
    for (file, variable) in files {
        assert_eq!(
            snapshot.configured(variable).unwrap().to_string(),
            format!("set in \"/etc/{file}\"")
        );
    }
}

#[test]
fn a_root_daemon_reads_no_file_of_the_jobs_and_overrides_none() {
    let bench = Bench::new(&two_cards(IB));
    bench.tree.put("home/ucx.conf", "UCX_NET_DEVICES=r0");
    let ucx = |job| {
        own(&bench, "", job, Whose::Daemon)
            .unwrap()
            .configured("UCX_NET_DEVICES")
            .cloned()
    };
    assert_eq!(
        ucx("HOME=@home").unwrap().value.is_none(),
        process::is_root()
    );
    assert_eq!(ucx("HOME=@elsewhere"), None);
}

#[test]
fn a_file_that_cannot_be_read_is_an_error_only_if_its_library_is_written() {
    let bench = Bench::new(&two_cards(IB));
    spoil(&bench.tree, "failing/.nccl.conf");
    bench.tree.put("large/.nccl.conf", "#".repeat(1 << 20));
    for (home, cause) in [
        ("HOME=@failing", "Input/output error"),
        ("HOME=@large", "larger than 1 MiB"),
    ] {
        let said = own(&bench, "", home, Whose::Task).unwrap_err();
        assert!(
            said.contains(".nccl.conf") && said.contains(cause),
            "{said}"
        );
        assert!(own(&bench, "libraries=ucx", home, Whose::Task).is_ok());
        assert!(own(&bench, "policy=off", home, Whose::Task).is_ok());
    }
}

#[test]
fn a_jobs_layout_takes_the_place_of_the_steps() {
    let bench = Bench::new(&plain(IB));
    let beside_first_gpu = |bus| {
        format!(
            r#"<system><pci busid="ffff:ff:01.0"><pci busid="0000:10:00.0"/><pci busid="0000:{bus}:00.0"/></pci></system>"#
        )
    };
    bench
        .tree
        .put("step.xml", beside_first_gpu(21))
        .put("job.xml", beside_first_gpu(31));
    let setting = |file| format!("nccl_topo_file={}", bench.tree.path(file).display());
    let (mut step, job) = (
        bench.look(&setting("step.xml")),
        bench.look(&setting("job.xml")),
    );
    assert_ne!(step.snapshot.node, job.snapshot.node);
    probe::add_own(
        &mut step.snapshot,
        &job.settings,
        &Vars::default(),
        Whose::Daemon,
    )
    .unwrap();
    assert_eq!(step.snapshot.node, job.snapshot.node);
}

#[test]
fn only_a_regular_file_is_replaced_and_it_keeps_its_mode() {
    let tree = Tree::empty();
    tree.put("file", "old")
        .link("link", "file")
        .link("dangling", "absent");
    rustix::fs::mkfifoat(rustix::fs::CWD, tree.path("pipe"), rustix::fs::Mode::RWXU).unwrap();
    for name in ["link", "dangling", "pipe", "."] {
        let kind = || tree.path(name).symlink_metadata().unwrap().file_type();
        let before = kind();
        assert!(
            write_atomically(&tree.path(name), b"new").is_err(),
            "{name}"
        );
        assert_eq!(kind(), before);
    }
    let file = tree.path("file");
    std::fs::set_permissions(&file, Permissions::from_mode(0o660)).unwrap();
    write_atomically(&file, b"new").unwrap();
    assert_eq!(std::fs::read(&file).unwrap(), b"new");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o660);
}

#[test]
fn a_limit_on_file_size_is_an_error_and_no_signal() {
    if !is_alone(&[]) {
        return;
    }
    let tree = Tree::empty();
    let (current, maximum) = (Some(10), Some(10));
    setrlimit(Resource::Fsize, Rlimit { current, maximum }).unwrap();
    write_atomically(&tree.path("file"), &[0; 10]).unwrap();
    let error = write_atomically(&tree.path("file"), &[1; 11]).unwrap_err();
    assert_eq!(
        error.to_string(),
        "it needs 11 bytes, and ulimit -f allows 10"
    );
    assert_eq!(std::fs::read(tree.path("file")).unwrap(), [0; 10]);
}
