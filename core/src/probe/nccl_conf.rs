//! The first release's view of NCCL's files, as an adapter over `library_files`.
#![allow(missing_docs)]

use super::library_files::read_file;
use crate::library::{NCCL_FILES, NCCL_TOPO_FILE};
use crate::snapshot::Snapshot;
use std::path::{Path, PathBuf};

#[derive(Debug, Default)]
pub struct NcclConf {
    pub hca_set_in: Option<PathBuf>,
    pub topo_file: Option<PathBuf>,
}

impl NcclConf {
    pub fn read(user_file: Option<&Path>) -> Self {
        let mut snapshot = Snapshot::default();
        for path in [Path::new("/etc/nccl.conf")].into_iter().chain(user_file) {
            // That release had no way to say that a read failed.
            let _ = read_file(&NCCL_FILES, path, &mut snapshot);
        }
        let (list, layout) = (
            snapshot.configured("NCCL_IB_HCA"),
            snapshot.configured(NCCL_TOPO_FILE),
        );
        Self {
            hca_set_in: list.map(|list| list.file.as_str().into()),
            topo_file: layout.and_then(|layout| Some(layout.value.as_ref()?.into())),
        }
    }
}
