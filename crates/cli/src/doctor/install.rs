//! Gathers what `checks::install` judges: the launchers on `PATH`, the PMIx that each really uses, and their parameters.
//!
//! No job is launched. A launcher is known by its `--version`, its PMIx by what the loader would give it, and its folders
//! by its own `ompi_info` or `prte_info`. That PMIx is then tried in a child process.

use super::slurm_conf::text_of;
use super::{Args, pmix, slurm};
use crate::Failure;
use crate::child::{self, ChildError, Finished};
use crate::doctor::checks::install::{
    Agent, Family, Installation, Launcher, Parameter, Pmix, Rights, SEARCH_PATH, judge_site_file,
    lacks_inventory,
};
use crate::finding::Finding;
use crate::libraries::{self, LAUNCHERS};
use nearnic_core::settings::{CONFIG, SITE_FILE, Settings};
use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

/// Not asked for their version: torchrun takes seconds to answer.
const KNOWN_BY_NAME: [&str; 2] = ["torchrun", "flux"];

pub fn check(args: &Args, settings: Option<&Settings>) -> Result<Vec<Finding>, Failure> {
    let command = std::env::current_exe().map_err(ChildError::OwnPath)?;
    let beside = |name| Some(command.with_file_name(name)).filter(|path| path.is_file());
    let mut search = Search {
        timeout: args.timeout,
        found: Installation {
            agent: beside("nearnic-agent"),
            slurm: slurm::read(args.timeout, beside("nearnic-health")),
            has_search_path: std::env::var_os(SEARCH_PATH).is_some_and(|path| !path.is_empty()),
            parameters: from_environment("PMIX_MCA_").collect(),
            ..Installation::default()
        },
    };
    if args.libpmix.is_none() {
        search.add_launchers()?;
    }
    let launchers = &search.found.launchers;
    if launchers
        .iter()
        .all(|launcher| launcher.family == Family::Other)
    {
        search.found.library = Some(search.try_pmix(args.libpmix.as_deref())?);
    }
    let mut findings = search.found.judge(settings);
    findings.extend(site_file_rights());
    Ok(findings)
}

fn site_file_rights() -> Option<Finding> {
    let named = std::env::var_os(CONFIG).filter(|path| !path.is_empty());
    let path = std::path::absolute(named.as_deref().unwrap_or(SITE_FILE.as_ref())).ok()?;
    let target = path.canonicalize().ok().filter(|target| target.is_file())?;
    // Whoever may write a folder on the way to a link or to its target can replace the file.
    let places = target.ancestors().chain(path.ancestors().skip(1));
    let rights = places.filter_map(|place| {
        let about = place.metadata().ok()?;
        Some(Rights {
            path: place.into(),
            owner: about.uid(),
            group: about.gid(),
            mode: about.mode(),
        })
    });
    // A file of one's own is for one's own jobs.
    let reader = named.map_or(0, |_| rustix::process::geteuid().as_raw());
    judge_site_file(&rights.collect::<Vec<_>>(), reader)
}

struct Search {
    timeout: Duration,
    found: Installation,
}

impl Search {
    fn add_launchers(&mut self) -> Result<(), Failure> {
        let mut seen = HashSet::new();
        for name in LAUNCHERS.into_iter().chain(KNOWN_BY_NAME) {
            let Some(path) = libraries::find_program(name) else {
                continue;
            };
            let program = path.canonicalize().unwrap_or_else(|_| path.clone());
            if !seen.insert(program.clone()) {
                continue;
            }
            let mut launcher = Launcher {
                path,
                ..Launcher::default()
            };
            if LAUNCHERS.contains(&name) {
                let version = self.ask(&launcher.path, &["--version"]);
                launcher.family = Family::from_version(&version);
                launcher.lacks_inventory = lacks_inventory(&version);
            }
            if launcher.family != Family::Other {
                self.look_into(&mut launcher, &program)?;
            }
            self.found.launchers.push(launcher);
        }
        Ok(())
    }

