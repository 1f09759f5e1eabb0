//! The parameters that confine PRRTE or Open MPI to a list of CPUs.
//!
//! Users keep two jobs on a node apart with such a list. It leaves no mark on a rank's binding, which
//! looks like the launcher's default, so a rank that plans for itself has to find the parameter.

use crate::settings::Parameter;
use crate::vars::Vars;
use std::path::Path;

const PARAMETERS: [&str; 4] = [
    "hwloc_default_cpu_list",
    "hwloc_base_cpu_list",
    "hwloc_base_cpu_set",
    "hwloc_base_slot_list",
];
/// PRRTE hands what its files say to the ranks, under PMIx's prefix.
const PREFIXES: [&str; 3] = ["PRTE_MCA_", "OMPI_MCA_", "PMIX_MCA_"];

/// Tells whether a rank's or a launcher's environment gives a list.
pub fn is_in_environment(vars: &Vars) -> bool {
    let is_given = |name: String| vars.get(&name).is_some_and(|list| !list.is_empty());
    let mut prefixes = PREFIXES.iter();
    prefixes.any(|prefix| {
        PARAMETERS
            .iter()
            .any(|name| is_given(format!("{prefix}{name}")))
    })
}

/// Tells whether a launcher's or a daemon's arguments give a list, as `--prtemca NAME LIST` does.
pub fn is_in_arguments<'a>(mut words: impl Iterator<Item = &'a str>) -> bool {
    words.any(|word| PARAMETERS.contains(&word))
}

/// Tells whether the text of a parameter file gives a list.
pub fn is_in_file(path: &Path, text: &str) -> bool {
    let parameters = Parameter::read_file(path, text);
    let mut given = parameters
        .iter()
        .filter(|parameter| !parameter.value.is_empty());
    given.any(|parameter| PARAMETERS.contains(&parameter.name.as_str()))
}
