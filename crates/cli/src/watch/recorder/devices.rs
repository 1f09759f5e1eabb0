//! The part of a sample that asks where the ranks' memory is, and which GPUs, cards and sockets they use.

use super::{Recorder, Running};
use crate::watch::analysis::QueuePairs;
use crate::watch::gpus::{self, Drivers};
use crate::watch::{memory, netlink, procfs};
use std::collections::BTreeMap;

impl Recorder<'_> {
    pub(super) fn read_memory(&mut self, running: &Running) {
        let nodes = memory::numa_nodes();
        for (_, record) in self
            .ranks
            .iter_mut()
            .filter(|it| running.contains_key(it.0))
        {
            // A rank that is ending has given its memory back.
            let least = record.memory_bytes.unwrap_or(0) / 2;
            if let Some(bytes) = procfs::anonymous_bytes(record.pid).filter(|&bytes| bytes > least)
            {
                record.memory_bytes = Some(bytes);
                record.rank.memory = memory::by_node(record.pid, bytes, &nodes);
            }
        }
    }

    pub(super) fn read_gpus(&mut self, running: &Running) {
        let (node, sysfs) = (&self.state.snapshot.node, &self.state.settings.sysfs_root);
        let drivers = self
            .drivers
            .get_or_insert_with(|| Drivers::open(node, sysfs));
        let pids: Vec<_> = running.values().flatten().copied().collect();
        let clients = drivers.clients(&pids);
        for &gpu in &clients.known {
            *self.gpus_in_use.entry(gpu).or_default() |=
                clients.all.iter().any(|it| it.gpu.gpu == gpu);
        }
        for (rank, record) in &mut self.ranks {
            let is_own = |pid| running.get(rank).is_some_and(|pids| pids.contains(pid));
            let own = gpus::working_on(clients.all.iter().filter(|client| is_own(&client.pid)));
            if !own.is_empty() {
                record.rank.gpus = own;
            }
        }
        let has_gpus = self
            .ranks
            .values()
            .any(|record| !record.rank.gpus.is_empty());
        let is_foreign = |client: &gpus::Client| procfs::stat(client.pid).is_none();
        let why = match &drivers.trouble {
            _ if has_gpus || node.gpus.is_empty() => None,
            Some(trouble) => Some(trouble.clone()),
            None if self.gpus_in_use.is_empty() => Some("no driver lists their processes".into()),
            None if clients.all.iter().any(is_foreign) => Some(
                "the driver lists processes that cannot be seen from here, as in a container"
                    .into(),
            ),
            None => None,
        };
        self.unknown.remove("GPUs");
        self.unknown.extend(why.map(|why| ("GPUs", why)));
    }

    pub(super) fn read_queue_pairs(&mut self, running: &Running) {
        if self.state.snapshot.node.cards.is_empty() {
            return;
        }
        let by_thread = match netlink::queue_pairs() {
            Ok(by_thread) => by_thread,
            Err(error) => return drop(self.unknown.insert("queue pairs", error.to_string())),
        };
        let mut owners = BTreeMap::<_, Vec<_>>::new();
        for (thread, ports) in by_thread {
            owners
                .entry(procfs::process_of(thread))
                .or_default()
                .extend(ports);
        }
        for (rank, record) in &mut self.ranks {
            let pids = running.get(rank).into_iter().flatten();
            let mut now = BTreeMap::<String, QueuePairs>::new();
            for (port, pairs) in pids.filter_map(|&pid| owners.remove(&Some(pid))).flatten() {
                let sum = now.entry(port).or_default();
                (sum.all, sum.connected) = (sum.all + pairs.all, sum.connected + pairs.connected);
            }
            for (port, pairs) in now {
                self.port_users
                    .extend((pairs.connected > 0).then(|| (port.clone(), Some(rank.job.clone()))));
                let most = record.rank.queue_pairs.entry(port).or_default();
                (most.all, most.connected) =
                    (most.all.max(pairs.all), most.connected.max(pairs.connected));
            }
        }
        let others = owners
            .into_values()
            .flatten()
            .filter(|it| it.1.connected > 0);
        self.port_users.extend(others.map(|(port, _)| (port, None)));
    }

    pub(super) fn read_tcp(&mut self, running: &Running, has_baseline: bool) {
        if self.state.rails.live.is_empty() {
            return;
        }
        let networks = self
            .state
            .snapshot
            .interfaces
            .iter()
            .flat_map(|it| &it.addresses);
        let now = match netlink::tcp_bytes(&networks.map(|it| it.address).collect::<Vec<_>>()) {
            Ok(now) => now,
            Err(error) => return drop(self.unknown.insert("TCP", error.to_string())),
        };
        let before = std::mem::replace(&mut self.sockets, now.clone());
        let mut moved = now;
        moved.retain(|inode, bytes| {
            *bytes = bytes.saturating_sub(before.get(inode).copied().unwrap_or(0));
            has_baseline && *bytes > 0
        });
        for (rank, record) in self
            .ranks
            .iter_mut()
            .filter(|_| !moved.is_empty())
            .collect::<Vec<_>>()
        {
            let pids = running.get(rank).into_iter().flatten();
            for (_, target) in pids.flat_map(|&pid| procfs::descriptors(pid)) {
                let inode = target
                    .strip_prefix("socket:[")
                    .and_then(|it| it.trim_end_matches(']').parse().ok());
                record.rank.tcp_bytes += inode.and_then(|inode| moved.remove(&inode)).unwrap_or(0);
            }
        }
    }
}
