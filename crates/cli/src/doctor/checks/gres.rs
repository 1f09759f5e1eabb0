//! The GPUs' lines for Slurm's `gres.conf`.

use nearnic_core::node::{CpuSet, Gpu, GpuVendor, Node};
use nearnic_core::request::visible::gpu_numbers;
use nearnic_core::snapshot::Snapshot;
use nearnic_core::text::{is_plain_name, number_after};

const FIRST_RENDER_NODE: usize = 128;
const GUESSED: &str =
    "# No driver was there to ask, so check that each File is the GPU that it should be.\n";

/// One line for each GPU, in the order of their device files, as Slurm asks.
pub fn gres_conf(snapshot: &Snapshot) -> String {
    let node = &snapshot.node;
    let files = (0..node.gpus.len()).map(|gpu| device_file(snapshot, gpu));
    // Some known and some guessed could name one file twice.
    let (heading, files) = match files.collect::<Option<Vec<_>>>() {
        Some(files) => ("", files),
        None => (
            GUESSED,
            node.gpus
                .iter()
                .zip(gpu_numbers(node))
                .map(usual_file)
                .collect(),
        ),
    };
    let mut gpus: Vec<_> = files.into_iter().zip(&node.gpus).collect();
    gpus.sort_by_key(|(file, _)| (file.len(), file.clone()));
    let lines = gpus
        .iter()
        .map(|(file, gpu)| format!("Name=gpu File=/dev/{file} Cores={}\n", cores(node, gpu)));
    heading.to_owned() + &lines.collect::<String>()
}

fn device_file(snapshot: &Snapshot, index: usize) -> Option<String> {
    let gpu = &snapshot.node.gpus[index];
    let recorded = gpu
        .names
        .iter()
        .find(|name| number_after("renderD", name).is_some());
    let recorded = recorded.filter(|_| gpu.vendor != GpuVendor::Nvidia);
    let file = snapshot.gpu(index).device_file.clone();
    // A capture is anyone's text.
    let file = file.filter(|file| file.split('/').all(is_plain_name));
    file.or(recorded.map(|name| format!("dri/{name}")))
}

fn usual_file((gpu, number): (&Gpu, usize)) -> String {
    match gpu.vendor {
        GpuVendor::Nvidia => format!("nvidia{number}"),
        _ => format!("dri/renderD{}", FIRST_RENDER_NODE + number),
    }
}

/// Slurm counts whole cores in hwloc's order, whatever the kernel's numbers, and takes only whole sockets.
fn cores(node: &Node, gpu: &Gpu) -> CpuSet {
    let near = gpu.location.cpus().unwrap_or(&node.cpus);
    let mut cpus = near.clone();
    for package in node
        .packages
        .iter()
        .filter(|package| package.cpus.intersects(near))
    {
        cpus.add(&package.cpus);
    }
    (0..node.cores.len())
        .filter(|&core| node.cores[core].intersects(&cpus))
        .collect()
}
