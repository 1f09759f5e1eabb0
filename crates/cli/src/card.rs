//! `nearnic card`: the ports of a GPU, for tools that have no ranks.
//!
//! The answer is the plan of a job with one rank on each GPU, so GPUs that tie for the same cards divide them.

use crate::args::Format;
use crate::doctor::checks::{GpuPorts, ports_by_gpu};
use crate::node_state::NodeState;
use crate::output::{self, JSON_VERSION, Table, or_empty};
use crate::site::{NO_FABRIC, SiteArgs};
use crate::{Failure, Outcome};
use nearnic_core::node::{Node, PciAddress};
use nearnic_core::plan::NoCards;
use nearnic_core::rails::{Refusal, cards_of};
use nearnic_core::request::visible::by_uuid;
use nearnic_core::text::{counted, quoted};
use nearnic_os::probe::Depth;
use serde_json::{Value, json};

/// Print a GPU's ports, for tools that have no ranks
#[derive(clap::Args)]
#[command(after_help = "Examples:
  nearnic card
  CUDA_VISIBLE_DEVICES=3 UCX_NET_DEVICES=$(nearnic card --gpu 3),eth0 ./server")]
pub struct Args {
    /// The GPU: its number as CUDA_VISIBLE_DEVICES would give it, its PCI address or its UUID
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    gpu: Option<String>,
    /// How to print
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    #[command(flatten)]
    site: SiteArgs,
}

pub fn run(args: &Args) -> Outcome {
    let state = NodeState::load(&args.site, Depth::Launch)?;
    let node = &state.snapshot.node;
    let mut gpus = ports_by_gpu(&state.snapshot, &state.settings).map_err(|cause| match cause {
        NoCards::Refused(Refusal::NoFabric) => NO_FABRIC.to_owned(),
        cause => cause.to_string(),
    })?;
    if gpus.is_empty() {
        return Err(Failure::Failed(
            "this machine has no GPU that you can use".into(),
        ));
    }
    if let Some(name) = &args.gpu {
        let index = find(node, &gpus, name.trim())?;
        gpus = vec![gpus.swap_remove(index)];
    }
    output::print(&match args.format {
        Format::Table if args.gpu.is_some() => node.port_list(&gpus[0].ports) + "\n",
        Format::Table => table(node, &gpus, ",").aligned(),
        Format::Csv => table(node, &gpus, " ").csv(),
        Format::Json => {
            let rows: Value = gpus.iter().map(|gpu| json_row(node, gpu)).collect();
            output::json(&json!({"version": JSON_VERSION, "gpus": rows}))
        }
    })?;
    Ok(true)
}

fn port_names(node: &Node, gpu: &GpuPorts) -> Vec<String> {
    gpu.ports.iter().map(|&id| node.port_name(id)).collect()
}

fn table(node: &Node, gpus: &[GpuPorts], separator: &str) -> Table {
    let mut table = Table::new(&["gpu", "pci", "ports"]);
    for gpu in gpus {
        let address = or_empty(node.gpus[gpu.index].location.address);
        table.row(
            [
                gpu.number.to_string(),
                address,
                port_names(node, gpu).join(separator),
            ],
            None,
        );
    }
    table
}

fn json_row(node: &Node, gpu: &GpuPorts) -> Value {
    let cards = cards_of(&gpu.ports)
        .into_iter()
        .map(|card| &node.cards[card]);
    let cards = cards.map(|card| json!({"name": card.name, "pci": card.location.address}));
    json!({
        "gpu": gpu.number,
        "pci": node.gpus[gpu.index].location.address,
        "ports": port_names(node, gpu),
        "cards": cards.collect::<Value>(),
    })
}

/// Returns the index in `gpus` of the GPU that the user named.
fn find(node: &Node, gpus: &[GpuPorts], name: &str) -> Result<usize, Failure> {
    let (number, address) = (name.parse().ok(), PciAddress::parse(name));
    // A bare number could be the start of a UUID too.
    let with_uuid = if name.contains('-') {
        by_uuid(node, name)
    } else {
        None
    };
    let found = gpus.iter().position(|gpu| {
        Some(gpu.number) == number
            || Some(gpu.index) == with_uuid
            || (address.is_some() && node.gpus[gpu.index].location.address == address)
    });
    found.ok_or_else(|| {
        let (name, count) = (quoted(name), counted(gpus.len(), "GPU"));
        Failure::Usage(format!(
            "there is no GPU {name}; you can use {count} here, numbered from 0"
        ))
    })
}
