//! Ranks on one GPU beside an idle one, cores far from a rank's GPU, and a GPU that works on a slow link.

use super::words::{cpu_list, gpu_list, likewise, named};
use super::{GpuUse, Host, Job, Rank, numbers};
use crate::finding::{Finding, finding};
use nearnic_core::node::Node;
use nearnic_core::rails::far::{FarGpu, far_gpu};
use nearnic_core::request::launcher::{GPU_LISTS, Kind};
use nearnic_core::text::entries;
use std::collections::{BTreeMap, BTreeSet};

/// A rank with work on several GPUs may only have touched one of them, so it is not counted.
pub(super) fn shared(node: &Node, job: &Job, idle: &[usize]) -> Option<Finding> {
    let mut users = BTreeMap::<GpuUse, Vec<&Rank>>::new();
    for rank in &job.ranks {
        if let Some(gpu) = rank.only_gpu() {
            users.entry(gpu).or_default().push(rank);
        }
    }
    users.retain(|used, ranks| ranks.len() > node.gpus[used.gpu].id.tiles());
    let model = node.gpus[users.keys().next()?.gpu].id;
    let used: BTreeSet<_> = job.ranks.iter().flat_map(|rank| &rank.gpus).collect();
    let more = job.allotment.gpus_beyond(used.len());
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
    let crowded = gpu_list(node, users.keys().map(|used| used.gpu));
    let message = format!(
        "{} share {crowded}, and none has work on {spare}",
        named(&ranks)
    );
    Some(Finding::problem("gpus", message, one_gpu_each(job)).about(ranks))
}

fn one_gpu_each(job: &Job) -> String {
    let names_one_gpu = |name: &&str| {
        let mut lists = job.ranks.iter().filter_map(|rank| rank.vars.get(name));
        lists.any(|list| entries(list).count() == 1)
    };
    let lists: Vec<_> = GPU_LISTS.into_iter().filter(names_one_gpu).collect();
    let unset = job.unsetting(&lists);
    match job.launcher {
        Kind::Torchrun | Kind::Alone if !lists.is_empty() => unset.trim_end_matches("; ").into(),
        Kind::Torchrun => {
            "torch.cuda.set_device(int(os.environ[\"LOCAL_RANK\"]))\nat the start of the program"
                .into()
        }
        Kind::Alone => {
            "have each worker pick its own GPU as it starts, as torch.cuda.set_device(INDEX) does"
                .into()
        }
        _ if lists.is_empty() => job.assigning("gpus,cores"),
        _ => {
            unset
                + &job.assigning("gpus,cores")
                + "\nwithout any option or wrapper that picks the GPU"
        }
    }
}

/// Another socket is a problem. Another NUMA node of the same one is a note, and so is a GPU beside none of the job's CPUs.
pub(super) fn far_cores(host: &Host, job: &Job) -> Option<Finding> {
    let node = &host.snapshot.node;
    let far = job.ranks.iter().filter_map(|rank| {
        let gpu = rank.only_gpu()?.gpu;
        Some((rank, gpu, far_gpu(node, gpu, host.binding(rank)?)?))
    });
    let is_avoidable = |far: &FarGpu| {
        let has_near = job
            .ranks
            .iter()
            .any(|other| other.cpus.intersects(far.beside));
        let may_take_near =
            job.allotment.has_all_cpus() && job.allotment.cpus.intersects(far.beside);
        far.is_on_other_socket && (has_near || may_take_near)
    };
    let (avoidable, others): (Vec<_>, Vec<_>) = far.partition(|(_, _, far)| is_avoidable(far));
    let is_problem = !avoidable.is_empty();
    let shown = if is_problem { avoidable } else { others };
    let (first, gpu, far) = shown.first()?;
    let ranks = numbers(shown.iter().map(|(rank, ..)| *rank));
    let message = format!(
        "rank {} runs on {}, but its {} is beside {}{}",
        first.number,
        cpu_list(&first.cpus),
        gpu_list(node, [*gpu]),
        cpu_list(far.beside),
        likewise(&ranks)
    );
    let fix = if is_problem || job.allotment.cpus.intersects(far.beside) {
        job.assigning("cores,memory")
    } else {
        "ask the scheduler for the CPUs beside the GPUs; in Slurm, --gres-flags=enforce-binding"
            .into()
    };
    Some(finding(is_problem, "cores", message, &fix).about(ranks))
}

/// An idle GPU lowers its link's speed, and some fail to raise it. A rank may hold a GPU without using it, so this is
/// only a note.
pub(super) fn slow_links(host: &Host, job: &Job) -> Vec<Finding> {
    let judge = |(&gpu, &speed): (&usize, &u32)| {
        let link = host.snapshot.node.gpus[gpu].details.pci_link?;
        let own_maximum = link.maximum?.megatransfers;
        let possible = link
            .slot_maximum
            .map_or(own_maximum, |slot| slot.megatransfers.min(own_maximum));
        let ranks = numbers(
            job.ranks
                .iter()
                .filter(|rank| rank.gpu_indices().contains(&gpu)),
        );
        if speed >= possible || ranks.is_empty() {
            return None;
        }
        let message = format!(
            "the PCI link of {} stayed at {} GT/s under {}, and can do {} GT/s",
            gpu_list(&host.snapshot.node, [gpu]),
            f64::from(speed) / 1000.0,
            named(&ranks),
            f64::from(possible) / 1000.0
        );
        let fix = job.avoiding_node(
            &host.snapshot.host,
            "if the GPU was computing, reset or reseat it",
        );
        Some(Finding::note("gpus", message, fix).about(ranks))
    };
    host.gpu_link_speeds.iter().filter_map(judge).collect()
}
