//! Compiles the shim and generates Rust's view of `include/nearnic.h`. Only PMIx's public headers are needed, and
//! libpmix is never linked.

use std::error::Error;
use std::path::{Path, PathBuf};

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

    let version = ["MAJOR", "MINOR", "PATCH"]
        .map(|part| std::env::var(format!("CARGO_PKG_VERSION_{part}")).unwrap_or_default());
    let mut shim = cc::Build::new();
    shim.files(["pmix-shim/component.c", "pmix-shim/library.c"])
        .include("include")
        .std("gnu11");
    shim.define("NEARNIC_VERSION", version.join(",").as_str())
        .flags(&include_flags);
    // Nothing in Rust refers to the shim's constructor, so the linker must be told to keep it.
    shim.link_lib_modifier("+whole-archive")
        .compile("nearnic_shim");

    bindgen::builder()
        .header("include/nearnic.h")
        .clang_args(&include_flags)
        .allowlist_item("nearnic_.*_t|NEARNIC_.*|pmix_data_array_t|pmix_envar_t")
        .allowlist_var("PMIX_(SUCCESS|ERR_(NOT_AVAILABLE|UNPACK_FAILURE)|RANK_WILDCARD|GLOBAL)")
        .allowlist_var("PMIX_(UNDEF|BOOL|STRING|UINT(16|32)|(COMPRESSED_)?BYTE_OBJECT|DATA_ARRAY|ENVAR|REGEX)")
        .allowlist_var("PMIX_(SETUP_APP_(ENVARS|ALL)|ADD_ENVAR|PERSONALITY|(PROC|NODE)_MAP|LOCAL_PEERS|CPUSET|DEVICE_ID)")
        .allowlist_var("PMIX_(LOCAL_RANK|JOB_NUM_APPS|APPNUM|BINDTO|MAPBY|APP_ARGV)")
        .allowlist_var("PMIX_(OPTIONAL|COLLECT_DATA|JOB_SIZE|HWLOC_XML_V[12])")
        .generate_cstr(true)
        .generate_comments(false)
        .derive_default(true)
        .generate()?
        .write_to_file(out.join("sys.rs"))?;

    // Threads outlive dlclose and would run our thread-local destructors, and fork handlers stay registered.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    // With two copies loaded, each must fill in its own components and not the other's.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-Bsymbolic");
    println!("cargo::rerun-if-changed=include");
    println!("cargo::rerun-if-changed=pmix-shim");
    Ok(())
}
