//! What the component learns when it opens, and never changes: the hardware and the administrator's settings.
//!
//! Opening folds PMIx's parameters with this process's own variables, reads the site file under them, and decides
//! whether there is anything to do on this node.
#![forbid(unsafe_code)]

use super::host::{Host, Topology, is_mpirun_or_its_daemon, is_slurmstepd, spank_plugin_is_loaded};
use super::reader::{Budget, Files, Process, ReadError, Readers};
use nearnic_core::interfaces;
use nearnic_core::inventory::Addresses;
use nearnic_core::settings::{Layer, Layers, Settings, TABLE};
use nearnic_core::snapshot::Snapshot;
use nearnic_core::vars::Vars;
use nearnic_os::probe::process;
use nearnic_os::probe::{self, Depth, Hardware, hwloc};
use nearnic_os::{Unfinished, say};

pub struct Daemon {
    pub host: Host,
    pub hardware: Hardware,
    pub readers: Readers,
    /// This process's own environment.
    pub vars: Vars,
    /// The layers that lie under every job's.
    pub layers: Layers,
    /// Otherwise nearnic is off or the file is unusable, and a job that needs it reads it for itself.
    pub has_read_site_file: bool,
    /// slurmstepd gave up on that file. Its tasks must not try again, since nothing could take a stuck reader of
    /// theirs out of the step's cgroup.
    pub site_file_hangs: bool,
    /// With defaults in place of unusable values. Those are reported to each job that they affect, since a daemon's
    /// own stderr often goes nowhere.
    pub settings: Settings,
    pub work: Work,
}

/// What the component has opened for.
#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Everything,
    /// The node has no card. Of the launch shell's variables only nearnic's own travel, since a library's may
    /// name cards.
    OnlyInterfaces,
}

impl Daemon {
    /// `None` declines.
    pub fn open(host: Host, topology: &Topology) -> Option<Self> {
        if is_slurmstepd() && spank_plugin_is_loaded() {
            log::info!("declining: the SPANK plugin places the tasks");
            return None;
        }
        let vars = Vars::from_entries(&process::environment());
        let mut layers = Layers::default();
        for setting in TABLE {
            if let Some(value) = host.parameter(setting.name) {
                layers.launcher.set(setting, &setting.parameter(), &value);
            }
        }
        layers.launcher.overlay(Layer::from_vars(&vars, true));

        let process = if is_slurmstepd() {
            Process::Slurmstepd
        } else if is_mpirun_or_its_daemon() {
            Process::Launcher
        } else {
            Process::OtherHost
        };
        let (readers, mut budget) = (Readers::new(process), Budget::default());
        let launcher_settings = layers.resolve_leniently().0;
        // PMIx marks even a topology from a file as this system's.
        let read_hardware = || Some(hwloc::hardware(topology.root()?).replayed(true));
        // Where it is safe to look now, knowing of a fabric may save the first reader.
        let mut hardware = None;
        if !topology.may_crash() {
            hardware = Some(read_hardware()?);
        }
        let has_fabric = (hardware.as_ref()).is_some_and(|found| found.node().has_fabric());
        let first = first_read(
            &readers,
            &mut budget,
            topology,
            has_fabric,
            launcher_settings,
        );
        let (site, has_interface_to_choose) = match first {
            FirstRead::Read {
                site,
                has_interface_to_choose,
            } => (Some(Ok(site)), has_interface_to_choose),
            FirstRead::Failed(error) => (Some(Err(error)), false),
            FirstRead::NearnicIsOff => (None, false),
            FirstRead::TopologyIsUnsafe => return None,
        };
        if let Some(Ok(site)) = &site {
            layers.site = site.clone();
        }
        let (settings, error) = layers.resolve_leniently();
        let mut daemon = Self {
            host,
            hardware: hardware.or_else(read_hardware)?,
            readers,
            vars,
            layers,
            has_read_site_file: matches!(site, Some(Ok(_))),
            site_file_hangs: process == Process::Slurmstepd
                && matches!(site, Some(Err(ReadError::Unfinished(_, Unfinished::Late)))),
            settings,
            work: Work::Everything,
        };
        if daemon.has_work(&mut budget) {
            log::info!("open, with cards {}", daemon.hardware.node().card_list());
            return Some(daemon);
        }
        let has_choice = has_interface_to_choose || daemon.settings.interfaces.is_some();
        if has_choice && daemon.may_choose_interfaces() {
            log::info!("open, with no card, to choose IP interfaces");
            daemon.work = Work::OnlyInterfaces;
            return Some(daemon);
        }
        // No job will be told of a mistake that may be what kept it closed.
        let reasons_to_open = ["always_open", "assign", "devices", "interfaces"];
        let error = error.filter(|error| reasons_to_open.contains(&error.setting));
        match (site, error) {
            (Some(Err(error)), _) => say(&format!("not used: {error}")),
            (_, Some(error)) => say(&error.to_string()),
            _ => log::info!("declining: no fabric card, and no IP interface to choose"),
        }
        None
    }

