//! Small machines of the kinds that public reports describe, with what their ranks should get.
//! The answers are model-labelled.

use crate::bench::Bench;
use crate::one_line;
use crate::tree::Tree;
use nearnic_core::node::CpuSet;
use nearnic_core::plan::plan;
use nearnic_core::render::{Changes, render};
use nearnic_core::request::{Environment, Rank, Ranks, Request};
use nearnic_core::text::joined;
use nearnic_core::vars::Vars;
use nearnic_os::probe::hwloc;

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const ROCR: &str = "ROCR_VISIBLE_DEVICES";

fn bench(model: &str) -> Bench {
    Bench {
        hardware: hwloc::replay_hardware(&one_line::xml(model)).unwrap(),
        tree: Tree::empty(),
    }
}

struct Job(Vec<Changes>);

impl Job {
    /// Launches unbound ranks. Of the `name=value` words, those in capitals are variables.
    fn on(bench: &Bench, ranks: usize, words: &str) -> Self {
        Self::of(bench, vec![Rank::default(); ranks], words)
    }

    fn of(bench: &Bench, ranks: Vec<Rank>, words: &str) -> Self {
        let words = words.split_whitespace().map(String::from);
        let (vars, settings): (Vec<_>, Vec<_>) =
            words.partition(|word| word.starts_with(char::is_uppercase));
        let (probed, count) = (bench.look(&settings.join(" ")), ranks.len());
        let request = Request {
            ranks: Ranks::All(ranks),
            environment: Environment::Shared(Vars::from_entries(&vars)),
            ..Request::default()
        };
        let plan = plan(&probed.snapshot, &probed.settings, &request);
        Self((0..count).map(|rank| render(&plan, rank)).collect())
    }

    fn each<T: ToString>(&self, of: impl Fn(&Changes) -> Option<T>) -> String {
        let shown = |changes| of(changes).map_or("-".into(), |it| it.to_string());
        joined(self.0.iter().map(shown), " | ")
    }

    fn values(&self, name: &str) -> String {
        self.each(|changes| changes.get(name).map(String::from))
    }

    fn cpus(&self) -> String {
        self.each(|changes| changes.cpus.clone())
    }

    fn memory(&self) -> String {
        self.each(|changes| Some(changes.memory.clone()?.nodes))
    }

    fn masks(&self) -> impl Iterator<Item = &CpuSet> {
        self.0.iter().map(|changes| changes.cpus.as_ref().unwrap())
    }

    /// Returns the fewest and the most of `cpus` that a rank has.
    fn shares_of(&self, cpus: &str) -> (usize, usize) {
        let cpus: CpuSet = cpus.parse().unwrap();
        let share = |mask: &CpuSet| mask.iter().filter(|&cpu| cpus.contains(cpu)).count();
        let shares = || self.masks().map(share);
        (shares().min().unwrap(), shares().max().unwrap())
    }

    fn all_cpus(&self) -> String {
        let all: CpuSet = self.masks().flat_map(CpuSet::iter).collect();
        all.to_string()
    }
}

#[test]
fn no_rank_gets_the_display_gpu_unless_the_users_list_names_it() {
    let station = bench(
        "socket[ cores:8 host[ gpu:nvml0,uuid=GPU-a ] host[ vga:nvml1,id=10de:1fb0,uuid=GPU-b ]
         host[ gpu:nvml2,uuid=GPU-c ] host[ ib:a ] ]",
    );
    let in_order = "CUDA_DEVICE_ORDER=PCI_BUS_ID";
    for (ranks, variables, lists) in [
        (2, in_order.into(), "0 | 2"),
        (3, in_order.into(), "0 | 0 | 2"),
        (2, String::new(), "GPU-a | GPU-c"),
        (2, format!("{in_order} {CUDA}=1,2"), "1 | 2"),
    ] {
        let job = Job::on(&station, ranks, &format!("assign=gpus {variables}"));
        assert_eq!(job.values(CUDA), lists, "{variables}");
    }
    let workstation =
        bench("socket[ cores:8 host[ vga,id=10de:2684 ] host[ vga,id=10de:2684 ] host[ gpu ] ]");
    let job = Job::on(&workstation, 3, &format!("assign=gpus {in_order}"));
    assert_eq!(job.values(CUDA), "0 | 1 | 2");
}

