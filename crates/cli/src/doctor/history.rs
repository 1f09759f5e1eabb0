//! The files in which `doctor` keeps its [`History`]. A reboot empties their folders, as it does the counters.

use crate::doctor::checks::History;
use crate::site::SiteArgs;
use nearnic_core::settings::{Layer, Layers, Settings};
use nearnic_core::text::quoted;
use nearnic_core::vars::Vars;
use nearnic_os::probe::{files, hwloc};
use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

const MAX_BYTES: u64 = 16 << 20;

pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}

/// Where one machine's history is kept: beside the sysfs tree whose counters it has.
pub struct Store {
    usual: PathBuf,
    /// For as long as `/run` is full.
    spare: PathBuf,
}

impl Store {
    /// `settings` is `None` after a mistake in a file.
    pub fn locate(settings: Option<&Settings>, args: &SiteArgs, vars: &Vars) -> Self {
        let without_files = Layers {
            job: Layer::from_own_vars(vars),
            flags: args.settings.0.clone(),
            ..Layers::default()
        };
        let settings = settings.cloned().or_else(|| without_files.resolve().ok());
        let sysfs = settings.unwrap_or_default().sysfs_root;
        let root = sysfs.parent().unwrap_or(&sysfs);
        // Under the real root, any machine but this one gets a file of its own.
        let name = match replayed_machine(args, &sysfs) {
            Some(source) if root == Path::new("/") => {
                format!("nearnic-replay-{:016x}.json", checksum(&source))
            }
            _ => "nearnic-health.json".into(),
        };
        Self {
            usual: root.join("run").join(&name),
            spare: root.join("dev/shm").join(name),
        }
    }

    /// Empty unless a file is sound, and no one but this user and root could have written it.
    pub fn load(&self) -> History {
        let files = [&self.spare, &self.usual].map(|path| read_trusted(path));
        let newest = files.into_iter().flatten().max_by_key(|(time, _)| *time);
        newest.map_or_else(History::default, |(_, json)| History::from_json(&json))
    }

    /// Anyone may run `doctor`, but only a scheduler's check must be remembered, so only that uses the spare file.
    pub fn save(&self, history: &History, must_remember: bool) -> Result<(), String> {
        let json = history.to_json();
        let Err(error) = replace(&self.usual, &json) else {
            let _ = std::fs::remove_file(&self.spare);
            return Ok(());
        };
        if must_remember && replace(&self.spare, &json).is_ok() {
            return Ok(());
        }
        let path = quoted(&self.usual.to_string_lossy());
        Err(format!("cannot write {path}: {error}"))
    }
}

/// The file or tree that stands in for this node, if one does.
fn replayed_machine(args: &SiteArgs, sysfs: &Path) -> Option<PathBuf> {
    if args.sample {
        return Some("sample".into());
    }
    let topology = args.topology.clone().or_else(hwloc::replay_requested);
    topology.or_else(|| (sysfs != Path::new("/sys")).then(|| sysfs.into()))
}

/// FNV-1a, which unlike the standard library's hash is the same in every release.
fn checksum(path: &Path) -> u64 {
    let bytes = path.as_os_str().as_bytes().iter();
    bytes.fold(0xcbf2_9ce4_8422_2325, |sum, &byte| {
        (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

/// When the file was written, and what it holds.
fn read_trusted(path: &Path) -> Option<(SystemTime, Vec<u8>)> {
    let json = files::read_trusted(path, MAX_BYTES)?;
    Some((path.metadata().ok()?.modified().ok()?, json))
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
