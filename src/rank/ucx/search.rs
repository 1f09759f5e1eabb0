//! Finding the UCX that Open MPI is about to load, without loading it.
#![forbid(unsafe_code)]

use super::LIBRARY;
use elf::ElfStream;
use elf::abi::{DT_RPATH, DT_RUNPATH};
use elf::endian::AnyEndian;
use memchr::memmem;
use std::fs::File;
use std::path::{Path, PathBuf};

/// Open MPI's plugin for UCX, from the folder of `libmpi.so`: as Open MPI installs it, and as Debian does.
const PLUGINS: [&str; 2] = [
    "openmpi/mca_pml_ucx.so",
    "openmpi/lib/openmpi3/mca_pml_ucx.so",
];
const LOADERS_CACHE: &str = "/etc/ld.so.cache";

/// Returns each file that the loader might take for that plugin.
pub fn for_open_mpi(libmpi: &Path) -> Vec<PathBuf> {
    let mut plugins = PLUGINS.iter().map(|plugin| libmpi.with_file_name(plugin));
    let plugin = plugins.find(|plugin| plugin.exists());
    let Some(built_in_path) = plugin.as_deref().and_then(built_in_search_path) else {
        return Vec::new();
    };
    // Which of the two comes first depends on how the plugin was linked.
    let search_paths = [
        built_in_path.into(),
        std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default(),
    ];
    let first_on = |search_path| {
        let mut files = std::env::split_paths(search_path).map(|folder| folder.join(LIBRARY));
        files.find(|file| file.exists())
    };
    let files: Vec<_> = search_paths.iter().filter_map(first_on).collect();
    if files.is_empty() {
        in_loaders_cache()
    } else {
        files
    }
}

/// A library's RPATH or RUNPATH, which is empty if it has neither.
fn built_in_search_path(library: &Path) -> Option<String> {
    let mut elf = open(library)?;
    let mut entries = elf.dynamic().ok()??.into_iter();
    let Some(entry) = entries.find(|entry| [DT_RPATH, DT_RUNPATH].contains(&entry.d_tag)) else {
        return Some(String::new());
    };
    let strings = *elf.section_header_by_name(".dynstr").ok()??;
    let strings = elf.section_data_as_strtab(&strings).ok()?;
    let path = strings.get(entry.d_val().try_into().ok()?).ok()?;
    let origin = library.parent()?.to_str()?;
    Some(path.replace("${ORIGIN}", origin).replace("$ORIGIN", origin))
}

/// The cache ends in the paths of all libraries, each between two NULs.
fn in_loaders_cache() -> Vec<PathBuf> {
    let cache = std::fs::read(LOADERS_CACHE).unwrap_or_default();
    let ending = format!("/{LIBRARY}\0");
    let path_up_to = |end: usize| {
        let folder = cache[..end].rsplit(|&byte| byte == 0).next()?;
        Some(Path::new(std::str::from_utf8(folder).ok()?).join(LIBRARY))
    };
    memmem::find_iter(&cache, &ending)
        .filter_map(path_up_to)
        .collect()
}

/// Tells whether the name of an option is among the strings of this file of UCX's.
pub fn has_option(ucx: &Path, name: &str) -> bool {
    let search = || {
        let mut elf = open(ucx)?;
        let constants = *elf.section_header_by_name(".rodata").ok()??;
        let (bytes, _) = elf.section_data(&constants).ok()?;
        memmem::find(bytes, format!("{name}\0").as_bytes())
    };
    search().is_some()
}

fn open(library: &Path) -> Option<ElfStream<AnyEndian, File>> {
    ElfStream::open_stream(File::open(library).ok()?).ok()
}
