//! Tells the command where hwloc is, if `ci/build` found it without pkg-config.

fn main() {
    if let Ok(folder) = std::env::var("HWLOC_RUN_PATH") {
        println!("cargo::rustc-link-arg-bins=-Wl,-rpath,{folder}");
    }
    println!("cargo::rerun-if-env-changed=HWLOC_RUN_PATH");
}
