//! The changes to one rank, and what a front end may do to them before it applies them.

use super::handover::{hash_gpu_variables, rank_names};
use super::{Binding, Handover, PackedNode};
use crate::node::CpuSet;
use crate::plan::MemoryPolicy;
use crate::request::app::App;
use crate::request::launcher::{GPU_LISTS, identity};
use crate::settings::{Layer, Layers, TABLE};
use crate::text::joined;
use crate::vars::Vars;
use crate::wrote;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

pub type Name = Cow<'static, str>;

/// A task is told none of these: the first would report twice, and the second is the head's alone.
const NOT_HANDED_DOWN: [&str; 2] = ["report", "inventory_file"];

/// What a front end changes in one rank.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    pub set: Vec<(Name, String)>,
    pub unset: Vec<Name>,
    /// Left alone, each for the reason given.
    pub left: Vec<(Name, String)>,
    pub cpus: Option<CpuSet>,
    pub memory: Option<MemoryPolicy>,
    /// Warnings, which other ranks may repeat.
    pub notes: Vec<String>,
    /// The line that `report` asks for.
    pub report: Option<String>,
    /// The job must run exactly as it would without nearnic.
    pub only_observes: bool,
    /// Waits for [`Self::hand_over`].
    #[serde(skip)]
    pub handover: Option<Handover>,
}

impl Changes {
    pub fn get(&self, name: &str) -> Option<&str> {
        let found = self.set.iter().find(|entry| entry.0 == name);
        found.map(|entry| entry.1.as_str())
    }

    /// Sets a variable, in place of any earlier change to it.
    pub fn put(&mut self, name: impl Into<Name>, value: String) {
        let name = name.into();
        self.unset.retain(|unset| *unset != name);
        match self.set.iter_mut().find(|entry| entry.0 == name) {
            Some(entry) => entry.1 = value,
            None => self.set.push((name, value)),
        }
    }

    pub(super) fn leave(&mut self, name: impl Into<Name>, why: impl Into<String>) {
        self.left.push((name.into(), why.into()));
    }

    /// Says, in a clause for each reason, which variables were not written.
    pub fn left_alone(&self) -> String {
        let clause = |left: &[(Name, String)]| {
            let names = joined(left.iter().map(|entry| &entry.0), ", ");
            format!("; left {names} alone ({})", left[0].1)
        };
        self.left.chunk_by(|a, b| a.1 == b.1).map(clause).collect()
    }

    pub(super) fn record(&mut self) {
        let mut record = String::with_capacity(32 * self.set.len());
        for (name, value) in &self.set {
            wrote::note(&mut record, name, value);
        }
        self.set.push((wrote::WROTE.into(), record));
    }

    pub(super) fn take_back(&mut self, app: &App) {
        for (name, earlier) in app.stale.iter().cloned() {
            match earlier {
                _ if self.get(&name).is_some() => {}
                Some(value) => self.set.push((name.into(), value)),
                None => self.unset.push(name.into()),
            }
        }
    }

    /// Returns the CPU mask and the memory policy, if either changes.
    pub fn binding(&self) -> Option<Binding> {
        let (cpus, memory) = (self.cpus.clone(), self.memory.clone());
        (cpus.is_some() || memory.is_some()).then_some(Binding { cpus, memory })
    }

    /// Moves the binding into a variable for the exec agent, since a daemon cannot apply it.
    pub fn defer_binding(&mut self) {
        if let Some(binding) = self.binding() {
            self.put(wrote::BINDING, binding.to_string());
            (self.cpus, self.memory) = (None, None);
        }
    }

    /// Tells the rank what it needs to correct its plan. `owner` is `NAMESPACE:RANK`, or Slurm's name for a
    /// task, and `vars` is the rank's environment unless that is hidden.
    pub fn hand_over(
        &mut self,
        owner: String,
        settings: Layer,
        vars: Option<&Vars>,
        packed: &mut PackedNode,
    ) {
        let Some(mut handover) = self.handover.take() else {
            return;
        };
        (handover.owner, handover.settings) = (owner, settings);
        handover.gpu_variables =
            vars.map(|vars| hash_gpu_variables(|name| self.value_after(name, vars)));
        if let Some(value) = handover.to_variable(packed) {
            self.put(wrote::NODE, value);
        }
    }

    /// What a variable of `vars` holds once these changes are applied.
    pub fn value_after<'a>(&'a self, name: &str, vars: &'a Vars) -> Option<&'a str> {
        if self.unset.iter().any(|unset| unset == name) {
            return None;
        }
        self.get(name).or(vars.get(name))
    }

    /// Tells a task whose environment is `vars` the settings that it cannot see, so that `verify`
    /// and `exec` inside it agree. It may be in a container, so that includes the site file's.
    /// A narrowed GPU list is also marked as this rank's.
    pub fn hand_down(&mut self, layers: &Layers, vars: &Vars) {
        if self.only_observes {
            return;
        }
        let narrows = GPU_LISTS.iter().any(|name| self.get(name).is_some());
        if narrows {
            if let Some(identity) = identity(vars) {
                self.put(wrote::OWNER, wrote::owner(&identity));
            }
        }
        let folded = layers.folded();
        // Hydra's ranks have no identity, and do not start PMIx.
        if let (Some(owner), Some(_)) = (rank_names(vars).pop(), identity(vars)) {
            self.hand_over(
                owner,
                folded.clone(),
                Some(vars),
                &mut PackedNode::default(),
            );
        }
        let mut record = self.get(wrote::WROTE).unwrap_or_default().to_owned();
        for setting in TABLE
            .iter()
            .filter(|setting| !NOT_HANDED_DOWN.contains(&setting.name))
        {
            let Some(value) = folded.get(setting) else {
                // A flag can cancel a variable, as `--nic-bind` does an order of cards.
                if layers.job.get(setting).is_some() {
                    let cancelled = setting.variables().filter(|name| vars.get(name).is_some());
                    self.unset.extend(cancelled.map(Name::from));
                }
                continue;
            };
            let is_handed_down = wrote::is_unchanged(vars, setting.variable);
            if is_handed_down || vars.get(setting.variable) != Some(value) {
                self.put(setting.variable, value.into());
                // The site file's values are this node's, and a launch from here may go to others.
                let is_of_site = layers.site.get(setting) == Some(value) || is_handed_down;
                if is_of_site && layers.flags.get(setting).is_none() {
                    wrote::note(&mut record, setting.variable, value);
                }
            }
        }
        if !record.is_empty() {
            self.put(wrote::WROTE, record);
        }
    }
}
