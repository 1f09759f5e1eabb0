//! What is known of the way from this node to a job's other hosts.

use crate::node::IpNetwork;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;

/// The evidence from which interfaces are chosen, besides the interfaces themselves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reach {
    /// The job has ranks on other nodes.
    pub spans_nodes: bool,
    /// The first of this node's addresses that its name resolves to. It is 127.0.0.1 if there is none,
    /// and `None` if the look-up took too long.
    pub name_address: Option<IpAddr>,
    /// The addresses from which the kernel would send to a few of the job's hosts.
    pub sources: Vec<IpAddr>,
    pub subnets: JobSubnets,
    /// The kernel lists an RDMA device, which a list for UCX would have to name.
    pub has_rdma_devices: bool,
    /// The parameter files of the rank's own Open MPI have been read.
    pub knows_open_mpi: bool,
}

/// What the head saw in the addresses of a job's nodes. It is empty where no records were collected.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobSubnets {
    /// The addresses that several nodes have.
    pub duplicates: Vec<IpAddr>,
    /// The subnets on which several nodes are. It is `None` unless every node sent a record.
    pub shared: Option<Vec<IpNetwork>>,
    /// The fastest subnet on which all nodes have been seen to reach each other.
    pub proven: Option<ProvenSubnet>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProvenSubnet {
    pub subnet: IpNetwork,
    /// That of the slowest node.
    pub speed_mbps: u32,
}

impl JobSubnets {
    /// Returns the value of `NEARNIC_SUBNETS`: the format's version, a semicolon, and JSON.
    pub fn to_variable(&self) -> String {
        // Addresses and numbers always serialise.
        format!("1;{}", serde_json::to_string(self).unwrap_or_default())
    }

    pub fn from_variable(value: &str) -> Option<Self> {
        serde_json::from_str(value.strip_prefix("1;")?).ok()
    }
}
