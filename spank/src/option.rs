//! `srun --nic-bind=[verbose,]POLICY`
#![forbid(unsafe_code)]

use nearnic_core::settings::Setting;
use nearnic_core::text::{quoted, trimmed};
use std::ffi::CStr;

pub const NAME: &CStr = c"nic-bind";
pub const ARGUMENT: &CStr = c"[verbose,]POLICY";
pub const USAGE: &CStr = c"Bind tasks to network cards: auto, gpu, cpu, round-robin, block or off";

#[derive(Clone)]
pub struct NicBind {
    pub verbose: Option<bool>,
    pub policy: Option<String>,
}

impl NicBind {
    pub const NONE: Self = Self {
        verbose: None,
        policy: None,
    };

    pub fn parse(text: &str) -> Result<Self, String> {
        let invalid = |cause| {
            format!(
                "--nic-bind={} is not valid: {cause}, optionally after \"verbose,\"",
                quoted(text)
            )
        };
        let mut parsed = Self::NONE;
        for word in trimmed(text).to_ascii_lowercase().split(',').map(str::trim) {
            // The short and negative forms are those of --cpu-bind.
            match word {
                "v" | "verbose" => parsed.verbose = Some(true),
                "q" | "quiet" => parsed.verbose = Some(false),
                _ if parsed.policy.is_some() => return Err(invalid("give one policy".into())),
                "no" | "none" => parsed.policy = Some("off".into()),
                policy => {
                    Setting::named("policy")
                        .map_or(Ok(()), |setting| setting.check(policy))
                        .map_err(invalid)?;
                    parsed.policy = Some(policy.into());
                }
            }
        }
        Ok(parsed)
    }
}
