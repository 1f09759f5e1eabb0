//! Takes the version number from the site's own Slurm headers, since Slurm checks it at load.

use std::error::Error;
use std::path::PathBuf;

/// It has the version, and fails to compile if a header differs from what `src/slurm.rs` declares.
const CHECKS: &str = "../../packaging/spank.c";

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    let mut compiler = cc::Build::new();
    compiler.includes(std::env::var_os("SLURM_INCLUDE_DIR"));
    let lacking = |error| {
        format!(
            "Slurm's headers are needed (libslurm-dev, slurm-devel or SLURM_INCLUDE_DIR): {error}"
        )
    };
    compiler
        .clone()
        .file(CHECKS)
        .try_compile_intermediates()
        .map_err(lacking)?;

    let source = out.join("version.c");
    std::fs::write(&source, "#include <slurm/spank.h>\nSLURM_VERSION_NUMBER\n")?;
    let expanded = String::from_utf8(compiler.file(source).try_expand()?)?;
    let number = expanded.split_whitespace().last().unwrap_or_default();
    std::fs::write(out.join("slurm_version"), number)?;
    println!("cargo::rerun-if-changed={CHECKS}");
    // The PMIx component looks for this name, wherever the file is, and stands down.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libnearnic_spank.so");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rerun-if-env-changed=SLURM_INCLUDE_DIR");
    Ok(())
}
