//! Ranks on one GPU beside an idle one, and cores far from a rank's GPU.

use super::{
    Fault, GpuUse, Host, Job, Rank, cpu_list, finding, listed, named, numbers, sockets_of,
};
use nearnic_core::node::{CpuSet, Node};
use nearnic_core::request::launcher::{GPU_LISTS, Kind};
use nearnic_core::request::visible::gpu_numbers;
use nearnic_core::text::entries;
use std::collections::{BTreeMap, BTreeSet};

/// `GPU 0`, `GPUs 0-1`, as `topo` numbers them.
pub(super) fn gpu_list(node: &Node, gpus: impl IntoIterator<Item = usize>) -> String {
    let numbers = gpu_numbers(node);
    let numbers: BTreeSet<_> = gpus.into_iter().map(|gpu| numbers[gpu]).collect();
    listed("GPU", &Vec::from_iter(numbers))
}

/// A rank with work on several GPUs may only have touched one of them, so it is not counted.
pub(super) fn shared(node: &Node, job: &Job, idle: &[usize]) -> Option<Fault> {
    let mut users = BTreeMap::<GpuUse, Vec<&Rank>>::new();
    for rank in &job.ranks {
        if let Some(gpu) = rank.only_gpu() {
            users.entry(gpu).or_default().push(rank);
        }
    }
    users.retain(|it, ranks| ranks.len() > node.gpus[it.gpu].id.tiles());
    let model = node.gpus[users.keys().next()?.gpu].id;
    let used = job.ranks.iter().flat_map(|rank| &rank.gpus);
    let more = job.allotment.gpus_beyond(BTreeSet::from_iter(used).len());
    // The process that looked may be in another cgroup than the job, so a scheduler's count comes first.
    let is_usable = |&gpu: &usize| {
        node.gpus[gpu].id == model && (more.is_some() || node.gpus[gpu].openable != Some(false))
    };
    let idle: Vec<_> = idle.iter().copied().filter(is_usable).collect();
    let spare = match more.map_or(idle.len(), |more| more.min(idle.len())) {
        0 => return None,
        count if count == idle.len() => gpu_list(node, idle),
        count => format!("{count} more of the job's GPUs"),
    };
    let ranks = numbers(users.values().flatten().copied());
    let crowded = gpu_list(node, users.keys().map(|it| it.gpu));
    let message = format!(
        "{} share {crowded}, and none has work on {spare}",
        named(&ranks)
    );
    let finding = finding(true, "gpus", message, one_gpu_each(job));
    Some(Fault { finding, ranks })
}

fn one_gpu_each(job: &Job) -> String {
    let is_single = |name: &&str| {
        let mut lists = job.ranks.iter().filter_map(|rank| rank.vars.get(name));
        lists.any(|list| entries(list).count() == 1)
    };
    let lists: Vec<_> = GPU_LISTS.into_iter().filter(is_single).collect();
    let unset = job.unsetting(&lists);
    match (job.launcher, unset.is_empty()) {
        (Kind::Torchrun, true) => {
            "torch.cuda.set_device(int(os.environ[\"LOCAL_RANK\"]))\nat the start of the program"
                .into()
        }
        (Kind::Torchrun, false) => unset.trim_end_matches("; ").into(),
        (_, true) => job.placed("gpus,cores"),
        (_, false) => {
            unset + &job.placed("gpus,cores") + "\nwithout any option or wrapper that picks the GPU"
        }
    }
}

/// Another socket is a problem. Another NUMA node of the same one is a note, and so is a GPU beside none of the job's CPUs.
pub(super) fn far_cores(host: &Host, job: &Job) -> Option<Fault> {
    let node = &host.snapshot.node;
    let far = job.ranks.iter().filter_map(|rank| {
        let (gpu, cpus) = (rank.only_gpu()?.gpu, host.binding(rank)?);
        let near = node.gpus[gpu].location.cpus()?;
        (!near.intersects(cpus)).then_some((rank, gpu, near))
    });
    let is_avoidable = |rank: &Rank, near: &CpuSet| {
        let has_near = job.ranks.iter().any(|other| other.cpus.intersects(near));
        let may_take_near = job.allotment.has_all_cpus() && job.allotment.cpus.intersects(near);
        (has_near || may_take_near) && !sockets_of(node, near).intersects(&rank.cpus)
    };
    let (worst, others): (Vec<_>, Vec<_>) = far.partition(|it| is_avoidable(it.0, it.2));
    let is_problem = !worst.is_empty();
    let far = if is_problem { worst } else { others };
    let &(first, gpu, near) = far.first()?;
    let ranks = numbers(far.iter().map(|it| it.0));
    let mut message = format!(
        "rank {} runs on {}, but its {} is beside {}",
        first.number,
        cpu_list(&first.cpus),
        gpu_list(node, [gpu]),
        cpu_list(near)
    );
    message += &super::likewise(&ranks);
    let fix = match is_problem || job.allotment.cpus.intersects(near) {
        true => job.placed("cores,memory"),
        false => {
            "ask the scheduler for the CPUs beside the GPUs; in Slurm, --gres-flags=enforce-binding"
                .into()
        }
    };
    let finding = finding(is_problem, "cores", message, fix);
    Some(Fault { finding, ranks })
}
