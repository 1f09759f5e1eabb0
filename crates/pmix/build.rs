//! Generates Rust's view of `include/nearnic.h`. Only PMIx's public headers are needed, and libpmix is never linked.

use std::error::Error;
use std::path::{Path, PathBuf};

const HEADER: &str = "../../include/nearnic.h";

fn main() -> Result<(), Box<dyn Error>> {
    let pmix = pkg_config::Config::new()
        .cargo_metadata(false)
        .probe("pmix");
    let includes = pmix
        .map_err(|error| format!("PMIx's headers are needed (libpmix-dev, pmix-devel): {error}"))?
        .include_paths;
    // Naming the compiler's own folder would put it before a sysroot's.
    let includes: Vec<_> = includes
        .into_iter()
        .filter(|path| path != Path::new("/usr/include"))
        .collect();
    let include_flags: Vec<_> = includes
        .iter()
        .map(|path| format!("-I{}", path.display()))
        .collect();
    let out = PathBuf::from(std::env::var("OUT_DIR")?);

    bindgen::builder()
        .header(HEADER)
        .clang_args(&include_flags)
        .allowlist_item("nearnic_.*_t|NEARNIC_.*|pmix_data_array_t|pmix_envar_t")
        .allowlist_var("PMIX_(SUCCESS|ERR_(NOT_AVAILABLE|UNPACK_FAILURE)|RANK_WILDCARD|GLOBAL)")
        .allowlist_var("PMIX_(UNDEF|BOOL|STRING|UINT(16|32)|(COMPRESSED_)?BYTE_OBJECT|DATA_ARRAY|ENVAR|REGEX)")
        .allowlist_var("PMIX_(SETUP_APP_(ENVARS|ALL)|ADD_ENVAR|PERSONALITY|(PROC|NODE)_MAP|LOCAL_PEERS|CPUSET|DEVICE_ID)")
        .allowlist_var("PMIX_(LOCAL_RANK|JOB_NUM_APPS|APPNUM|BINDTO|MAPBY|APP_ARGV|HOSTNAME)")
        .allowlist_var("PMIX_(OPTIONAL|COLLECT_DATA|JOB_SIZE|LOCAL_SIZE|HWLOC_XML_V[12])")
        .generate_cstr(true)
        .generate_comments(false)
        .derive_default(true)
        .generate()?
        .write_to_file(out.join("sys.rs"))?;

    let search_path = std::env::join_paths(includes)?;
    println!("cargo::metadata=include={}", search_path.to_string_lossy());
    println!("cargo::rerun-if-changed={HEADER}");
    Ok(())
}
