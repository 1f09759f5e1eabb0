//! `machine`, which is now `probe::look` and `settings::Layers`.

use crate::library::NCCL;
use crate::node::Node;
use crate::probe::{self, Depth, Hardware, ProbeError, Whose, process};
use crate::settings::{Given, Kind, Settings, TABLE};
use crate::snapshot::Snapshot;
use crate::vars::Vars;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vantage {
    Daemon,
    Task,
    HiddenTask,
}

pub struct Machine {
    pub node: Node,
    replayed: bool,
    pub given: Given,
    own: Vars,
}

pub struct Survey {
    pub node: Node,
    pub nccl_conf: Option<String>,
}

impl Machine {
    pub fn new(node: Node, replayed: bool, mut given: Given) -> Self {
        let own = Vars::from_entries(&process::environment());
        given.set_from(&own, true);
        Self {
            node,
            replayed,
            given,
            own,
        }
    }

    pub fn given_for(&self, job: &Vars) -> Given {
        let mut given = self.given.clone();
        given.set_from(job, !process::is_root());
        given
    }

    pub fn survey(
        &self,
        settings: &Settings,
        job: &Vars,
        vantage: Vantage,
    ) -> Result<Survey, String> {
        // It read the node even when off.
        let mut settings = settings.clone();
        settings.policy = Default::default();
        let snapshot = self.snapshot(&settings, job, vantage);
        let snapshot = snapshot.map_err(|error| error.to_string())?;
        Ok(Survey {
            nccl_conf: snapshot.configured(NCCL).map(ToString::to_string),
            node: snapshot.node,
        })
    }

    pub(super) fn snapshot(
        &self,
        settings: &Settings,
        job: &Vars,
        vantage: Vantage,
    ) -> Result<Snapshot, ProbeError> {
        let whose = match vantage {
            Vantage::Daemon => Whose::Daemon,
            Vantage::Task | Vantage::HiddenTask => Whose::Task,
        };
        let hardware = Hardware::from(self.node.clone()).replayed(self.replayed);
        let mut snapshot = probe::look(&hardware, settings, Depth::Launch)?;
        probe::add_own(&mut snapshot, settings, job, whose)?;
        let paths = TABLE.iter().filter(|setting| setting.kind == Kind::Path);
        for name in paths.map(|it| it.variable).filter(|_| process::is_root()) {
            let is_foreign = job
                .get(name)
                .is_some_and(|it| Some(it) != self.own.get(name));
            if is_foreign && !snapshot.ignored_paths.iter().any(|it| it == name) {
                snapshot.ignored_paths.push(name.into());
            }
        }
        Ok(snapshot)
    }
}