#[test]
fn no_rank_gets_the_integrated_gpu_while_there_is_another() {
    let desktop = |gpus: &str| bench(&format!("socket[ cores:8 host[ {gpus} ] ]"));
    let lists = |bench: &Bench, name| Job::on(bench, 2, "assign=gpus").values(name);
    let radeon = desktop("vga,id=1002:7550 amd,id=1002:13c0");
    assert_eq!(lists(&radeon, ROCR), "1 | 1");
    let geforces = desktop("amd,id=1002:13c0 vga,id=10de:2684 vga,id=10de:2684");
    assert_eq!(lists(&geforces, CUDA), "0 | 1");

    let uncatalogued = desktop("vga,id=1002:fff0 vga,id=1002:7550");
    assert_eq!(lists(&uncatalogued, ROCR), "0 | 1");
    for (bus, device, simds) in [(1, "0xfff0", 4), (2, "0x7550", 128)] {
        let function = format!("sys/bus/pci/devices/0000:0{bus}:00.0");
        let properties = format!("simd_count {simds}\nlocation_id {}", bus << 8);
        let kfd = format!("sys/class/kfd/kfd/topology/nodes/{bus}/properties");
        let tree = uncatalogued.tree.put(&kfd, properties);
        tree.put(&format!("{function}/vendor"), "0x1002");
        tree.put(&format!("{function}/device"), device);
    }
    assert_eq!(lists(&uncatalogued, ROCR), "1 | 1");
}

#[test]
fn a_list_of_mig_instances_is_divided() {
    let node = bench("socket[ cores:4 host[ gpu:nvml0,uuid=GPU-a ib:a ] host[ gpu ib:b ] ]");
    for list in [
        "MIG-1,MIG-2,MIG-3",
        "MIG-GPU-a/1/0,MIG-GPU-a/2/0,MIG-GPU-a/3/0",
    ] {
        let job = Job::on(&node, 3, &format!("assign=gpus {CUDA}={list}"));
        assert_eq!(job.values(CUDA), list.replace(',', " | "));
    }
}

#[test]
fn programs_are_told_how_to_count_a_narrowed_list_and_keep_all_their_cores() {
    let pair = |kind: &str| bench(&format!("socket[ cores:4 host[ {kind} ] ] ").repeat(2));
    let job = Job::on(&pair("amd"), 2, "assign=gpus");
    assert_eq!(job.values("HIP_VISIBLE_DEVICES"), "0 | 0");
    let job = Job::on(&pair("gpu"), 2, "assign=all");
    assert_eq!(job.values("JAX_LOCAL_DEVICE_IDS"), "0 | 0");
    assert_eq!(job.values("OMP_NUM_THREADS"), "4 | 4");
    assert_eq!(job.values("OMP_PLACES"), "- | -");
}

#[test]
fn ranks_that_share_a_gpu_each_stay_on_one_numa_node() {
    let socket = |devices: &str| {
        let others = "numa[ cores:8 ] ".repeat(3);
        format!("socket[ {others} numa[ cores:8 {devices} ] ] ")
    };
    let one_gpu = socket("host[ gpu ib:a ]") + &socket("");
    let two_gpus = socket("host[ gpu ib:a ]") + &socket("host[ gpu ib:b ]");
    let one_reserved = one_gpu.replacen("cores:8 ] numa", "cores:7 reserved:1 ] numa", 2);
    for (model, all) in [
        (one_gpu, "0-63"),
        (two_gpus, "0-63"),
        (one_reserved, "0-6,8-14,16-63"),
    ] {
        for ranks in [8, 16, 24] {
            let job = Job::on(&bench(&model), ranks, "assign=all");
            let on_one_node =
                |mask: &CpuSet| mask.iter().next().unwrap() / 8 == mask.iter().last().unwrap() / 8;
            assert!(job.masks().all(on_one_node), "{}", job.cpus());
            assert_eq!(job.all_cpus(), all);
            let (fewest, most) = job.shares_of(all);
            assert!(most - fewest <= 1, "{}", job.cpus());
            assert!(job.masks().next().unwrap().contains(24), "{}", job.cpus());
        }
    }
}

#[test]
fn reserved_cpus_are_not_dealt_out() {
    let node = bench("socket[ numa[ reserved:2 ] numa[ cores:2 ] numa[ cores:2 ] ]");
    assert_eq!(Job::on(&node, 2, "assign=all").cpus(), "2-3 | 4-5");
}

#[test]
fn a_die_without_memory_has_its_sockets() {
    let socket = "socket[ bare[ cores:2 ] numa[ cores:2 ] numa[ cores:2 ] bare[ cores:2 ] ] ";
    let job = Job::on(&bench(&socket.repeat(2)), 8, "assign=all,strict-memory");
    assert_eq!(job.memory(), "1-2 | 1 | 2 | 1-2 | 5-6 | 5 | 6 | 5-6");
}

