//! The node's hardware, kept in a file between launches, since hwloc takes longer than all the rest.
//!
//! The file's first line is its version and a hash of all that the hardware was found from. Any other
//! first line, owner or mode, and any file that does not parse, means asking hwloc again.

use crate::probe::{Hardware, files};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirEntryExt, MetadataExt, OpenOptionsExt};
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

/// Returns what was kept of the machine that `xml` describes, or of this one, or else keeps what `find` gives.
pub(crate) fn hardware<E>(
    xml: Option<&str>,
    find: impl FnOnce() -> Result<Hardware, E>,
) -> Result<Hardware, E> {
    let Some((path, heading)) = path_and_heading(xml) else {
        return find();
    };
    if let Some(hardware) = load(&path, &heading) {
        return Ok(hardware);
    }
    let hardware = find()?.without_link_speeds();
    let _ = store(&path, &heading, &hardware);
    Ok(hardware)
}

fn path_and_heading(xml: Option<&str>) -> Option<(PathBuf, String)> {
    let mut hasher = DefaultHasher::new();
    // Another build may read the same machine differently.
    let code = own_file()?;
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
        let states = STATE_FILES.map(|file| fs::read(file).ok());
        states.hash(&mut hasher);
        let entries = DEVICE_FOLDERS.iter().flat_map(fs::read_dir).flatten();
        for entry in entries.flatten() {
            (entry.file_name(), entry.ino()).hash(&mut hasher);
        }
    }
    let user = rustix::process::geteuid();
    let folder = if user.is_root() { "/run" } else { "/dev/shm" };
    let name = code.file_stem()?.to_string_lossy();
    let path = format!("{folder}/{name}-{}.hardware", user.as_raw());
    Some((path.into(), format!("{VERSION} {:x}\n", hasher.finish())))
}

/// The program or the library that holds this code.
fn own_file() -> Option<PathBuf> {
    // SAFETY: zeros are a valid `Dl_info`, and a name in it lasts as long as this code is loaded.
    unsafe {
        let [mut ours, mut program]: [libc::Dl_info; 2] = std::mem::zeroed();
        libc::dladdr(own_file as *const _, &mut ours);
        libc::dladdr(libc::getauxval(libc::AT_ENTRY) as *const _, &mut program);
        if ours.dli_fbase == program.dli_fbase || ours.dli_fname.is_null() {
            return std::env::current_exe().ok();
        }
        let name = std::ffi::CStr::from_ptr(ours.dli_fname);
        Some(std::ffi::OsStr::from_bytes(name.to_bytes()).into())
    }
}

fn load(path: &Path, heading: &str) -> Option<Hardware> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = File::options().read(true).custom_flags(flags).open(path);
    let file = file.ok()?;
    let about = file.metadata().ok()?;
    let is_ours = about.uid() == rustix::process::geteuid().as_raw() && about.mode() & 0o022 == 0;
    let bytes = (is_ours && about.is_file()).then(|| files::read_bytes(file, MAX_BYTES))?;
    serde_json::from_slice(bytes.ok()?.strip_prefix(heading.as_bytes())?).ok()
}

fn store(path: &Path, heading: &str, hardware: &Hardware) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(&[heading.as_bytes(), &serde_json::to_vec(hardware)?].concat())?;
    file.persist(path)?;
    Ok(())
}
