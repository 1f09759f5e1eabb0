//! One app's part of an MPMD job.
//!
//! A daemon sees an app's GPU list only when it forks that app's first rank. So each app takes from
//! what the earlier ones left, and leaves enough for the ranks still to come.

use super::{Slot, gpus};
use crate::node::{CpuSet, Node};
use crate::request::app::distinct;
use crate::request::visible::VisibleGpu;
use std::collections::BTreeMap;

pub struct Part {
    /// The app's local ranks.
    pub ranks: Vec<usize>,
    /// By local rank, what earlier apps were given.
    pub earlier: BTreeMap<usize, Slot>,
    pub later: Vec<usize>,
    /// Its GPU list is not the launcher's own, which later apps may inherit too.
    pub has_own_list: bool,
}

/// How many earlier ranks have a device. Most programs use only their first, so that count sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Uses {
    as_first: usize,
    at_all: usize,
}

impl Part {
    /// Returns the devices of each of the app's ranks. `bindings` are by local rank.
    ///
    /// Of GPUs 0-3, an earlier app has 0 and 1. Two ranks then get 2 and 3. Three ranks get 2, 3 and
    /// whichever of the others is used least.
    pub fn gpus(
        &self,
        node: &Node,
        devices: &[VisibleGpu],
        bindings: &[Option<CpuSet>],
    ) -> Vec<Vec<VisibleGpu>> {
        let uses: Vec<_> = devices
            .iter()
            .map(|device| self.uses(device, devices))
            .collect();
        let free = uses.iter().filter(|uses| uses.at_all == 0).count();
        let mut least_used: Vec<_> = (0..devices.len()).collect();
        least_used.sort_by_key(|&device| uses[device]);
        least_used.truncate(free.max(self.ranks.len()));
        least_used.sort_unstable();
        let devices: Vec<_> = least_used
            .iter()
            .map(|&device| devices[device].clone())
            .collect();

        // Later ranks that may inherit the same list are dealt their part too, so that it stays free.
        let sharing = if self.has_own_list {
            0
        } else {
            devices.len().saturating_sub(self.ranks.len())
        };
        let takers = self.ranks.iter().chain(self.later.iter().take(sharing));
        let bindings: Vec<_> = takers.map(|&rank| bindings[rank].clone()).collect();
        let mut dealt = gpus::deal(node, &devices, &bindings);
        dealt.truncate(self.ranks.len());
        dealt
    }

    fn uses(&self, device: &VisibleGpu, list: &[VisibleGpu]) -> Uses {
        // Another app's list may name the same GPU differently. Tiles of one GPU differ only by name.
        let is_whole_gpu = list
            .iter()
            .filter(|other| other.index == device.index)
            .count()
            == 1;
        let is_same =
            |other: &VisibleGpu| other == device || (is_whole_gpu && other.index == device.index);
        let lists = self.earlier.values().map(|slot| &slot.gpus);
        let places: Vec<_> = lists
            .filter_map(|gpus| gpus.iter().position(is_same))
            .collect();
        Uses {
            as_first: places.iter().filter(|&&place| place == 0).count(),
            at_all: places.len(),
        }
    }

    /// Guesses the GPUs of the later ranks: those still free once this app has `own`, in order, and for
    /// each rank no more than one of this app's has.
    pub fn later_gpus(
        &self,
        node: &Node,
        list: &[VisibleGpu],
        own: &[Vec<VisibleGpu>],
    ) -> Vec<Vec<usize>> {
        let mut free = if self.has_own_list {
            (0..node.gpus.len()).collect()
        } else {
            distinct(list)
        };
        let given = self.earlier.values().map(|slot| &slot.gpus).chain(own);
        free.retain(|&gpu| !given.clone().flatten().any(|device| device.index == gpu));
        let width = own.iter().map(Vec::len).max().unwrap_or(0).max(1);
        let mut later = gpus::in_order(&free, self.later.len());
        later.iter_mut().for_each(|gpus| gpus.truncate(width));
        later
    }

    /// Returns the job's CPUs that no earlier app has. With more ranks than CPUs, all apps share them all.
    pub fn free_cpus(&self, job: &CpuSet) -> CpuSet {
        let taken = self.earlier.values().flat_map(|slot| &slot.cpus);
        let taken = CpuSet::union(taken);
        let free: CpuSet = job.iter().filter(|&cpu| !taken.contains(cpu)).collect();
        if free.iter().count() < self.ranks.len() + self.later.len() {
            job.clone()
        } else {
            free
        }
    }
}