#[test]
fn fast_and_slow_cores_are_shared_evenly() {
    let recorded = bench("socket[ slow:5 cores:5 slow:5 cores:5 ]");
    let [arm, intel, other_machine] = [(); 3].map(|()| bench("socket[ cores:20 ]"));
    for cpu in 0..20 {
        let file = format!("sys/devices/system/cpu/cpu{cpu}/cpu_capacity");
        arm.tree.put(&file, [718, 997, 731, 1024][cpu / 5]);
    }
    for (node, present) in [(&arm, "0-19"), (&intel, "0-19"), (&other_machine, "0-23")] {
        node.tree.put("sys/devices/system/cpu/present", present);
    }
    for node in [&intel, &other_machine] {
        node.tree.put("sys/devices/cpu_atom/cpus", "0-4,10-14");
    }
    for node in [&recorded, &arm, &intel] {
        for ranks in 2..=10 {
            let job = Job::on(node, ranks, "assign=all");
            assert_eq!(job.all_cpus(), "0-19");
            for (cpus, count) in [("5-9,15-19", 10usize), ("0-19", 20)] {
                assert_eq!(job.shares_of(cpus), (count / ranks, count.div_ceil(ranks)));
            }
        }
    }
    let job = Job::on(&other_machine, 4, "assign=all");
    assert_eq!(job.cpus(), "0-4 | 5-9 | 10-14 | 15-19");
}

#[test]
fn with_more_ranks_than_cpus_none_is_left_idle() {
    let socket = |devices: &str| format!("socket[ cores:1 {devices} ] ");
    let one_gpu = bench(&(socket("host[ gpu ]") + &socket("")));
    assert_eq!(Job::on(&one_gpu, 4, "assign=all").all_cpus(), "0-1");
    let two_gpus = bench(&socket("host[ gpu ]").repeat(2));
    assert_eq!(Job::on(&two_gpus, 4, "assign=all").cpus(), "0 | 0 | 1 | 1");
}

#[test]
fn two_ports_for_a_rank_come_from_two_adapters() {
    let node = bench(
        "socket[ cores:8 host[ ib:a0,at=0000:21:00.0 ib:a1,at=0000:21:00.1 ]
         host[ ib:b0,at=0000:61:00.0 ib:b1,at=0000:61:00.1 ] ]",
    );
    let job = Job::on(&node, 1, "ports_per_rank=2");
    assert_eq!(job.values("NEARNIC_PORTS"), "a0:1,b0:1");
}

#[test]
fn beside_unknown_accelerators_cores_do_not_narrow_the_choice() {
    let ports = |devices: &str| {
        let socket = |card| format!("socket[ cores:2 host[ {devices} ib:{card} ] ] ");
        let rank = |cpu| Rank {
            cpus: Some(CpuSet::from_iter([cpu])),
            ..Rank::default()
        };
        let job = Job::of(
            &bench(&(socket("a") + &socket("b"))),
            vec![rank(0), rank(1)],
            "",
        );
        job.values("NEARNIC_PORTS")
    };
    assert_eq!(ports("amd,id=1d94:55b7"), "a:1,b:1 | a:1,b:1");
    assert_eq!(ports("amd,id=1d94:55b7 ] host["), "a:1 | a:1");
    assert_eq!(ports("vga"), "a:1 | a:1");
}

/// Four Grace Hopper modules, numbered as on Alps: each GPU's memory is a NUMA node without CPUs, and
/// seven empty ones for MIG follow it. hwloc marks GPU memory only where the driver tells it.
fn gh200(card: &str, mark: &str) -> Bench {
    let module = |n: usize| {
        let empty = joined(
            (1..8).map(|k| format!("memory:{},empty", 4 + 8 * n + k)),
            " ",
        );
        format!(
            "socket[ cores:72 memory:{}{mark} {empty} host[ {card}{n},at=00{n}0:01:00.0 ]
             host[ gpu,id=10de:2342,at=00{n}9:01:00.0 ] ] ",
            4 + 8 * n
        )
    };
    bench(&(0..4).map(module).collect::<String>())
}

#[test]
fn a_gh200_rank_has_its_modules_gpu_cores_card_and_cpu_memory() {
    for (card, mark) in [("cxi:hsn", ",gpu"), ("ib:mlx5_", ",gpu"), ("ib:mlx5_", "")] {
        let node = gh200(card, mark);
        let probed = node.look("");
        assert_eq!(probed.snapshot.node.numa_nodes.len(), 36);
        assert_eq!(probed.doubts(), []);
        let cards = (0..4).map(|n| format!("{}{n}", card.split_once(':').unwrap().1));
        assert_eq!(probed.gpu_cards(), joined(cards, " | "));

        let job = Job::on(&node, 4, "assign=all,strict-memory");
        assert_eq!(job.values(CUDA), "0 | 1 | 2 | 3");
        assert_eq!(job.cpus(), "0-71 | 72-143 | 144-215 | 216-287");
        assert_eq!(job.memory(), "0 | 1 | 2 | 3");
        assert_eq!(Job::on(&node, 2, "assign=all").memory(), "0-1 | 2-3");
        let job = Job::on(&node, 8, "assign=all");
        assert_eq!(job.memory(), "0 | 0 | 1 | 1 | 2 | 2 | 3 | 3");
        assert_eq!(job.shares_of("0-287"), (36, 36));
    }
}
