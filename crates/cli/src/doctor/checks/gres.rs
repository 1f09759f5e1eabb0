//! The GPUs' lines for Slurm's `gres.conf`.

use nearnic_core::node::{CpuSet, Gpu, GpuVendor, Node};
use nearnic_core::request::visible::gpu_numbers;
use nearnic_core::snapshot::Snapshot;
use nearnic_core::text::{is_plain_name, number_after};

const FIRST_RENDER_NODE: usize = 128;
const GUESSED_FILES: &str =
    "# No driver was there to ask, so check that each File is the GPU that it should be.\n";
const UNKNOWN_TYPES: &str =
    "# If slurm.conf gives the GPUs a type, as in Gres=gpu:h100:8, add Type=h100 to each line.\n";

/// What `slurm.conf` says of the node. Slurm takes a node out of service whose `gres.conf` disagrees with it.
#[derive(Debug, Default)]
pub struct SlurmNode {
    /// Its `Gres=`, as in `gpu:h100:8,shard:64`.
    pub gres: Option<String>,
    /// How many sockets Slurm counts, which may be the NUMA nodes or the L3 caches.
    pub sockets: Option<usize>,
    /// Whether `numa_node_as_socket` is set, for where that count is not given.
    pub numa_node_as_socket: bool,
}

/// One line for each GPU, in the order of their device files, as Slurm asks. `slurm` is `None` for another machine
/// than this one.
pub fn gres_conf(snapshot: &Snapshot, slurm: Option<&SlurmNode>) -> String {
    let node = &snapshot.node;
    let mut text = String::new();
    let files = (0..node.gpus.len()).map(|gpu| device_file(snapshot, gpu));
    // Some known and some guessed could name one file twice.
    let files = files.collect::<Option<Vec<_>>>().unwrap_or_else(|| {
        text += GUESSED_FILES;
        let numbered = node.gpus.iter().zip(gpu_numbers(node));
        numbered.map(usual_file).collect()
    });
    let types = slurm.and_then(|slurm| gpu_types(node, slurm.gres.as_deref()?));
    if slurm.is_some() && types.is_none() {
        text += UNKNOWN_TYPES;
    }
    let sockets = sockets(node, slurm.unwrap_or(&SlurmNode::default()));
    let mut order: Vec<_> = (0..files.len()).collect();
    order.sort_by_key(|&gpu| (files[gpu].len(), &files[gpu]));
    for gpu in order {
        text += "Name=gpu";
        if let Some(name) = types.as_ref().and_then(|types| types[gpu]) {
            text += &format!(" Type={name}");
        }
        text += &format!(" File=/dev/{}", files[gpu]);
        if let Some(cores) = socket_of(node, &sockets, gpu) {
            text += &format!(" Cores={cores}");
        }
        text += "\n";
    }
    text
}

/// Each GPU's type in `gres`, or `None` if it has several types that their counts do not tell apart.
fn gpu_types<'a>(node: &Node, gres: &'a str) -> Option<Vec<Option<&'a str>>> {
    let mut entries = Vec::new();
    for entry in gres.split(',') {
        let mut fields = entry.split(':').filter(|&field| field != "no_consume");
        if fields
            .next()
            .is_some_and(|name| name.eq_ignore_ascii_case("gpu"))
        {
            let (counts, names): (Vec<_>, Vec<_>) =
                fields.partition(|field| field.parse::<usize>().is_ok());
            let count = counts.last().and_then(|count| count.parse().ok());
            entries.push((names.first().copied(), count.unwrap_or(1)));
        }
    }
    let count_of_model = |gpu: &Gpu| node.gpus.iter().filter(|other| other.id == gpu.id).count();
    let type_of = |gpu: &Gpu| {
        let fits = |&&(_, count): &&(_, usize)| entries.len() == 1 || count == count_of_model(gpu);
        match Vec::from_iter(entries.iter().filter(fits))[..] {
            [&(name, _)] => Some(name),
            _ => None,
        }
    };
    node.gpus.iter().map(type_of).collect()
}

fn device_file(snapshot: &Snapshot, index: usize) -> Option<String> {
    let gpu = &snapshot.node.gpus[index];
    let file = gpu.details.device_file.clone();
    // A capture is anyone's text.
    let file = file.filter(|file| file.split('/').all(is_plain_name));
    if file.is_some() || gpu.vendor == GpuVendor::Nvidia {
        return file;
    }
    let mut names = gpu.names.iter();
    let render_node = names.find(|name| number_after("renderD", name).is_some())?;
    Some(format!("dri/{render_node}"))
}

fn usual_file((gpu, number): (&Gpu, usize)) -> String {
    match gpu.vendor {
        GpuVendor::Nvidia => format!("nvidia{number}"),
        _ => format!("dri/renderD{}", FIRST_RENDER_NODE + number),
    }
}

/// Slurm's numbers for the cores that have any of `cpus`. It counts whole cores in hwloc's order, whatever the kernel's
/// numbers are.
fn core_numbers(node: &Node, cpus: &CpuSet) -> CpuSet {
    let cores = 0..node.cores.len();
    cores
        .filter(|&core| node.cores[core].intersects(cpus))
        .collect()
}

/// The cores of each of Slurm's sockets.
fn sockets(node: &Node, slurm: &SlurmNode) -> Vec<CpuSet> {
    let cores = node.cores.len();
    if let Some(count) = slurm
        .sockets
        .filter(|&count| cores.checked_rem(count) == Some(0))
    {
        let size = cores / count;
        let socket = |number: usize| (number * size..(number + 1) * size).collect();
        return (0..count).map(socket).collect();
    }
    let regions = if slurm.numa_node_as_socket {
        &node.numa_nodes
    } else {
        &node.packages
    };
    let mut sockets: Vec<_> = regions
        .iter()
        .map(|region| core_numbers(node, &region.cpus))
        .collect();
    sockets.dedup();
    sockets
}

/// One whole socket, which is what every release of Slurm takes, or `None` for a GPU that is no nearer to any of several.
///
/// GPUs with the same near sockets spread over them. With four L3 caches for sockets beside two GPUs, those get the
/// first and the third.
fn socket_of<'a>(node: &Node, sockets: &'a [CpuSet], gpu: usize) -> Option<&'a CpuSet> {
    let cpus_of = |gpu: usize| node.gpus[gpu].location.cpus().unwrap_or(&node.cpus);
    let near_cores = core_numbers(node, cpus_of(gpu));
    let near: Vec<_> = sockets
        .iter()
        .filter(|socket| socket.intersects(&near_cores))
        .collect();
    if near.len() == sockets.len() && near.len() > 1 {
        return None;
    }
    let sharers: Vec<_> = (0..node.gpus.len())
        .filter(|&other| cpus_of(other) == cpus_of(gpu))
        .collect();
    let place = sharers.iter().position(|&other| other == gpu)?;
    near.get(place * near.len() / sharers.len()).copied()
}
