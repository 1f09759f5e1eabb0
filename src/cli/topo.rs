//! `nearnic topo`

use crate::output::{self, JSON_VERSION, Table, or_empty};
use crate::site::{NO_FABRIC, Site, SiteArgs, View};
use crate::{Outcome, svg};
use clap::ValueEnum;
use nearnic_core::audit::Severity;
use nearnic_core::env::Vars;
use nearnic_core::env::visible::runtime_order;
use nearnic_core::node::{Link, Node, RoceVersion};
use nearnic_core::place::{Refusal, Verdict};
use nearnic_core::text::joined;
use serde::Serialize;
use serde_json::json;

/// Show the node's cards and GPUs, and which cards jobs will use
#[derive(clap::Args)]
#[command(after_help = "Examples:
  nearnic topo
  nearnic topo --topology node.xml --format svg > node.svg")]
pub struct Args {
    /// How to print
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: TopoFormat,
    #[command(flatten)]
    pub site: SiteArgs,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum TopoFormat {
    #[default]
    Table,
    Json,
    Csv,
    Svg,
}

#[derive(Serialize)]
struct PortRow {
    name: String,
    port: u32,
    state: String,
    link_layer: Link,
    pci: Option<String>,
    numa_node: Option<usize>,
    subnet_prefix: Option<String>,
    gid_index: Option<u32>,
    gid_type: Option<&'static str>,
    nearest_gpus: Vec<usize>,
    rail: bool,
    status: String,
    #[serde(skip)]
    severity: Severity,
}

#[derive(Serialize)]
struct GpuRow {
    gpu: usize,
    vendor: String,
    pci: Option<String>,
    numa_node: Option<usize>,
    nearest_cards: Vec<String>,
}

pub fn run(args: &Args) -> Outcome {
    let view = Site::load(&args.site)?.view()?;
    let numbers = gpu_numbers(&view.node);
    let (ports, gpus) = (port_rows(&view, &numbers), gpu_rows(&view, &numbers));
    output::print(&match args.format {
        TopoFormat::Table => tables(&ports, &gpus),
        TopoFormat::Csv => csv(&ports, &gpus),
        TopoFormat::Json => {
            output::json(&json!({"version": JSON_VERSION, "cards": ports, "gpus": gpus}))
        }
        TopoFormat::Svg => svg::draw(&view, &numbers),
    })?;
    match view.rails.refusal(&view.node, &view.settings) {
        None => Ok(true),
        Some(Refusal::NoFabric) => Err(NO_FABRIC.to_owned().into()),
        Some(refusal) => Err(refusal.to_string().into()),
    }
}

/// The number that each GPU has in its runtime when all are visible.
pub fn gpu_numbers(node: &Node) -> Vec<usize> {
    let number = |gpu: usize| {
        runtime_order(node, node.gpus[gpu].vendor, &Vars::default())
            .0
            .iter()
            .position(|&other| other == gpu)
    };
    (0..node.gpus.len())
        .map(|gpu| number(gpu).unwrap_or(gpu))
        .collect()
}

pub fn severity(verdict: Verdict) -> Severity {
    match verdict {
        Verdict::Rail => Severity::Ok,
        Verdict::Down(_) | Verdict::Withheld => Severity::Problem,
        _ => Severity::Note,
    }
}

fn port_rows(View { node, rails, .. }: &View, numbers: &[usize]) -> Vec<PortRow> {
    let rows = rails.verdicts.iter().map(|(&id, &verdict)| {
        let (card, port) = (&node.cards[id.card], node.port(id));
        let gid = port.best_gid().filter(|_| port.link == Link::Roce);
        let mut nearest_gpus: Vec<_> = rails
            .gpus_beside(node, id.card)
            .iter()
            .map(|&gpu| numbers[gpu])
            .collect();
        nearest_gpus.sort_unstable();
        PortRow {
            name: card.name.clone(),
            port: port.number,
            state: port.state.to_string(),
            link_layer: port.link,
            pci: card.location.address.map(|address| address.to_string()),
            numa_node: node.numa_node_of(&card.location),
            subnet_prefix: port.subnet().map(|subnet| subnet.to_string()),
            gid_index: gid.map(|gid| gid.index),
            gid_type: gid.and_then(|gid| gid.version).map(|version| {
                if version == RoceVersion::V2 {
                    "RoCE v2"
                } else {
                    "RoCE v1"
                }
            }),
            nearest_gpus,
            rail: verdict == Verdict::Rail,
            status: verdict.to_string(),
            severity: severity(verdict),
        }
    });
    rows.collect()
}

fn gpu_rows(View { node, rails, .. }: &View, numbers: &[usize]) -> Vec<GpuRow> {
    let rows = node.gpus.iter().zip(numbers).map(|(gpu, &number)| GpuRow {
        gpu: number,
        vendor: gpu.vendor.to_string(),
        pci: gpu.location.address.map(|address| address.to_string()),
        numa_node: node.numa_node_of(&gpu.location),
        nearest_cards: rails
            .nearest_to(node, &gpu.location)
            .iter()
            .map(|&card| node.cards[card].name.clone())
            .collect(),
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_key(|row| (row.vendor.clone(), row.gpu));
    rows
}

impl PortRow {
    fn cells(&self, separator: &str) -> [String; 11] {
        [
            self.name.clone(),
            self.port.to_string(),
            self.state.clone(),
            self.link_layer.to_string(),
            or_empty(self.pci.as_ref()),
            or_empty(self.numa_node),
            or_empty(self.subnet_prefix.as_ref()),
            or_empty(self.gid_index),
            or_empty(self.gid_type),
            joined(&self.nearest_gpus, separator),
            self.status.clone(),
        ]
    }
}

fn tables(ports: &[PortRow], gpus: &[GpuRow]) -> String {
    let mut cards = Table::new(&[
        "card", "port", "state", "link", "pci", "numa", "subnet", "gid", "gid_type", "gpus", "use",
    ]);
    ports
        .iter()
        .for_each(|port| cards.row(port.cells(","), Some(port.severity)));
    let mut table = Table::new(&["gpu", "vendor", "pci", "numa", "nearest_live_cards"]);
    for gpu in gpus {
        let place = [
            or_empty(gpu.pci.as_ref()),
            or_empty(gpu.numa_node),
            gpu.nearest_cards.join(","),
        ];
        table.row(
            [gpu.gpu.to_string(), gpu.vendor.clone()]
                .into_iter()
                .chain(place),
            None,
        );
    }
    let tables = [
        (!ports.is_empty()).then(|| cards.aligned()),
        (!gpus.is_empty()).then(|| table.aligned()),
    ];
    joined(tables.into_iter().flatten(), "\n")
}

/// Cards and GPUs in one table; `nearest` holds all ties in one field.
fn csv(ports: &[PortRow], gpus: &[GpuRow]) -> String {
    let mut table = Table::new(&[
        "kind",
        "name",
        "port",
        "state",
        "link_layer",
        "pci",
        "numa_node",
        "subnet_prefix",
        "gid_index",
        "gid_type",
        "nearest",
        "status",
    ]);
    ports
        .iter()
        .for_each(|port| table.row(["card".into()].into_iter().chain(port.cells(" ")), None));
    for gpu in gpus {
        let (number, pci, numa) = (
            gpu.gpu.to_string(),
            or_empty(gpu.pci.as_ref()),
            or_empty(gpu.numa_node),
        );
        table.row(
            [
                "gpu",
                &number,
                "",
                "",
                "",
                &pci,
                &numa,
                "",
                "",
                "",
                &gpu.nearest_cards.join(" "),
                "",
            ]
            .map(String::from),
            None,
        );
    }
    table.csv()
}
