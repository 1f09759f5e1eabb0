//! What a wrapper script does besides choosing cards: GPU lists, OpenMP's variables, the binding,
//! and the site's own variables.

use super::Changes;
use crate::node::{GpuVendor, Node};
use crate::plan::{Plan, Share, Threads};
use crate::request::level_zero;
use crate::request::visible::{self, VisibleGpu};
use crate::settings::Field;
use crate::text::joined;
use crate::vars::Vars;
use crate::wrote::GPUS_WERE;

const THREADS: &str = "OMP_NUM_THREADS";
/// The runtimes' own ways to place threads, which OpenMP's would contradict.
const OTHER_PLACES: [&str; 2] = ["GOMP_CPU_AFFINITY", "KMP_AFFINITY"];

pub fn write(changes: &mut Changes, plan: &Plan, local_rank: usize, share: &Share, vars: &Vars) {
    if !share.handed_out.is_empty() {
        let narrowed = narrow_gpus(plan.node(), &share.handed_out, vars);
        let was = |name: &str| Some(format!("{name}={}", vars.get(name)?));
        let before = joined(narrowed.iter().filter_map(|list| was(list.0)), ";");
        for (name, value) in narrowed {
            changes.put(name, value);
        }
        if !before.is_empty() {
            changes.put(GPUS_WERE, before);
        }
    }
    changes.cpus = share.cpus.clone().filter(|_| share.rebinds);
    changes.memory = share.memory.clone();
    if let Some(threads) = share.threads {
        write_threads(changes, threads, vars);
    }
    let field = |field| field_value(plan, local_rank, share, field);
    for (name, value) in plan.settings.env.filled(field) {
        match value {
            None => changes.leave(
                name.to_owned(),
                "its template asks for what the rank has not",
            ),
            Some(_) if vars.get(name).is_some() && !plan.settings.overwrite => {
                changes.leave(name.to_owned(), "already set");
            }
            Some(value) => changes.put(name.to_owned(), value),
        }
    }
}

/// The variables that leave a rank with only `gpus`, of which there is at least one.
pub fn narrow_gpus(node: &Node, gpus: &[VisibleGpu], vars: &Vars) -> Vec<(&'static str, String)> {
    let first = &node.gpus[gpus[0].index];
    let tokens = joined(gpus.iter().map(|gpu| &gpu.token), ",");
    let mut narrowed = vec![(visible::list_variable(first.vendor), tokens)];
    match first.vendor {
        GpuVendor::Nvidia if visible::cuda_counts_by_pci(node, vars) => {
            narrowed.push((visible::CUDA_ORDER, "PCI_BUS_ID".into()));
        }
        // These count within what ROCr's list leaves.
        GpuVendor::Amd => {
            let inner = [visible::HIP, visible::CUDA].into_iter();
            let inner = inner.filter(|name| vars.get(name).is_some());
            narrowed.extend(inner.map(|name| (name, joined(0..gpus.len(), ","))));
        }
        // A mask is unambiguous only with its hierarchy.
        GpuVendor::Intel if first.id.tiles() > 1 && vars.get(level_zero::HIERARCHY).is_none() => {
            let is_flat = level_zero::is_flat(vars);
            let hierarchy = if is_flat { "FLAT" } else { "COMPOSITE" };
            narrowed.push((level_zero::HIERARCHY, hierarchy.into()));
        }
        _ => {}
    }
    narrowed
}

fn write_threads(changes: &mut Changes, threads: Threads, vars: &Vars) {
    // Pinning a lone thread, as torchrun's workers have, would hold the whole process to one core.
    let is_lone = vars.get(THREADS).map(str::trim) == Some("1") && threads.count > 1;
    let is_placed = OTHER_PLACES.iter().any(|name| vars.get(name).is_some());
    let mut wanted = vec![(THREADS, threads.count.to_string())];
    if threads.pinned && !is_lone && !is_placed {
        wanted.push(("OMP_PLACES", "cores".into()));
        wanted.push(("OMP_PROC_BIND", "close".into()));
    }
    for (name, value) in wanted {
        match vars.get(name) {
            Some(_) => changes.leave(name, "already set"),
            None => changes.put(name, value),
        }
    }
}

fn field_value(plan: &Plan, local_rank: usize, share: &Share, field: Field) -> String {
    let node = plan.node();
    match field {
        Field::LocalRank => local_rank.to_string(),
        Field::Gpus => {
            let numbers = visible::gpu_numbers(node);
            joined(share.gpus.iter().map(|&gpu| numbers[gpu]), ",")
        }
        Field::Cores => joined(&share.cpus, ""),
        Field::Memory => {
            let is_beside = |cpus| share.cpus.as_ref().is_some_and(|own| own.intersects(cpus));
            let beside = plan
                .snapshot
                .cpu_memories()
                .filter(|it| is_beside(&it.cpus));
            joined(beside.map(|memory| memory.number), ",")
        }
        Field::Cards => crate::library::card_names(node, &share.ports).join(","),
        Field::Ports => node.port_list(&share.ports),
    }
}
