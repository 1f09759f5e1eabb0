//! Gathers Slurm's side of an installation: follows `slurm.conf` to `plugstack.conf` and the files that this includes,
//! and then asks `srun` which plugins it really loads.

use super::slurm_conf::{MAX_INCLUDE_DEPTH, SlurmConf, matching, text_of};
use crate::doctor::checks::install::{HealthCheck, Plugin, PlugstackLine, Slurm, Srun};
use crate::{child, libraries};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

/// `None` where Slurm is not configured. `installed_check` is this installation's `nearnic-health`.
pub fn read(timeout: Duration, installed_check: Option<PathBuf>) -> Option<Slurm> {
    let configuration = SlurmConf::find()?;
    let srun = libraries::find_program("srun");
    let named = configuration.value("PlugStackConfig");
    let plugstack = configuration
        .path
        .with_file_name(named.unwrap_or("plugstack.conf"));
    let plugins = plugins(&plugstack, 0);
    let ask = |option| {
        let mut command = Command::new(srun.as_ref()?);
        command.arg(option).env("SLURM_CONF", &configuration.path);
        child::run(command, &[], timeout).ok()
    };
    let srun = (!plugins.is_empty())
        .then(|| ask("--help"))
        .flatten()
        .map(|help| Srun {
            version: ask("--version")
                .map(|answer| answer.stdout)
                .unwrap_or_default(),
            help: help.stdout,
            errors: help.stderr,
        });
    Some(Slurm {
        plugstack,
        plugins,
        srun,
        health_check: health_check(&configuration, installed_check),
    })
}

fn health_check(configuration: &SlurmConf, installed: Option<PathBuf>) -> Option<HealthCheck> {
    let program = PathBuf::from(configuration.value("HealthCheckProgram")?);
    if !program.file_name()?.to_string_lossy().contains("nearnic") {
        return None;
    }
    let is_executable = program
        .metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
    Some(HealthCheck {
        program,
        is_executable,
        installed,
    })
}

fn plugins(plugstack: &Path, depth: usize) -> Vec<Plugin> {
    if depth == MAX_INCLUDE_DEPTH {
        return Vec::new();
    }
    let text = text_of(plugstack);
    let mut found = Vec::new();
    for line in PlugstackLine::read_all(plugstack, &text.unwrap_or_default()) {
        if let Some(pattern) = line.included() {
            let files = matching(&plugstack.with_file_name(pattern));
            found.extend(files.iter().flat_map(|file| plugins(file, depth + 1)));
        } else {
            let is_missing = line.plugin().is_absolute() && !line.plugin().exists();
            found.push(Plugin { line, is_missing });
        }
    }
    found
}
