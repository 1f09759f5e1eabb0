//! The parameter files of PMIx, PRRTE and Open MPI, read as those read them, and the lines in them that do not do what
//! they seem to. All three share one parser. It takes a value up to the end of its line, a comment and a carriage return
//! included, and says nothing of a name that no component asks for.

use super::Family;
use crate::finding::Finding;
use nearnic_core::settings::{self, PARAMETER_PREFIX, Setting};
use nearnic_core::text::{quoted, trimmed};
use std::path::Path;

/// Others' parameters that decide whether nearnic is called.
const LOADING: [&str; 3] = ["pnet", "pmdl", "mca_base_component_path"];
/// A name that is so few edits from one of ours was meant to be it.
const SLIPS: usize = 2;

/// One `NAME = VALUE`.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    /// The file and line that give it, or the variable.
    pub place: String,
    pub name: String,
    /// As the launcher gets it.
    pub value: String,
    /// Whether PMIx's components see it. They see nothing of Open MPI 4's own files.
    pub reaches_pmix: bool,
}

impl Parameter {
    /// Reads a file's parameters in order. A later one replaces an earlier one.
    pub fn read_all(path: &Path, text: &str, reaches_pmix: bool) -> Vec<Self> {
        let parameters = settings::Parameter::read_file(path, text).into_iter();
        let parameters = parameters.map(|parameter| Self {
            place: parameter.place,
            name: parameter.name,
            value: parameter.value,
            reaches_pmix,
        });
        parameters.collect()
    }

    pub(super) fn judge(&self) -> Option<Finding> {
        let Self {
            place, name, value, ..
        } = self;
        let problem = |what: String, fix: String| {
            Some(Finding::problem("config", format!("{place}: {what}"), fix))
        };
        let setting = self.meant_setting();
        let agents = [Family::OpenMpi4, Family::Prrte].map(Family::agent_parameter);
        let is_others = LOADING.iter().chain(&agents).any(|other| other == name);
        if setting.is_none() && !is_others {
            return None;
        }
        if let Some(right) = setting
            .map(Setting::parameter)
            .filter(|right| right != name)
        {
            return problem(
                format!("{} is no parameter, and is ignored", quoted(name)),
                format!("the nearest is {right}"),
            );
        }
        if setting.is_some() && !self.reaches_pmix {
            return problem(
                format!("{name} is ignored, since PMIx does not read Open MPI 4's files"),
                "move it to the site file, or to pmix-mca-params.conf".into(),
            );
        }
        // A template may have a `#` of its own.
        if value.contains(" #")
            || value.contains("\t#")
            || (value.contains('#') && name != "pnet_nearnic_env")
        {
            return problem(
                format!(
                    "the comment is read as part of the value of {name}, {}",
                    quoted(value)
                ),
                "put the comment on a line of its own".into(),
            );
        }
        if is_others && value.ends_with('\r') {
            return problem(
                format!("a carriage return is read as part of the value of {name}"),
                "save the file with Unix line ends".into(),
            );
        }
        if trimmed(value).is_empty() {
            return None;
        }
        let valid = setting?.check(value).err()?;
        problem(
            format!("{name}={} is not valid", quoted(value)),
            valid.to_string(),
        )
    }

    /// The setting that this is, or that a slip of the hand has kept it from being.
    fn meant_setting(&self) -> Option<&'static Setting> {
        let name = self.name.to_ascii_lowercase().replace('-', "_");
        if let Some((_, rest)) = name.split_once("nearnic") {
            return Some(Setting::nearest(rest.trim_start_matches('_')));
        }
        let rest = name.splitn(3, '_').nth(2)?;
        let prefix = name.strip_suffix(rest)?;
        (strsim::damerau_levenshtein(prefix, PARAMETER_PREFIX) <= SLIPS)
            .then(|| Setting::nearest(rest))
    }
}
