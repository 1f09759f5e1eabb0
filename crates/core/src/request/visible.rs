//! Which GPUs a rank can see, by the rules of each vendor's runtime.
//!
//! The node's GPUs are put in the runtime's order, those that the rank cannot open are dropped,
//! and its variables then select among the rest. Where that cannot be followed to the end, the
//! answer is every GPU that it might be.

use super::level_zero;
use super::slurm_gpus::{self, Counted};
use crate::node::{GpuVendor, Node};
use crate::snapshot::Snapshot;
use crate::text::{entries, quoted};
use crate::vars::Vars;
use crate::wrote;
use std::collections::HashSet;

/// CUDA reads its GPUs from this variable, and so does HIP.
pub const CUDA: &str = "CUDA_VISIBLE_DEVICES";
pub(crate) const CUDA_ORDER: &str = "CUDA_DEVICE_ORDER";
pub(crate) const HIP: &str = "HIP_VISIBLE_DEVICES";
const MIG: &str = "MIG-";
const ROCR: &str = "ROCR_VISIBLE_DEVICES";
/// The variables that decide which GPUs a rank sees.
pub const VARIABLES: &[&str] = &[
    CUDA,
    CUDA_ORDER,
    ROCR,
    HIP,
    level_zero::MASK,
    level_zero::HIERARCHY,
    slurm_gpus::JOB,
    slurm_gpus::STEP_GPUS,
    slurm_gpus::JOB_GPUS,
    slurm_gpus::GPUS_ON_NODE,
];

/// One device as a rank's runtime counts them. One GPU's tiles or MIG instances are several.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct VisibleGpu {
    /// Its place in [`Node::gpus`].
    pub index: usize,
    /// What the rank's own variable calls it.
    pub token: String,
}

/// The GPUs that a rank sees.
#[derive(Clone, Debug, PartialEq)]
pub enum Visibility {
    Known {
        /// In the runtime's order.
        gpus: Vec<VisibleGpu>,
        /// A variable or a cgroup had a say.
        narrowed: bool,
    },
    /// They cannot be identified.
    Unsure {
        /// They are some of these.
        among: Vec<usize>,
        /// What stands in the way.
        why: String,
        /// The rank asked for particular ones.
        named: bool,
    },
}

/// Returns the variable that chooses among a vendor's GPUs.
pub fn list_variable(vendor: GpuVendor) -> &'static str {
    match vendor {
        GpuVendor::Nvidia => CUDA,
        GpuVendor::Amd => ROCR,
        GpuVendor::Intel => level_zero::MASK,
    }
}

/// Finds a rank's GPUs. It is `unconfined` if it is known to be in no cgroup of Slurm's.
pub fn visibility(node: &Node, vars: &Vars, unconfined: bool) -> Visibility {
    let Some(vendor) = vendor_in_use(node, vars) else {
        let (gpus, narrowed) = (Vec::new(), false);
        return Visibility::Known { gpus, narrowed };
    };
    let (all, in_order) = runtime_order(node, vendor, vars);
    let mut allowed = all.clone();
    allowed.retain(|&gpu| node.gpus[gpu].openable != Some(false));
    let variable = list_variable(vendor);
    let inner_names: &[_] = if vendor == GpuVendor::Amd {
        &[HIP, CUDA]
    } else {
        &[]
    };
    let inner = inner_names
        .iter()
        .find_map(|&name| Some((name, vars.get(name)?)));
    // Level Zero, unlike the others, reads an empty list as all.
    let is_list = |list: &&str| vendor != GpuVendor::Intel || !list.trim().is_empty();
    let outer = vars.get(variable).filter(is_list);
    let narrowed = outer.is_some() || inner.is_some() || allowed.len() < all.len();
    let unsure = |among: &[usize], why| Visibility::Unsure {
        among: among.to_vec(),
        why,
        named: narrowed,
    };
    let unknown = |entry, name| format!("{} in {name} is no GPU known here", quoted(entry));

    let mut gpus = numbered(&level_zero::devices(node, &allowed, vars));
    if let Some(list) = outer {
        // A list that `assign` narrowed counts as the one that Slurm wrote did.
        let slurms = wrote::earlier_list(vars, variable).unwrap_or(list);
        let counted = if all.iter().all(|&gpu| node.gpus[gpu].openable.is_some()) {
            Counted::Exactly(allowed.clone())
        } else {
            slurm_gpus::counted(&all, slurms, vars, unconfined)
        };
        gpus = match counted {
            Counted::Among(among) => {
                let why = format!("Slurm may have renumbered the GPUs in {variable}");
                return unsure(&among, why);
            }
            Counted::Exactly(cards) if vendor == GpuVendor::Intel => {
                level_zero::select(&level_zero::devices(node, &cards, vars), list, vars)
            }
            Counted::Exactly(counted) => match select(node, &counted, list) {
                Ok(gpus) => gpus,
                Err(entry) => return unsure(&allowed, unknown(entry, variable)),
            },
        };
    }
    // Slurm gives both variables the same list, which HIP would apply twice.
    if let Some((name, list)) = inner.filter(|&(name, list)| name == HIP || Some(list) != outer) {
        let left: Vec<_> = gpus.iter().map(|gpu| gpu.index).collect();
        let as_outer = |it: &VisibleGpu| gpus.iter().find(|gpu| gpu.index == it.index).cloned();
        gpus = match select(node, &left, list) {
            Ok(chosen) => chosen.iter().filter_map(as_outer).collect(),
            Err(entry) => return unsure(&left, unknown(entry, name)),
        };
    }
    let has_ordinals = || gpus.iter().any(|gpu| gpu.token.parse::<usize>().is_ok());
    if !in_order && allowed.len() > 1 && has_ordinals() {
        let why = "the GPUs differ, so their order is unknown without";
        return unsure(&allowed, format!("{why} {CUDA_ORDER}=PCI_BUS_ID"));
    }
    Visibility::Known { gpus, narrowed }
}

