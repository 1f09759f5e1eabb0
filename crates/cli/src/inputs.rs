//! Gathering what a command works with: the node, the settings and this process's environment.
//!
//! The flags name the machine, or else it is this one. The settings' layers are read next, and the
//! node is then looked at under those settings. A capture stands for all of the machine, so beside
//! one no file is read but those that the user names.

mod parameters;

use crate::Failure;
use crate::site::SiteArgs;
use nearnic_core::node::GpuVendor;
use nearnic_core::request::JobHosts;
use nearnic_core::request::visible::list_variable;
use nearnic_core::settings::{CONFIG, Layer, Layers, Settings};
use nearnic_core::snapshot::{MAX_CAPTURE_BYTES, Snapshot};
use nearnic_core::text::quoted;
use nearnic_core::vars::Vars;
use nearnic_os::probe::{self, Depth, Hardware, Whose, files, hwloc, process};
use nearnic_os::{Unfinished, in_child};
use std::fmt::Display;
use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

const SAMPLE: &str = include_str!("../../../samples/dgx-8gpu-12nic.xml");
const MAX_SETTINGS_BYTES: u64 = 1 << 20;
/// Only a hang takes so long, even on the largest file.
const LOADING_LIMIT: Duration = Duration::from_secs(60);

/// Where a command's node comes from.
pub enum Machine {
    /// Its hardware is known, and its live state is read from this machine.
    Hardware(Hardware),
    /// All of it was captured.
    Captured(Snapshot),
}

pub struct Inputs {
    pub machine: Machine,
    pub layers: Layers,
    pub vars: Vars,
}

fn unusable(what: &str, path: &Path, cause: impl Display) -> Failure {
    let path = quoted(&path.to_string_lossy());
    Failure::Failed(format!("the {what} {path} is unusable: {cause}"))
}

fn failed(cause: impl Display) -> Failure {
    Failure::Failed(cause.to_string())
}

/// Unlike a daemon, the command may wait for a pipe: `--snapshot <(ssh node nearnic capture)`.
fn read_named(what: &str, path: &Path, limit: u64) -> Result<String, Failure> {
    let text = File::open(path).and_then(|file| files::read_limited(file, limit));
    text.map_err(|error| unusable(what, path, error))
}

/// Reads a capture; `what` is its part in the command, for messages.
pub fn read_capture(what: &str, path: &Path) -> Result<Snapshot, Failure> {
    let text = read_named(what, path, MAX_CAPTURE_BYTES)?;
    Snapshot::from_json(text.as_bytes()).map_err(|error| unusable(what, path, error))
}

fn read_topology(path: &Path) -> Result<Hardware, Failure> {
    let xml = read_named("topology", path, hwloc::MAX_XML_BYTES)?;
    // hwloc aborts on some inconsistent files, and prints about others.
    let load = || hwloc::replay_hardware(&xml).map_err(|error| error.to_string());
    let cause = match in_child(Instant::now() + LOADING_LIMIT, load) {
        Ok(Ok(hardware)) => return Ok(hardware),
        Ok(Err(cause)) => cause,
        Err(Unfinished::Crashed) => "it is inconsistent, and hwloc fails on it".into(),
        Err(error) => format!("loading it {error}"),
    };
    Err(unusable("topology", path, cause))
}

impl Machine {
    /// The machine that the flags name, if they name one.
    pub fn named(args: &SiteArgs) -> Result<Option<Self>, Failure> {
        Ok(Some(match (&args.snapshot, &args.topology) {
            (Some(path), _) => Self::Captured(read_capture("snapshot", path)?),
            (_, Some(path)) => Self::Hardware(read_topology(path)?),
            _ if args.sample => Self::Hardware(hwloc::replay_hardware(SAMPLE).map_err(failed)?),
            _ => return Ok(None),
        }))
    }

    /// This machine, or the topology file that a variable such as `NEARNIC_TOPOLOGY` names.
    pub fn here() -> Result<Self, Failure> {
        Ok(Self::Hardware(match hwloc::replay_requested() {
            Some(path) => read_topology(&path)?,
            None => hwloc::discover_hardware().map_err(failed)?,
        }))
    }

    /// The node as it is now, as a task whose environment is `vars` would find it.
    pub fn look(
        &self,
        settings: &Settings,
        vars: &Vars,
        depth: Depth,
    ) -> Result<Snapshot, Failure> {
        let hardware = match self {
            Self::Captured(snapshot) => return Ok(snapshot.clone()),
            Self::Hardware(hardware) => hardware,
        };
        let mut snapshot = probe::look(hardware, settings, depth).map_err(failed)?;
        probe::add_own(&mut snapshot, settings, vars, Whose::Task).map_err(failed)?;
        Ok(snapshot)
    }

