//! Whether the launchers of this machine will call nearnic.

use super::{Args, pmix, slurm};
use crate::Failure;
use nearnic_core::audit::Finding;
use nearnic_core::settings::Settings;

pub fn check(args: &Args, _settings: Option<&Settings>) -> Result<Vec<Finding>, Failure> {
    let spank = slurm::Setup::read();
    let (component, overwrite) =
        pmix::check(args, spank.as_ref().is_some_and(slurm::Setup::has_plugin))?;
    let mut findings = vec![component];
    findings.extend(spank.map(|setup| setup.check(overwrite)));
    Ok(findings)
}
