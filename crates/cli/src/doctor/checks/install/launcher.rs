//! Judging one launcher on `PATH`: first whether its ranks get cards, from the component or from an exec agent, and
//! then that agent, which alone can bind cores and memory.

use super::{Installation, Lacking, Loading, Parameter, Pmix, SEARCH_PATH, lacking};
use crate::finding::Finding;
use nearnic_core::request::launcher::is_nearnic_agent;
use nearnic_core::text::quoted;
use std::path::{Path, PathBuf};

/// The kinds of launcher that differ in how they reach nearnic.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Family {
    /// Open MPI up to 4, which has a runtime of its own and often a PMIx of its own.
    OpenMpi4,
    /// Open MPI from 5 on, which runs PRRTE.
    OpenMpi5,
    /// PRRTE's own `prterun`.
    Prrte,
    /// Hydra, PALS, torchrun and any other that has no place for a plugin or an agent.
    #[default]
    Other,
}

impl Family {
    /// Tells the family from what the launcher's `--version` prints.
    pub fn from_version(text: &str) -> Self {
        let after = |mark| text.split_once(mark).map(|(_, rest)| rest);
        let open_mpi = after("(Open MPI) ").or(after("(OpenRTE) "));
        match open_mpi.and_then(|version| version.split('.').next()?.parse::<u32>().ok()) {
            Some(..=4) => Self::OpenMpi4,
            Some(_) => Self::OpenMpi5,
            None if after("(PRRTE) ").is_some() => Self::Prrte,
            None => Self::Other,
        }
    }

    /// Returns the name of the parameter that gives its exec agent.
    pub fn agent_parameter(self) -> &'static str {
        match self {
            Self::OpenMpi4 => "orte_fork_agent",
            _ => "odls_base_exec_agent",
        }
    }

    fn runtime(self) -> &'static str {
        match self {
            Self::OpenMpi4 => "Open MPI 4",
            _ => "PRRTE",
        }
    }
}

/// Tells whether a launcher's `--version` shows a PRRTE that never calls the inventory hooks: 4.1.1 or later, as
/// Open MPI 6 has.
pub fn lacks_inventory(version_text: &str) -> bool {
    let numbers_after = |mark| {
        let (_, version) = version_text.split_once(mark)?;
        let parts = version.split(|letter: char| !letter.is_ascii_digit());
        Some(Vec::from_iter(
            parts.take(3).map_while(|part| part.parse::<u32>().ok()),
        ))
    };
    numbers_after("(PRRTE) ").is_some_and(|version| version >= vec![4, 1, 1])
        || numbers_after("(Open MPI) ").is_some_and(|version| version >= vec![6])
}

/// A launcher on `PATH`.
#[derive(Clone, Debug, Default)]
pub struct Launcher {
    pub path: PathBuf,
    pub family: Family,
    /// It does not gather the nodes' records.
    pub lacks_inventory: bool,
    /// The shared PMIx library that it uses. One that is built in loads no component.
    pub pmix: Option<Pmix>,
    /// The parameter file that holds for all its users.
    pub parameter_file: PathBuf,
    /// The program that it starts ranks with, if it is given one.
    pub agent: Option<Agent>,
}

#[derive(Clone, Debug)]
pub struct Agent {
    /// The parameter that names it.
    pub parameter: Parameter,
    /// Whether its first word is a program on this node.
    pub exists: bool,
}

impl Agent {
    fn is_nearnic(&self) -> bool {
        is_nearnic_agent(&self.parameter.value)
    }
}

impl Launcher {
    /// `binds` if the settings ask for cores or memory.
    pub(super) fn judge(&self, all: &Installation, binds: bool, lacks: Lacking) -> Vec<Finding> {
        let launcher = self.path.display();
        if self.family == Family::Other {
            let fix = if self.path.ends_with("torchrun") {
                "start it with `PYTHON_EXEC=nearnic` in its environment"
            } else {
                "put `nearnic exec --` before the program on its command line"
            };
            return vec![Finding::note(
                "launcher",
                format!("{launcher} loads no plugin, so by itself it gives no rank a card"),
                fix,
            )];
        }
        let mut findings = vec![self.cards(all, lacks)];
        if all.has_search_path {
            findings.extend(self.search_path());
        }
        findings.extend(self.agent(all.agent.as_deref(), binds));
        if self.lacks_inventory && self.loads_component() {
            findings.push(Finding::note(
                "launcher",
                format!("{launcher} collects no inventory, so it cannot warn that nodes disagree, or fill inventory_file"),
                "run `nearnic verify` as a job on those nodes",
            ));
        }
        findings
    }