    /// Adds the evidence for choosing IP interfaces, which a capture has already.
    pub fn add_reach(
        &self,
        snapshot: &mut Snapshot,
        settings: &Settings,
        vars: &Vars,
        hosts: &JobHosts,
    ) -> Result<(), Failure> {
        if self.capture().is_none() {
            probe::add_reach(snapshot, settings, hosts).map_err(failed)?;
            add_library_files(snapshot, settings, vars)?;
        }
        Ok(())
    }

    /// Does as [`Self::add_reach`], for a command that is part of no job, and so speaks of one on several nodes.
    pub fn preview_reach(
        &self,
        snapshot: &mut Snapshot,
        settings: &Settings,
        vars: &Vars,
    ) -> Result<(), Failure> {
        // A topology file with cards stands for another machine, whose interfaces are not these.
        let is_this_machine = !snapshot.replayed || snapshot.node.cards.is_empty();
        let hosts = JobHosts {
            spans_nodes: is_this_machine,
            ..JobHosts::default()
        };
        self.add_reach(snapshot, settings, vars, &hosts)
    }

    pub fn capture(&self) -> Option<&Snapshot> {
        match self {
            Self::Captured(snapshot) => Some(snapshot),
            Self::Hardware(_) => None,
        }
    }
}

/// Reads the files in which a user may have chosen interfaces.
pub fn add_library_files(
    snapshot: &mut Snapshot,
    settings: &Settings,
    vars: &Vars,
) -> Result<(), Failure> {
    probe::open_mpi::add_likely_parameters(snapshot, vars);
    probe::add_library_files(snapshot, settings, vars).map_err(failed)
}

impl Inputs {
    pub fn load(args: &SiteArgs) -> Result<Self, Failure> {
        let machine = match Machine::named(args)? {
            Some(machine) => machine,
            None => Machine::here()?,
        };
        Self::new(machine, args)
    }

    pub fn new(machine: Machine, args: &SiteArgs) -> Result<Self, Failure> {
        let vars = Vars::from_entries(&process::environment());
        let layers = layers(args, &vars, machine.capture())?;
        Ok(Self {
            machine,
            layers,
            vars,
        })
    }

    pub fn settings(&self) -> Result<Settings, Failure> {
        let settings = self.layers.resolve();
        settings.map_err(|error| Failure::Usage(error.to_string()))
    }

    /// The settings, and the node as it is now.
    pub fn look(&self, depth: Depth) -> Result<(Snapshot, Settings), Failure> {
        let settings = self.settings()?;
        Ok((self.machine.look(&settings, &self.vars, depth)?, settings))
    }

    /// This environment for a rank that sees only the GPUs in `list`, which counts whole cards.
    pub fn with_gpus(&self, snapshot: &Snapshot, list: &str) -> Result<Vars, Failure> {
        let gpu = snapshot.node.gpus.first();
        let gpu = gpu.ok_or_else(|| failed("--gpus is given, but this machine has no GPU"))?;
        let mut vars = self.vars.clone();
        vars.replace(list_variable(gpu.vendor), Some(list));
        let hierarchy = "ZE_FLAT_DEVICE_HIERARCHY";
        if gpu.vendor == GpuVendor::Intel && vars.get(hierarchy).is_none() {
            vars.replace(hierarchy, Some("COMPOSITE"));
        }
        Ok(vars)
    }
}

/// Every place that gives settings. With a `capture`, this machine's files are not read.
pub fn layers(args: &SiteArgs, vars: &Vars, capture: Option<&Snapshot>) -> Result<Layers, Failure> {
    let usage_error = |cause: &dyn Display| Failure::Usage(cause.to_string());
    let named = vars.get_os(CONFIG).filter(|path| !path.is_empty());
    let site = match (capture, named.map(Path::new)) {
        (None, _) => probe::site_file().map_err(|error| usage_error(&error))?,
        (Some(_), None) => Layer::default(),
        (Some(capture), Some(path)) => {
            let text = read_named("site file", path, MAX_SETTINGS_BYTES)?;
            Layer::from_site_file(path, &text, &capture.host)
                .map_err(|error| usage_error(&error))?
        }
    };
    let parameters = match capture {
        Some(_) => parameters::in_environment(vars),
        None => parameters::in_files_and_environment(vars),
    };
    Ok(Layers {
        site,
        launcher: Layer::from_parameters(&parameters),
        job: Layer::from_own_vars(vars),
        flags: args.settings.0.clone(),
    })
}
