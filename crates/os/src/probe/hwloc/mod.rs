//! Having hwloc discover this machine, or replay a file. [`hardware`] then reads the result, or a host's topology.

mod walk;

pub use walk::hardware;

use super::{Hardware, cpus};
use hwlocality::Topology;
use hwlocality::topology::builder::{BuildFlags, TopologyBuilder, TypeFilter};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
use nearnic_core::node::MAX_CPUS;
use nearnic_core::snapshot::{NO_MEMORY, Snapshot};
use std::path::PathBuf;
use std::sync::OnceLock;
use walk::copy_of;

/// A larger hwloc file is refused.
pub const MAX_XML_BYTES: u64 = 64 << 20;

/// These start GPU drivers or hop between CPUs; PCI and sysfs tell us enough.
const UNWANTED_BACKENDS: [&str; 7] = ["cuda", "nvml", "rsmi", "levelzero", "opencl", "gl", "x86"];

/// Returns the file that this process's environment asks PMIx, PRRTE, hwloc or nearnic to replay.
pub fn replay_requested() -> Option<PathBuf> {
    let names = [
        "NEARNIC_TOPOLOGY",
        "PMIX_MCA_pmix_hwloc_topo_file",
        "PRTE_MCA_hwloc_use_topo_file",
        "HWLOC_XMLFILE",
    ];
    names
        .into_iter()
        .find_map(|name| std::env::var_os(name).filter(|path| !path.is_empty()))
        .map(PathBuf::from)
}

/// Why hwloc gives no topology. A message about a file follows its name and a colon.
#[derive(Clone, Debug, PartialEq, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum TopologyError {
    #[error("hwloc 2.2 or later is needed: {0}")]
    NoLibrary(String),
    #[error("hwloc cannot read this machine")]
    Undiscovered,
    #[error("it is empty")]
    Empty,
    #[error("it is not an hwloc file (make one with `lstopo --whole-io FILE.xml`)")]
    Foreign,
    #[error("it is cut short")]
    Cut,
    #[error("it is version 3 XML; export version 2 with `lstopo --export-xml-flags v2 FILE.xml`")]
    Newer,
    #[error("hwloc cannot load it")]
    Refused,
}

/// Loads hwloc, unless this process has it. The component and the SPANK plugin are linked to it, but the command is not.
pub fn library() -> Result<&'static Library, TopologyError> {
    static LIBRARY: OnceLock<Result<Library, TopologyError>> = OnceLock::new();
    let missing = |error: libloading::Error| TopologyError::NoLibrary(error.to_string());
    let library = LIBRARY.get_or_init(|| load().map_err(missing));
    library.as_ref().map_err(Clone::clone)
}

fn load() -> Result<Library, libloading::Error> {
    // SAFETY: it runs the initialisers that linking the library would run, and the symbol is not used.
    unsafe {
        // hwloc's own plugins refuse to start unless its symbols are global.
        let library = Library::open(Some("libhwloc.so.15"), RTLD_LAZY | RTLD_GLOBAL)?;
        // The newest function that nearnic calls.
        library.get::<*const ()>(b"hwloc_topology_set_components")?;
        Ok(library)
    }
}

/// Loads hwloc's plugins, and keeps them loaded by holding a topology that is never dropped.
///
/// hwloc unloads its plugins, and libxml2 with them, when its last topology goes. A thread that has read XML
/// calls into libxml2 as it ends, and would crash if that were unloaded at the same moment.
fn load_plugins() -> Result<(), TopologyError> {
    static KEPT: OnceLock<TopologyBuilder> = OnceLock::new();
    library()?;
    KEPT.get_or_init(Topology::builder);
    Ok(())
}

pub fn discover_hardware() -> Result<Hardware, TopologyError> {
    load_plugins()?;
    let mut builder = Topology::builder();
    for backend in UNWANTED_BACKENDS {
        // A backend that this hwloc lacks is an error, which consumes the builder.
        if Topology::builder().without_component(backend).is_ok() {
            builder = builder
                .without_component(backend)
                .map_err(|_| TopologyError::Undiscovered)?;
        }
    }
    let topology = build(builder).ok_or(TopologyError::Undiscovered)?;
    // hwloc's allowed sets would be this process's, and a daemon may be held to the reserved cores.
    let hardware = hardware(topology.root_object());
    let reads_a_file = std::env::var_os("HWLOC_XMLFILE").is_some_and(|path| !path.is_empty());
    Ok(hardware.replayed(reads_a_file))
}

/// Replays the text of an hwloc XML file. hwloc crashes on some inconsistent files, so a caller
/// that must survive one does this in a child process.
pub fn replay_hardware(xml: &str) -> Result<Hardware, TopologyError> {
    if xml.trim().is_empty() {
        return Err(TopologyError::Empty);
    }
    let start = xml.find("<topology").ok_or(TopologyError::Foreign)?;
    let length = xml[start..].rfind("</topology>");
    let body = &xml[start..start + length.ok_or(TopologyError::Cut)?];
    let tag = body.split('>').next().unwrap_or_default();
    if tag.contains("version=\"3") || tag.contains("version='3") {
        return Err(TopologyError::Newer);
    }
    load_plugins()?;
    // hwloc's own parser wants these exact first lines, and Unix line ends.
    let header =
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n";
    let xml = format!("{header}{}</topology>\n", body.replace('\r', "\n"));
    let topology = Topology::builder().from_xml(&xml).ok().and_then(build);
    let topology = topology.ok_or(TopologyError::Refused)?;
    let mut hardware = hardware(topology.root_object());
    keep_allowed(&mut hardware.recorded, &topology);
    hardware.recorded.set_slow_cpus(cpus::slow_in_xml(&xml));
    Ok(hardware.replayed(true))
}

fn build(builder: TopologyBuilder) -> Option<Topology> {
    let builder = builder.with_flags(BuildFlags::INCLUDE_DISALLOWED).ok()?;
    let builder = builder.with_io_type_filter(TypeFilter::KeepImportant);
    builder.ok()?.build().ok()
}

/// Leaves out the CPUs and the memory that the system keeps for itself.
fn keep_allowed(snapshot: &mut Snapshot, topology: &Topology) {
    snapshot.node.allowed_cpus = copy_of(&topology.allowed_cpuset());
    let allowed = topology.allowed_nodeset();
    for region in &snapshot.node.numa_nodes {
        if region.number < MAX_CPUS && !allowed.is_set(region.number) {
            (snapshot.memory_kinds).insert(region.number, NO_MEMORY.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    fn loaded_plugins() -> BTreeSet<String> {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let files = maps.lines().filter_map(|line| line.rsplit('/').next());
        let plugins = files.filter(|name| name.starts_with("hwloc_"));
        plugins.map(String::from).collect()
    }

    #[test]
    fn plugins_outlive_a_topology() {
        replay_hardware(include_str!("../../../../../samples/mini-2cpu.xml")).unwrap();
        let afterwards = loaded_plugins();
        let _loads_them = Topology::builder();
        assert_eq!(afterwards, loaded_plugins());
    }
}
