//! Settings that an earlier release had. A site file or a line of `plugstack.conf` that names one
//! still opens: `assign_gpus` becomes part of `assign`, and `nccl_scope` is dropped with a notice.

use super::table::canonical_name;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Removed {
    AssignGpus,
    NcclScope,
}

impl Removed {
    /// Dashes and case do not matter, as for any setting.
    pub fn named(name: &str) -> Option<Self> {
        match canonical_name(name).as_str() {
            "assign_gpus" => Some(Self::AssignGpus),
            "nccl_scope" => Some(Self::NcclScope),
            _ => None,
        }
    }

    /// Says that the setting, given at `origin`, has no effect, and what to do.
    pub fn notice(self, origin: &str) -> String {
        let advice = match self {
            Self::AssignGpus => "use assign=gpus (NEARNIC_ASSIGN=gpus) instead",
            Self::NcclScope => "NCCL always gets all the node's rails, so delete it",
        };
        format!("{origin} is no longer a setting, and is ignored; {advice}")
    }
}

/// Returns the value of `assign` that means what `assign_gpus` and `assign` meant in one place.
///
/// | `assign_gpus` | `assign`  | Result       |
/// |---------------|-----------|--------------|
/// | on            | not given | `gpus`       |
/// | on            | `cores`   | `cores,gpus` |
/// | off           | not given | `none`, which overrides a lower place's `assign` |
/// | off           | `cores`   | `cores`      |
pub fn merged_assign(assign_gpus: bool, assign: Option<&str>) -> String {
    match (assign_gpus, assign) {
        (true, None) => "gpus".into(),
        (true, Some(assign)) => format!("{assign},gpus"),
        (false, None) => "none".into(),
        (false, Some(assign)) => assign.into(),
    }
}
