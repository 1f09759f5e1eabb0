//! The variables that leave a rank with only some of its GPUs.

use super::{level_zero, visible};
use crate::node::{GpuVendor, Node};
use crate::text::joined;
use crate::vars::Vars;
use crate::wrote;

#[derive(Clone, PartialEq)]
pub struct Narrowing {
    pub vendor: GpuVendor,
    /// The lists that count within the vendor's own, as HIP's does within ROCr's.
    inner_lists: Vec<&'static str>,
    /// A variable and its value, which make the runtime number the GPUs as nearnic did.
    reading: Option<(&'static str, &'static str)>,
    /// The value for [`wrote::GPUS_WERE`].
    pub before: String,
}

impl Narrowing {
    /// `gpu` is any of the rank's.
    pub fn for_gpu(node: &Node, gpu: usize, vars: &Vars) -> Self {
        let gpu = &node.gpus[gpu];
        let (mut inner_lists, mut reading) = (Vec::new(), None);
        match gpu.vendor {
            GpuVendor::Nvidia if visible::cuda_counts_by_pci(node, vars) => {
                reading = Some((visible::CUDA_ORDER, "PCI_BUS_ID"));
            }
            // Ray refuses ROCr's list without HIP's.
            GpuVendor::Amd => {
                inner_lists.push(visible::HIP);
                inner_lists.extend(vars.get(visible::CUDA).and(Some(visible::CUDA)));
            }
            GpuVendor::Intel if gpu.id.tiles() > 1 && vars.get(level_zero::HIERARCHY).is_none() => {
                let is_flat = level_zero::is_flat(vars);
                let hierarchy = if is_flat { "FLAT" } else { "COMPOSITE" };
                reading = Some((level_zero::HIERARCHY, hierarchy));
            }
            _ => {}
        }
        let names = [visible::list_variable(gpu.vendor)].into_iter();
        let names = names.chain(inner_lists.iter().copied());
        Self {
            vendor: gpu.vendor,
            before: wrote::earlier_lists(vars, names.chain(reading.map(|(name, _)| name))),
            inner_lists,
            reading,
        }
    }

    /// `tokens` name the devices as the rank's own list does.
    pub fn variables(&self, tokens: &[&str]) -> Vec<(&'static str, String)> {
        let ordinals = |&name| (name, joined(0..tokens.len(), ","));
        let mut variables = vec![(visible::list_variable(self.vendor), tokens.join(","))];
        variables.extend(self.inner_lists.iter().map(ordinals));
        variables.extend(self.reading.map(|(name, value)| (name, value.into())));
        variables
    }
}
