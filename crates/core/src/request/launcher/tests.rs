//! Launchers' environments, as tables.

use super::*;
use crate::node::CpuSet;
use crate::request::Environment;
use crate::settings::{Layer, Layers};
use crate::text::joined;
use crate::vars::Vars;

const SRUN: &str = "SLURM_LOCALID=2 SLURM_NODEID=2 SLURM_STEP_TASKS_PER_NODE=4(x2),3 \
    SLURM_PROCID=10 SLURM_NTASKS=11";
const SCRIPT: &str = "SLURM_JOB_ID=7 SLURM_LOCALID=0 SLURM_PROCID=0 SLURM_TASKS_PER_NODE=8";
const FLUX: &str = "FLUX_TASK_LOCAL_ID=1 FLUX_TASK_RANK=5 FLUX_JOB_SIZE=8 FLUX_JOB_NNODES=2";

/// Words such as `NAME=value`, where SRUN, SCRIPT and FLUX stand for those above, and the last of a name counts.
pub(super) fn launcher(environment: &str) -> Launcher<impl Fn(&str) -> Option<String> + use<>> {
    let expand = |word| match word {
        "SRUN" => SRUN,
        "SCRIPT" => SCRIPT,
        "FLUX" => FLUX,
        word => word,
    };
    let words = environment.split(' ').flat_map(|w| expand(w).split(' '));
    let words: Vec<_> = words.map(String::from).collect();
    Launcher(move |name: &str| {
        let mut words = words.iter().rev();
        words.find_map(|word| Some(word.strip_prefix(name)?.strip_prefix('=')?.into()))
    })
}

#[test]
fn each_launcher_and_the_innermost_of_several() {
    #[rustfmt::skip]
    let cases = [
        ("", "Alone 0 of 1, rank ?"),
        ("SRUN", "Slurm 2 of 3, rank 10"),
        ("SCRIPT", "Alone 0 of 1, rank 0"),
        ("SCRIPT SLURM_STEP_ID=4294967290 SLURM_STEP_TASKS_PER_NODE=8", "Alone 0 of 1, rank 0"),
        ("SCRIPT SLURM_STEP_ID=0", "Slurm 0 of 8, rank 0"),
        ("SRUN PMIX_RANK=10 PMIX_NAMESPACE=slurm.pmix.1.0", "Slurm 2 of 3, rank 10"),
        ("SRUN PMIX_RANK=5 PMIX_NAMESPACE=prterun-n1-7@1", "Pmix 5 of ?, rank 5"),
        ("SRUN LOCAL_RANK=7 LOCAL_WORLD_SIZE=8 RANK=15", "Torchrun 7 of 8, rank 15"),
        ("SRUN LOCAL_RANK=2 LOCAL_WORLD_SIZE=3", "Slurm 2 of 3, rank 10"),
        ("SRUN LOCAL_RANK=2", "Slurm 2 of 3, rank 10"),
        ("SRUN OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=6 OMPI_COMM_WORLD_RANK=7", "OpenMpi 1 of 6, rank 7"),
        ("SRUN RRUN_RANK=10 RRUN_NRANKS=11", "Rrun 2 of 3, rank 10"),
        ("RRUN_RANK=5 RRUN_NRANKS=8 SLURM_STEP_NUM_NODES=2", "Rrun 1 of 4, rank 5"),
        ("RRUN_RANK=5 RRUN_NRANKS=8", "Rrun 5 of 8, rank 5"),
        ("SRUN MPI_LOCALRANKID=3 MPI_LOCALNRANKS=4 PMI_RANK=7", "Hydra 3 of 4, rank 7"),
        ("FLUX", "Flux 1 of 4, rank 5"),
        ("FLUX FLUX_JOB_SIZE=7", "Flux 1 of ?, rank 5"),
        // Flux started by mpiexec, and the other way round.
        ("MPI_LOCALRANKID=0 MPI_LOCALNRANKS=1 FLUX PMI_RANK=5 PMI_SIZE=8", "Flux 1 of 4, rank 5"),
        ("MPI_LOCALRANKID=0 MPI_LOCALNRANKS=1 FLUX", "Flux 1 of 4, rank 5"),
        ("OMPI_COMM_WORLD_LOCAL_RANK=0 OMPI_COMM_WORLD_LOCAL_SIZE=1 FLUX", "Flux 1 of 4, rank 5"),
        ("FLUX MPI_LOCALRANKID=2 MPI_LOCALNRANKS=3 PMI_RANK=5 PMI_SIZE=6", "Hydra 2 of 3, rank 5"),
        ("FLUX OMPI_COMM_WORLD_LOCAL_RANK=2 OMPI_COMM_WORLD_LOCAL_SIZE=3 PMIX_NAMESPACE=77 PMIX_RANK=2", "OpenMpi 2 of 3, rank 2"),
        ("SCRIPT PALS_LOCAL_RANKID=3 PALS_LOCAL_SIZE=12 PALS_RANKID=15 PMIX_RANK=15", "Pals 3 of 12, rank 15"),
        ("PMI_LOCAL_RANK=1 PMI_LOCAL_SIZE=4 PMI_RANK=5", "Pals 1 of 4, rank 5"),
        ("SRUN PALS_LOCAL_RANKID=2 PALS_RANKID=10", "Slurm 2 of 3, rank 10"),
        // torchrun --virtual-local-rank, on nodes of equal and of unequal size.
        ("LOCAL_RANK=0 LOCAL_WORLD_SIZE=4 RANK=6 WORLD_SIZE=8 GROUP_WORLD_SIZE=2", "Torchrun 2 of 4, rank 6"),
        ("LOCAL_RANK=0 LOCAL_WORLD_SIZE=4 RANK=3 WORLD_SIZE=7 GROUP_WORLD_SIZE=2", "Torchrun 0 of 4, rank 3"),
        ("LOCAL_RANK=0 LOCAL_WORLD_SIZE=4 RANK=4 TORCHELASTIC_ERROR_FILE=/t/attempt_0/1/error.json", "Torchrun 1 of 4, rank 4"),
    ];
    let shown = |number: Option<usize>| number.map_or("?".into(), |number| number.to_string());
    for (environment, expected) in cases {
        let launcher = launcher(environment);
        let found = launcher.launched().unwrap();
        let (count, rank) = (shown(found.count), shown(launcher.rank()));
        let found = format!(
            "{:?} {} of {count}, rank {rank}",
            found.by, found.local_rank
        );
        assert_eq!(found, expected, "{environment}");
    }
}

