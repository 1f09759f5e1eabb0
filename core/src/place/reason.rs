//! A placement, and the words that explain it.

use crate::env::visible::VisibleGpu;
use crate::node::{CpuSet, Node, PortId};
use crate::text::joined;

#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    /// Live, sorted and never empty.
    pub ports: Vec<PortId>,
    pub basis: Basis,
    /// The GPU that `assign_gpus` gave the rank.
    pub handed_out: Option<VisibleGpu>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Basis {
    CardOrder,
    RoundRobin,
    Block,
    Assigned,
    /// Indices into [`Node::gpus`].
    Gpus(Vec<usize>, GpuEvidence),
    Cores(CpuSet),
    Unbound,
    /// The launcher named something that is not here.
    UnknownDevice,
}

#[derive(Clone, Debug, PartialEq)]
pub enum GpuEvidence {
    Launcher,
    OnlyVisible,
    HandedOut,
    Policy,
    Assumed,
    AllVisible,
    Widened(String),
}

impl Placement {
    pub fn reason(&self, node: &Node) -> String {
        match &self.basis {
            Basis::CardOrder => "its entry in card_order".into(),
            Basis::RoundRobin => "its turn under policy round-robin".into(),
            Basis::Block => "its block under policy block".into(),
            Basis::Assigned => "assigned by the launcher".into(),
            Basis::Cores(cpus) => format!("nearest to its cores {cpus}"),
            Basis::Unbound => "unbound, so its share of all rails".into(),
            Basis::UnknownDevice => {
                "widened to all rails: its assigned device is unknown here".into()
            }
            Basis::Gpus(gpus, evidence) => {
                let addresses = gpus
                    .iter()
                    .filter_map(|&gpu| node.gpus[gpu].location.address);
                let (at, count) = (joined(addresses, ", "), gpus.len());
                match evidence {
                    GpuEvidence::Launcher => {
                        format!("nearest to GPU {at}, which the launcher assigned")
                    }
                    GpuEvidence::OnlyVisible => format!("nearest to GPU {at}, the one it can see"),
                    GpuEvidence::HandedOut => {
                        format!("nearest to GPU {at}, which assign_gpus gave it")
                    }
                    GpuEvidence::Policy => {
                        format!("nearest to GPU {at}, its turn under policy gpu")
                    }
                    GpuEvidence::Assumed => {
                        format!("nearest to GPU {at}, assumed from its local rank")
                    }
                    GpuEvidence::AllVisible => format!("the cards of all {count} GPUs it can see"),
                    GpuEvidence::Widened(why) => {
                        format!("widened to the cards of {count} GPUs: {why}")
                    }
                }
            }
        }
    }
}
