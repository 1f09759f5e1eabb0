//! Drives the component's vtable from C, as a host would, with no PMIx server and no root.
//! `tests/c/run` runs the same program for longer, and under valgrind and the sanitizers.

use std::error::Error;
use std::path::Path;
use std::process::Command;

type Outcome<T> = Result<T, Box<dyn Error>>;

/// Returns the command's standard output. If it fails, the error has all that it printed.
fn run(command: &mut Command) -> Outcome<String> {
    let output = command.output()?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{command:?}: {}\n{stdout}{stderr}", output.status).into());
    }
    Ok(stdout.into_owned())
}

#[test]
fn a_host_written_in_c_drives_every_hook() -> Outcome<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    // Cargo builds the library into the folder of this test.
    let this_test = std::env::current_exe()?;
    let libraries = this_test.parent().ok_or("the test is in no folder")?;
    let scratch = tempfile::tempdir()?;
    let host = scratch.path().join("vtable");

    let includes = run(Command::new("pkg-config").args(["--cflags", "pmix", "hwloc"]))?;
    let hwloc = run(Command::new("pkg-config").args(["--libs", "hwloc"]))?;
    run(Command::new("cc")
        .current_dir(root)
        .args(["tests/c/vtable.c", "-Iinclude", "-pthread"])
        .args(includes.split_whitespace())
        .arg(format!("-L{}", libraries.display()))
        .arg("-lnearnic")
        .args(hwloc.split_whitespace())
        .arg("-o")
        .arg(&host))?;

    let mut search_path = libraries.as_os_str().to_owned();
    if let Some(inherited) = std::env::var_os("LD_LIBRARY_PATH") {
        search_path.push(":");
        search_path.push(inherited);
    }
    let printed = run(Command::new("timeout")
        .args(["-s", "KILL", "100"])
        .arg(&host)
        .arg(root.join("samples/mini-2cpu.xml"))
        .arg(root.join("tests/machines/no-fabric.xml"))
        .arg("100")
        // It writes an inventory file there.
        .current_dir(scratch.path())
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap_or_default())
        .env("LD_LIBRARY_PATH", search_path)
        .env("HOME", scratch.path())
        .env("NEARNIC_CONFIG", "/dev/null")
        .env("NEARNIC_READING_LIMIT", "60")
        // Freed blocks in a thread's cache would count as a leak.
        .env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0"))?;
    assert!(printed.contains("all checks passed"), "{printed}");
    Ok(())
}
