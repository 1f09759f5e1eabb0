//! What a front end tells a rank in `NEARNIC_NODE`, so that the rank can correct its plan without
//! reading the node. [`crate::correction`] uses it.
//!
//! The value is `1;RANK;NODE`. The first word is the format's version. The others are JSON in base64:
//! a [`Handover`], and a capture, deflated.

use crate::node::{CpuSet, PortId};
use crate::plan::{Plan, Share};
use crate::request::visible;
use crate::settings::Layer;
use crate::snapshot::Snapshot;
use crate::text::joined;
use crate::vars::Vars;
use crate::wrote;
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use serde::{Deserialize, Serialize};
use std::io::{Read, Write};
use std::sync::Arc;

const VERSION: &str = "1";
/// Ten times what the largest node needs, and a quarter of what Linux allows in one variable.
const MAX_BYTES: usize = 32 << 10;
const MAX_CAPTURE_BYTES: u64 = 4 << 20;

/// What was assumed of one rank, and what it was given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Handover {
    /// One of its [`rank_names`]. The variable may be inherited by ranks of other jobs.
    pub(crate) owner: String,
    pub(crate) local_rank: usize,
    pub(crate) local_ranks: Option<usize>,
    pub(crate) cpus: Option<CpuSet>,
    /// The devices that the launcher assigned to it.
    pub(crate) assigned: Vec<String>,
    /// A hash of its GPU variables, unless its environment was hidden.
    pub(crate) gpu_variables: Option<u32>,
    pub(crate) unconfined: bool,
    /// As `NEARNIC_PORTS` had them.
    pub(crate) ports: String,
    /// For the libraries that need one list for the whole node.
    pub(crate) node_ports: String,
    pub(crate) settings: Layer,
    #[serde(skip)]
    pub(crate) snapshot: Arc<Snapshot>,
}

/// The last snapshot that was packed. Packing takes longer than all else in a fork, and a job's ranks share one.
#[derive(Default)]
pub struct PackedNode(Option<(Arc<Snapshot>, String)>);

/// What a rank's launchers call it: its PMIx server, then Slurm unless another launcher is inside the task.
pub(crate) fn rank_names(vars: &Vars) -> Vec<String> {
    let name = |parts: &[&str]| {
        let values: Option<Vec<_>> = parts.iter().map(|part| vars.get(part)).collect();
        Some(values?.join(":"))
    };
    let mut names = Vec::from_iter(name(&["PMIX_NAMESPACE", "PMIX_RANK"]));
    if names.iter().all(|name| name.starts_with("slurm")) {
        names.extend(name(&["SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_PROCID"]));
    }
    names
}

/// `value` looks up a variable.
pub(crate) fn hash_gpu_variables<'a>(value: impl Fn(&str) -> Option<&'a str>) -> u32 {
    let values = visible::VARIABLES
        .iter()
        .map(|name| value(name).unwrap_or("-"));
    wrote::hash(&joined(values, ";"))
}

impl Handover {
    /// Its owner, settings and GPU variables are still to be filled in.
    pub(super) fn new(plan: &Plan, local_rank: usize, share: &Share) -> Self {
        let rank = plan.ranks().get(local_rank);
        Self {
            owner: String::new(),
            local_rank,
            local_ranks: plan.ranks().count(),
            cpus: share.cpus.clone(),
            assigned: rank.map_or(Vec::new(), |rank| rank.assigned.clone()),
            gpu_variables: None,
            unconfined: plan.is_unconfined(),
            ports: plan.node().port_list(&share.ports),
            node_ports: plan.node().port_list(&plan.node_ports),
            settings: Layer::default(),
            snapshot: plan.snapshot.clone(),
        }
    }

    /// Returns the variable's value, unless it would be too long.
    pub(super) fn to_variable(&self, packed: &mut PackedNode) -> Option<String> {
        let rank = BASE64_STANDARD.encode(serde_json::to_vec(self).ok()?);
        let value = format!("{VERSION};{rank};{}", packed.text(&self.snapshot)?);
        (value.len() <= MAX_BYTES).then_some(value)
    }

    /// Reads the variable, if it is of this version and was written for the rank that has `vars`, on `host`.
    pub fn received(vars: &Vars, host: &str) -> Option<Self> {
        let mut words = vars.get(wrote::NODE)?.split(';');
        if words.next()? != VERSION {
            return None;
        }
        let rank = BASE64_STANDARD.decode(words.next()?).ok()?;
        let handover: Self = serde_json::from_slice(&rank).ok()?;
        if !rank_names(vars).contains(&handover.owner) {
            return None;
        }
        let deflated = BASE64_STANDARD.decode(words.next()?).ok()?;
        let mut capture = Vec::new();
        let mut inflated = DeflateDecoder::new(&*deflated).take(MAX_CAPTURE_BYTES);
        inflated.read_to_end(&mut capture).ok()?;
        let snapshot = Arc::new(Snapshot::from_json(&capture).ok()?);
        (snapshot.host == host).then_some(Self {
            snapshot,
            ..handover
        })
    }

    /// The node as the front end saw it.
    pub fn into_snapshot(self) -> Snapshot {
        Arc::unwrap_or_clone(self.snapshot)
    }

    /// The ports that a list of this handover names.
    pub(crate) fn ports_in(&self, list: &str) -> Vec<PortId> {
        let node = &self.snapshot.node;
        let is_listed = |&port: &PortId| list.split(',').any(|name| name == node.port_name(port));
        node.port_ids().filter(is_listed).collect()
    }
}

impl PackedNode {
    fn text(&mut self, snapshot: &Arc<Snapshot>) -> Option<&str> {
        let is_packed = matches!(&self.0, Some((packed, _)) if Arc::ptr_eq(packed, snapshot));
        if !is_packed {
            self.0 = Some((snapshot.clone(), pack(snapshot)?));
        }
        Some(&self.0.as_ref()?.1)
    }
}

fn pack(snapshot: &Snapshot) -> Option<String> {
    // The rank reads the libraries' files itself, since a wrapper may have led it to others.
    let mut snapshot = snapshot.clone();
    snapshot.library_variables.clear();
    snapshot.ignored_paths.clear();
    if let Some(reach) = &mut snapshot.reach {
        reach.knows_open_mpi = false;
    }
    let mut deflated = DeflateEncoder::new(Vec::new(), Compression::fast());
    deflated.write_all(snapshot.to_json().as_bytes()).ok()?;
    Some(BASE64_STANDARD.encode(deflated.finish().ok()?))
}
