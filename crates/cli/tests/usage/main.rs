//! The judgements of `watch`, on jobs that are written in a line. Most cases are healthy jobs that look like findings.
#![allow(clippy::unwrap_used)]

#[path = "../../../core/tests/all/model.rs"]
#[allow(dead_code)]
mod model;

use nearnic_cli::finding::{Finding, Severity};
use nearnic_cli::traffic::analysis::{PortTraffic, Traffic};
use nearnic_cli::watch::analysis::{
    self, Allotment, GpuUse, Host, Job, Load, QueuePairs, Rank, Time,
};
use nearnic_core::node::CpuSet;
use nearnic_core::rails::Rails;
use nearnic_core::request::launcher::Kind;
use nearnic_core::settings::Settings;
use nearnic_core::snapshot::Snapshot;
use nearnic_core::vars::Vars;
use nearnic_os::probe::hwloc;

const NODE: &str = "
    socket[ numa[ cores:4 host[ switch[ gpu ib:a ] ] host[ switch[ gpu ib:b ] ] host[ ib:store ] ] ]
    socket[ numa[ cores:4 host[ switch[ gpu ib:c ] ] host[ switch[ gpu ib:d ] ] ] ]";
const MIB: u64 = 1 << 20;

fn values<'a>(words: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    let words = words.split_whitespace();
    words.filter_map(move |word| word.strip_prefix(name)?.strip_prefix('='))
}

fn cpus(words: &str, name: &str, otherwise: &CpuSet) -> CpuSet {
    values(words, name)
        .next()
        .map_or(otherwise.clone(), |list| list.parse().unwrap())
}

fn pairs<'a>(words: &'a str, name: &'a str) -> impl Iterator<Item = (&'a str, u64)> {
    let pairs = values(words, name).map(|value| value.split_once('/').unwrap());
    pairs.map(|(first, number)| (first, number.parse().unwrap()))
}

/// `cpus=0-1 threads=2 waited=50 gpu=0 mig=1 memory=NODE/MIB connected=a open=b tcp=MIB`, and its variables.
/// Also `given=CPUS processes=2 throttled=50 paging=50 asleep=90 faults=900 packets=PORT/COUNT line=PROGRAM,ARGUMENT`.
fn rank(number: usize, words: &str, all: &CpuSet) -> Rank {
    let count = |name| {
        values(words, name)
            .next()
            .map(|it| it.parse::<u32>().unwrap())
    };
    let (threads, waited) = (
        f64::from(count("threads").unwrap_or(1)),
        f64::from(count("waited").unwrap_or(0)) / 100.0,
    );
    let port = |name: &str, connected| (format!("{name}:1"), QueuePairs { all: 1, connected });
    let open = values(words, "open").map(|name| port(name, 0));
    let gpus = values(words, "gpu").map(|gpu| GpuUse {
        gpu: gpu.parse().unwrap(),
        instance: count("mig"),
    });
    let share = |name| f64::from(count(name).unwrap_or(0)) / 100.0;
    let time = Time {
        running: 1.0 - waited - share("throttled") - share("paging") - share("asleep"),
        waiting: waited,
        throttled: share("throttled"),
        paging: share("paging"),
        asleep: share("asleep"),
    };
    Rank {
        number,
        arguments: values(words, "line")
            .flat_map(|line| line.split(','))
            .map(String::from)
            .collect(),
        given_cpus: cpus(words, "given", &cpus(words, "cpus", all)),
        time,
        busy_processes: f64::from(count("processes").unwrap_or(1)),
        quota: count("throttled").map(|_| 1.0),
        major_faults: f64::from(count("faults").unwrap_or(0)),
        vars: Vars::from_entries(&words.split_whitespace().collect::<Vec<_>>()),
        cpus: cpus(words, "cpus", all),
        loads: vec![Load {
            cpus: cpus(words, "cpus", all),
            busy_threads: threads,
            running: threads * (1.0 - waited),
            waiting: threads * waited,
            lost: waited,
        }],
        memory: pairs(words, "memory")
            .map(|(node, mib)| (node.parse().unwrap(), mib * MIB))
            .collect(),
        gpus: gpus.collect(),
        queue_pairs: open
            .chain(values(words, "connected").map(|name| port(name, 1)))
            .collect(),
        packets: pairs(words, "packets")
            .map(|(card, count)| (format!("{card}:1"), count))
            .collect(),
        tcp_bytes: [(
            [10, 0, 0, 1].into(),
            u64::from(count("tcp").unwrap_or(0)) * MIB,
        )]
        .into(),
    }
}

