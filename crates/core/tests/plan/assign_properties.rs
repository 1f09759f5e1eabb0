//! What `assign=all` must hold to on any machine, for any share of it and any number of ranks.

use crate::jobs::*;
use nearnic_core::node::CpuSet;
use proptest::prelude::*;

/// For each socket, for each NUMA node: its cores and its GPUs.
type Shape = Vec<Vec<(usize, usize)>>;

fn model(shape: &Shape) -> String {
    let numa_node = |&(cores, gpus): &(usize, usize)| {
        format!("numa[ cores:{cores} {} ] ", "host[ gpu ] ".repeat(gpus))
    };
    let socket = |nodes: &Vec<_>| {
        format!(
            "socket[ {} ] ",
            nodes.iter().map(numa_node).collect::<String>()
        )
    };
    shape.iter().map(socket).collect()
}

fn spread(counts: impl Iterator<Item = usize> + Clone) -> usize {
    counts.clone().max().unwrap_or(0) - counts.min().unwrap_or(0)
}

#[test]
fn shares_are_even_disjoint_within_the_job_and_the_same_for_ranks_that_plan_alone() {
    let socket = prop::collection::vec((1..6usize, 0..3usize), 1..4);
    let inputs = (
        prop::collection::vec(socket, 1..3),
        any::<bool>(),
        any::<u64>(),
        2..14usize,
    );
    let check = |(shape, smt, withheld, count): (Shape, bool, u64, usize)| {
        let mut machine = machine(&model(&shape), "assign=all");
        if smt {
            machine = machine.with_smt();
        }
        let node = machine.snapshot.node.clone();
        // About a quarter of the CPUs are another job's.
        let is_ours = |cpu: &usize| ((withheld & (withheld >> 1)) >> cpu) & 1 == 0 || *cpu == 0;
        let job: CpuSet = node.cpus.iter().filter(is_ours).collect();
        machine.request.job_cpus = Some(job.clone());
        let ranks = "|".repeat(count - 1);
        let got = launch(&machine, &ranks, Daemon);
        let masks: Vec<_> = got
            .iter()
            .map(|it| it.changes.cpus.clone().unwrap())
            .collect();
        let cores: Vec<_> = node.cores.iter().filter(|it| it.intersects(&job)).collect();
        let held = |mask: &CpuSet| cores.iter().filter(|core| core.intersects(mask)).count();

        prop_assert!(
            masks
                .iter()
                .all(|mask| !mask.is_empty() && job.includes(mask))
        );
        if cores.len() >= count {
            let holders = |core| masks.iter().filter(|mask| mask.intersects(core)).count();
            prop_assert!(cores.iter().all(|core| holders(core) == 1));
            prop_assert_eq!(
                masks.iter().flat_map(CpuSet::iter).collect::<CpuSet>(),
                job.clone()
            );
            prop_assert!(spread(masks.iter().map(held)) <= 1);
            for (got, mask) in got.iter().zip(&masks) {
                prop_assert_eq!(got.share.threads.unwrap().count, held(mask));
            }
        }
        for (got, mask) in got.iter().zip(&masks) {
            let beside = node.numa_nodes.iter().filter(|it| it.cpus.intersects(mask));
            let beside: CpuSet = beside.map(|it| it.number).collect();
            prop_assert_eq!(&got.changes.memory.as_ref().unwrap().nodes, &beside);
        }
        if node.gpus.len() > 1 {
            let users = |gpu| got.iter().filter(|it| it.share.gpus.contains(&gpu)).count();
            prop_assert!((0..node.gpus.len()).all(|gpu| users(gpu) > 0));
            prop_assert!(spread((0..node.gpus.len()).map(users)) <= 1);
            prop_assert!(spread(got.iter().map(|it| it.share.gpus.len())) <= 1);
        }
        for (together, alone) in got.iter().zip(launch(&machine, &ranks, Task)) {
            prop_assert_eq!(&together.changes, &alone.changes);
        }
        Ok(())
    };
    runner(200).run(&inputs, check).unwrap();
}

#[test]
fn bound_ranks_never_double_up_on_a_gpu_while_one_is_free() {
    let machine = machine(&pairs(["gpu"; 4]), "assign=gpus").with_smt();
    let check = |masks: Vec<u8>| {
        let rank = |mask: &u8| {
            let cpus: CpuSet = (0..8).filter(|cpu| (mask >> cpu) & 1 == 1).collect();
            format!("cpus={cpus}")
        };
        let ranks: Vec<_> = masks.iter().map(rank).collect();
        let got = launch(&machine, &ranks.join("|"), Daemon);
        let users = |gpu| got.iter().filter(|it| it.share.gpus.contains(&gpu)).count();
        prop_assert!((0..4).all(|gpu| users(gpu) > 0) && spread((0..4).map(users)) <= 1);
        prop_assert!(got.iter().all(|it| !it.share.gpus.is_empty()));
        Ok(())
    };
    let masks = prop::collection::vec(1..=255u8, 2..10);
    runner(200).run(&masks, check).unwrap();
}
