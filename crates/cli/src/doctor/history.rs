//! The file in which `doctor` keeps its [`History`]. A reboot empties `/run`, as it does the counters.

use crate::doctor::checks::History;
use crate::site::SiteArgs;
use nearnic_core::settings::{Layer, Layers, Settings};
use nearnic_core::text::quoted;
use nearnic_core::vars::Vars;
use nearnic_os::probe::files;
use rustix::fs::{Mode, OFlags};
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

const MAX_BYTES: u64 = 16 << 20;
const WRITABLE_BY_OTHERS: u32 = 0o022;

pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}

/// It lies beside the sysfs tree whose counters it has. `settings` is `None` after a mistake in a file.
pub fn path(settings: Option<&Settings>, args: &SiteArgs, vars: &Vars) -> PathBuf {
    let without_files = Layers {
        job: Layer::from_own_vars(vars),
        flags: args.settings.0.clone(),
        ..Layers::default()
    };
    let settings = settings.cloned().or_else(|| without_files.resolve().ok());
    let sysfs = settings.unwrap_or_default().sysfs_root;
    sysfs.with_file_name("run").join("nearnic-health.json")
}

/// Empty unless the file is sound, and no one but this user and root could have written it.
pub fn load(path: &Path) -> History {
    read_trusted(path).map_or_else(History::default, |json| History::from_json(&json))
}

fn read_trusted(path: &Path) -> Option<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    let metadata = file.metadata().ok()?;
    let is_trusted = metadata.is_file()
        && [0, rustix::process::geteuid().as_raw()].contains(&metadata.uid())
        && metadata.mode() & WRITABLE_BY_OTHERS == 0;
    is_trusted.then(|| files::read_bytes(file, MAX_BYTES).ok())?
}

pub fn save(path: &Path, history: History) -> Result<(), String> {
    replace(path, &history.into_json())
        .map_err(|error| format!("cannot write {}: {error}", quoted(&path.to_string_lossy())))
}

/// `files::write_atomically` would keep the owner and mode of a file that is not to be trusted.
fn replace(path: &Path, json: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o644))
        .tempfile_in(folder)?;
    file.write_all(json.as_bytes())?;
    file.persist(path)?;
    Ok(())
}
