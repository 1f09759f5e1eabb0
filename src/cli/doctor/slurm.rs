//! Whether `srun` will place tasks.

use nearnic_core::audit::Finding;
use nearnic_core::probe::files::read_text;
use std::path::{Path, PathBuf};
use wildmatch::WildMatch;

const CONFIGURATIONS: [&str; 3] = [
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/run/slurm/conf/slurm.conf",
];
const MAX_INCLUDE_DEPTH: usize = 4;

pub struct Setup {
    plugstack: PathBuf,
    /// In the order in which they run.
    plugins: Vec<PathBuf>,
}

/// The lines of one of Slurm's files, without comments.
fn lines(path: &Path) -> Option<Vec<String>> {
    let text = read_text(path, 16 << 20).ok()?;
    Some(
        text.lines()
            .map(|line| line.split('#').next().unwrap_or_default().trim().to_owned())
            .collect(),
    )
}

fn plugins(plugstack: &Path, depth: usize) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for line in lines(plugstack)
        .filter(|_| depth < MAX_INCLUDE_DEPTH)
        .unwrap_or_default()
    {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [word, pattern] if word.eq_ignore_ascii_case("include") => {
                let pattern = plugstack.with_file_name(pattern);
                let glob = WildMatch::new(&pattern.to_string_lossy());
                let files = pattern
                    .parent()
                    .and_then(|folder| folder.read_dir().ok())
                    .into_iter()
                    .flatten()
                    .flatten();
                let mut files: Vec<_> = files
                    .map(|file| file.path())
                    .filter(|path| glob.matches(&path.to_string_lossy()))
                    .collect();
                files.sort();
                found.extend(files.iter().flat_map(|file| plugins(file, depth + 1)));
            }
            [_, plugin, ..] => found.push(plugin.into()),
            _ => {}
        }
    }
    found
}

impl Setup {
    /// `None` where Slurm is not configured.
    pub fn read() -> Option<Self> {
        let named = std::env::var_os("SLURM_CONF").map(PathBuf::from);
        let (path, lines) = named
            .into_iter()
            .chain(CONFIGURATIONS.map(PathBuf::from))
            .find_map(|path| Some((path.clone(), lines(&path)?)))?;
        let mut settings = lines.iter().filter_map(|line| line.split_once('='));
        let named =
            settings.find(|setting| setting.0.trim().eq_ignore_ascii_case("PlugStackConfig"));
        let plugstack =
            path.with_file_name(named.map_or("plugstack.conf", |setting| setting.1.trim()));
        Some(Self {
            plugins: plugins(&plugstack, 0),
            plugstack,
        })
    }

    fn position(&self, part: &str) -> Option<usize> {
        self.plugins.iter().position(|plugin| {
            plugin
                .file_name()
                .is_some_and(|name| name.to_string_lossy().contains(part))
        })
    }

    pub fn has_plugin(&self) -> bool {
        self.position("nearnic").is_some()
    }

    /// `overwrite` if the PMIx component is loaded with that setting on.
    pub fn check(&self, overwrite: bool) -> Finding {
        let plugstack = self.plugstack.display();
        let enable = format!("add `optional /PATH/libnearnic_spank.so` to {plugstack}");
        match self
            .position("nearnic")
            .map(|position| (position, &self.plugins[position]))
        {
            Some((_, plugin)) if plugin.is_absolute() && !plugin.exists() => Finding::problem(
                "slurm",
                format!("{plugstack} names {}, which is missing", plugin.display()),
                "install it, or correct the path",
            ),
            Some((position, _)) if self.position("pyxis") > Some(position) => {
                let fix = format!("move nearnic's line after pyxis's in {plugstack}");
                Finding::problem(
                    "slurm",
                    "the SPANK plugin runs before pyxis, which rewrites the environment",
                    fix,
                )
            }
            Some(_) => Finding::ok(
                "slurm",
                format!("the SPANK plugin is enabled in {plugstack}"),
            ),
            None if overwrite => Finding::note(
                "slurm",
                "srun --mpi=pmix relies on overwrite, blind to tasks' GPUs and users' values",
                enable,
            ),
            None => {
                let fix = format!("{enable}, or set pnet_nearnic_overwrite=1");
                Finding::problem(
                    "slurm",
                    "Slurm has neither the SPANK plugin nor overwrite, so srun sets no library's variable",
                    fix,
                )
            }
        }
    }
}
