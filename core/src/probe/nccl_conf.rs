//! NCCL's configuration files. The environment beats them, so a value there counts as the user's.

use super::files::read_text;
use std::path::{Path, PathBuf};

const SYSTEM_FILE: &str = "/etc/nccl.conf";
const LIMIT: u64 = 1 << 20;

#[derive(Debug, Default)]
pub struct NcclConf {
    /// The file that sets `NCCL_IB_HCA`.
    pub hca_set_in: Option<PathBuf>,
    pub topo_file: Option<PathBuf>,
}

impl NcclConf {
    /// Reads the user's file, then the system's; as in NCCL, the first value of a name stands.
    pub fn read(user_file: Option<&Path>) -> Self {
        let mut conf = Self::default();
        for path in user_file.into_iter().chain([Path::new(SYSTEM_FILE)]) {
            let text = read_text(path, LIMIT).unwrap_or_default();
            for (name, value) in text.lines().filter_map(|line| line.split_once('=')) {
                match name.trim() {
                    "NCCL_IB_HCA" => _ = conf.hca_set_in.get_or_insert_with(|| path.into()),
                    "NCCL_TOPO_FILE" => {
                        conf.topo_file.get_or_insert_with(|| value.trim().into());
                    }
                    _ => {}
                }
            }
        }
        conf
    }
}
