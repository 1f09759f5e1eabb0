//! What has been read of the node for one job.
//!
//! The node is read once, so that a flapping link cannot give two ranks different lists. Only an app whose settings
//! change what is read has it read again. To that each app adds the files that its environment leads to.
#![forbid(unsafe_code)]

use super::daemon::Daemon;
use super::peers::Peers;
use super::reader::{Budget, Files, Process, ReadError, Readers};
use nearnic_core::interfaces;
use nearnic_core::node::CpuSet;
use nearnic_core::request::JobHosts;
use nearnic_core::settings::{Layer, Settings};
use nearnic_core::snapshot::Snapshot;
use nearnic_core::vars::Vars;
use nearnic_os::Unfinished;
use nearnic_os::probe::{self, Depth, PathVariables, Whose, process};
use std::sync::Arc;

/// A launcher forks a job's apps in turn, so more than a few are never needed at once.
const KEPT: usize = 4;

pub struct Snapshots {
    daemon: Arc<Daemon>,
    /// A forked task has its own, since the daemon's may have been locked at the fork.
    task_readers: Option<Readers>,
    budget: Budget,
    /// A failure is kept too, so that a job reads the file once and is told once.
    site: Option<Result<Layer, ReadError>>,
    /// Newest last.
    nodes: Vec<NodeRead>,
}

struct NodeRead {
    settings: Settings,
    shared: Arc<Snapshot>,
    last: Option<(AppNeeds, AppNode)>,
}

/// Apps that are equal in this read the same.
#[derive(PartialEq)]
struct AppNeeds {
    paths: PathVariables,
    assigns: bool,
    chooses_interfaces: bool,
}

/// The node, with one app's own files.
#[derive(Clone, Default)]
pub struct AppNode {
    pub snapshot: Arc<Snapshot>,
    /// The CPUs that this process is held to, where that matters.
    pub binding: Option<CpuSet>,
}

impl Snapshots {
    /// `early` is what slurmstepd read for this job's tasks.
    pub fn new(daemon: Arc<Daemon>, in_task: bool, early: Option<Arc<Snapshot>>) -> Self {
        let early = early.map(|shared| NodeRead {
            settings: daemon.settings.clone(),
            shared,
            last: None,
        });
        Self {
            daemon,
            task_readers: in_task.then(|| Readers::new(Process::Task)),
            budget: Budget::default(),
            site: None,
            nodes: Vec::from_iter(early),
        }
    }

    /// Reads the site file that the daemon did not.
    pub fn site_file(&mut self) -> Result<Layer, ReadError> {
        let readers = self.task_readers.as_ref().unwrap_or(&self.daemon.readers);
        let site = match self.site.take() {
            Some(site) => site,
            None if self.daemon.site_file_hangs => {
                Err(ReadError::Unfinished(Files::Site.name(), Unfinished::Late))
            }
            None => readers.read(&[Files::Site], &mut self.budget, |_| probe::site_file()),
        };
        self.site.insert(site).clone()
    }

    pub fn for_app(
        &mut self,
        settings: &Settings,
        vars: &Vars,
        peers: &Peers,
    ) -> Result<AppNode, ReadError> {
        let needs = AppNeeds {
            paths: PathVariables::from_vars(vars),
            assigns: settings.assign.any(),
            chooses_interfaces: interfaces::are_wanted(settings, peers.spans_nodes()),
        };
        let mut nodes = self.nodes.iter();
        let index = nodes.position(|node| probe::same_look(&node.settings, settings));
        let earlier = index.map(|index| &self.nodes[index]);
        let last = earlier.and_then(|node| node.last.as_ref());
        if let Some((_, app)) = last.filter(|last| last.0 == needs) {
            return Ok(app.clone());
        }
        let earlier = earlier.map(|node| node.shared.clone());
        let (shared, app) = self.read(earlier, settings, vars, &peers.hosts(vars))?;
        if let Some(index) = index.or((self.nodes.len() == KEPT).then_some(0)) {
            self.nodes.remove(index);
        }
        self.nodes.push(NodeRead {
            settings: settings.clone(),
            shared,
            last: Some((needs, app.clone())),
        });
        Ok(app)
    }

    fn read(
        &mut self,
        earlier: Option<Arc<Snapshot>>,
        settings: &Settings,
        vars: &Vars,
        hosts: &JobHosts,
    ) -> Result<(Arc<Snapshot>, AppNode), ReadError> {
        let (readers, whose) = match &self.task_readers {
            Some(readers) => (readers, Whose::Task),
            None => (&self.daemon.readers, Whose::Daemon),
        };
        let hardware = &self.daemon.hardware;
        let stages = [
            Files::Node(settings.clone().into()),
            Files::Job(PathVariables::from_vars(vars)),
        ];
        let (shared, own, binding, product_data) =
            readers.read(&stages, &mut self.budget, |next_stage| {
                let shared = match earlier {
                    Some(shared) => shared,
                    None => probe::look(hardware, settings, Depth::Launch)?.into(),
                };
                let needs_binding = whose == Whose::Task || settings.assign.any();
                let binding = needs_binding.then(process::binding).flatten();
                let mut own = Snapshot::clone(&shared);
                probe::add_reach(&mut own, settings, hosts)?;
                next_stage();
                probe::add_own(&mut own, settings, vars, whose)?;
                let own = (own != *shared).then(|| Arc::new(own));
                Ok((shared, own, binding, hardware.product_data().clone()))
            })?;
        hardware.product_data().absorb(product_data);
        let snapshot = own.unwrap_or_else(|| shared.clone());
        Ok((shared, AppNode { snapshot, binding }))
    }
}
