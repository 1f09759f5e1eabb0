//! Which GPUs a rank can see, by the rules of each vendor's runtime.

use crate::node::{GpuVendor, Node};
use crate::text::{entries, quoted};
use crate::vars::Vars;

pub const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const CUDA_ORDER: &str = "CUDA_DEVICE_ORDER";
const ROCR: &str = "ROCR_VISIBLE_DEVICES";
const HIP: &str = "HIP_VISIBLE_DEVICES";
const ZE: &str = "ZE_AFFINITY_MASK";
const ZE_HIERARCHY: &str = "ZE_FLAT_DEVICE_HIERARCHY";
const SLURM_JOB: &str = "SLURM_JOB_ID";
const STEP_GPUS: &str = "SLURM_STEP_GPUS";
const JOB_GPUS: &str = "SLURM_JOB_GPUS";
const GPUS_ON_NODE: &str = "SLURM_GPUS_ON_NODE";
pub const VARIABLES: &[&str] = &[
    CUDA,
    CUDA_ORDER,
    ROCR,
    HIP,
    ZE,
    ZE_HIERARCHY,
    SLURM_JOB,
    STEP_GPUS,
    JOB_GPUS,
    GPUS_ON_NODE,
];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct VisibleGpu {
    /// Into [`Node::gpus`].
    pub index: usize,
    /// What the rank's own variable calls it.
    pub token: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Visibility {
    /// In the runtime's order. `narrowed` if a variable or a cgroup had a say.
    Known {
        gpus: Vec<VisibleGpu>,
        narrowed: bool,
    },
    /// Some of `among`; `named` if the rank asked for particular ones.
    Unsure {
        among: Vec<usize>,
        why: String,
        named: bool,
    },
}

/// The variable that chooses among a vendor's GPUs.
pub fn list_variable(vendor: GpuVendor) -> &'static str {
    match vendor {
        GpuVendor::Nvidia => CUDA,
        GpuVendor::Amd => ROCR,
        GpuVendor::Intel => ZE,
    }
}

/// `unconfined` when the rank is known to be in no cgroup of Slurm's.
pub fn visibility(node: &Node, vars: &Vars, unconfined: bool) -> Visibility {
    let Some(vendor) = vendor_in_use(node, vars) else {
        return Visibility::Known {
            gpus: Vec::new(),
            narrowed: false,
        };
    };
    let (all, in_order) = runtime_order(node, vendor, vars);
    let allowed: Vec<_> = all
        .iter()
        .copied()
        .filter(|&gpu| node.gpus[gpu].openable != Some(false))
        .collect();
    let variable = list_variable(vendor);
    let inner = [HIP, CUDA]
        .into_iter()
        .find_map(|name| Some((name, vars.get(name)?)));
    let inner = inner.filter(|_| vendor == GpuVendor::Amd);
    // Level Zero, unlike the others, reads an empty list as all.
    let outer = vars
        .get(variable)
        .filter(|list| vendor != GpuVendor::Intel || !list.trim().is_empty());
    let narrowed = outer.is_some() || inner.is_some() || allowed.len() < all.len();
    let unsure = |among: &[usize], why| Visibility::Unsure {
        among: among.to_vec(),
        why,
        named: narrowed,
    };

    let mut gpus = numbered(&allowed);
    if let Some(list) = outer {
        let cgroup_known = all.iter().all(|&gpu| node.gpus[gpu].openable.is_some());
        let counted = match if cgroup_known {
            Ok(allowed.clone())
        } else {
            slurm_counting(&all, list, vars, unconfined)
        } {
            Ok(counted) => counted,
            Err(among) => {
                return unsure(
                    &among,
                    format!("Slurm may have renumbered the GPUs in {variable}"),
                );
            }
        };
        gpus = match select(node, vendor, &counted, list, vars) {
            Ok(gpus) => gpus,
            Err(entry) => {
                return unsure(
                    &allowed,
                    format!("{} in {variable} is no GPU known here", quoted(entry)),
                );
            }
        };
    }
    // Slurm gives both variables the same list, which HIP would apply twice.
    if let Some((name, list)) = inner.filter(|&(name, list)| name == HIP || Some(list) != outer) {
        let left: Vec<_> = gpus.iter().map(|gpu| gpu.index).collect();
        gpus = match select(node, vendor, &left, list, vars) {
            Ok(chosen) => chosen
                .iter()
                .filter_map(|c| gpus.iter().find(|gpu| gpu.index == c.index).cloned())
                .collect(),
            Err(entry) => {
                return unsure(
                    &left,
                    format!("{} in {name} is no GPU known here", quoted(entry)),
                );
            }
        };
    }
    if !in_order && allowed.len() > 1 && gpus.iter().any(|gpu| gpu.token.parse::<usize>().is_ok()) {
        return unsure(
            &allowed,
            format!("the GPUs differ, so their order is unknown without {CUDA_ORDER}=PCI_BUS_ID"),
        );
    }
    Visibility::Known { gpus, narrowed }
}

