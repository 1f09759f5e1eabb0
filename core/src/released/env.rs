//! `env`, whose reading half is now `request` and whose writing half is `render`.

pub use crate::library::{self as dialect, lists};
pub use crate::request::launcher;
pub use crate::vars::{Vars, split_entry};
pub use crate::wrote::PORTS;

use super::place::{Placement, Plan};
use super::vars::fixed;
use crate::node::Node;
use crate::render::{self, Changes, Name};
use crate::request::Environment;
use crate::snapshot::Configured;

pub mod visible {
    pub use crate::request::visible::*;

    pub fn narrow_to(
        node: &crate::node::Node,
        gpu: &VisibleGpu,
        vars: &super::Vars,
    ) -> Vec<(&'static str, String)> {
        crate::request::narrowing::Narrowing::of(node, gpu.index, vars).variables(&[&gpu.token])
    }
}

pub mod wrote {
    use super::Vars;
    pub use crate::wrote::{GPUS_WERE, WROTE, is_bookkeeping};

    pub fn record(written: &[(&str, String)]) -> String {
        let mut record = String::new();
        for (name, value) in written {
            crate::wrote::note(&mut record, name, value);
        }
        record
    }

    pub fn outer_writes(vars: &Vars) -> Vec<&'static str> {
        undo(vars).1
    }

    pub fn undo(vars: &Vars) -> (Vars, Vec<&'static str>) {
        let (before, names) = crate::wrote::take_back(vars, |name| super::fixed(name).is_none());
        let names = names.iter().filter_map(|name| super::fixed(name));
        (before, names.collect())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Edit {
    pub set: Vec<(&'static str, String)>,
    pub unset: Vec<&'static str>,
    pub left: Vec<(&'static str, String)>,
}

impl From<&Changes> for Edit {
    fn from(changes: &Changes) -> Self {
        let entry = |(name, text): &(Name, String)| Some((fixed(name)?, text.clone()));
        Self {
            set: changes.set.iter().filter_map(entry).collect(),
            unset: changes.unset.iter().filter_map(|it| fixed(it)).collect(),
            left: changes.left.iter().filter_map(entry).collect(),
        }
    }
}

impl Edit {
    pub fn new(
        plan: &Plan,
        placement: &Placement,
        vars: Option<&Vars>,
        nccl_conf: Option<&str>,
    ) -> Self {
        let (mut snapshot, mut request) =
            ((*plan.today.snapshot).clone(), plan.today.request.clone());
        request.environment = vars.cloned().map_or(Environment::Hidden, Environment::Own);
        if let Some(why) = nccl_conf {
            let (value, file) = (None, why.into());
            let variables = &mut snapshot.library_variables;
            variables.insert(dialect::NCCL.into(), Configured { value, file });
        }
        let today = crate::plan::plan(&snapshot, &plan.settings, &request);
        let mut edit = Self::from(&render::render_share(&today, 0, &placement.share()));
        let may_be_set =
            |left: &&mut (_, String)| left.0 == dialect::NCCL && left.1.ends_with("set it");
        if let Some((left, why)) = edit.left.iter_mut().find(may_be_set).zip(nccl_conf) {
            left.1 = why.into();
        }
        edit
    }

    pub fn nvd(node: &Node, assigned: &[String]) -> Self {
        Self::from(&render::nvd(node, assigned))
    }

    pub fn undoing(mut self, outer: &[&'static str], before: &Vars) -> Self {
        for &name in outer {
            match before.get(name) {
                _ if self.get(name).is_some() => {}
                Some(value) => self.set.push((name, value.into())),
                None => self.unset.push(name),
            }
        }
        self
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        let found = self.set.iter().find(|entry| entry.0 == name);
        found.map(|entry| entry.1.as_str())
    }
}
