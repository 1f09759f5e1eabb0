//! Judging an installation: whether the launchers that this machine really has will call nearnic.
//!
//! `nearnic doctor` gathers an [`Installation`], and [`Installation::judge`] goes through it in the order of a launch:
//! each launcher and its PMIx, its exec agent, Slurm, and then the parameters that were written for them.

mod launcher;
mod parameters;
mod plugstack;
mod site_file;
mod slurm;

pub use launcher::{Agent, Family, Launcher, lacks_inventory};
pub use parameters::Parameter;
pub use plugstack::PlugstackLine;
pub use site_file::{Rights, judge_site_file};
pub use slurm::{HealthCheck, Plugin, Slurm, Srun};

use crate::finding::Finding;
use nearnic_core::settings::Settings;
use std::fmt;
use std::path::PathBuf;

/// The variable that adds a folder to PMIx's search for components.
pub const SEARCH_PATH: &str = "PMIX_MCA_mca_base_component_path";
/// The name under which `PMIx_Init` loads the component inside each rank.
pub const RANK_LINK: &str = "pmix_mca_preg_nearnic.so";
const WITHOUT_PMIX: &str = "use the SPANK plugin under Slurm, or start ranks with `nearnic exec`";

/// What this machine has, of all that may call nearnic.
#[derive(Debug, Default)]
pub struct Installation {
    /// The path of `nearnic-agent`, if it is installed, for the lines that an administrator is told to add.
    pub agent: Option<PathBuf>,
    /// The launchers on `PATH`, without Slurm's.
    pub launchers: Vec<Launcher>,
    /// The PMIx library that the user named or, where no launcher has one, the system's.
    pub library: Option<Pmix>,
    /// Slurm, if it is configured here.
    pub slurm: Option<Slurm>,
    /// The parameters that PMIx or a launcher would read.
    pub parameters: Vec<Parameter>,
    /// Whether [`SEARCH_PATH`] is set.
    pub has_search_path: bool,
}

/// A PMIx library, and what happened when a server of it was started.
#[derive(Clone, Debug, Default)]
pub struct Pmix {
    pub path: String,
    /// Its version, if it could be asked.
    pub version: Option<String>,
    /// The folder of its own components.
    pub folder: Option<String>,
    pub loading: Loading,
    /// Whether the component then had `overwrite` on.
    pub overwrite: bool,
    /// The folder from which it loaded the component.
    pub loaded_from: Option<PathBuf>,
    /// Whether that folder has [`RANK_LINK`].
    pub has_rank_link: bool,
}

/// Whether a PMIx library loads the component.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Loading {
    Loaded,
    /// Only with [`SEARCH_PATH`].
    LoadedBySearchPath,
    /// It does not find it, or is told to leave it out.
    #[default]
    Missing,
    /// It finds it, and the component declines with this message.
    Declined(String),
    /// Older than 4.2.1, so it looks for other file names.
    TooOld,
    /// The library itself cannot be loaded, for this reason.
    Absent(String),
    /// Its server does not start, for this reason.
    Fails(String),
}

impl fmt::Display for Pmix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version = self.version.as_deref().unwrap_or("of unknown version");
        write!(f, "PMIx {version} ({})", self.path)
    }
}

/// Makes a note where jobs have another way to nearnic, and a problem where they have none.
type Lacking = fn(&'static str, String, String) -> Finding;

fn lacking(has_another_way: bool) -> Lacking {
    if has_another_way {
        Finding::note
    } else {
        Finding::problem
    }
}

impl Pmix {
    fn loads_component(&self) -> bool {
        matches!(self.loading, Loading::Loaded | Loading::LoadedBySearchPath)
    }

    /// `library` names it in a message, and `otherwise` says how to do without the component.
    fn judge(&self, library: &str, otherwise: &str, lacking: Lacking) -> Finding {
        let lacks = |message, fix| lacking("pmix", message, fix);
        match &self.loading {
            Loading::Loaded | Loading::LoadedBySearchPath => {
                Finding::ok("pmix", format!("{library} loads the component"))
            }
            Loading::Missing => lacks(
                format!("{library} does not load the component"),
                format!(
                    "{}, and check that PMIX_MCA_pnet does not exclude it; or {otherwise}",
                    self.how_to_link()
                ),
            ),
            Loading::Declined(complaint) => lacks(
                format!("{library} finds the component, but it is {complaint}"),
                format!("install nearnic again, or {otherwise}"),
            ),
            Loading::TooOld => lacks(
                format!("{library} is too old to load components; 4.2.1 is needed"),
                otherwise.into(),
            ),
            Loading::Absent(cause) => lacks(format!("no PMIx library: {cause}"), otherwise.into()),
            Loading::Fails(cause) => Finding::problem(
                "pmix",
                format!("starting a server of {library} fails: {cause}"),
                "check the PMIx installation",
            ),
        }
    }

    fn missing_rank_link(&self) -> Option<Finding> {
        if !self.loads_component() || self.has_rank_link {
            return None;
        }
        let link = self.loaded_from.as_ref()?.join(RANK_LINK);
        Some(Finding::note(
            "pmix",
            format!(
                "{} is missing, so nearnic cannot follow a rank that a wrapper moves",
                link.display()
            ),
            format!(
                "run `ln -sf pmix_mca_pnet_nearnic.so {}` on every node",
                shell_word(&link.to_string_lossy())
            ),
        ))
    }

    fn how_to_link(&self) -> String {
        let for_all = self.folder.as_ref().map(|folder| {
            format!(
                " or `nearnic-setup pmix {}` for everyone",
                shell_word(folder)
            )
        });
        format!(
            "run `nearnic-setup pmix` for yourself{}",
            for_all.unwrap_or_default()
        )
    }
}

impl Installation {
    /// Judges it all. `settings` are absent where they are not valid.
    pub fn judge(&self, settings: Option<&Settings>) -> Vec<Finding> {
        let has_spank = self.slurm.as_ref().is_some_and(Slurm::has_plugin);
        let binds =
            settings.is_some_and(|settings| settings.assign.cores || settings.assign.memory);
        let mut all = Vec::new();
        if let Some(library) = &self.library {
            // Beside Hydra or torchrun, only an srun without the plugin would need this library.
            let is_spare = has_spank || (self.slurm.is_none() && !self.launchers.is_empty());
            all.push(library.judge(&library.to_string(), WITHOUT_PMIX, lacking(is_spare)));
        }
        for launcher in &self.launchers {
            all.extend(launcher.judge(self, binds, lacking(has_spank)));
        }
        let of_launchers = self.launchers.iter().flat_map(|launcher| &launcher.pmix);
        let libraries: Vec<_> = of_launchers.chain(&self.library).collect();
        all.extend(libraries.iter().filter_map(|pmix| pmix.missing_rank_link()));
        if let Some(slurm) = &self.slurm {
            all.extend(slurm.judge(&libraries));
            all.extend(slurm.judge_health_check());
        }
        all.extend(self.parameters.iter().filter_map(Parameter::judge));

        // Open MPI 5's mpirun and its prterun share their files.
        let mut findings = Vec::new();
        for finding in all {
            if !findings.contains(&finding) {
                findings.push(finding);
            }
        }
        findings
    }
}

/// `text` as one word of a shell line, in quotes only if it needs them.
pub(super) fn shell_word(text: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "/._-+,:@=".contains(letter);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests;