/// On a node with several makes: the one the rank has a list for, else the most numerous.
fn vendor_in_use(node: &Node, vars: &Vars) -> Option<GpuVendor> {
    let claim = |&vendor: &GpuVendor| {
        let listed = |name| vars.get(name).is_some_and(|list| !list.is_empty());
        let count = node.gpus.iter().filter(|gpu| gpu.vendor == vendor).count();
        (
            listed(list_variable(vendor)) || (vendor == GpuVendor::Amd && listed(HIP)),
            count,
            std::cmp::Reverse(vendor),
        )
    };
    let mut vendors: Vec<_> = node.gpus.iter().map(|gpu| gpu.vendor).collect();
    vendors.dedup();
    vendors.into_iter().max_by_key(claim)
}

/// The vendor's GPUs as its runtime counts them, and whether that order is certain.
pub fn runtime_order(node: &Node, vendor: GpuVendor, vars: &Vars) -> (Vec<usize>, bool) {
    let mut all: Vec<_> = (0..node.gpus.len())
        .filter(|&gpu| node.gpus[gpu].vendor == vendor)
        .collect();
    if vendor == GpuVendor::Nvidia && cuda_counts_by_pci(node, vars) {
        return (all, true);
    }
    let recorded = all
        .iter()
        .all(|&gpu| node.gpus[gpu].runtime_index.is_some());
    if recorded {
        all.sort_by_key(|&gpu| node.gpus[gpu].runtime_index);
    }
    (all, recorded || vendor != GpuVendor::Nvidia)
}

/// CUDA puts the fastest first, which among equal GPUs is PCI order.
fn cuda_counts_by_pci(node: &Node, vars: &Vars) -> bool {
    let mut models = node
        .gpus
        .iter()
        .filter(|gpu| gpu.vendor == GpuVendor::Nvidia)
        .map(|gpu| gpu.id.device);
    let first = models.next();
    vars.get(CUDA_ORDER) == Some("PCI_BUS_ID") || models.all(|model| Some(model) == first)
}

fn numbered(gpus: &[usize]) -> Vec<VisibleGpu> {
    gpus.iter()
        .enumerate()
        .map(|(ordinal, &index)| VisibleGpu {
            index,
            token: ordinal.to_string(),
        })
        .collect()
}

/// The GPUs that the ordinals of `list` count, where the device cgroup cannot be seen. Slurm counts from 0 within
/// the GPUs it gave if it constrains devices, and across the node if not. `Err` holds the possible GPUs.
fn slurm_counting(
    all: &[usize],
    list: &str,
    vars: &Vars,
    unconfined: bool,
) -> Result<Vec<usize>, Vec<usize>> {
    let numbers = |list| {
        entries(list)
            .map(|entry| entry.parse().ok())
            .collect::<Option<Vec<usize>>>()
    };
    let Some(ordinals) = numbers(list).filter(|ordinals| !ordinals.is_empty()) else {
        return Ok(all.to_vec());
    };
    let from_zero = ordinals.iter().all(|&ordinal| ordinal < ordinals.len());
    let Some(mut given) = vars.get(STEP_GPUS).or(vars.get(JOB_GPUS)).and_then(numbers) else {
        let doubtful =
            !unconfined && vars.get(SLURM_JOB).is_some() && from_zero && ordinals.len() < all.len();
        return if doubtful {
            Err(all.to_vec())
        } else {
            Ok(all.to_vec())
        };
    };
    given.sort_unstable();
    // Where each task has a cgroup of its own, Slurm gives them all the step's first GPUs as SLURM_STEP_GPUS.
    let on_node = vars.get(GPUS_ON_NODE).and_then(|count| count.parse().ok());
    if from_zero && !unconfined && on_node > Some(given.len()) {
        return Err(all.to_vec());
    }
    let Some(given_gpus) = given
        .iter()
        .map(|&gpu| all.get(gpu).copied())
        .collect::<Option<Vec<_>>>()
    else {
        return Err(all.to_vec());
    };
    let may_be_constrained = ordinals.iter().all(|&ordinal| ordinal < given.len());
    let may_be_global = ordinals.iter().all(|ordinal| given.contains(ordinal));
    match (may_be_constrained, may_be_global) {
        (false, _) => Ok(all.to_vec()),
        // A task may be constrained further than the step or job that the list describes.
        _ if from_zero && ordinals.len() < given.len() => Err(given_gpus),
        (true, true) if ordinals.iter().any(|&ordinal| given[ordinal] != ordinal) => {
            Err(given_gpus)
        }
        (true, _) => Ok(given_gpus),
    }
}

