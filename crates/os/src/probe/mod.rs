//! Reading the system: hwloc, sysfs, the network, the libraries' files and this process.
//!
//! A front end reads in four steps, each as seldom as it can:
//!
//! 1. [`hwloc`] gives the [`Hardware`], which a daemon keeps between jobs.
//! 2. [`look`] gives a [`Snapshot`] of the node as it is now, once for a job.
//! 3. [`add_reach`] adds the way to the job's other hosts, if it has any.
//! 4. [`add_own`] adds what belongs to one job or task: its files, and the devices it may open.
//!
//! An absent file is a fact about the node, but a read that fails is an error, since a guess in its
//! place could hand out a dead link. Any read may hang, so a caller inside someone else's process
//! sets a deadline.

mod cards;
mod cpus;
mod devices;
pub mod files;
mod gpus;
mod hardware;
mod health;
pub mod hwloc;
mod interface_devices;
mod layout;
mod library_files;
mod network;
mod nobody;
pub mod open_mpi;
mod ports;
pub mod process;
mod reach;
mod routes;
mod sysfs;
mod ucx_sections;
mod vpd;

pub use hardware::Hardware;
pub use reach::{add_reach, has_several_interfaces, hides_its_address, own_addresses};
pub use sysfs::Sysfs;

use library_files::JobPaths;
use nearnic_core::library;
use nearnic_core::settings::{CONFIG, Layer, SITE_FILE, Settings, SiteFileError};
use nearnic_core::snapshot::Snapshot;
use nearnic_core::text::quoted;
use nearnic_core::vars::Vars;
use serde::{Deserialize, Serialize};
use std::io;
use std::path::{Path, PathBuf};

const MAX_SITE_FILE_BYTES: u64 = 1 << 20;

/// How much [`look`] reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Depth {
    /// Only what places this job's ranks.
    Launch,
    /// Every card whatever the settings, with counters, firmware and PCI links.
    Full,
}

/// Whose process calls [`add_own`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Whose {
    /// The rank, with the rank's own rights, container and device cgroup.
    Task,
    /// What starts the ranks, perhaps with more rights than theirs. As root, it reads no file
    /// that only the job names.
    Daemon,
}

/// Why the node cannot be known well enough to place a job. It holds only text, so that a child
/// process can send it back.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ProbeError {
    /// A read failed, which is not the same as finding nothing.
    #[error("cannot read {what}: {cause}")]
    Unreadable {
        /// The quoted path, or what else was asked for.
        what: String,
        /// The system's reason.
        cause: String,
    },
    /// The NCCL topology file cannot be read or understood.
    #[error("the NCCL topology file {file} is unusable: {cause}")]
    Layout {
        /// The quoted path.
        file: String,
        /// What is wrong with it.
        cause: String,
    },
    /// The site file has a mistake, which the message names with its line.
    #[error("{0}")]
    SiteFile(String),
}

impl ProbeError {
    fn unreadable(path: &Path, cause: &io::Error) -> Self {
        Self::failed(&quoted(&path.to_string_lossy()), cause)
    }

    fn failed(what: &str, cause: &io::Error) -> Self {
        Self::Unreadable {
            what: what.into(),
            cause: cause.to_string(),
        }
    }
}

impl From<SiteFileError> for ProbeError {
    fn from(error: SiteFileError) -> Self {
        Self::SiteFile(error.to_string())
    }
}

/// Returns the node as it is now, with what the administrator's files say.
///
/// At [`Depth::Launch`] it reads nothing of a card that `devices` leaves out, no file of a library
/// that is not written, and nothing at all when nearnic is off.
pub fn look(
    hardware: &Hardware,
    settings: &Settings,
    depth: Depth,
) -> Result<Snapshot, ProbeError> {
    let mut snapshot = hardware.recorded.clone();
    snapshot.host = process::hostname();
    snapshot.full_depth = depth == Depth::Full;
    if settings.is_off() && depth == Depth::Launch {
        return Ok(snapshot);
    }
    let sysfs = Sysfs::new(&settings.sysfs_root, hardware.is_replayed());
    read_devices(&mut snapshot, hardware, &sysfs, settings, depth);
    if depth == Depth::Full {
        health::read_node(&mut snapshot, &sysfs);
    }
    sysfs.outcome()?;
    if depth == Depth::Full || !snapshot.node.cards.is_empty() {
        network::read(&mut snapshot)?;
    }
    library_files::read(&mut snapshot, settings, true, None)?;
    layout::apply(&mut snapshot, settings, None)?;
    Ok(snapshot)
}