/// Ranks are separated by `|`. After `;` comes the node: `busy=CPUS cgroup=CPUS taken=GPU sent=PORT/MIB
/// symbol_errors=PORT/COUNT lost=PORT/COUNT shared=PORT down=PORT smt=1 nodes=1`. A CPU is idle unless it is `busy` or a rank's only one.
fn judged<T>(launcher: Kind, line: &str, judge: fn(&Host, &Job) -> T) -> T {
    let (ranks, words) = line.split_once(';').unwrap_or((line, ""));
    let down = values(words, "down").next().unwrap_or("none");
    let model = NODE.replace(&format!("ib:{down} "), &format!("ib:{down},down "));
    let mut snapshot = Snapshot::from(
        hwloc::replay_hardware(&model::xml(&model))
            .unwrap()
            .node()
            .clone(),
    );
    if values(words, "smt").next().is_some() {
        snapshot.node.cores =
            Vec::from_iter((0..4).map(|core| CpuSet::from_iter([2 * core, 2 * core + 1]))).into();
    }
    for card in &mut snapshot.node.cards {
        card.ports[0].rate_mbps = Some(100_000);
    }
    let (node, settings) = (&snapshot.node, Settings::default());
    let rails = Rails::find(&snapshot, &settings);
    let ranks = ranks.split('|').enumerate();
    let ranks: Vec<_> = ranks
        .map(|(number, words)| rank(number, words, &node.cpus))
        .collect();
    let busy = cpus(words, "busy", &CpuSet::default());
    let is_busy = |cpu| busy.contains(cpu) || ranks.iter().any(|rank| rank.cpus.iter().eq([cpu]));
    let has_work = |&gpu: &usize| {
        values(words, "taken").any(|it| it == gpu.to_string())
            || ranks
                .iter()
                .flat_map(|rank| &rank.gpus)
                .any(|it| it.gpu == gpu)
    };
    let idle_gpus: Vec<_> = (0..node.gpus.len()).filter(|gpu| !has_work(gpu)).collect();
    let port = |card: &str| {
        let own = |name| pairs(words, name).find(|it| it.0 == card).map(|it| it.1);
        PortTraffic {
            name: format!("{card}:1"),
            rail: card != "store",
            sent_bytes: Some(own("sent").unwrap_or(0) * MIB),
            received_bytes: Some(0),
            errors: [
                ("symbol_errors", "symbol_error"),
                ("lost", "packet_seq_err"),
            ]
            .into_iter()
            .filter_map(|(word, counter)| Some((counter.into(), own(word)?)))
            .collect(),
        }
    };
    let host = Host {
        snapshot: &snapshot,
        settings: &settings,
        rails: &rails,
        online: &node.cpus,
        seconds: 5.0,
        traffic: &Traffic {
            ports: node.cards.iter().map(|card| port(&card.name)).collect(),
            findings: Vec::new(),
        },
        idle_gpus: &idle_gpus,
        gpu_link_speeds: &Default::default(),
        shared_ports: &values(words, "shared")
            .map(|card| format!("{card}:1"))
            .collect(),
    };
    let job = Job {
        launcher,
        outer_launcher: ranks[0].vars.get("SLURM_STEP_ID").map(|_| Kind::Slurm),
        size: Some(16),
        spans_nodes: values(words, "nodes").next().is_none(),
        allotment: Allotment::new(cpus(words, "cgroup", &node.cpus), &ranks),
        idle_shares: node
            .cpus
            .iter()
            .map(|cpu| (cpu, if is_busy(cpu) { 0.0 } else { 1.0 }))
            .collect(),
        ranks,
    };
    judge(&host, &job)
}

fn findings(launcher: Kind, line: &str) -> Vec<Finding> {
    judged(launcher, line, analysis::judge)
}

/// Notes are in brackets.
#[track_caller]
fn answers(table: &[(&str, &str)]) {
    for (line, expected) in table {
        let said =
            findings(Kind::OpenMpi, line)
                .into_iter()
                .map(|finding| match finding.severity {
                    Severity::Problem => finding.message,
                    _ => format!("({})", finding.message),
                });
        assert_eq!(said.collect::<Vec<_>>().join("\n"), *expected, "{line}");
    }
}