/// Returns the devices to divide among ranks. A display GPU is one only if the user's list names it.
pub(crate) fn for_ranks(snapshot: &Snapshot, vars: &Vars, seen: &Visibility) -> Vec<VisibleGpu> {
    let node = &snapshot.node;
    let has_list = vendor_in_use(node, vars).is_some_and(|vendor| {
        let names = [list_variable(vendor), HIP, CUDA];
        names.iter().any(|name| vars.get(name).is_some())
    });
    let by_uuid = |&index: &usize| {
        let token = node.gpus[index].uuid.clone()?;
        Some(VisibleGpu { index, token })
    };
    let mut devices = match seen {
        Visibility::Known { gpus, .. } => gpus.clone(),
        Visibility::Unsure { .. } if has_list => Vec::new(),
        // Only their order is unknown, and a UUID needs none.
        Visibility::Unsure { among, .. } => {
            let named: Option<_> = among.iter().map(by_uuid).collect();
            named.unwrap_or_default()
        }
    };
    let display = snapshot.display_gpus();
    let computes = |device: &VisibleGpu| !display.contains(&device.index);
    if !has_list && devices.iter().any(computes) {
        devices.retain(computes);
    }
    devices
}

/// Returns the entries of a list of MIG instances whose GPUs cannot be told, as only NVML can.
pub(crate) fn unplaced_instances(node: &Node, vars: &Vars) -> Vec<String> {
    let mut earlier = HashSet::new();
    let list = entries(vars.get(CUDA).unwrap_or_default());
    let list = list.filter(|&entry| earlier.insert(entry));
    let mut instances: Vec<_> = list.map(String::from).collect();
    let is_unplaced = |entry: &String| entry.starts_with(MIG) && by_uuid(node, entry).is_none();
    let is_named = |entry: &String| entry.starts_with(MIG) || entry.starts_with("GPU-");
    if !instances.iter().any(is_unplaced) || !instances.iter().all(is_named) {
        instances.clear();
    }
    instances
}

/// On a node with several makes: the one the rank has a list for, else the most numerous.
fn vendor_in_use(node: &Node, vars: &Vars) -> Option<GpuVendor> {
    let claim = |&vendor: &GpuVendor| {
        let has = |name| vars.get(name).is_some_and(|list| !list.is_empty());
        let has_list = has(list_variable(vendor)) || (vendor == GpuVendor::Amd && has(HIP));
        let count = node.gpus.iter().filter(|gpu| gpu.vendor == vendor).count();
        (has_list, count, std::cmp::Reverse(vendor))
    };
    vendors(node).into_iter().max_by_key(claim)
}

fn vendors(node: &Node) -> Vec<GpuVendor> {
    let mut vendors: Vec<_> = node.gpus.iter().map(|gpu| gpu.vendor).collect();
    vendors.sort_unstable();
    vendors.dedup();
    vendors
}

