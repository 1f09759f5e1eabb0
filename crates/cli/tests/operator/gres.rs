//! The lines for Slurm's `gres.conf`.

use crate::nodes::*;
use nearnic_cli::doctor::checks::{SlurmNode, gres_conf};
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
    snapshot.node.gpus[0].details.device_file = Some("nvidia10".into());
    snapshot.node.gpus[1].details.device_file = Some("nvidia9".into());
    assert_eq!(
        gres_conf(&snapshot, None),
        "Name=gpu File=/dev/nvidia9 Cores=2-3\nName=gpu File=/dev/nvidia10 Cores=0-1\n"
    );

    snapshot.node.gpus[0].location.regions.clear();
    snapshot.node.gpus[1].details.device_file = Some("nvidia9\nName=other".into());
    let guessed = gres_conf(&snapshot, None);
    let (comment, lines) = guessed.split_once('\n').unwrap();
    assert!(comment.starts_with("# No driver"));
    assert_eq!(
        lines,
        "Name=gpu File=/dev/nvidia0\nName=gpu File=/dev/nvidia1 Cores=2-3\n"
    );
}

#[test]
fn types_are_those_of_slurm_conf() {
    let mut node = dgx();
    node.node.gpus[7].id.device += 1;
    let first_and_last = |gres: Option<&str>| {
        let slurm = SlurmNode {
            gres: gres.map(String::from),
            ..SlurmNode::default()
        };
        let text = gres_conf(&node, Some(&slurm));
        let types = text.lines().skip(1).map(|line| {
            let after = line.split_once("Type=").map_or("-", |(_, after)| after);
            let name = after.split(' ').next().unwrap();
            if line.starts_with('#') {
                "advice"
            } else {
                name
            }
        });
        let types: Vec<_> = types.collect();
        format!("{} {}", types[0], types[types.len() - 1])
    };
    for (gres, expected) in [
        (Some("gpu:8"), "- -"),
        (Some("shard:64,GPU:h100:no_consume:8"), "h100 h100"),
        (Some("gpu:t4,gpu:2080ti:7"), "2080ti t4"),
        (Some("gpu:a:4,gpu:b:4"), "advice -"),
        (None, "advice -"),
    ] {
        assert_eq!(first_and_last(gres), expected, "{gres:?}");
    }
}

#[test]
fn a_socket_is_what_slurm_takes_for_one() {
    // The first two GPUs are on NUMA node 3 of 8, which has the cores 12 to 15.
    for (sockets, numa_node_as_socket, expected) in [
        (None, false, ["0-15", "0-15"]),
        (None, true, ["12-15", "12-15"]),
        (Some(8), false, ["12-15", "12-15"]),
        (Some(16), false, ["12-13", "14-15"]),
        (Some(1), false, ["0-31", "0-31"]),
    ] {
        let slurm = SlurmNode {
            gres: Some("gpu:8".into()),
            sockets,
            numa_node_as_socket,
        };
        let text = gres_conf(&dgx(), Some(&slurm));
        let cores = text.lines().filter_map(|line| line.split("Cores=").nth(1));
        assert_eq!(Vec::from_iter(cores.take(2)), expected, "{slurm:?}");
    }
}
