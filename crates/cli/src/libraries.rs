//! Loading PMIx, MPI and CUDA at run time, so that the command works where they are absent, and finding the
//! launchers that they belong to.

use crate::Failure;
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
use nearnic_core::text::printable;
use nearnic_os::program;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

pub const PMIX: &[&str] = &["libpmix.so.2"];
/// The names that any MPI may give its launcher.
pub const LAUNCHERS: [&str; 3] = ["mpirun", "mpiexec", "prterun"];

/// Why a library, or one of its symbols, is not to be had.
#[derive(Debug, thiserror::Error)]
pub enum LibraryError {
    /// The loader's own words.
    #[error("{0}")]
    Unloadable(String),
    #[error("it has no {0}")]
    NoSymbol(String),
}

impl From<LibraryError> for Failure {
    fn from(error: LibraryError) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Never unloaded, so its symbols stay valid.
pub struct Loaded {
    library: ManuallyDrop<Library>,
    pub path: PathBuf,
}

fn folders(variable: &str) -> Vec<PathBuf> {
    let mut folders = program::folders_in(variable);
    folders.retain(|folder| folder.is_absolute());
    folders
}

/// Finds a program on PATH, or where its whole path says.
pub fn find_program(name: &str) -> Option<PathBuf> {
    program::find_in(folders("PATH"), name.as_ref())
}

/// Where the first launcher on PATH is installed.
pub fn launcher_prefix() -> Option<PathBuf> {
    let has_launcher = |bin: &PathBuf| LAUNCHERS.iter().any(|name| bin.join(name).exists());
    let bin = folders("PATH").into_iter().find(has_launcher)?;
    Some(bin.parent()?.into())
}

/// Loads `explicit`, or else one of `names`: from LD_LIBRARY_PATH, from beside the launcher on PATH, from the system.
pub fn load(explicit: Option<&Path>, names: &[&str]) -> Result<Loaded, LibraryError> {
    let search = folders("LD_LIBRARY_PATH")
        .into_iter()
        .chain(launcher_prefix().map(|prefix| prefix.join("lib")));
    let found = search
        .flat_map(|folder| names.iter().map(move |name| folder.join(name)))
        .filter(|path| path.exists());
    let candidates: Vec<_> = match explicit {
        Some(path) => vec![Path::new(".").join(path)],
        None => found.chain(names.iter().map(PathBuf::from)).collect(),
    };
    let mut errors = Vec::new();
    for path in candidates {
        // SAFETY: loading runs the library's initialisers, which the user's own jobs run too. Components that it
        // loads in turn need its symbols to be global.
        match unsafe { Library::open(Some(&path), RTLD_LAZY | RTLD_GLOBAL) } {
            Ok(library) => {
                return Ok(Loaded {
                    library: ManuallyDrop::new(library),
                    path,
                });
            }
            Err(error) => errors.push(printable(&error.to_string())),
        }
    }
    Err(LibraryError::Unloadable(
        errors.into_iter().next().unwrap_or_default(),
    ))
}

impl Loaded {
    /// # Safety
    /// `T` must be the symbol's type: a function pointer of the right signature, or a pointer to its data.
    pub unsafe fn symbol<T: Copy>(&self, name: &str) -> Result<T, LibraryError> {
        // SAFETY: the caller's promise, and the library is never unloaded.
        unsafe { self.library.get::<T>(name.as_bytes()) }
            .map(|symbol| *symbol)
            .map_err(|_| LibraryError::NoSymbol(name.into()))
    }
}
