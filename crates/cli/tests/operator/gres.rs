//! The lines for Slurm's `gres.conf`.

use crate::nodes::*;
use nearnic_cli::doctor::checks::gres_conf;
use nearnic_core::node::CpuSet;
use std::sync::Arc;

fn cpus(list: &str) -> CpuSet {
    list.parse().unwrap()
}

#[test]
fn cores_are_whole_sockets_by_slurms_numbers_and_files_are_the_drivers() {
    let mut snapshot = mini();
    // Even CPUs are on the first socket, and each core has two threads. Each GPU is beside half a socket.
    let node = &mut snapshot.node;
    node.cores = Arc::new(["0,4", "2,6", "1,5", "3,7"].map(cpus).into());
    (node.packages[0].cpus, node.packages[1].cpus) = (cpus("0,2,4,6"), cpus("1,3,5,7"));
    node.cpus = cpus("0-7");
    node.gpus[0].location.regions = vec![cpus("2,6")];
    node.gpus[1].location.regions = vec![cpus("1,5")];
    snapshot.gpus[0].device_file = Some("nvidia10".into());
    snapshot.gpus[1].device_file = Some("nvidia9".into());
    assert_eq!(
        gres_conf(&snapshot),
        "Name=gpu File=/dev/nvidia9 Cores=2-3\nName=gpu File=/dev/nvidia10 Cores=0-1\n"
    );

    snapshot.node.gpus[0].location.regions.clear();
    snapshot.gpus[1].device_file = Some("nvidia9\nName=other".into());
    let guessed = gres_conf(&snapshot);
    let (comment, lines) = guessed.split_once('\n').unwrap();
    assert!(comment.starts_with("# No driver"));
    assert_eq!(
        lines,
        "Name=gpu File=/dev/nvidia0 Cores=0-3\nName=gpu File=/dev/nvidia1 Cores=2-3\n"
    );
}
