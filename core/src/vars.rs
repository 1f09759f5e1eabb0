//! A process's environment, as nearnic reads it.
//!
//! Any variable can be looked up. The few that bear on a plan are kept apart, so that a daemon can
//! tell at little cost whether the next rank's environment is, for its purposes, the last one's.

use std::sync::{Arc, LazyLock};

const OUR_PREFIX: &str = "NEARNIC_";
/// Tests hold this list to the tables of settings and libraries.
pub(crate) const DECIDING: &[&str] = &[
    OUR_PREFIX,
    "MPI_IB_CARD_ORDER",
    "MPI_IB_PORT_GID",
    // Where the libraries' own files are.
    "HOME",
    "NCCL_CONF_FILE",
    "NCCL_TOPO_FILE",
    "UCX_CONFIG_DIR",
    "PWD",
    "LD_LIBRARY_PATH",
    "CONDA_PREFIX",
    // Device lists, and what rules them out.
    "UCX_NET_DEVICES",
    "UCX_TLS",
    "UCX_IB_ROCE_REACHABILITY_MODE",
    "UCX_MAX_RNDV_RAILS",
    "UCX_MAX_RNDV_LANES",
    "UCX_IB_PCI_BW",
    "UCX_PCI_BW",
    "UCX_IB_ROCE_LOCAL_SUBNET",
    "UCX_WARN_INVALID_CONFIG",
    "NCCL_IB_HCA",
    "NVSHMEM_HCA_LIST",
    "NVSHMEM_HCA_PE_MAPPING",
    "PSM3_NIC",
    "PSM3_HAL",
    "PSM3_MULTIRAIL",
    "PSM3_MULTIRAIL_MAP",
    "FI_OPX_HFI_SELECT",
    "HFI_UNIT",
    "FI_CXI_DEVICE_NAME",
    "FI_EFA_IFACE",
    "MPICH_OFI_NIC_MAPPING",
    "MPICH_OFI_NIC_POLICY",
    "MPICH_OFI_NUM_NICS",
    "MV2_IBA_HCA",
    // GPUs.
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
    "ZE_FLAT_DEVICE_HIERARCHY",
    "SLURM_JOB_ID",
    "SLURM_STEP_GPUS",
    "SLURM_JOB_GPUS",
    "SLURM_GPUS_ON_NODE",
    "SLURMD_TRES_BIND",
    // Threads.
    "OMP_NUM_THREADS",
    "OMP_PLACES",
    "OMP_PROC_BIND",
    "GOMP_CPU_AFFINITY",
    "KMP_AFFINITY",
];

/// The deciding names by a hash of their first bytes: every fork asks about every variable.
static BUCKETS: LazyLock<[Vec<&str>; 256]> = LazyLock::new(|| {
    let mut buckets = [const { Vec::new() }; 256];
    for name in DECIDING {
        buckets[bucket(name.as_bytes())].push(*name);
    }
    buckets
});

fn bucket(entry: &[u8]) -> usize {
    // No name is shorter than three bytes.
    entry.first_chunk().map_or(0, |&[a, b, c]| {
        (u32::from_le_bytes([a, b, c, 0]).wrapping_mul(0x9e37_79b1) >> 24) as usize
    })
}

/// Takes `NAME=value` or a bare name.
fn is_deciding(entry: &[u8]) -> bool {
    BUCKETS[bucket(entry)].iter().any(|&name| {
        let rest = entry.strip_prefix(name.as_bytes());
        rest.is_some_and(|rest| matches!(rest.first(), Some(b'=') | None) || name == OUR_PREFIX)
    })
}

/// Splits `NAME=value` into its name and its value.
pub fn split_entry(entry: &[u8]) -> (&[u8], &[u8]) {
    match entry.iter().position(|&byte| byte == b'=') {
        Some(at) => (&entry[..at], &entry[at + 1..]),
        None => (entry, &[]),
    }
}

/// An environment. The first entry of a name counts, and two environments are equal if they agree
/// on the variables that bear on a plan.
#[derive(Clone, Debug, Default)]
pub struct Vars {
    deciding: Vec<(String, String)>,
    /// The other entries, each ended by a NUL.
    others: Arc<Vec<u8>>,
    /// A template can name any variable, so one entry more makes another environment.
    count: usize,
}

impl PartialEq for Vars {
    fn eq(&self, other: &Self) -> bool {
        self.deciding == other.deciding
    }
}

impl Vars {
    /// Reads `NAME=value` entries.
    pub fn from_entries(entries: &[impl AsRef<[u8]>]) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let (mut deciding, mut others) = (Vec::new(), Vec::with_capacity(4096));
        for entry in entries.iter().map(AsRef::as_ref) {
            if is_deciding(entry) {
                let (name, value) = split_entry(entry);
                deciding.push((text(name), text(value)));
            } else if others.try_reserve(entry.len() + 1).is_ok() {
                others.extend(entry);
                others.push(0);
            }
        }
        Self {
            deciding,
            others: Arc::new(others),
            count: entries.len(),
        }
    }

    /// Tells, without allocating, whether `entries` would give the plan that `self` gives.
    pub fn is_of(&self, entries: &[impl AsRef<[u8]>]) -> bool {
        let theirs = entries.iter().map(AsRef::as_ref);
        let theirs = theirs.filter(|entry| is_deciding(entry)).map(split_entry);
        let ours = self.iter();
        self.count == entries.len()
            && theirs.eq(ours.map(|(name, value)| (name.as_bytes(), value.as_bytes())))
    }

    /// Returns the value of any variable.
    pub fn get(&self, name: &str) -> Option<&str> {
        match self.iter().find(|entry| entry.0 == name) {
            Some((_, value)) => Some(value),
            None if is_deciding(name.as_bytes()) => None,
            None => {
                let (_, value) = self.others().find(|entry| entry.0 == name.as_bytes())?;
                std::str::from_utf8(value).ok()
            }
        }
    }

    /// Lists the variables that bear on a plan, which include all of nearnic's own.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let entries = self.deciding.iter();
        entries.map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Sets a variable, or removes it.
    pub fn replace(&mut self, name: &str, value: Option<&str>) {
        self.deciding.retain(|entry| entry.0 != name);
        if !is_deciding(name.as_bytes()) {
            let kept = self.others().filter(|entry| entry.0 != name.as_bytes());
            let kept = kept.flat_map(|(name, value)| [name, b"=", value, b"\0"]);
            self.others = Arc::new(kept.flatten().copied().collect());
        }
        let entry = value.map(|value| (name.into(), value.into()));
        self.deciding.extend(entry);
    }

    /// Keeps those of [`Self::iter`] whose names `keep` accepts.
    pub fn only(&self, keep: impl Fn(&str) -> bool) -> Self {
        let kept = self.deciding.iter().filter(|entry| keep(&entry.0));
        Self {
            deciding: kept.cloned().collect(),
            ..Self::default()
        }
    }

    fn others(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let entries = self.others.split(|&byte| byte == 0);
        entries.filter(|entry| !entry.is_empty()).map(split_entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_deciding_name_is_found_and_compared() {
        for name in DECIDING {
            let vars = Vars::from_entries(&[format!("{name}=1"), "OTHER=2".into()]);
            assert_eq!([vars.get(name), vars.get("OTHER")], [Some("1"), Some("2")]);
            assert_eq!(vars.iter().count(), 1, "{name}");
        }
    }
}