    /// Finds the PMIx and the exec agent of Open MPI or PRRTE. `program` is the launcher's file, without links.
    fn look_into(&mut self, launcher: &mut Launcher, program: &Path) -> Result<(), Failure> {
        let is_open_mpi4 = launcher.family == Family::OpenMpi4;
        let (runtime, tool, arguments, variables): (_, _, &[_], _) = if is_open_mpi4 {
            (
                "openmpi",
                "ompi_info",
                &["--parsable", "--path", "all"],
                "OMPI_MCA_",
            )
        } else {
            ("prte", "prte_info", &["--path", "sysconfdir"], "PRTE_MCA_")
        };
        // Where the launcher is a site's wrapper script, the tool is not beside it.
        let tool = Some(program.with_file_name(tool))
            .filter(|beside| beside.exists())
            .or_else(|| libraries::find_program(tool));
        let answer = tool
            .iter()
            .map(|tool| self.ask(tool, arguments))
            .collect::<String>();
        let folder = |name: &str| {
            answer.lines().find_map(|line| {
                let (key, folder) = line.trim_start_matches("path:").split_once(':')?;
                key.trim()
                    .eq_ignore_ascii_case(name)
                    .then(|| PathBuf::from(folder.trim()))
            })
        };

        // Open MPI 4 reaches a shared PMIx through a component, unless it was built without any.
        let adapter = folder("pkglibdir").map(|folder| folder.join("mca_pmix_ext3x.so"));
        let mut users = [Some(program.into()), adapter, tool].into_iter().flatten();
        if let Some(library) = users.find_map(|file| self.pmix_of(&file)) {
            launcher.pmix = Some(self.try_pmix(Some(&library))?);
        }

        let prefix = program.ancestors().nth(2).unwrap_or(Path::new("/"));
        launcher.parameter_file = folder("sysconfdir")
            .unwrap_or_else(|| prefix.join("etc"))
            .join(format!("{runtime}-mca-params.conf"));
        let own_file = std::env::var_os("HOME")
            .map(|home| Path::new(&home).join(format!(".{runtime}/mca-params.conf")));
        let files = [&launcher.parameter_file].into_iter().chain(&own_file);
        let mut parameters: Vec<_> = files
            .flat_map(|file| from_file(file, !is_open_mpi4))
            .collect();
        parameters.extend(from_environment(variables));
        // PRRTE takes its parameters from PMIx's files too.
        let of_pmix = if is_open_mpi4 {
            &[][..]
        } else {
            &self.found.parameters
        };
        launcher.agent = of_pmix
            .iter()
            .chain(&parameters)
            .rfind(|parameter| parameter.name == launcher.family.agent_parameter())
            .and_then(|parameter| {
                let program = parameter.value.split_whitespace().next()?;
                Some(Agent {
                    exists: libraries::find_program(program).is_some(),
                    parameter: parameter.clone(),
                })
            });
        self.found.parameters.extend(parameters);
        Ok(())
    }

    /// The libpmix that the loader gives a program or a library.
    fn pmix_of(&self, file: &Path) -> Option<PathBuf> {
        self.ask(Path::new("ldd"), &[file.to_str()?])
            .lines()
            .find_map(|line| {
                let (name, rest) = line.trim().split_once(" => ")?;
                let (path, _address) = rest.rsplit_once(" (")?;
                if !name.starts_with("libpmix.so") {
                    return None;
                }
                Path::new(path).canonicalize().ok()
            })
    }

    fn try_pmix(&mut self, library: Option<&Path>) -> Result<Pmix, Failure> {
        let mut tried = self
            .found
            .launchers
            .iter()
            .flat_map(|launcher| &launcher.pmix);
        if let Some(same) = tried.find(|pmix| library == Some(Path::new(&pmix.path))) {
            return Ok(same.clone());
        }
        let (pmix, files) = pmix::try_library(library, self.found.has_search_path, self.timeout)?;
        let parameters = files.iter().flat_map(|file| from_file(file, true));
        self.found.parameters.extend(parameters);
        Ok(pmix)
    }

    /// What a program prints, or nothing if it cannot be run.
    fn ask(&self, program: &Path, arguments: &[&str]) -> String {
        let mut command = Command::new(program);
        // The variable would make the tools of an old PMIx abort.
        command.args(arguments).env_remove(SEARCH_PATH);
        child::run(command, &[], self.timeout)
            .map(|Finished { stdout, stderr, .. }| stdout + &stderr)
            .unwrap_or_default()
    }
}

fn from_file(path: &Path, reaches_pmix: bool) -> Vec<Parameter> {
    let text = text_of(path).unwrap_or_default();
    Parameter::read_all(path, &text, reaches_pmix)
}

fn from_environment(prefix: &str) -> impl Iterator<Item = Parameter> {
    std::env::vars_os().filter_map(move |(variable, value)| {
        let variable = variable.to_str()?;
        Some(Parameter {
            place: variable.into(),
            name: variable.strip_prefix(prefix)?.into(),
            value: value.to_string_lossy().into(),
            reaches_pmix: prefix != "OMPI_MCA_",
        })
    })
}
