//! Running shell lines that call the built command.

use std::path::Path;
use std::process::{Command, Stdio};
use tempfile::TempDir;

pub struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
}

pub const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// A fresh folder that is `$HOME`, `$TMP` and the working folder, with links to the checkout's files.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        for name in ["docs", "samples", "tests"] {
            let link = folder.path().join(name);
            std::os::unix::fs::symlink(Path::new(CHECKOUT).join(name), link).unwrap();
        }
        std::fs::write(folder.path().join(".site"), "").unwrap();
        Self(folder)
    }

    /// Runs a line with nothing of this user's or this machine's configuration.
    pub fn run(&self, line: &str) -> Ran {
        let bin = Path::new(env!("CARGO_BIN_EXE_nearnic")).parent().unwrap();
        let home = self.0.path();
        let output = Command::new("bash")
            .args(["-o", "pipefail", "-c", line])
            .current_dir(home)
            .stdin(Stdio::null())
            .env_clear()
            .env("PATH", format!("{}:/usr/bin:/bin", bin.display()))
            .envs([("HOME", home), ("TMP", home)])
            .env("MINI", "samples/mini-2cpu.xml")
            .env("NEARNIC_CONFIG", home.join(".site"))
            .env("PMIX_MCA_pnet_nearnic_sysfs_root", "/nonexistent")
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran {
            status: output.status.code().unwrap(),
            out: text(output.stdout),
            err: text(output.stderr),
        }
    }
}

pub fn shell(line: &str) -> Ran {
    Folder::new().run(line)
}

#[track_caller]
pub fn out(line: &str) -> String {
    let ran = shell(line);
    assert_eq!((ran.status, ran.err.as_str()), (0, ""), "{line}");
    ran.out
}

#[track_caller]
pub fn refused(line: &str, status: i32, cause: &str) {
    let ran = shell(line);
    assert_eq!(
        (ran.status, ran.out.as_str(), ran.err.lines().count()),
        (status, "", 1),
        "{line}: {}",
        ran.err
    );
    assert!(
        ran.err.starts_with("nearnic: ") && ran.err.contains(cause),
        "{line}: {}",
        ran.err
    );
}

pub fn json(line: &str) -> serde_json::Value {
    serde_json::from_str(&out(line)).unwrap()
}
