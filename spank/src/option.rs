//! The options that the plugin adds to srun, sbatch and salloc, each read into a layer of settings.
#![forbid(unsafe_code)]

use nearnic_core::settings::{Layer, Setting};
use nearnic_core::text::{quoted, trimmed};
use std::ffi::CStr;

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
        usage: c"Give tasks these beside their cards: all, none, or any of gpus, cores, memory, strict-memory, threads",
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

fn assign(text: &str) -> Result<Layer, Invalid> {
    let mut layer = Layer::default();
    if let Some(setting) = Setting::named("assign") {
        let checked = setting.check(text);
        checked.map_err(|cause| Invalid::Assign(quoted(text), cause))?;
        layer.set(setting, "--assign", text);
    }
    Ok(layer)
}
