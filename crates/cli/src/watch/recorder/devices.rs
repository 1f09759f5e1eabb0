//! The part of a sample that asks where the ranks' memory is, and which GPUs, cards and sockets they use.

use super::{Recorder, Running};
use crate::watch::analysis::QueuePairs;
use crate::watch::gpus::{self, Client, Drivers};
use crate::watch::processes::Member;
use crate::watch::{memory, netlink, procfs};
use nearnic_core::node::Interface;
use std::collections::{BTreeMap, HashMap};

impl Recorder<'_> {
    pub(super) fn read_memory(&mut self, running: &Running) {
        let nodes = memory::numa_nodes();
        for (id, record) in &mut self.ranks {
            if !running.contains_key(id) {
                continue;
            }
            let bytes = procfs::anonymous_bytes(record.pid).unwrap_or(0);
            // A rank that is ending has given its memory back.
            if bytes > record.memory_bytes.unwrap_or(0) / 2 {
                record.memory_bytes = Some(bytes);
                record.rank.memory = memory::by_node(record.pid, bytes, &nodes);
            }
        }
    }

    pub(super) fn read_gpus(&mut self, running: &Running, members: &[(u32, Member)]) {
        let (node, sysfs) = (&self.state.snapshot.node, &self.state.settings.sysfs_root);
        if node.gpus.is_empty() {
            return;
        }
        let drivers = self
            .drivers
            .get_or_insert_with(|| Drivers::open(node, sysfs));
        let pids: Vec<_> = members.iter().map(|(pid, _)| *pid).collect();
        let mut clients = drivers.clients(&pids);
        for &gpu in &clients.known {
            *self.gpus_in_use.entry(gpu).or_default() |=
                clients.all.iter().any(|client| client.gpu.gpu == gpu);
        }
        let has_foreign_client = clients
            .all
            .iter()
            .any(|client| procfs::owner(client.pid).is_none());
        drop_idle_contexts(&mut clients.all, members);
        self.workers.on_gpus = clients.all.iter().map(|client| client.pid).collect();

        for (id, record) in &mut self.ranks {
            let pids = running.get(id).map_or(&[][..], Vec::as_slice);
            let own = gpus::working_on(
                clients
                    .all
                    .iter()
                    .filter(|client| pids.contains(&client.pid)),
            );
            for used in &own {
                if let Some(speed) = drivers.link_speed(used.gpu) {
                    let highest = self.gpu_link_speeds.entry(used.gpu).or_default();
                    *highest = speed.max(*highest);
                }
            }
            if !own.is_empty() {
                record.rank.gpus = own;
            }
        }

        self.unreadable.remove("GPUs");
        if self
            .ranks
            .values()
            .any(|record| !record.rank.gpus.is_empty())
        {
            return;
        }
        let why = if let Some(trouble) = &drivers.trouble {
            trouble
        } else if self.gpus_in_use.is_empty() {
            "no driver lists their processes"
        } else if has_foreign_client {
            "the driver lists processes that cannot be seen from here, as in a container"
        } else {
            return;
        };
        self.unreadable.insert("GPUs", why.into());
        for (name, job) in &mut self.jobs {
            // One rank stands for its job, since listing descriptors is slow.
            let first = running.iter().find(|(id, _)| id.job == *name);
            job.has_unseen_gpus |=
                first.is_some_and(|(_, pids)| pids.iter().copied().any(gpus::has_gpu_open));
        }
    }

    pub(super) fn read_queue_pairs(&mut self, running: &Running) {
        if self.state.snapshot.node.cards.is_empty() {
            return;
        }
        let pairs = match netlink::queue_pairs() {
            Ok(pairs) => pairs,
            Err(error) => {
                self.unreadable.insert("queue pairs", error.to_string());
                return;
            }
        };
        let (mut process_of, mut by_process) = (HashMap::new(), BTreeMap::<_, Vec<_>>::new());
        for pair in pairs {
            let process = process_of
                .entry(pair.thread)
                .or_insert_with(|| procfs::process_of(pair.thread));
            by_process.entry(*process).or_default().push(pair);
        }
        let sequences_before = std::mem::take(&mut self.sequences);
        for (id, record) in &mut self.ranks {
            let pids = running.get(id).into_iter().flatten();
            let mut now = BTreeMap::<String, QueuePairs>::new();
            for pair in pids
                .filter_map(|&pid| by_process.remove(&Some(pid)))
                .flatten()
            {
                let counts = now.entry(pair.port.clone()).or_default();
                counts.all += 1;
                if !pair.is_connected {
                    continue;
                }
                counts.connected += 1;
                let key = (pair.thread, pair.port.clone(), pair.number);
                if let Some(&earlier) = sequences_before.get(&key) {
                    *record.rank.packets.entry(pair.port.clone()).or_default() +=
                        pair.packets_since(earlier);
                }
                self.sequences.insert(key, pair.sequence);
            }
            for (port, counts) in now {
                if let Some(job) = self.jobs.get_mut(&id.job) {
                    *job.ports.entry(port.clone()).or_default() |= counts.connected > 0;
                }
                let most = record.rank.queue_pairs.entry(port).or_default();
                most.all = most.all.max(counts.all);
                most.connected = most.connected.max(counts.connected);
            }
        }
        for pair in by_process.into_values().flatten() {
            *self.others_ports.entry(pair.port).or_default() |= pair.is_connected;
        }
    }

    pub(super) fn read_tcp(&mut self, running: &Running, has_baseline: bool) {
        let interfaces = &self.state.snapshot.interfaces;
        let with_speed = interfaces
            .iter()
            .filter(|interface| interface.is_routable() && interface.speed_mbps.is_some());
        let has_other_way = !self.state.rails.all().is_empty() || with_speed.count() > 1;
        if !has_other_way {
            return;
        }
        let networks = interfaces.iter().flat_map(Interface::all_addresses);
        let own_addresses: Vec<_> = networks.map(|network| network.address).collect();
        let now = match netlink::tcp_connections(&own_addresses) {
            Ok(now) => now,
            Err(error) => {
                self.unreadable.insert("TCP", error.to_string());
                return;
            }
        };
        let mut moved = HashMap::new();
        for (&inode, connection) in &now {
            let before = self.sockets.get(&inode).map_or(0, |before| before.bytes);
            if connection.bytes > before {
                moved.insert(inode, (connection.address, connection.bytes - before));
            }
        }
        self.sockets = now;
        if !has_baseline || moved.is_empty() {
            return;
        }
        for (id, record) in &mut self.ranks {
            let pids = running.get(id).into_iter().flatten();
            for (_, target) in pids.flat_map(|&pid| procfs::descriptors(pid)) {
                if let Some((address, bytes)) =
                    socket_inode(&target).and_then(|inode| moved.remove(&inode))
                {
                    *record.rank.tcp_bytes.entry(address).or_default() += bytes;
                }
            }
        }
    }
}

/// A program that spawns workers often keeps a small context of its own, which makes it no worker.
fn drop_idle_contexts(clients: &mut Vec<Client>, members: &[(u32, Member)]) {
    let unlaunched = members.iter().filter(|(_, member)| member.rank.is_none());
    let jobs: HashMap<u32, &str> = unlaunched
        .map(|(pid, member)| (*pid, &*member.job))
        .collect();
    let mut largest = HashMap::<&str, u64>::new();
    for client in clients.iter() {
        if let Some(job) = jobs.get(&client.pid) {
            let bytes = largest.entry(job).or_default();
            *bytes = client.bytes.max(*bytes);
        }
    }
    clients.retain(|client| {
        jobs.get(&client.pid)
            .is_none_or(|job| client.bytes >= largest[job] / 4)
    });
}

/// Reads `socket:[1234]`.
fn socket_inode(target: &str) -> Option<u32> {
    target
        .strip_prefix("socket:[")?
        .strip_suffix(']')?
        .parse()
        .ok()
}
