//! The options that the plugin adds to srun, sbatch and salloc, each read into a layer of settings.
//!
//! Slurm repeats an option of sbatch or salloc to every srun in the job, as if it were typed there.
//! `--assign` on srun also narrows a lone task, which in a job script is often a launcher. So srun
//! marks the value that it inherits, and slurmstepd takes a marked one for the job's `NEARNIC_ASSIGN`.
#![forbid(unsafe_code)]

use nearnic_core::settings::{Layer, Setting};
use nearnic_core::text::{quoted, trimmed};
use std::ffi::CStr;

pub const JOB_ASSIGN: &str = "NEARNIC_ASSIGN";
const INHERITED_ASSIGN: &str = "SLURM_SPANK__SLURM_SPANK_OPTION_nearnic_assign";
const INHERITED: &str = "job:";

pub struct SrunOption {
    pub name: &'static CStr,
    pub argument: &'static CStr,
    pub usage: &'static CStr,
    /// Gives the settings that the option's value stands for.
    pub read: fn(&str) -> Result<Layer, Invalid>,
}

pub const OPTIONS: [SrunOption; 2] = [
    SrunOption {
        name: c"nic-bind",
        argument: c"[verbose,]POLICY",
        usage: c"Bind tasks to network cards: auto, gpu, cpu, round-robin, block or off",
        read: nic_bind,
    },
    SrunOption {
        name: c"assign",
        argument: c"LIST",
        usage: c"Give tasks these beside their cards: all, none, or any of gpus, cores, memory, strict-memory, threads, pin-threads",
        read: assign,
    },
];

#[derive(Debug, thiserror::Error)]
pub enum Invalid {
    #[error("--nic-bind={0} is not valid: {1}, optionally after \"verbose,\"")]
    NicBind(String, String),
    #[error("--assign={0} is not valid: {1}")]
    Assign(String, String),
}

fn nic_bind(text: &str) -> Result<Layer, Invalid> {
    let invalid = |cause| Invalid::NicBind(quoted(text), cause);
    let (mut layer, mut has_policy) = (Layer::default(), false);
    for word in trimmed(text).to_ascii_lowercase().split(',').map(str::trim) {
        // The short and negative forms are those of --cpu-bind.
        let (name, value) = match word {
            "v" | "verbose" => ("report", "1"),
            "q" | "quiet" => ("report", "0"),
            _ if has_policy => return Err(invalid("give one policy".into())),
            "no" | "none" => ("policy", "off"),
            policy => ("policy", policy),
        };
        has_policy |= name == "policy";
        if let Some(setting) = Setting::named(name) {
            setting.check(value).map_err(invalid)?;
            layer.set(setting, "--nic-bind", value);
        }
    }
    Ok(layer)
}

/// Returns the variable through which srun would inherit `--assign`, with its marked value.
pub fn mark_inherited() -> Option<(&'static str, String)> {
    let value = std::env::var(INHERITED_ASSIGN).ok()?;
    let marked = format!("{INHERITED}{}", inherited(&value).unwrap_or(&value));
    Some((INHERITED_ASSIGN, marked))
}

/// Returns the list in an option's value, if it is marked as inherited.
pub fn inherited(text: &str) -> Option<&str> {
    text.strip_prefix(INHERITED)
}

fn assign(text: &str) -> Result<Layer, Invalid> {
    let mut layer = Layer::default();
    if inherited(text).is_some() {
        return Ok(layer);
    }
    if let Some(setting) = Setting::named("assign") {
        let checked = setting.check(text);
        checked.map_err(|cause| Invalid::Assign(quoted(text), cause))?;
        layer.set(setting, "--assign", text);
    }
    Ok(layer)
}