#[test]
fn cores() {
    #[rustfmt::skip]
    answers(&[
        ("cpus=0 waited=50 | cpus=0 waited=50 | cpus=1", "ranks 0-1 share CPU 0 and waited 50% of the time, while CPUs 2-7 were idle"),
        ("cpus=0 threads=4 waited=75 | cpus=1 threads=4 waited=75", "8 busy threads of ranks 0-1 share CPUs 0-1 and waited 75% of the time, while CPUs 2-7 were idle"),
        ("cpus=0 waited=50 | cpus=0 waited=50; busy=0-7", "ranks 0-1 share CPU 0 and waited 50% of the time, while CPUs 1-7 are left unused"),
        ("cpus=0 waited=50", "rank 0 waited 50% of the time for CPU 0, which other processes used, while CPUs 1-7 were idle"),
        ("cpus=0 | cpus=1; smt=1", "ranks 0-1 share cores, each on one hardware thread of CPUs 0-1, while the job leaves 3 whole cores unused"),
        // OpenMP teams, a progress thread that takes turns, and a helper on the core's other thread.
        ("cpus=0-3 threads=4 | cpus=4-7 threads=4 waited=5", ""),
        ("cpus=0 threads=2 waited=10", ""),
        ("cpus=0-1 threads=2; smt=1", ""),
        ("cpus=0 | cpus=1; smt=1 cgroup=0-1", ""),
        // Part of a node, by a cgroup, by a scheduler's count, or by agreement.
        ("cpus=0 threads=2 waited=50; cgroup=0", "2 busy threads of rank 0 share CPU 0 and waited 50% of the time; no other CPU was free"),
        ("cpus=0 threads=2 waited=50 PBS_JOBID=7", "2 busy threads of rank 0 share CPU 0 and waited 50% of the time; no other CPU was free"),
        ("cpus=0 threads=2 waited=50; busy=0-7", "2 busy threads of rank 0 share CPU 0 and waited 50% of the time; no other CPU was free"),
        ("cpus=0 threads=2 waited=50 SLURM_JOB_ID=7 SLURM_JOB_CPUS_PER_NODE=4(x2),3", "2 busy threads of rank 0 share CPU 0 and waited 50% of the time, while 2 of the job's CPUs were idle"),
        ("cpus=0 waited=50; busy=0-7", "rank 0 waited 50% of the time for CPU 0, which other processes used"),
        ("threads=4 waited=50", "rank 0 waited 50% of the time for CPUs 0-7, though not all were busy"),
        ("cpus=0 threads=2 waited=50 LSB_JOBID=7 LSB_MCPU_HOSTS=2", "2 busy threads of rank 0 share CPU 0 and waited 50% of the time, while 1 of the job's CPUs was idle"),
        ("cpus=0 given=0-1 threads=2 waited=50; cgroup=0-1", "2 busy threads of rank 0 share CPU 0 and waited 50% of the time, while CPU 1 was idle; the program narrowed its own CPUs"),
        ("throttled=60", "a quota of 1.00 CPUs throttled rank 0 for 60% of the time"),
        ("throttled=10", ""),
        ("throttled=60 waited=30", "a quota of 1.00 CPUs throttled rank 0 for 60% of the time"),
        // CPUs that are the job's, by a cgroup or a scheduler, and those that are nobody's.
        ("cpus=0; cgroup=0-3", "(the job owns 4 cores here, and left 3 idle)"),
        ("cpus=0 SLURM_JOB_ID=7 SLURM_JOB_CPUS_PER_NODE=2", "(the job owns 2 cores here, and left 1 idle)"),
        ("cpus=0; cgroup=0-3 busy=0-3", ""),
        ("cpus=0", ""),
    ]);
}

