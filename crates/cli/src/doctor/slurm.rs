//! Gathers Slurm's side of an installation: finds `slurm.conf`, follows it to `plugstack.conf` and the files that this
//! includes, and then asks `srun` which plugins it really loads.

use crate::doctor::checks::install::{Plugin, PlugstackLine, Slurm, Srun};
use crate::{child, libraries};
use nearnic_os::probe::files::read_bytes;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use wildmatch::WildMatch;

const CONFIGURATIONS: [&str; 3] = [
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/run/slurm/conf/slurm.conf",
];
const MAX_INCLUDE_DEPTH: usize = 4;
const LARGEST_FILE: u64 = 16 << 20;

/// `None` where Slurm is not configured.
pub fn read(timeout: Duration) -> Option<Slurm> {
    let named = std::env::var_os("SLURM_CONF").map(PathBuf::from);
    let srun = libraries::find_program("srun");
    // A Slurm that was built from source keeps it under its own prefix.
    let beside = srun
        .as_ref()
        .and_then(|srun| Some(srun.ancestors().nth(2)?.join("etc/slurm.conf")));
    let mut candidates = named
        .into_iter()
        .chain(beside)
        .chain(CONFIGURATIONS.map(PathBuf::from));
    let (configuration, text) =
        candidates.find_map(|path| text_of(&path).map(|text| (path, text)))?;
    let named = text.lines().find_map(|line| {
        let (name, value) = line.split('#').next()?.split_once('=')?;
        name.trim()
            .eq_ignore_ascii_case("PlugStackConfig")
            .then_some(value.trim())
    });
    let plugstack = configuration.with_file_name(named.unwrap_or("plugstack.conf"));
    let plugins = plugins(&plugstack, 0);
    let ask = |option| {
        let mut command = Command::new(srun.as_ref()?);
        command.arg(option).env("SLURM_CONF", &configuration);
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
    })
}

/// The file as Slurm sees it, so with any byte order mark.
fn text_of(path: &Path) -> Option<String> {
    let file = path.is_file().then(|| File::open(path))?.ok()?;
    let bytes = read_bytes(file, LARGEST_FILE).ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}

fn plugins(plugstack: &Path, depth: usize) -> Vec<Plugin> {
    let text = text_of(plugstack).filter(|_| depth < MAX_INCLUDE_DEPTH);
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

fn matching(pattern: &Path) -> Vec<PathBuf> {
    let glob = WildMatch::new(&pattern.to_string_lossy());
    let entries = pattern.parent().and_then(|folder| folder.read_dir().ok());
    let files = entries
        .into_iter()
        .flatten()
        .flatten()
        .map(|file| file.path());
    let mut files: Vec<_> = files
        .filter(|path| glob.matches(&path.to_string_lossy()))
        .collect();
    files.sort();
    files
}
