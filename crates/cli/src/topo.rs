//! `nearnic topo`: each port with its verdict, each GPU with its cards, the IP interfaces, and what is uncertain.

use crate::doctor::checks::{gres_conf, is_representor, port_severity};
use crate::doctor::names_machine;
use crate::doctor::slurm_conf::SlurmConf;
use crate::finding::Severity;
use crate::node_state::NodeState;
use crate::output::{self, JSON_VERSION, Table, or_empty};
use crate::site::{NO_FABRIC, SiteArgs};
use crate::{Outcome, interfaces, svg};
use nearnic_core::interfaces::Interfaces;
use nearnic_core::node::{Link, PortId, RoceVersion};
use nearnic_core::rails::{Doubt, Refusal, Verdict};
use nearnic_core::request::visible::gpu_numbers;
use nearnic_core::settings::SITE_FILE;
use nearnic_core::text::{counted, joined, printable};
use nearnic_os::probe::Depth;
use nearnic_os::probe::process::say;
use serde::Serialize;
use serde_json::json;

/// Show the node's cards, GPUs and IP interfaces, and which of them jobs will use
#[derive(clap::Args)]
#[command(after_help = "Examples:
  nearnic topo
  nearnic topo --topology node.xml --format svg > node.svg
  nearnic topo --format gres >> /etc/slurm/gres.conf")]
pub struct Args {
    /// How to print
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    #[command(flatten)]
    site: SiteArgs,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Table,
    Json,
    Csv,
    Svg,
    /// The GPUs' lines for Slurm's gres.conf
    Gres,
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
    address: Option<String>,
    rate_mbps: Option<u32>,
    gid_index: Option<u32>,
    gid_type: Option<&'static str>,
    nearest_gpus: Vec<usize>,
    rail: bool,
    status: String,
    #[serde(skip)]
    severity: Severity,
    #[serde(skip)]
    is_representor: bool,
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
    let state = NodeState::load(&args.site, Depth::Launch)?.with_interfaces()?;
    let ip = Interfaces::judge(&state.snapshot, &state.settings);
    if let Some(complaint) = &ip.complaint {
        say(complaint);
    }
    let (node, rails) = (&state.snapshot.node, &state.rails);
    let numbers = gpu_numbers(node);
    let ports: Vec<_> = node
        .port_ids()
        .map(|id| port_row(&state, id, &numbers))
        .collect();
    let gpus = gpu_rows(&state, &numbers);
    let doubts = rails.doubts(&state.snapshot, &state.settings);
    output::print(&match args.format {
        Format::Table => tables(&ports, &gpus, &ip) + &doubts_as_text(&doubts),
        Format::Csv => csv(&ports, &gpus),
        Format::Json => {
            let doubts: Vec<_> = doubts
                .iter()
                .map(|doubt| json!({"text": doubt.text, "lines": doubt.lines}))
                .collect();
            output::json(&json!({
                "version": JSON_VERSION,
                "cards": ports,
                "gpus": gpus,
                "interfaces": interfaces::rows(&ip),
                "doubts": doubts,
            }))
        }
        Format::Gres if node.gpus.is_empty() => {
            return Err("this machine has no GPU".to_owned().into());
        }
        // The state of the cards does not matter to it.
        Format::Gres => return output::print(&gres(&state, &args.site)).map(|()| true),
        Format::Svg => svg::draw(&state, &[]),
    })?;
    match rails.refusal(node, &state.settings) {
        None => Ok(true),
        Some(Refusal::NoFabric) => Err(NO_FABRIC.to_owned().into()),
        Some(refusal) => Err(refusal.to_string().into()),
    }
}

/// This machine's `slurm.conf` says nothing of one that a flag replays.
fn gres(state: &NodeState, site: &SiteArgs) -> String {
    if names_machine(site) {
        return gres_conf(&state.snapshot, None);
    }
    let slurm = SlurmConf::find().map(|configuration| configuration.node(&state.snapshot.host));
    gres_conf(&state.snapshot, Some(&slurm.unwrap_or_default()))
}

