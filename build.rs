//! Compiles the shim. It needs none of PMIx's headers, and libpmix is never linked.

fn main() {
    let version = ["MAJOR", "MINOR", "PATCH"]
        .map(|part| std::env::var(format!("CARGO_PKG_VERSION_{part}")).unwrap_or_default());
    let mut shim = cc::Build::new();
    shim.files(["pmix-shim/component.c", "pmix-shim/library.c"])
        .includes(["include", "pmix-shim/abi"])
        .std("gnu11");
    shim.define("NEARNIC_VERSION", version.join(",").as_str());
    // Nothing in Rust refers to the shim's constructor, so the linker must be told to keep it.
    shim.link_lib_modifier("+whole-archive")
        .compile("nearnic_shim");

    // Threads outlive dlclose and would run our thread-local destructors, and fork handlers stay registered.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    // With two copies loaded, each must fill in its own components and not the other's.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-Bsymbolic");
    println!("cargo::rerun-if-changed=include");
    println!("cargo::rerun-if-changed=pmix-shim");
}