    fn has_work(&self, budget: &mut Budget) -> bool {
        let (settings, node) = (&self.settings, self.hardware.node());
        if settings.always_open {
            return true;
        }
        if settings.compat_nvd {
            return node
                .cards
                .iter()
                .filter_map(|card| card.id)
                .any(|id| id.is_nvd_card());
        }
        if node.has_fabric() || settings.assign.any() || !settings.env.is_empty() {
            return true;
        }
        // hwloc does not list every card that `devices` can name.
        let node = [Files::Node(settings.clone().into())];
        let has_fabric = |_: &mut dyn FnMut()| Ok(probe::has_fabric(&self.hardware, settings));
        // If that hangs, the job is told.
        settings.devices.is_some()
            && !settings.is_off()
            && self.readers.read(&node, budget, has_fabric).unwrap_or(true)
    }

    fn may_choose_interfaces(&self) -> bool {
        self.has_read_site_file && interfaces::are_wanted(&self.settings, true)
    }

    /// Tells whether a variable of the launch shell travels from or to this node. `entry` is `NAME=value`.
    pub fn forwards(&self, entry: &[u8]) -> bool {
        self.work == Work::Everything || entry.starts_with(b"NEARNIC_")
    }

    /// Reads the node's IP addresses, if this launcher's head compares them and the settings allow it.
    pub fn addresses(&self) -> Option<Addresses> {
        if !self.may_choose_interfaces() || !is_mpirun_or_its_daemon() {
            return None;
        }
        let node = [Files::Node(self.settings.clone().into())];
        let read = self
            .readers
            .read(&node, &mut Budget::default(), |_| probe::own_addresses());
        read.inspect_err(|error| log::info!("no addresses: {error}"))
            .ok()?
    }

    /// Reads the node for no job in particular, unless the daemon's own settings rule that out.
    pub fn look(&self) -> Option<Result<Snapshot, ReadError>> {
        let is_wanted =
            self.has_read_site_file && !self.settings.is_off() && self.work == Work::Everything;
        is_wanted.then(|| {
            let node = [Files::Node(self.settings.clone().into())];
            self.readers.read(&node, &mut Budget::default(), |_| {
                probe::look(&self.hardware, &self.settings, Depth::Launch)
            })
        })
    }
}

enum FirstRead {
    Read {
        site: Layer,
        has_interface_to_choose: bool,
    },
    Failed(ReadError),
    /// So the site file was not read.
    NearnicIsOff,
    TopologyIsUnsafe,
}

/// One reader first shows that the host survives being asked for its topology, and then reads the site file and
/// the IP interfaces. A node with a fabric opens whatever its interfaces are, so they are not read there.
fn first_read(
    readers: &Readers,
    budget: &mut Budget,
    topology: &Topology,
    has_fabric: bool,
    settings: Settings,
) -> FirstRead {
    let is_off = settings.is_off();
    if is_off && !topology.may_crash() {
        return FirstRead::NearnicIsOff;
    }
    if has_fabric && probe::is_known_to_lack_site_file() {
        return FirstRead::Read {
            site: Layer::default(),
            has_interface_to_choose: false,
        };
    }
    let stages = [Files::Node(settings.into()), Files::Site];
    let site = readers.read(&stages, budget, |next_stage| {
        topology.root();
        next_stage();
        if is_off {
            return Ok((Layer::default(), false));
        }
        Ok((
            probe::site_file()?,
            !has_fabric && has_interface_to_choose(),
        ))
    });
    match site {
        Err(ReadError::Unfinished(stage, why))
            if stage != Files::Site.name() && topology.may_crash() =>
        {
            match why {
                Unfinished::Crashed => {
                    log::info!("declining: the host failed to load its topology")
                }
                _ if is_off => {}
                _ => say(&format!("not used: reading {stage} {why}")),
            }
            FirstRead::TopologyIsUnsafe
        }
        _ if is_off => FirstRead::NearnicIsOff,
        Ok((site, has_interface_to_choose)) => FirstRead::Read {
            site,
            has_interface_to_choose,
        },
        Err(error) => FirstRead::Failed(error),
    }
}

/// Another kind of host opens for that only if it is given `interfaces`.
fn has_interface_to_choose() -> bool {
    if is_slurmstepd() {
        // Only Gloo minds where the host's name leads, and under Slurm the component cannot reach it.
        return probe::has_several_interfaces();
    }
    is_mpirun_or_its_daemon() && (probe::has_several_interfaces() || probe::hides_its_address())
}
