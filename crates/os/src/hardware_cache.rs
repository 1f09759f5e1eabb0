//! The node's hardware, cached in a file between launches, since hwloc takes longer than all the rest.
//!
//! The file's first line is its version and a hash of all that the hardware was found from. Any other
//! first line, owner or mode, and any file that does not parse, means asking hwloc again.
//!
//! hwloc passes over a file that it cannot read, and so can silently miss a GPU or misplace a card.
//! Such a reading must not reach later jobs. So the first reading of a live machine is stored only as
//! a candidate, and is used once a second reading has found the same. Neither counts while one of
//! hwloc's inputs cannot be read.

use crate::probe::{Hardware, files};
use std::ffi::OsStr;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

const VERSION: u32 = 1;
const MAX_BYTES: u64 = 16 << 20;
/// These change with a reboot, and when CPUs or memory come and go.
const STATE_FILES: [&str; 3] = [
    "/proc/sys/kernel/random/boot_id",
    "/sys/devices/system/cpu/online",
    "/sys/devices/system/node/online",
];
/// A device that is added, renamed or bound again has a new name or inode in one of these.
const DEVICE_FOLDERS: [&str; 4] = [
    "/sys/bus/pci/devices",
    "/sys/class/infiniband",
    "/sys/class/net",
    "/sys/class/drm",
];
/// A container may mount something over a part of these, and still share the host's cache.
const HARDWARE_TREES: [&str; 4] = ["/sys/bus", "/sys/class", "/sys/devices", "/proc/cpuinfo"];
/// What hwloc builds the topology from: a folder, and the files in each of its entries.
const HWLOC_INPUTS: [(&str, &[&str]); 4] = [
    (
        "/sys/bus/pci/devices",
        &["class", "vendor", "device", "config", "local_cpus"],
    ),
    ("/sys/class/infiniband", &["node_guid"]),
    (
        "/sys/devices/system/cpu",
        &["topology/thread_siblings", "topology/core_siblings"],
    ),
    ("/sys/devices/system/node", &["cpumap", "meminfo"]),
];

/// Returns the cached hardware of the machine that `xml` describes, or of this one. If there is
/// none, it returns what `find` gives, and caches that.
pub(crate) fn load_or_find<E>(
    xml: Option<&str>,
    find: impl FnOnce() -> Result<Hardware, E>,
) -> Result<Hardware, E> {
    let Some(cache) = Cache::locate(xml) else {
        return find();
    };
    let json = cache.read(Stage::Confirmed);
    if let Some(hardware) = json.and_then(|json| serde_json::from_slice(&json).ok()) {
        return Ok(hardware);
    }
    let hardware = find()?.without_link_speeds();
    // A cache that cannot be written only costs time.
    let _ = match xml {
        Some(_) => cache.store_replayed(&hardware),
        None => cache.store_discovered(&hardware),
    };
    Ok(hardware)
}

#[derive(Clone, Copy)]
enum Stage {
    /// One reading has found this, and no launch uses it.
    Candidate,
    Confirmed,
}

struct Cache {
    path: PathBuf,
    /// The hash of all that the hardware depends on.
    key: u64,
}

impl Cache {
    /// Returns `None` where it cannot be told what the hardware depends on.
    fn locate(xml: Option<&str>) -> Option<Self> {
        let mut hasher = DefaultHasher::new();
        // Another build may read the same machine differently.
        let code = own_binary()?;
        let built = code.metadata().ok()?;
        (built.len(), built.mtime(), built.mtime_nsec(), xml).hash(&mut hasher);
        for (name, value) in std::env::vars_os() {
            if name == "HWLOC_FSROOT" {
                return None;
            } else if name.as_bytes().starts_with(b"HWLOC_") {
                (name, value).hash(&mut hasher);
            }
        }
        if xml.is_none() {
            hash_machine(&mut hasher).ok()?;
        }
        let user = rustix::process::geteuid();
        let folder = if user.is_root() { "/run" } else { "/dev/shm" };
        let name = code.file_stem()?.to_string_lossy();
        Some(Self {
            path: format!("{folder}/{name}-{}.hardware", user.as_raw()).into(),
            key: hasher.finish(),
        })
    }