#[test]
fn nonsense_is_named() {
    for (environment, expected) in [
        ("SLURM_LOCALID=x", "SLURM_LOCALID=\"x\" is not a number"),
        (
            "LOCAL_RANK=4 LOCAL_WORLD_SIZE=4",
            "the launcher says local rank 4 of 4",
        ),
        (
            "LOCAL_RANK=0 LOCAL_WORLD_SIZE=70000",
            "70000 local ranks are more than 65535",
        ),
    ] {
        let error = launcher(environment).launched().unwrap_err();
        assert_eq!(error.to_string(), expected);
    }
}

/// The request of a task on `cpus` of 0-7, as `RANKS' CPUS; the job's; chosen or free; shared or own list`.
fn request(task: Task, cpus: &str, environment: &str) -> String {
    let launcher = launcher(environment);
    let words: Vec<_> = environment.split(' ').collect();
    let vars = Vars::from_entries(&words);
    let task = Task {
        cpus: cpus.parse().unwrap(),
        online: "0-7".parse().unwrap(),
        ..task
    };
    let layers = Layers {
        job: Layer::from_vars(&vars, true),
        ..Layers::default()
    };
    let request = task.request(launcher.launched().unwrap(), &vars, &layers);
    let shown = |cpus: &Option<CpuSet>| cpus.as_ref().map_or("all".into(), CpuSet::to_string);
    let ranks = joined(
        request.ranks.known().iter().map(|rank| shown(&rank.cpus)),
        " ",
    );
    let binding = ["free", "chosen"][usize::from(request.binding_is_chosen)];
    let list =
        ["own", "shared"][usize::from(matches!(request.environment, Environment::Shared(_)))];
    format!("{ranks}; {}; {binding}; {list}", shown(&request.job_cpus))
}