#[test]
fn gpus_and_memory() {
    #[rustfmt::skip]
    answers(&[
        ("gpu=0 | gpu=0; taken=3", "ranks 0-1 share GPU 0, and none has work on GPUs 1-2"),
        ("gpu=0 SLURM_JOB_ID=7 SLURM_GPUS_ON_NODE=2 | gpu=0", "ranks 0-1 share GPU 0, and none has work on 1 more of the job's GPUs"),
        ("gpu=0 SLURM_JOB_ID=7 CUDA_VISIBLE_DEVICES=0 | gpu=0", ""),
        ("gpu=0 | gpu=0; taken=1 taken=2 taken=3", ""),
        ("gpu=0 mig=1 | gpu=0 mig=2", ""),
        ("gpu=0 gpu=1 | gpu=0", ""),
        ("gpu=2 cpus=0 | gpu=0 cpus=4", "rank 0 runs on CPU 0, but its GPU 2 is beside CPUs 4-7; likewise rank 1"),
        ("gpu=2 cpus=0; cgroup=0-3", "(rank 0 runs on CPU 0, but its GPU 2 is beside CPUs 4-7)"),
        ("gpu=2 cpus=3-4", ""),
        ("cpus=0 memory=0/100 memory=1/900", "rank 0 has 90% of its 1000.0 MiB on NUMA node 1, another socket than its CPU 0"),
        ("gpu=2 memory=0/100", "rank 0 has 100% of its 100.0 MiB on NUMA node 0, another socket than its GPU 2"),
        ("cpus=0 memory=0/450 memory=1/550", ""),
        ("cpus=0 memory=1/8", ""),
        ("memory=1/900", ""),
        ("faults=4000 paging=70", "rank 0 took 4000 major page faults a second, and waited about 70% of the time for the disk"),
        ("faults=900 paging=5", "(rank 0 took 900 major page faults a second, and waited about 5% of the time for the disk)"),
        ("faults=20", ""),
    ]);
}