    fn loads_component(&self) -> bool {
        self.pmix.as_ref().is_some_and(Pmix::loads_component)
    }

    fn cards(&self, all: &Installation, lacks: Lacking) -> Finding {
        let launcher = self.path.display();
        // Plain prterun does not tell an agent the local rank.
        let agent_suffices = self.family != Family::Prrte;
        let has_agent = self
            .agent
            .iter()
            .any(|agent| agent.exists && agent.is_nearnic());
        let is_broken = |pmix: &Pmix| matches!(pmix.loading, Loading::Fails(_));
        if agent_suffices
            && has_agent
            && !self.loads_component()
            && !self.pmix.iter().any(is_broken)
        {
            let message = format!("{launcher} loads no component; its exec agent places the ranks");
            return Finding::ok("pmix", message);
        }
        let otherwise = if agent_suffices {
            self.how_to_add_agent(all.agent.as_deref())
        } else {
            "launch with Open MPI's mpirun and an exec agent".into()
        };
        match &self.pmix {
            Some(pmix) => pmix.judge(&format!("{pmix} of {launcher}"), &otherwise, lacks),
            None => lacks(
                "pmix",
                format!("{launcher} has its PMIx built in, and loads no component"),
                otherwise,
            ),
        }
    }

    /// What the variable does to this launcher, where that is not what it seems to.
    fn search_path(&self) -> Option<Finding> {
        let launcher = self.path.display();
        match &self.pmix {
            Some(pmix) if pmix.loading == Loading::LoadedBySearchPath => Some(Finding::note(
                "config",
                format!(
                    "{pmix} finds the component only through {SEARCH_PATH}, which a launcher does not give its daemons on other nodes"
                ),
                pmix.how_to_link(),
            )),
            Some(pmix) if pmix.loading != Loading::TooOld => None,
            None if self.family != Family::OpenMpi4 => None,
            _ => Some(Finding::problem(
                "config",
                format!(
                    "{SEARCH_PATH} hides PMIx's own components from {launcher}, which then aborts"
                ),
                "unset it, and run `nearnic-setup pmix` for launchers with a newer PMIx",
            )),
        }
    }

    fn agent(&self, ours: Option<&Path>, binds: bool) -> Option<Finding> {
        let runtime = self.family.runtime();
        let unbound = "so `assign` binds no cores or memory under it";
        let Some(agent) = &self.agent else {
            // Without the component, the finding on cards has offered the agent already.
            return self.loads_component().then(|| {
                let message = format!("{runtime} has no exec agent, {unbound}");
                lacking(!binds)("agent", message, self.how_to_add_agent(ours))
            });
        };
        let Parameter { place, value, .. } = &agent.parameter;
        let named = format!("{runtime}'s exec agent, {} in {place},", quoted(value));
        Some(if !agent.exists {
            Finding::problem(
                "agent",
                format!("{named} is missing on this node, so every job fails"),
                "install it on every node, or remove the parameter",
            )
        } else if agent.is_nearnic() && self.family != Family::OpenMpi4 && !value.starts_with('/') {
            // Its threads each cut up the one copy of PATH while they search it.
            Finding::problem(
                "agent",
                format!("{named} has no full path, so PRRTE now and then fails to find it"),
                "begin it with the program's full path",
            )
        } else if agent.is_nearnic() {
            Finding::ok("agent", format!("{named} starts the ranks"))
        } else {
            let fix = match usable_agent(ours) {
                Ok(agent) => format!("append `{agent}` to it"),
                Err(fix) => fix.into(),
            };
            lacking(!binds)("agent", format!("{named} is not nearnic's, {unbound}"), fix)
        })
    }

    fn how_to_add_agent(&self, ours: Option<&Path>) -> String {
        match usable_agent(ours) {
            Ok(agent) => format!(
                "add `{} = {agent}` to {}, once every node has that program",
                self.family.agent_parameter(),
                self.parameter_file.display()
            ),
            Err(fix) => fix.into(),
        }
    }
}

/// The agent's path as a launcher's parameter takes it, or else what to do first.
fn usable_agent(ours: Option<&Path>) -> Result<String, &'static str> {
    let Some(path) = ours else {
        return Err("install nearnic-agent beside nearnic, as `make install` and the packages do");
    };
    let path = path.display().to_string();
    if path.contains(char::is_whitespace) {
        return Err(
            "install nearnic under a path without spaces, so that it can be the exec agent",
        );
    }
    Ok(path)
}