fn doubts_as_text(doubts: &[Doubt]) -> String {
    let mut text = String::new();
    for doubt in doubts {
        let label = output::painted(Severity::Note, "Uncertain:");
        text += &format!(
            "\n{label} {}\nSettle it in {SITE_FILE}:\n",
            printable(&doubt.text)
        );
        for line in &doubt.lines {
            text += &format!("    {}\n", printable(line));
        }
    }
    text
}

fn port_row(
    NodeState {
        snapshot, rails, ..
    }: &NodeState,
    id: PortId,
    numbers: &[usize],
) -> PortRow {
    let node = &snapshot.node;
    let (card, port, verdict) = (&node.cards[id.card], node.port(id), rails.verdicts[&id]);
    let gid = match port.link {
        Link::Roce => port.best_gid(),
        _ => None,
    };
    let gpus = rails.gpus_beside(node, id.card);
    let mut nearest_gpus: Vec<_> = gpus.into_iter().map(|gpu| numbers[gpu]).collect();
    nearest_gpus.sort_unstable();
    PortRow {
        name: card.name.clone(),
        port: port.number,
        state: port.state.to_string(),
        link_layer: port.link,
        pci: card.location.address.map(|address| address.to_string()),
        numa_node: node.numa_node_of(&card.location),
        subnet_prefix: snapshot.subnet(id).map(|subnet| subnet.to_string()),
        address: gid.map(|gid| gid.value.to_canonical().to_string()),
        rate_mbps: if port.is_up() { port.rate_mbps } else { None },
        gid_index: gid.map(|gid| gid.index),
        gid_type: gid
            .and_then(|gid| gid.version)
            .map(|version| match version {
                RoceVersion::V1 => "RoCE v1",
                RoceVersion::V2 => "RoCE v2",
            }),
        nearest_gpus,
        rail: verdict == Verdict::Rail,
        status: verdict.to_string()
            + if rails.is_spare(id) {
                " (a spare, it seems)"
            } else {
                ""
            },
        severity: port_severity(rails, id),
        is_representor: is_representor(snapshot, id),
    }
}

fn gpu_rows(
    NodeState {
        snapshot, rails, ..
    }: &NodeState,
    numbers: &[usize],
) -> Vec<GpuRow> {
    let node = &snapshot.node;
    let rows = node.gpus.iter().enumerate().map(|(index, gpu)| {
        let cards = rails.cards_for_gpu(index).cards.iter();
        GpuRow {
            gpu: numbers[index],
            vendor: gpu.vendor.to_string(),
            pci: gpu.location.address.map(|address| address.to_string()),
            numa_node: node.numa_node_of(&gpu.location),
            nearest_cards: cards.map(|&card| node.cards[card].name.clone()).collect(),
        }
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
            // An hwloc file has a port's IPv4 address, but not the length of its prefix.
            or_empty(self.subnet_prefix.as_ref().or(self.address.as_ref())),
            or_empty(self.gid_index),
            or_empty(self.gid_type),
            joined(&self.nearest_gpus, separator),
            self.status.clone(),
        ]
    }
}

fn tables(ports: &[PortRow], gpus: &[GpuRow], ip: &Interfaces) -> String {
    let mut cards = Table::new(&[
        "card", "port", "state", "link", "pci", "numa", "subnet", "gid", "gid_type", "gpus", "use",
    ]);
    // A card can have hundreds.
    let (hidden, shown): (Vec<_>, Vec<_>) = ports.iter().partition(|port| port.is_representor);
    for port in shown {
        cards.row(port.cells(","), Some(port.severity));
    }
    let footnote = match hidden.len() {
        0 => String::new(),
        count => format!(
            "Not shown: {} without a GID, such as representors.\n",
            counted(count, "more port")
        ),
    };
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
        (!ports.is_empty()).then(|| cards.aligned() + &footnote),
        (!gpus.is_empty()).then(|| table.aligned()),
        interfaces::table(ip),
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
