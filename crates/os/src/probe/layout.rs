//! Finding the NCCL topology file, and moving the devices to where it says they are.
//!
//! The file is the first of: the `nccl_topo_file` setting, the job's `NCCL_TOPO_FILE`, the one that
//! NCCL's own files name, and NCCL's default if it exists.

use super::library_files::{JobPaths, NCCL_TOPO_FILE, is_written};
use super::{ProbeError, files};
use nearnic_core::node::nccl_layout::NcclLayout;
use nearnic_core::settings::Settings;
use nearnic_core::snapshot::{Layout, Snapshot};
use nearnic_core::text::quoted;
use std::path::{Path, PathBuf};

const NCCL_DEFAULT: &str = "/var/run/nvidia-topologyd/virtualTopology.xml";
const MAX_BYTES: u64 = 4 << 20;

/// Applies the file, unless it is the one that the snapshot already has.
pub(super) fn apply(
    snapshot: &mut Snapshot,
    settings: &Settings,
    job: Option<&JobPaths>,
) -> Result<(), ProbeError> {
    if job.is_some_and(|job| job.is_foreign(NCCL_TOPO_FILE)) {
        snapshot.ignored_paths = vec![NCCL_TOPO_FILE.into()];
    }
    if snapshot.node.cards.is_empty() {
        return Ok(());
    }
    // At full depth NCCL's files are read even where a launch would not, and the two must agree.
    let configured = match snapshot.configured(NCCL_TOPO_FILE) {
        Some(configured) if is_written(settings, "nccl") => configured.value.as_ref(),
        _ => None,
    };
    let configured = configured.filter(|path| !path.is_empty());
    let default = || Some(NCCL_DEFAULT).filter(|path| job.is_none() && Path::new(path).exists());
    let path = (settings.nccl_topo_file.clone())
        .or_else(|| job?.followed(NCCL_TOPO_FILE).map(PathBuf::from))
        .or_else(|| configured.map(PathBuf::from))
        .or_else(|| default().map(PathBuf::from));
    let applied = snapshot
        .layout
        .as_ref()
        .map(|layout| Path::new(&layout.file));
    let Some(path) = path.filter(|path| Some(path.as_path()) != applied) else {
        return Ok(());
    };

    let file = path.to_string_lossy().into_owned();
    let unusable = |cause| ProbeError::Layout {
        file: quoted(&file),
        cause,
    };
    let text = files::read_text(&path, MAX_BYTES).map_err(|error| unusable(error.to_string()))?;
    let layout = NcclLayout::parse(&text).map_err(unusable)?;
    let node = &mut snapshot.node;
    if let Some(earlier) = snapshot.layout.take() {
        for (location, before) in node.locations().zip(earlier.before) {
            *location = before;
        }
    }
    let before = node.locations().map(|location| location.clone()).collect();
    layout.apply(node);
    snapshot.layout = Some(Layout { file, before });
    Ok(())
}