/// Returns a vendor's GPUs as its runtime counts them, and whether that order is certain.
pub fn runtime_order(node: &Node, vendor: GpuVendor, vars: &Vars) -> (Vec<usize>, bool) {
    let is_theirs = |&gpu: &usize| node.gpus[gpu].vendor == vendor;
    let mut all: Vec<_> = (0..node.gpus.len()).filter(is_theirs).collect();
    if vendor == GpuVendor::Nvidia && cuda_counts_by_pci(node, vars) {
        return (all, true);
    }
    let index = |&gpu: &usize| node.gpus[gpu].runtime_index;
    let is_recorded = all.iter().all(|gpu| index(gpu).is_some());
    if is_recorded {
        all.sort_by_key(index);
    } else {
        // Only a file without the driver's order gets here. Reports have ROCr count the processor's GPU first.
        all.sort_by_key(|&gpu| !node.gpus[gpu].id.is_integrated());
    }
    (all, is_recorded || vendor != GpuVendor::Nvidia)
}

/// Returns the number that each of the node's GPUs has in its runtime when all are visible.
pub fn gpu_numbers(node: &Node) -> Vec<usize> {
    let mut numbers = vec![0; node.gpus.len()];
    for vendor in vendors(node) {
        let (order, _) = runtime_order(node, vendor, &Vars::default());
        for (number, gpu) in order.into_iter().enumerate() {
            numbers[gpu] = number;
        }
    }
    numbers
}

/// All the node's GPUs of the make of `own`, as if nothing were hidden.
pub(crate) fn with_peers(node: &Node, own: &[VisibleGpu]) -> Vec<VisibleGpu> {
    let order =
        |gpu: &VisibleGpu| runtime_order(node, node.gpus[gpu.index].vendor, &Vars::default());
    own.first()
        .map_or(Vec::new(), |gpu| numbered(&order(gpu).0))
}

/// CUDA puts the fastest first, which among equal GPUs is PCI order.
pub(crate) fn cuda_counts_by_pci(node: &Node, vars: &Vars) -> bool {
    let nvidia = node
        .gpus
        .iter()
        .filter(|gpu| gpu.vendor == GpuVendor::Nvidia);
    let mut models = nvidia.map(|gpu| gpu.id.device);
    let first = models.next();
    vars.get(CUDA_ORDER) == Some("PCI_BUS_ID") || models.all(|model| Some(model) == first)
}

fn numbered(gpus: &[usize]) -> Vec<VisibleGpu> {
    let device = |(ordinal, &index): (usize, _)| VisibleGpu {
        index,
        token: ordinal.to_string(),
    };
    gpus.iter().enumerate().map(device).collect()
}

/// The GPUs that `list` picks out of `counted`. `Err` is an entry that names one we cannot find.
fn select<'a>(node: &Node, counted: &[usize], list: &'a str) -> Result<Vec<VisibleGpu>, &'a str> {
    let mut gpus: Vec<VisibleGpu> = Vec::new();
    for entry in list.split(',').map(str::trim) {
        let index = match entry.parse::<usize>() {
            Ok(ordinal) if ordinal < counted.len() => counted[ordinal],
            Ok(_) if gpus.is_empty() => return Err(entry),
            Err(_) if entry.starts_with("GPU-") || entry.starts_with(MIG) => {
                by_uuid(node, entry).ok_or(entry)?
            }
            // The runtimes stop at the first invalid entry.
            _ => break,
        };
        let is_repeat = |gpu: &VisibleGpu| {
            if entry.starts_with(MIG) {
                gpu.token == entry
            } else {
                gpu.index == index
            }
        };
        if !gpus.iter().any(is_repeat) {
            let token = entry.into();
            gpus.push(VisibleGpu { index, token });
        }
    }
    Ok(gpus)
}

/// Finds the one GPU whose UUID starts so. The older MIG form, `MIG-GPU-uuid/1/0`, names its parent.
pub fn by_uuid(node: &Node, entry: &str) -> Option<usize> {
    let uuid = entry.strip_prefix(MIG).unwrap_or(entry);
    let prefix = uuid.split('/').next()?;
    let starts_so = |&gpu: &usize| {
        let uuid = node.gpus[gpu].uuid.as_ref();
        let head = uuid.and_then(|uuid| uuid.get(..prefix.len()));
        head.is_some_and(|head| head.eq_ignore_ascii_case(prefix))
    };
    let mut matches = (0..node.gpus.len()).filter(starts_so);
    let first = matches.next()?;
    // Partitions may share a UUID, and then share their place too.
    let is_there = |gpu: usize| node.gpus[gpu].location == node.gpus[first].location;
    matches.all(is_there).then_some(first)
}
