//! Generates the bindings from the site's own Slurm headers, whose version Slurm checks at load.

use std::error::Error;
use std::path::PathBuf;

fn main() -> Result<(), Box<dyn Error>> {
    bindgen::builder()
        .header_contents("slurm.h", "#include <slurm/spank.h>\n")
        .clang_args(std::env::var("SLURM_INCLUDE_DIR").map(|folder| format!("-I{folder}")))
        .allowlist_function("spank_(context|option_register|get_item|setenv|unsetenv)")
        .allowlist_var("SLURM_VERSION_NUMBER")
        .prepend_enum_name(false)
        .generate_comments(false)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()
        .map_err(|error| {
            format!("Slurm's headers are needed (libslurm-dev, slurm-devel or SLURM_INCLUDE_DIR): {error}")
        })?
        .write_to_file(PathBuf::from(std::env::var("OUT_DIR")?).join("sys.rs"))?;
    // The PMIx component looks for this name, wherever the file is, and stands down.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libnearnic_spank.so");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rerun-if-env-changed=SLURM_INCLUDE_DIR");
    Ok(())
}