#[test]
fn cards() {
    #[rustfmt::skip]
    answers(&[
        ("gpu=0 connected=a | gpu=1 connected=b; sent=a/90 sent=b/90", ""),
        ("gpu=0 connected=a open=b | gpu=1 connected=a open=b; sent=a/90", "a:1 carried 100% of the rails' 90.0 MiB for ranks 0-1, which could also use b:1"),
        ("gpu=0 connected=a | gpu=1 connected=a; sent=a/90 shared=a", "(a:1 carried 100% of the rails' 90.0 MiB for ranks 0-1, which could also use b:1; other processes use it too)"),
        ("gpu=0 connected=c; sent=c/90", "rank 0 uses c:1, which carried 90.0 MiB, and not a:1 beside its GPU 0"),
        ("cpus=4 connected=a; sent=a/90", "rank 0 uses a:1, which carried 90.0 MiB, and not c:1,d:1 beside its CPU 4"),
        // Only the leader sends; nothing is sent; a part of the node has one card.
        ("gpu=0 connected=a | gpu=1 open=a open=b; sent=a/90", ""),
        ("gpu=0 connected=c", ""),
        ("gpu=0 connected=a | gpu=0 connected=a; sent=a/90 taken=1 taken=2 taken=3", ""),
        ("gpu=0 connected=store; sent=store/90", "store:1 carried 90.0 MiB with queue pairs of rank 0, and is no rail: nearest to no GPU (storage or front end)"),
        ("gpu=0 open=a open=store; sent=store/900 sent=a/90", ""),
        ("tcp=90", "rank 0 exchanged 90.0 MiB with other hosts by TCP; the rails carried 0 B in all"),
        ("tcp=90 open=a; sent=a/95", "rank 0 exchanged 90.0 MiB with other hosts by TCP; the rails carried 95.0 MiB in all"),
        ("tcp=90 connected=a; sent=a/900", ""),
        ("tcp=90; nodes=1", ""),
        ("connected=a; symbol_errors=a/40", "a:1 counted symbol_error=40 in 5 s"),
        ("connected=a; symbol_errors=a/1", "(a:1 counted symbol_error=1 in 5 s)"),
        ("connected=a; sent=a/40 lost=a/320", "a:1 counted packet_seq_err=320 in 5 s: it lost a packet in every 32"),
        ("connected=a; sent=a/40000 lost=a/320", "(a:1 counted packet_seq_err=320 in 5 s)"),
        // Two ranks are connected on both cards, and nearnic placed them; one of them hardly runs; three on two cards.
        ("gpu=0 connected=a connected=b NEARNIC_PORTS=a:1 | gpu=1 connected=a connected=b; sent=a/90", "a:1 carried 100% of the rails' 90.0 MiB for ranks 0-1, which could also use b:1"),
        ("gpu=0 connected=a | gpu=1 connected=a asleep=95; sent=a/90", ""),
        ("cpus=0 connected=a connected=b | cpus=1 connected=a connected=b | cpus=2 connected=a connected=b; sent=a/200 sent=b/100", ""),
        // Both ranks spin, and their connections' packets show who sends.
        ("gpu=0 connected=a packets=a/9000 | gpu=1 connected=a packets=a/300; sent=a/90", ""),
        ("gpu=0 connected=a packets=a/9000 | gpu=1 connected=a packets=a/7000; sent=a/90", "a:1 carried 100% of the rails' 90.0 MiB for ranks 0-1, which could also use b:1"),
        ("gpu=0 connected=c packets=c/20; sent=c/900", ""),
        // On ConnectX no connection shows, and every card is open.
        ("gpu=0 open=a open=c; sent=c/30000", "rank 0 uses c:1, which carried 29.3 GiB, and not a:1 beside its GPU 0; it was busy 50% of the time"),
        ("gpu=0 open=a open=c; sent=c/90", "(rank 0 uses c:1, which carried 90.0 MiB, and not a:1 beside its GPU 0)"),
        ("gpu=0 open=a open=c; sent=c/30000 shared=c", "(rank 0 uses c:1, which carried 29.3 GiB, and not a:1 beside its GPU 0; it was busy 50% of the time; other processes use it too)"),
        ("gpu=0 open=a open=c | gpu=2 open=a open=c; sent=c/30000", "c:1 carried 100% of the rails' 29.3 GiB for ranks 0-1, which could also use a:1; it was busy 50% of the time"),
        ("gpu=0 open=a open=c | gpu=2 open=a open=c; sent=a/30000 sent=c/30000", ""),
        // Bytes outrank a variable, and a job on one node needs no rail.
        ("UCX_TLS=tcp; sent=a/900", "(UCX_TLS=\"tcp\" takes UCX off the fabric, in rank 0; the bytes went by the rails all the same)"),
        ("UCX_TLS=tcp; nodes=1", "(UCX_TLS=\"tcp\" takes UCX off the fabric, in rank 0; this job stays on one node)"),
        ("UCX_NET_DEVICES=a:1,b:1,c:1,d:1", ""),
        ("connected=a; down=d", "d:1 is down, so its ranks share another rail"),
        ("gpu=0; down=d nodes=1", ""),
        ("NCCL_NET=Socket | NCCL_NET=Socket | gpu=1", "NCCL_NET=\"Socket\" takes NCCL off the fabric, in ranks 0-1"),
    ]);
}

#[test]
fn the_worst_comes_first() {
    let findings = findings(
        Kind::OpenMpi,
        "cpus=0 faults=900 memory=1/900 | cpus=1 waited=50",
    );
    let checks: Vec<_> = findings
        .iter()
        .map(|finding| (finding.check, finding.is_problem()))
        .collect();
    assert_eq!(
        checks,
        [("cores", true), ("memory", true), ("memory", false)]
    );
}

#[test]
fn a_fix_is_a_line_of_the_jobs_launcher() {
    let team = "cpus=0 threads=2 waited=50";
    let (pinned, stepped) = (
        format!("{team} OMP_PROC_BIND=true"),
        format!("{team} SLURM_STEP_ID=0"),
    );
    #[rustfmt::skip]
    let cases = [
        (Kind::OpenMpi, team, "mpirun -n 16 --map-by slot:PE=2 --bind-to core PROGRAM"),
        (Kind::Slurm, "cpus=0 threads=2 waited=50; smt=1", "srun -n 16 --cpus-per-task=4 --cpu-bind=cores PROGRAM"),
        (Kind::Hydra, &pinned, "unset OMP_PROC_BIND; mpiexec -n 16 -bind-to core:2 PROGRAM"),
        (Kind::Torchrun, &stepped, "srun --cpus-per-task=2 --cpu-bind=none torchrun --nproc-per-node 1 PROGRAM"),
        (Kind::Alone, team, "taskset -c 0-7 PROGRAM"),
        (Kind::Torchrun, "gpu=0 | gpu=0", "torch.cuda.set_device(int(os.environ[\"LOCAL_RANK\"]))"),
        (Kind::Slurm, "gpu=0 CUDA_VISIBLE_DEVICES=0 | gpu=0", "unset CUDA_VISIBLE_DEVICES; srun -n 16 --cpu-bind=none nearnic exec --assign gpus,cores -- PROGRAM"),
        (Kind::Slurm, "cpus=0 memory=1/900", "srun -n 16 --mem-bind=local PROGRAM"),
        (Kind::OpenMpi, "cpus=0 threads=4 waited=75; cgroup=0-1", "export OMP_NUM_THREADS=2; mpirun -n 16 --map-by slot:PE=2 --bind-to core PROGRAM"),
    ];
    for (launcher, line, expected) in cases {
        let fix = findings(launcher, line).remove(0).fix.unwrap();
        assert_eq!(fix.lines().next(), Some(expected), "{line}");
    }
}