fn read_devices(
    snapshot: &mut Snapshot,
    hardware: &Hardware,
    sysfs: &Sysfs,
    settings: &Settings,
    depth: Depth,
) {
    cards::refresh(snapshot, hardware, sysfs, settings, depth);
    gpus::refresh(snapshot, sysfs, depth);
    cpus::refresh(snapshot, sysfs);
    snapshot.node.sort();
    vpd::read(snapshot, &hardware.vpd, sysfs, settings, depth);
}

/// Adds what is a job's or a task's own: the libraries' files that its environment leads to and,
/// for a task, the devices that it may open. It opens fewer than 20 files on any node.
///
/// After an error the snapshot is fit for nothing, and the job should run untouched.
pub fn add_own(
    snapshot: &mut Snapshot,
    settings: &Settings,
    job: &Vars,
    whose: Whose,
) -> Result<(), ProbeError> {
    if settings.is_off() && !snapshot.full_depth {
        return Ok(());
    }
    if whose == Whose::Task {
        let sysfs = Sysfs::new(&settings.sysfs_root, snapshot.replayed);
        for card in &mut snapshot.node.cards {
            cards::ask_access(card, &sysfs);
        }
        gpus::ask_access(snapshot, &sysfs);
        sysfs.outcome()?;
    }
    let paths = JobPaths::new(job, whose);
    // A task may be in a container, whose /etc is the one that its libraries read.
    library_files::read(snapshot, settings, whose == Whose::Task, Some(&paths))?;
    layout::apply(snapshot, settings, Some(&paths))
}

/// Adds only the libraries' files, for a process that is the rank and has been handed the rest.
pub fn add_library_files(
    snapshot: &mut Snapshot,
    settings: &Settings,
    vars: &Vars,
) -> Result<(), ProbeError> {
    library_files::read(
        snapshot,
        settings,
        true,
        Some(&JobPaths::new(vars, Whose::Task)),
    )
}

/// All that [`add_own`] takes from a job's environment.
#[derive(Clone, PartialEq)]
pub struct PathVariables(Vec<Option<std::ffi::OsString>>);

impl PathVariables {
    pub fn from_vars(job: &Vars) -> Self {
        let files = library::files::all().into_iter();
        let names = files.flat_map(library::files::Files::path_variables);
        let names = names.chain([library::NCCL_TOPO_FILE]);
        Self(names.map(|name| job.get_os(name).map(Into::into)).collect())
    }
}

/// Tells whether [`look`] and [`add_own`] read the same under both settings, so that one look serves
/// both.
pub fn same_look(one: &Settings, other: &Settings) -> bool {
    let devices = |settings: &Settings| settings.devices.as_ref().map(|filter| filter.text.clone());
    one.is_off() == other.is_off()
        && one.sysfs_root == other.sysfs_root
        && one.nccl_topo_file == other.nccl_topo_file
        && one.subnet.is_some() == other.subnet.is_some()
        && devices(one) == devices(other)
        && library_files::wanted(one).eq(library_files::wanted(other))
}

/// Tells whether a job could get a card here, so that a plugin knows whether to open. It reads
/// nothing, unless `devices` names cards that hwloc may not list, such as soft-RoCE's.
pub fn has_fabric(hardware: &Hardware, settings: &Settings) -> bool {
    let names_cards = (settings.devices.as_ref()).is_some_and(|filter| !filter.excluding);
    let has_devices = || {
        let devices = settings.sysfs_root.join("class/infiniband").read_dir();
        devices.is_ok_and(|mut devices| devices.next().is_some())
    };
    hardware.node().has_fabric() || (names_cards && !settings.is_off() && has_devices())
}

fn named_site_file() -> Option<std::ffi::OsString> {
    std::env::var_os(CONFIG).filter(|path| !path.is_empty())
}

/// Tells whether [`site_file`] would surely find none. Unlike that, it cannot hang.
pub fn is_known_to_lack_site_file() -> bool {
    named_site_file().is_none() && files::is_known_to_be_absent(Path::new(SITE_FILE))
}

/// Returns what the site file gives this host. The file is the one that this process's own
/// `NEARNIC_CONFIG` names, which must exist, or else `/etc/nearnic.toml`, which need not.
pub fn site_file() -> Result<Layer, ProbeError> {
    let named = named_site_file();
    let path = PathBuf::from(named.as_deref().unwrap_or(SITE_FILE.as_ref()));
    match files::read_text(&path, MAX_SITE_FILE_BYTES) {
        Ok(text) => Ok(Layer::from_site_file(&path, &text, &process::hostname())?),
        Err(error) if error.kind() == io::ErrorKind::NotFound && named.is_none() => {
            Ok(Layer::default())
        }
        // Naming the null device is the usual way to ask for no file.
        Err(_) if path == Path::new("/dev/null") => Ok(Layer::default()),
        Err(error) => Err(ProbeError::unreadable(&path, &error)),
    }
}
