//! The ports of each GPU, for a program that has no ranks.

use nearnic_core::node::PortId;
use nearnic_core::plan::{NoCards, plan};
use nearnic_core::request::visible::{Visibility, list_variable, visibility};
use nearnic_core::request::{Environment, Rank, Ranks, Request};
use nearnic_core::settings::Settings;
use nearnic_core::snapshot::Snapshot;
use nearnic_core::vars::Vars;

/// With these, a runtime counts whole GPUs in the order of their addresses, as the vendors' tools do.
const PLAIN_NUMBERING: [&str; 2] = [
    "CUDA_DEVICE_ORDER=PCI_BUS_ID",
    "ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE",
];

/// One GPU and the ports that a process on it should use.
#[derive(Debug)]
pub struct GpuPorts {
    /// Its number among the GPUs that can be opened.
    pub number: usize,
    /// Its place in the node's GPUs.
    pub index: usize,
    pub ports: Vec<PortId>,
}

/// Plans a job with one rank on each GPU that can be opened. Of `settings`, only those that choose the rails and
/// limit the ports count: the answer holds where nearnic is switched off for jobs, too.
pub fn ports_by_gpu(snapshot: &Snapshot, settings: &Settings) -> Result<Vec<GpuPorts>, NoCards> {
    let node = &snapshot.node;
    let plain = Vars::from_entries(&PLAIN_NUMBERING);
    let gpus = match visibility(node, &plain, true) {
        Visibility::Known { gpus, .. } if !gpus.is_empty() => gpus,
        _ => return Ok(Vec::new()),
    };
    let environments = gpus.iter().map(|gpu| {
        let mut vars = plain.clone();
        vars.replace(list_variable(node.gpus[gpu.index].vendor), Some(&gpu.token));
        vars
    });
    let request = Request {
        ranks: Ranks::All(vec![Rank::default(); gpus.len()]),
        environment: Environment::ByRank(environments.collect()),
        unconfined: true,
        ..Request::default()
    };
    let settings = Settings {
        devices: settings.devices.clone(),
        subnet: settings.subnet,
        ports_per_rank: settings.ports_per_rank,
        ..Settings::default()
    };
    let plan = plan(snapshot, &settings, &request);
    if let Some(cause) = plan.no_cards {
        return Err(cause);
    }
    let ports = gpus.iter().enumerate().filter_map(|(number, gpu)| {
        let (index, ports) = (gpu.index, plan.rank(number)?.ports);
        Some(GpuPorts {
            number,
            index,
            ports,
        })
    });
    Ok(ports.collect())
}