#[test]
fn a_fix_changes_something_and_does_not_stop_the_program() {
    let full = "cpus=0 threads=2 waited=50";
    #[rustfmt::skip]
    let cases = [
        (format!("{full}; cgroup=0"), "export OMP_NUM_THREADS=1"),
        (format!("{full} OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=2; cgroup=0"), "export OPENBLAS_NUM_THREADS=1"),
        (format!("{full} OMP_NUM_THREADS=1; cgroup=0"), "lower the program's own count of threads to 1, since it ignores OMP_NUM_THREADS"),
        (format!("{full} processes=2; cgroup=0"), "start at most 1 of its worker processes in each rank, such as PyTorch's num_workers"),
        (format!("{full} line=gmx,mdrun,-ntomp,2,-s,it's; cgroup=0"), r"mpirun -n 16 gmx mdrun -ntomp 1 -s 'it'\''s'"),
        (format!("{full} line=gmx,-ntomp,2 OMP_NUM_THREADS=2; cgroup=0"), "export OMP_NUM_THREADS=1; mpirun -n 16 gmx -ntomp 1"),
        (format!("{full} line=train,--workers=4,--epochs,4; cgroup=0"), "mpirun -n 16 train --workers=1 --epochs 4"),
        (format!("{full} line=gmx,-pin,on"), "mpirun -n 16 gmx -pin off"),
        (format!("{full} GOMP_CPU_AFFINITY=0; busy=0-7"), "unset GOMP_CPU_AFFINITY; mpirun -n 16 --map-by slot:PE=2 --bind-to core PROGRAM"),
        (format!("{full} given=0-1 OMP_PLACES=cores"), "unset OMP_PLACES"),
        ("tcp=90 OMPI_MCA_pml=ob1".into(), "mpirun -n 16 --mca pml ucx PROGRAM"),
        ("tcp=90 OMPI_MCA_pml=ucx UCX_MODULES=^ib".into(), "unset UCX_MODULES"),
        ("gpu=0 connected=c; sent=c/90".into(), "mpirun -n 16 nearnic exec -- PROGRAM"),
        ("gpu=0 connected=c NEARNIC_PORTS=a:1; sent=c/90".into(), "export NEARNIC_PORTS_PER_RANK=1; mpirun -n 16 nearnic exec -- PROGRAM"),
        ("gpu=0 NEARNIC_ASSIGN=all | gpu=0".into(), "remove the wrapper or option that changes this after nearnic has placed the ranks"),
    ];
    for (line, expected) in cases {
        let fix = findings(Kind::OpenMpi, &line).remove(0).fix.unwrap();
        assert_eq!(fix.lines().next(), Some(expected), "{line}");
    }
}

#[test]
fn only_a_job_that_works_can_be_cleared() {
    for (launcher, line, expected) in [
        (Kind::OpenMpi, "cpus=0 | cpus=1", true),
        (Kind::OpenMpi, "asleep=95 | asleep=95", false),
        (Kind::OpenMpi, "cpus=0 | asleep=100", false),
        (Kind::Alone, "cpus=0 | asleep=100", true),
        (Kind::OpenMpi, "asleep=95 connected=a; sent=a/90", true),
        (Kind::OpenMpi, "asleep=95; sent=a/90", false),
    ] {
        assert_eq!(
            judged(launcher, line, analysis::was_seen_working),
            expected,
            "{line}"
        );
    }
}
