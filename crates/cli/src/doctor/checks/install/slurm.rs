//! Judging whether `srun` will place tasks: that nearnic's line is there and can be read, that Slurm really loads the
//! file which it names, and that it comes after the plugins that would undo its work.

use super::{PlugstackLine, Pmix};
use crate::finding::Finding;
use std::path::PathBuf;

const REBUILD: &str = "build it for this Slurm with `nearnic-setup slurm`";

/// Slurm's configuration on this machine.
#[derive(Debug, Default)]
pub struct Slurm {
    /// The path of `plugstack.conf`.
    pub plugstack: PathBuf,
    /// Those of included files too, in the order in which they run.
    pub plugins: Vec<Plugin>,
    /// What `srun` said, if there is one.
    pub srun: Option<Srun>,
    /// The `HealthCheckProgram`, if it is nearnic's.
    pub health_check: Option<HealthCheck>,
}

#[derive(Debug)]
pub struct HealthCheck {
    pub program: PathBuf,
    pub is_executable: bool,
    /// The `nearnic-health` that is installed beside this command.
    pub installed: Option<PathBuf>,
}

/// A plugin in `plugstack.conf`.
#[derive(Debug)]
pub struct Plugin {
    pub line: PlugstackLine,
    /// Whether it is named by a whole path, and no file is there.
    pub is_missing: bool,
}

/// What `srun` prints. It loads the plugins in order to list their options, and needs no controller for that.
#[derive(Debug, Default)]
pub struct Srun {
    /// The output of `srun --version`.
    pub version: String,
    /// The output of `srun --help`.
    pub help: String,
    /// The errors of `srun --help`.
    pub errors: String,
}

impl Srun {
    fn has_plugin(&self) -> bool {
        self.help.contains("--nic-bind")
    }

    /// Why it has not loaded the plugin of `line`, if it came as far as trying.
    fn refusal(&self, line: &PlugstackLine) -> Option<Finding> {
        if self.has_plugin() {
            return None;
        }
        let plugin = line.plugin().display().to_string();
        let complaint = self.errors.lines().find(|error| error.contains(&plugin));
        let built_for = complaint
            .filter(|error| error.contains("Incompatible"))
            .and_then(|error| error.rsplit_once('(')?.1.rsplit_once('.'));
        let running = self.version.split_whitespace().last().unwrap_or("unknown");
        let is_required = line.words[0] == "required";
        let outcome = if is_required {
            "every job fails"
        } else {
            "srun places no task"
        };
        if let Some((release, _)) = built_for {
            let message = format!(
                "{plugin} is built for Slurm {release} and this is {running}, so {outcome}"
            );
            return Some(Finding::problem("slurm", message, REBUILD));
        }
        // With neither, srun has stopped at something else, such as its own configuration.
        let cause = complaint.or((!self.help.is_empty()).then_some("it offers no --nic-bind"))?;
        Some(Finding::problem(
            "slurm",
            format!("Slurm {running} does not load {plugin}, so {outcome}: {cause}"),
            format!("give its whole path, check it with ldd, or {REBUILD}"),
        ))
    }
}

impl Slurm {
    fn position(&self, name: &str) -> Option<usize> {
        self.plugins
            .iter()
            .position(|plugin| plugin.line.names(name))
    }

    pub(super) fn has_plugin(&self) -> bool {
        self.position("nearnic").is_some() || self.srun.as_ref().is_some_and(Srun::has_plugin)
    }

    /// slurmd only logs that it cannot run the program, so the site believes that its nodes are checked.
    pub(super) fn judge_health_check(&self) -> Option<Finding> {
        let check = self.health_check.as_ref()?;
        if check.is_executable {
            return None;
        }
        let message = format!(
            "HealthCheckProgram names {}, which is missing or not executable, so this node is never checked",
            check.program.display()
        );
        let fix = match &check.installed {
            Some(installed) => format!(
                "write `HealthCheckProgram={}` in slurm.conf, and run `scontrol reconfigure`",
                installed.display()
            ),
            None => "install nearnic-health there, on every node".into(),
        };
        Some(Finding::problem("slurm", message, fix))
    }

    /// `libraries` are this machine's PMIx libraries, one of which Slurm is taken to use.
    pub(super) fn judge(&self, libraries: &[&Pmix]) -> Vec<Finding> {
        let Some(position) = self.position("nearnic") else {
            // A site may have given the file any name.
            return vec![if self.has_plugin() {
                self.enabled()
            } else {
                self.without_plugin(libraries)
            }];
        };
        let Plugin { line, is_missing } = &self.plugins[position];
        let (place, plugstack) = (&line.place, self.plugstack.display());
        let missing = is_missing.then(|| {
            let message = format!(
                "{place} names {}, which is missing",
                line.plugin().display()
            );
            Finding::problem("slurm", message, "install it, or correct the path")
        });
        let unloaded = line
            .unreadable()
            .or(missing)
            .or_else(|| self.srun.as_ref()?.refusal(line));
        let mut findings: Vec<_> = unloaded.into_iter().chain(line.bad_setting()).collect();
        if self.position("pyxis") > Some(position) {
            findings.push(Finding::problem(
                "slurm",
                "the SPANK plugin runs before pyxis, which rewrites the environment",
                format!("move nearnic's line after pyxis's in {plugstack}"),
            ));
        }
        if let Some(again) = self.plugins[position + 1..]
            .iter()
            .find(|plugin| plugin.line.names("nearnic"))
        {
            findings.push(Finding::problem(
                "config",
                format!(
                    "{}: Slurm loads a plugin once, and {place} has named nearnic already",
                    again.line.place
                ),
                "keep one line",
            ));
        }
        if findings.is_empty() {
            findings.push(self.enabled());
        }
        if line.words[0] == "required" {
            findings.push(Finding::note(
                "config",
                format!("{place}: with `required`, every job fails once Slurm is upgraded past the plugin"),
                "write `optional`",
            ));
        }
        findings
    }

    fn enabled(&self) -> Finding {
        let plugstack = self.plugstack.display();
        Finding::ok(
            "slurm",
            format!("the SPANK plugin is enabled in {plugstack}"),
        )
    }

    fn without_plugin(&self, libraries: &[&Pmix]) -> Finding {
        let enable = format!(
            "run `nearnic-setup slurm`, which adds it to {}",
            self.plugstack.display()
        );
        let loads_in_ranks = |pmix: &&Pmix| pmix.loads_component() && pmix.has_rank_link;
        if libraries.iter().any(loads_in_ranks) {
            Finding::note(
                "slurm",
                "without the SPANK plugin, srun places only PMIx programs, such as MPI under --mpi=pmix",
                enable,
            )
        } else if libraries.iter().any(|pmix| pmix.overwrite) {
            Finding::note(
                "slurm",
                "srun --mpi=pmix relies on overwrite, blind to tasks' GPUs and users' values",
                enable,
            )
        } else {
            Finding::problem(
                "slurm",
                "Slurm has no SPANK plugin, and PMIx does not load nearnic inside ranks, so srun sets no library's variable",
                enable,
            )
        }
    }
}
