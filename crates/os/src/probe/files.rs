//! Reading and writing files without blocking, running out of memory or leaving half a file.

use nearnic_core::text::decoded;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::process::{Resource, geteuid, getrlimit};
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

/// Opens a file so that a pipe cannot block and a terminal cannot become ours.
pub(crate) fn open(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

/// Tells whether the kernel remembers that there is no such file. It asks no file system, so it cannot hang.
/// Before Linux 5.12 it is never known.
pub(super) fn is_known_to_be_absent(path: &Path) -> bool {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let found = rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::CACHED);
    found.err() == Some(Errno::NOENT)
}

/// Tells whether an error means that this user has nothing to read there. Any other error is a
/// failure, and says nothing of what the file holds.
pub(super) fn is_absence(error: &io::Error) -> bool {
    use ErrorKind::*;
    let has_no_value = matches!(
        Errno::from_io_error(error),
        Some(Errno::LOOP | Errno::NAMETOOLONG | Errno::NODEV | Errno::NXIO | Errno::NODATA)
            | Some(Errno::OPNOTSUPP)
    );
    has_no_value
        || matches!(
            error.kind(),
            NotFound | NotADirectory | IsADirectory | PermissionDenied | InvalidInput | WouldBlock
        )
}

fn not_regular() -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, "it is not a regular file")
}

/// Reads a regular file of at most `limit` bytes. A pipe or a device is refused, since it could
/// block for ever.
pub fn read_text(path: &Path, limit: u64) -> io::Result<String> {
    let file = open(path)?;
    if !file.metadata()?.is_file() {
        return Err(not_regular());
    }
    read_limited(file, limit)
}

/// Reads a state file of at most `limit` bytes, if no one but this user and root could have written it.
pub fn read_trusted(path: &Path, limit: u64) -> Option<Vec<u8>> {
    const WRITABLE_BY_OTHERS: u32 = 0o022;
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    let metadata = file.metadata().ok()?;
    let has_trusted_owner = [0, geteuid().as_raw()].contains(&metadata.uid());
    if !metadata.is_file() || !has_trusted_owner || metadata.mode() & WRITABLE_BY_OTHERS != 0 {
        return None;
    }
    read_bytes(file, limit).ok()
}

/// Reads the text of an open file or pipe of at most `limit` bytes.
pub fn read_limited(file: File, limit: u64) -> io::Result<String> {
    let bytes = read_bytes(file, limit)?;
    // Decoding can treble the size, and its own allocation would abort the host.
    let mut room = Vec::<u8>::new();
    room.try_reserve_exact(bytes.len().saturating_mul(3))?;
    drop(std::hint::black_box(room));
    Ok(decoded(&bytes))
}

/// Reads an open file or pipe of at most `limit` bytes. A lack of memory is an error.
pub fn read_bytes(file: File, limit: u64) -> io::Result<Vec<u8>> {
    let too_large = || io::Error::other(format!("it is larger than {} MiB", limit >> 20));
    let length = file.metadata()?.len();
    if length > limit {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    // A file in procfs has a length of 0, and with no room it would take many small reads.
    bytes.try_reserve_exact(length.max(4096) as usize + 1)?;
    file.take(limit.saturating_add(1)).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(too_large());
    }
    Ok(bytes)
}

/// Writes a file so that readers see the old one or the new one, never a part.
///
/// A file that exists keeps its mode and, where this process may give it, its owner. A device, a
/// pipe or a link is refused, since replacing one would destroy it.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let old = match path.symlink_metadata() {
        Ok(old) if old.is_file() => Some(old),
        Ok(old) if old.is_symlink() => {
            return Err(io::Error::other("it is a link; name the file itself"));
        }
        Ok(_) => return Err(not_regular()),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };
    // A write past this limit raises SIGXFSZ, which would kill the host.
    let limit = getrlimit(Resource::Fsize).current;
    if let Some(limit) = limit.filter(|&limit| limit < bytes.len() as u64) {
        let cause = format!(
            "it needs {} bytes, and ulimit -f allows {limit}",
            bytes.len()
        );
        return Err(io::Error::new(ErrorKind::FileTooLarge, cause));
    }
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    let mut file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o644))
        .tempfile_in(folder)?;
    if let Some(old) = old {
        let _ = std::os::unix::fs::fchown(file.as_file(), Some(old.uid()), Some(old.gid()));
        file.as_file().set_permissions(old.permissions())?;
    }
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
