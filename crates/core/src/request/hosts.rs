//! What a launcher says of a job's other hosts.

use super::launcher::{Kind, Launched};
use crate::settings::first_and_last_host;
use crate::snapshot::JobSubnets;
use crate::vars::Vars;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobHosts {
    pub spans_nodes: bool,
    /// The names or addresses of a few of them, however large the job is. One may be this host's.
    pub sample: Vec<String>,
    pub subnets: JobSubnets,
}

impl JobHosts {
    /// Reads the variables of a rank.
    pub fn from_vars(vars: &Vars, launched: Launched) -> Self {
        let number = |name| vars.get(name)?.trim().parse::<usize>().ok();
        let exceeds_node = |size| {
            number(size)
                .zip(launched.count)
                .is_some_and(|(all, here)| all > here)
        };
        let (spans_nodes, host) = match launched.by {
            Kind::Slurm => return Self::of_slurm_step(vars),
            Kind::Torchrun => (exceeds_node("WORLD_SIZE"), vars.get("MASTER_ADDR")),
            Kind::OpenMpi => (exceeds_node("OMPI_COMM_WORLD_SIZE"), None),
            // That is this host's name as the user listed it.
            Kind::Hydra => (
                exceeds_node("PMI_SIZE"),
                vars.get("MPIR_CVAR_CH3_INTERFACE_HOSTNAME"),
            ),
            Kind::Pals => (exceeds_node("PMI_SIZE"), None),
            Kind::Rrun => (exceeds_node("RRUN_NRANKS"), None),
            Kind::Flux => (number("FLUX_JOB_NNODES") > Some(1), None),
            Kind::Pmix | Kind::Alone => (false, None),
        };
        let mut sample = first_and_last_host(vars.get("SLURM_JOB_NODELIST").unwrap_or_default());
        sample.extend(host.map(String::from));
        Self {
            spans_nodes,
            sample,
            ..Self::default()
        }
    }

    pub fn of_slurm_step(vars: &Vars) -> Self {
        let nodes = vars.get("SLURM_STEP_NUM_NODES").unwrap_or_default();
        Self {
            spans_nodes: nodes.parse::<usize>().is_ok_and(|nodes| nodes > 1),
            sample: first_and_last_host(vars.get("SLURM_STEP_NODELIST").unwrap_or_default()),
            ..Self::default()
        }
    }
}
