//! One job's view of the node, which all of its ranks share.
//!
//! The node is looked at once, so that a flapping link cannot give two ranks different lists. Only an app whose settings
//! change what is read gets a look of its own. To that look each app adds the files that its environment leads to.
#![forbid(unsafe_code)]

use super::daemon::{Daemon, SITE_FILE};
use super::reader::{Budget, Process, ReadError, Reader};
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
    task_reader: Option<Reader>,
    budget: Budget,
    site: Option<Layer>,
    looks: Recent<Look>,
}

struct Look {
    settings: Arc<Settings>,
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
            let settings = Arc::new(daemon.settings.clone());
            looks.push(Look {
                settings,
                shared,
                last: None,
            });
        }
        Self {
            daemon,
            task_reader: in_task.then(|| Reader::new(Process::Task)),
            budget: Budget::default(),
            site: None,
            looks,
        }
    }

    /// Reads the site file that the daemon did not.
    pub fn site_file(&mut self) -> Result<Layer, ReadError> {
        let reader = self.task_reader.as_ref().unwrap_or(&self.daemon.reader);
        let site = match self.site.take() {
            Some(site) => site,
            None if self.daemon.site_file_hangs => {
                return Err(ReadError::Unfinished(SITE_FILE, Unfinished::Late));
            }
            None => reader.read(SITE_FILE, &mut self.budget, probe::site_file)?,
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
                let settings = Arc::new(settings.clone());
                let (shared, seen) = self.read(earlier.map(|look| look.shared), &settings, vars)?;
                Look {
                    settings,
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
        settings: &Arc<Settings>,
        vars: &Vars,
    ) -> Result<(Arc<Snapshot>, Seen), ReadError> {
        let (reader, whose) = match &self.task_reader {
            Some(reader) => (reader, Whose::Task),
            None => (&self.daemon.reader, Whose::Daemon),
        };
        let (hardware, settings, vars) =
            (self.daemon.hardware.clone(), settings.clone(), vars.clone());
        let (shared, snapshot, binding) = reader.read("the node", &mut self.budget, move || {
            let shared = match earlier {
                Some(shared) => shared,
                None => Arc::new(probe::look(&hardware, &settings, Depth::Launch)?),
            };
            let mut snapshot = Snapshot::clone(&shared);
            probe::add_own(&mut snapshot, &settings, &vars, whose)?;
            let needs_binding = whose == Whose::Task || settings.assign.any();
            Ok((
                shared,
                Arc::new(snapshot),
                needs_binding.then(process::binding).flatten(),
            ))
        })?;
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
