//! One job's view of the node, which all of its ranks share.
//!
//! The node is looked at once, so that a flapping link cannot give two ranks different lists. Only an app whose settings
//! change what is read gets a look of its own. To that look each app adds the files that its environment leads to.
#![forbid(unsafe_code)]

use super::daemon::Daemon;
use super::reader::{Budget, Files, Process, ReadError, Readers};
use super::recent::Recent;
use nearnic_core::node::CpuSet;
use nearnic_core::probe::{self, Depth, Whose, process};
use nearnic_core::settings::{Layer, Settings};
use nearnic_core::snapshot::Snapshot;
use nearnic_core::vars::Vars;
use nearnic_os::Unfinished;
use std::sync::Arc;

pub struct View {
    daemon: Arc<Daemon>,
    /// A forked task has its own, since the daemon's may have been locked at the fork.
    task_readers: Option<Readers>,
    budget: Budget,
    site: Option<Layer>,
    looks: Recent<Look>,
}

struct Look {
    settings: Settings,
    shared: Arc<Snapshot>,
    /// The last app's, with the variables that led to its files.
    last: Option<(Vars, Seen)>,
}

/// The node as one app sees it.
#[derive(Clone, Default)]
pub struct Seen {
    pub snapshot: Arc<Snapshot>,
    /// The CPUs that this process is held to, where that matters.
    pub binding: Option<CpuSet>,
}

impl View {
    /// Starts from `early`, if the daemon took that look for this job.
    pub fn new(daemon: Arc<Daemon>, in_task: bool, early: Option<Arc<Snapshot>>) -> Self {
        let mut looks = Recent::default();
        if let Some(shared) = early {
            let settings = daemon.settings.clone();
            looks.push(Look {
                settings,
                shared,
                last: None,
            });
        }
        Self {
            daemon,
            task_readers: in_task.then(|| Readers::new(Process::Task)),
            budget: Budget::default(),
            site: None,
            looks,
        }
    }

    /// Reads the site file that the daemon did not.
    pub fn site_file(&mut self) -> Result<Layer, ReadError> {
        let readers = self.task_readers.as_ref().unwrap_or(&self.daemon.readers);
        let site = match self.site.take() {
            Some(site) => site,
            None if self.daemon.site_file_hangs => {
                return Err(ReadError::Unfinished(Files::Site.name(), Unfinished::Late));
            }
            None => readers.read(&[Files::Site], &mut self.budget, |_| probe::site_file())?,
        };
        Ok(self.site.insert(site).clone())
    }

    /// Returns the node for an app with these settings and this environment.
    pub fn see(&mut self, settings: &Settings, vars: &Vars) -> Result<Seen, ReadError> {
        let earlier = self
            .looks
            .take(|look| probe::same_look(&look.settings, settings));
        let paths = vars.only(may_name_a_file);
        let look = match earlier {
            Some(look) if look.last.as_ref().is_some_and(|last| last.0 == paths) => look,
            _ => {
                let (shared, seen) = self.read(earlier.map(|look| look.shared), settings, vars)?;
                Look {
                    settings: settings.clone(),
                    shared,
                    last: Some((paths, seen)),
                }
            }
        };
        let seen = look.last.as_ref().map(|last| last.1.clone());
        self.looks.push(look);
        Ok(seen.unwrap_or_default())
    }

    fn read(
        &mut self,
        earlier: Option<Arc<Snapshot>>,
        settings: &Settings,
        vars: &Vars,
    ) -> Result<(Arc<Snapshot>, Seen), ReadError> {
        let (readers, whose) = match &self.task_readers {
            Some(readers) => (readers, Whose::Task),
            None => (&self.daemon.readers, Whose::Daemon),
        };
        let hardware = &self.daemon.hardware;
        let stages = [
            Files::Node(settings.clone().into()),
            Files::Job(vars.only(may_name_a_file)),
        ];
        let (shared, own, binding, product_data) =
            readers.read(&stages, &mut self.budget, |next_stage| {
                let shared = match earlier {
                    Some(shared) => shared,
                    None => probe::look(hardware, settings, Depth::Launch)?.into(),
                };
                let needs_binding = whose == Whose::Task || settings.assign.any();
                let binding = needs_binding.then(process::binding).flatten();
                next_stage();
                let mut own = Snapshot::clone(&shared);
                probe::add_own(&mut own, settings, vars, whose)?;
                let own = (own != *shared).then(|| Arc::new(own));
                Ok((shared, own, binding, hardware.product_data().clone()))
            })?;
        hardware.product_data().absorb(product_data);
        let snapshot = own.unwrap_or_else(|| shared.clone());
        Ok((shared, Seen { snapshot, binding }))
    }
}

/// Leaves out what commonly differs from rank to rank. A setting that names a file changes the look itself, and one
/// that assigns makes the binding matter.
fn may_name_a_file(name: &str) -> bool {
    let is_gpu_list = name.ends_with("_VISIBLE_DEVICES") || name == "ZE_AFFINITY_MASK";
    let is_setting = name.starts_with("NEARNIC_") && !name.starts_with("NEARNIC_ASSIGN");
    !is_gpu_list && !is_setting
}
