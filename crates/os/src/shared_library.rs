//! Finding the file that the dynamic loader would take for a library, without loading it.

use crate::probe::files;
use elf::ElfStream;
use elf::abi::{DT_NEEDED, DT_RPATH, DT_RUNPATH};
use elf::endian::AnyEndian;
use memchr::memmem;
use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};

const LOADERS_CACHE: &str = "/etc/ld.so.cache";

/// What a program or a library tells the loader.
pub struct Needs {
    pub libraries: Vec<String>,
    /// Its RPATH or RUNPATH, which is empty if it has neither.
    search_path: String,
}

impl Needs {
    /// Returns `None` for a script, a static program, and whatever cannot be read.
    pub fn read(file: &Path) -> Option<Self> {
        let mut elf = open(file)?;
        let entries: Vec<_> = elf.dynamic().ok()??.into_iter().collect();
        let strings = *elf.section_header_by_name(".dynstr").ok()??;
        let strings = elf.section_data_as_strtab(&strings).ok()?;
        let origin = file.parent()?.to_str()?;
        let (mut libraries, mut search_path) = (Vec::new(), String::new());
        for entry in entries {
            let text = || strings.get(entry.d_val().try_into().ok()?).ok();
            match entry.d_tag {
                DT_NEEDED => libraries.push(text()?.into()),
                DT_RPATH | DT_RUNPATH => {
                    search_path = text()?
                        .replace("${ORIGIN}", origin)
                        .replace("$ORIGIN", origin);
                }
                _ => {}
            }
        }
        Some(Self {
            libraries,
            search_path,
        })
    }

    /// Returns each file that the loader might take for `library`, given this `LD_LIBRARY_PATH`.
    pub fn find(&self, library: &str, library_path: &OsStr) -> Vec<PathBuf> {
        let first_on = |search_path: &OsStr| {
            let mut files = std::env::split_paths(search_path).map(|folder| folder.join(library));
            files.find(|file| file.exists())
        };
        // Which of the two comes first depends on how the file was linked.
        let search_paths = [self.search_path.as_ref(), library_path];
        let files: Vec<_> = search_paths.into_iter().filter_map(first_on).collect();
        if files.is_empty() {
            in_loaders_cache(library)
        } else {
            files
        }
    }
}

/// The cache ends in the paths of all libraries, each between two NULs.
fn in_loaders_cache(library: &str) -> Vec<PathBuf> {
    let cache = std::fs::read(LOADERS_CACHE).unwrap_or_default();
    let ending = format!("/{library}\0");
    let path_up_to = |end: usize| {
        let folder = cache[..end].rsplit(|&byte| byte == 0).next()?;
        Some(Path::new(std::str::from_utf8(folder).ok()?).join(library))
    };
    memmem::find_iter(&cache, &ending)
        .filter_map(path_up_to)
        .collect()
}

/// Tells whether `text` is among the constant strings of a library.
pub fn has_string(library: &Path, text: &str) -> bool {
    let search = || {
        let mut elf = open(library)?;
        let constants = *elf.section_header_by_name(".rodata").ok()??;
        let (bytes, _) = elf.section_data(&constants).ok()?;
        memmem::find(bytes, format!("{text}\0").as_bytes())
    };
    search().is_some()
}

fn open(file: &Path) -> Option<ElfStream<AnyEndian, File>> {
    ElfStream::open_stream(files::open(file).ok()?).ok()
}