    fn heading(&self, stage: Stage) -> String {
        match stage {
            Stage::Candidate => format!("{VERSION} {:x} candidate\n", self.key),
            Stage::Confirmed => format!("{VERSION} {:x}\n", self.key),
        }
    }

    /// Returns the file's JSON, if it is for this machine and at this stage.
    fn read(&self, stage: Stage) -> Option<Vec<u8>> {
        let bytes = files::read_trusted(&self.path, MAX_BYTES)?;
        Some(bytes.strip_prefix(self.heading(stage).as_bytes())?.to_vec())
    }

    fn store_replayed(&self, hardware: &Hardware) -> io::Result<()> {
        self.write(Stage::Confirmed, &serde_json::to_vec(hardware)?)
    }

    fn store_discovered(&self, hardware: &Hardware) -> io::Result<()> {
        // The ranks of a job read at the same time, and another may have finished first.
        if self
            .read(Stage::Confirmed)
            .is_some_and(|json| is_whole(&json))
        {
            return Ok(());
        }
        check_hwloc_inputs()?;
        let json = serde_json::to_vec(hardware)?;
        if self.read(Stage::Candidate).as_ref() == Some(&json) {
            self.write(Stage::Confirmed, &json)
        } else {
            self.write(Stage::Candidate, &json)
        }
    }

    fn write(&self, stage: Stage, json: &[u8]) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(self.path.parent().unwrap_or(&self.path))?;
        file.write_all(&[self.heading(stage).as_bytes(), json].concat())?;
        file.persist(&self.path)?;
        Ok(())
    }
}

fn is_whole(json: &[u8]) -> bool {
    serde_json::from_slice::<Hardware>(json).is_ok()
}

/// Hashes what changes when the machine does, or when a container shows it differently.
fn hash_machine(hasher: &mut DefaultHasher) -> io::Result<()> {
    for file in STATE_FILES {
        unless_absent(fs::read(file))?.hash(hasher);
    }
    for folder in DEVICE_FOLDERS {
        for entry in entries(folder)? {
            (entry.file_name(), entry.ino()).hash(hasher);
        }
    }
    let mounts = fs::read("/proc/self/mountinfo")?;
    for line in String::from_utf8_lossy(&mounts).lines() {
        // A line starts with two ids, the device, the mount's root within that, and the mount point.
        let fields: Vec<_> = line.split(' ').skip(2).take(3).collect();
        let mount_point = Path::new(fields.last().unwrap_or(&""));
        if HARDWARE_TREES
            .iter()
            .any(|tree| mount_point.starts_with(tree))
        {
            fields.hash(hasher);
        }
    }
    Ok(())
}

/// Fails if a file that hwloc needs is there and cannot be read.
fn check_hwloc_inputs() -> io::Result<()> {
    for (folder, names) in HWLOC_INPUTS {
        for entry in entries(folder)? {
            for name in names {
                let file = files::open(&entry.path().join(name));
                unless_absent(file.and_then(|mut file| file.read(&mut [0])))?;
            }
        }
    }
    Ok(())
}

fn entries(folder: &str) -> io::Result<Vec<fs::DirEntry>> {
    let listing = unless_absent(fs::read_dir(folder))?;
    listing.into_iter().flatten().collect()
}

/// A file that is absent is a fact about the machine. Being refused one is not, since a sandbox may
/// refuse what the next job can read.
fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

/// Returns the program or the library that holds this code.
fn own_binary() -> Option<PathBuf> {
    // SAFETY: zeros are a valid `Dl_info`, and a name in it lasts as long as this code is loaded.
    unsafe {
        let [mut ours, mut program]: [libc::Dl_info; 2] = std::mem::zeroed();
        libc::dladdr(own_binary as *const _, &mut ours);
        libc::dladdr(libc::getauxval(libc::AT_ENTRY) as *const _, &mut program);
        if ours.dli_fbase == program.dli_fbase || ours.dli_fname.is_null() {
            return std::env::current_exe().ok();
        }
        let name = std::ffi::CStr::from_ptr(ours.dli_fname);
        Some(OsStr::from_bytes(name.to_bytes()).into())
    }
}