/// The GPUs that `list` picks out of `counted`. `Err` is an entry that names one we cannot find.
fn select<'a>(
    node: &Node,
    vendor: GpuVendor,
    counted: &[usize],
    list: &'a str,
    vars: &Vars,
) -> Result<Vec<VisibleGpu>, &'a str> {
    let counts_tiles = vars
        .get(ZE_HIERARCHY)
        .is_some_and(|hierarchy| !hierarchy.eq_ignore_ascii_case("composite"));
    let mut gpus: Vec<VisibleGpu> = Vec::new();
    for entry in list.split(',').map(str::trim) {
        let ordinal = if vendor == GpuVendor::Intel {
            entry.split('.').next().unwrap_or(entry)
        } else {
            entry
        };
        let index = match ordinal.parse::<usize>() {
            Ok(_) if vendor == GpuVendor::Intel && counts_tiles => return Err(entry),
            Ok(ordinal) if ordinal < counted.len() => counted[ordinal],
            Ok(_) if gpus.is_empty() => return Err(entry),
            Err(_) if entry.starts_with("GPU-") || entry.starts_with("MIG-") => {
                by_uuid(node, entry).ok_or(entry)?
            }
            // The runtimes stop at the first invalid entry.
            _ => break,
        };
        if gpus.iter().all(|gpu| gpu.index != index) {
            gpus.push(VisibleGpu {
                index,
                token: entry.into(),
            });
        }
    }
    if vendor == GpuVendor::Intel {
        gpus.sort_by_key(|gpu| counted.iter().position(|&index| index == gpu.index));
    }
    Ok(gpus)
}

/// The one GPU whose UUID starts so. The older MIG form, `MIG-GPU-uuid/1/0`, names its parent.
pub fn by_uuid(node: &Node, entry: &str) -> Option<usize> {
    let prefix = entry
        .strip_prefix("MIG-")
        .unwrap_or(entry)
        .split('/')
        .next()?;
    let starts_so = |uuid: &String| {
        uuid.get(..prefix.len())
            .is_some_and(|head| head.eq_ignore_ascii_case(prefix))
    };
    let mut matches =
        (0..node.gpus.len()).filter(|&gpu| node.gpus[gpu].uuid.as_ref().is_some_and(starts_so));
    let first = matches.next()?;
    // Partitions may share a UUID, and then share their place too.
    matches
        .all(|gpu| node.gpus[gpu].location == node.gpus[first].location)
        .then_some(first)
}

/// The variables that leave a rank with only `gpu`.
pub fn narrow_to(node: &Node, gpu: &VisibleGpu, vars: &Vars) -> Vec<(&'static str, String)> {
    let vendor = node.gpus[gpu.index].vendor;
    let mut narrowed = vec![(list_variable(vendor), gpu.token.clone())];
    match vendor {
        GpuVendor::Nvidia if cuda_counts_by_pci(node, vars) => {
            narrowed.push((CUDA_ORDER, "PCI_BUS_ID".into()))
        }
        GpuVendor::Amd => {
            narrowed.extend(
                [HIP, CUDA]
                    .into_iter()
                    .filter(|name| vars.get(name).is_some())
                    .map(|name| (name, "0".into())),
            );
        }
        _ => {}
    }
    narrowed
}
