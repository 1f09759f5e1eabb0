//! A node as its daemon knows it, and how it stands when a job starts.

use crate::env::Vars;
use crate::node::Node;
use crate::node::nccl_layout::NcclLayout;
use crate::probe::nccl_conf::NcclConf;
use crate::probe::{self, Sysfs, files, process};
use crate::settings::{Given, Kind, Setting, Settings, TABLE};
use crate::text::quoted;
use std::path::{Path, PathBuf};

const NCCL_DEFAULT_LAYOUT: &str = "/var/run/nvidia-topologyd/virtualTopology.xml";
const MAX_LAYOUT_BYTES: u64 = 4 << 20;

/// How the process that places a rank is related to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vantage {
    /// It will start the rank, and holds its environment.
    Daemon,
    /// It is the rank, about to run the user's program.
    Task,
    /// It is the rank, but its environment is elsewhere: Slurm's PMIx hook.
    HiddenTask,
}

pub struct Machine {
    pub node: Node,
    /// The topology may have come from a file.
    replayed: bool,
    /// The site's settings.
    pub given: Given,
    own: Vars,
}

pub struct Survey {
    pub node: Node,
    /// Why NCCL's files may hold the user's own list of cards.
    pub nccl_conf: Option<String>,
}

impl Machine {
    /// Lays this process's own `NEARNIC_*` variables over `given`.
    pub fn new(node: Node, replayed: bool, mut given: Given) -> Self {
        let own = Vars::from_entries(&process::environment());
        given.set_from(&own, true);
        Self {
            node,
            replayed,
            given,
            own,
        }
    }

    /// Whether a variable bears on [`Self::given_for`] or [`Self::survey`].
    pub(crate) fn decides_survey(name: &str) -> bool {
        matches!(name, "HOME" | "NCCL_CONF_FILE" | "NCCL_TOPO_FILE")
            || Setting::of_variable(name).is_some()
    }

    /// The site's settings with the job's laid over them.
    pub fn given_for(&self, job: &Vars) -> Given {
        let mut given = self.given.clone();
        given.set_from(job, !process::is_root());
        given
    }

    /// A message for each path that the job gave and root will not take.
    pub(crate) fn ignored_paths(&self, job: &Vars, vantage: Vantage) -> Vec<String> {
        let paths = TABLE
            .iter()
            .filter(|setting| setting.kind == Kind::Path)
            .map(|setting| setting.variable);
        let ignored = paths
            .chain((vantage == Vantage::Daemon).then_some("NCCL_TOPO_FILE"))
            .filter(|name| self.is_foreign(name, job));
        ignored
            .map(|name| {
                format!(
                    "{name} is ignored, since a process running as root takes no path from a job"
                )
            })
            .collect()
    }

    fn is_foreign(&self, name: &str, job: &Vars) -> bool {
        job.get(name)
            .is_some_and(|path| !path.is_empty() && Some(path) != self.own.get(name))
            && process::is_root()
    }

    /// The node with its live state and its NCCL layout. An error says which file is unusable.
    pub fn survey(
        &self,
        settings: &Settings,
        job: &Vars,
        vantage: Vantage,
    ) -> Result<Survey, String> {
        // A task reads its own files with its own rights; a daemon's rights may be more than the job's.
        let foreign = |name| vantage == Vantage::Daemon && self.is_foreign(name, job);
        let path = |name| {
            job.get(name)
                .filter(|path| !path.is_empty() && !foreign(name))
                .map(PathBuf::from)
        };
        let user_file = path("NCCL_CONF_FILE").or_else(|| Some(path("HOME")?.join(".nccl.conf")));
        let conf = NcclConf::read(user_file.as_deref());
        let unread = foreign("NCCL_CONF_FILE") || (foreign("HOME") && user_file.is_none());
        let nccl_conf = conf
            .hca_set_in
            .map(|file| format!("set in {}", quoted(&file.to_string_lossy())));
        let nccl_conf = nccl_conf
            .or(unread.then(|| "root does not read the job's nccl.conf, which may set it".into()));

        let mut node = self.node.clone();
        probe::refresh(&mut node, &Sysfs::new(&settings.sysfs_root, self.replayed));
        let default = || Some(PathBuf::from(NCCL_DEFAULT_LAYOUT)).filter(|path| path.exists());
        let layout = settings
            .nccl_topo_file
            .clone()
            .or_else(|| path("NCCL_TOPO_FILE"))
            .or(conf.topo_file)
            .or_else(default);
        if let Some(path) = layout.filter(|_| !node.cards.is_empty()) {
            let unusable = |cause| {
                format!(
                    "the NCCL topology file {} is unusable: {cause}",
                    quoted(&path.to_string_lossy())
                )
            };
            read_layout(&path).map_err(unusable)?.apply(&mut node);
        }
        Ok(Survey { node, nccl_conf })
    }
}

fn read_layout(path: &Path) -> Result<NcclLayout, String> {
    NcclLayout::parse(&files::read_text(path, MAX_LAYOUT_BYTES).map_err(|error| error.to_string())?)
}
