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

impl Part {
    /// The devices of each of the app's ranks. `bindings` are by local rank.
    pub fn gpus(
        &self,
        node: &Node,
        devices: &[VisibleGpu],
        bindings: &[Option<CpuSet>],
    ) -> Vec<Vec<VisibleGpu>> {
        let uses: Vec<_> = devices.iter().map(|it| self.uses(it, devices)).collect();
        let free = uses.iter().filter(|uses| uses.1 == 0).count();
        let mut least_used: Vec<_> = (0..devices.len()).collect();
        least_used.sort_by_key(|&device| uses[device]);
        least_used.truncate(free.max(self.ranks.len()));
        least_used.sort_unstable();
        let devices: Vec<_> = least_used.iter().map(|&it| devices[it].clone()).collect();

        let sharing = match self.has_own_list {
            true => 0,
            false => devices.len().saturating_sub(self.ranks.len()),
        };
        let takers = self.ranks.iter().chain(self.later.iter().take(sharing));
        let bindings: Vec<_> = takers.map(|&rank| bindings[rank].clone()).collect();
        let mut dealt = gpus::deal(node, &devices, &bindings);
        dealt.truncate(self.ranks.len());
        dealt
    }

    /// How many earlier ranks have a device as their first, which most programs take, and at all.
    fn uses(&self, device: &VisibleGpu, list: &[VisibleGpu]) -> (usize, usize) {
        let is_whole = list.iter().filter(|it| it.index == device.index).count() == 1;
        let is_it = |it: &VisibleGpu| it == device || (is_whole && it.index == device.index);
        let lists = self.earlier.values().map(|slot| &slot.gpus);
        let places: Vec<_> = lists.filter_map(|it| it.iter().position(is_it)).collect();
        (places.iter().filter(|&&at| at == 0).count(), places.len())
    }

    /// The GPUs that later ranks are taken to get: of those still free once this app has `own`, as many as it has.
    pub fn later_gpus(
        &self,
        node: &Node,
        list: &[VisibleGpu],
        own: &[Vec<VisibleGpu>],
    ) -> Vec<Vec<usize>> {
        let mut free = match self.has_own_list {
            true => (0..node.gpus.len()).collect(),
            false => distinct(list),
        };
        let given = self.earlier.values().map(|slot| &slot.gpus).chain(own);
        free.retain(|&gpu| !given.clone().flatten().any(|it| it.index == gpu));
        let width = own.iter().map(Vec::len).max().unwrap_or(0).max(1);
        let mut later = gpus::in_order(&free, self.later.len());
        later.iter_mut().for_each(|gpus| gpus.truncate(width));
        later
    }

    /// The job's CPUs that no earlier app has. With more ranks than CPUs, all apps share them all.
    pub fn free_cpus(&self, job: &CpuSet) -> CpuSet {
        let taken = self.earlier.values().flat_map(|slot| &slot.cpus);
        let taken: CpuSet = taken.flat_map(CpuSet::iter).collect();
        let free: CpuSet = job.iter().filter(|&cpu| !taken.contains(cpu)).collect();
        match free.iter().count() < self.ranks.len() + self.later.len() {
            true => job.clone(),
            false => free,
        }
    }
}