#[test]
fn a_task_of_srun_knows_its_siblings_masks_and_what_the_user_asked() {
    #[rustfmt::skip]
    let cases = [
        ("", "4-5", "SLURM_CPU_BIND=quiet,mask_cpu:0x0C,0x30", "2-3 4-5; 2-5; free; shared"),
        ("verbose", "4-5", "SLURM_CPU_BIND=verbose,mask_cpu:0x30", "4-5 4-5; 4-5; free; shared"),
        ("quiet,corescores", "4", "SLURM_CPU_BIND=quiet,mask_cpu:0x01,0x10", "0 4; 0,4; chosen; shared"),
        ("map_cpu:7*2", "7", "SLURM_CPU_BIND=quiet,map_cpu:7*2,0", "7 7; 7; chosen; shared"),
        ("none", "0-7", "SLURM_CPU_BIND=quiet,none", "all; all; chosen; shared"),
        ("none", "0-7", "SLURM_CPU_BIND=quiet,none NEARNIC_ASSIGN=all", "all; all; free; shared"),
        // Only a cgroup holds it, or something has bound it since.
        ("", "4-7", "", "4-7; 4-7; free; shared"),
        ("", "6", "SLURM_CPU_BIND=quiet,mask_cpu:0x0C,0x30", "6; all; chosen; shared"),
        ("", "0-7", "CUDA_VISIBLE_DEVICES=0,1 SLURM_GPUS_ON_NODE=2 SLURMD_TRES_BIND=gpu:none", "all; all; free; shared"),
        ("", "0-7", "CUDA_VISIBLE_DEVICES=0,1 SLURM_GPUS_ON_NODE=4", "all; all; free; own"),
        ("", "0-7", "CUDA_VISIBLE_DEVICES=0 SLURMD_TRES_BIND=gres/gpu:per_task:1", "all; all; free; own"),
    ];
    for (asked, cpus, more, expected) in cases {
        let step = Vars::from_entries(&[format!("SLURM_CPU_BIND={asked}")]);
        let task = Task {
            srun: Some(SrunChoices::read(&step)),
            ..Task::default()
        };
        let environment = format!("SLURM_LOCALID=1 SLURM_STEP_TASKS_PER_NODE=2 {more}");
        assert_eq!(
            request(task, cpus, &environment),
            expected,
            "{asked} {more}"
        );
    }
    let long = Vars::from_entries(&[format!("SLURM_CPU_BIND=mask_cpu:0x3{}", "0".repeat(300))]);
    assert_eq!(slurm::masks(&long, 1).unwrap()[0].to_string(), "1200-1201");
}

#[test]
fn what_a_rank_shares_with_its_launcher_is_the_jobs() {
    let hydra = "MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2";
    let ompi = "OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=2";
    #[rustfmt::skip]
    let cases = [
        (hydra, "2-7", "CUDA_VISIBLE_DEVICES=2,3", "2-7 2-7; 2-7; free; shared"),
        (hydra, "4-5", "CUDA_VISIBLE_DEVICES=3", "4-5; 2-7; chosen; own"),
        (hydra, "2-7", "HYDRA_USER_PROVIDED_BINDING=1", "2-7; 2-7; chosen; shared"),
        (ompi, "3", "OMPI_MCA_orte_bound_at_launch=1", "3; 2-7; free; shared"),
        (ompi, "3", "OMPI_MCA_orte_bound_at_launch=1 OMPI_MCA_rmaps_base_mapping_policy=slot:PE=1", "3; 2-7; chosen; shared"),
        (ompi, "3", "OMPI_MCA_orte_bound_at_launch=1 OMPI_MCA_hwloc_base_slot_list=3-4", "3; 2-7; chosen; shared"),
        (ompi, "2-7", "PMIX_MCA_hwloc_default_cpu_list=3-4", "2-7; 2-7; chosen; shared"),
        (ompi, "3", "", "3; 2-7; chosen; shared"),
        (ompi, "3", "NEARNIC_PLACED=job;default", "3; 2-7; free; shared"),
    ];
    for (launcher, cpus, more, expected) in cases {
        let parent = Some(Parent {
            cpus: "2-7".parse().unwrap(),
            vars: Some(Vars::from_entries(&["CUDA_VISIBLE_DEVICES=2,3"])),
            has_cpu_list: false,
        });
        let task = Task {
            parent,
            ..Task::default()
        };
        assert_eq!(
            request(task, cpus, &format!("{launcher} {more}")),
            expected,
            "{more}"
        );
    }
}
