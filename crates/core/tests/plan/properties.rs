//! What must hold on any machine, checked on generated ones against brute force.

use crate::jobs::*;
use nearnic_core::plan::card_loads;
use nearnic_core::plan::plan;
use nearnic_core::plan::spread::spread;
use nearnic_core::render::{render, render_all};
use nearnic_core::request::{Environment, Ranks, Request};
use nearnic_core::vars::Vars;
use proptest::prelude::*;

/// The least number of takers on the busiest card, over every way of giving each one card.
fn brute_force(wants: &[Vec<usize>], load: &mut [usize]) -> usize {
    let Some((first, rest)) = wants.split_first() else {
        return load.iter().copied().max().unwrap();
    };
    let tries = first.iter().map(|&card| {
        load[card] += 1;
        let busiest = brute_force(rest, load);
        load[card] -= 1;
        busiest
    });
    tries.min().unwrap()
}

#[test]
fn spreading_is_optimal_and_leaves_no_wanted_card_idle() {
    let wants = prop::collection::vec(prop::sample::subsequence(vec![0, 1, 2, 3, 4], 1..=5), 1..8);
    let check = |wants: Vec<Vec<usize>>| {
        let given = spread(&wants.iter().map(Vec::as_slice).collect::<Vec<_>>());
        let mut takers = [0; 5];
        for (given, wanted) in given.iter().zip(&wants) {
            prop_assert!(!given.is_empty() && given.iter().all(|card| wanted.contains(card)));
            given.iter().for_each(|&card| takers[card] += 1);
        }
        prop_assert_eq!(
            takers.into_iter().max().unwrap(),
            brute_force(&wants, &mut [0; 5])
        );
        prop_assert!(wants.iter().flatten().all(|&card| takers[card] > 0));
        Ok(())
    };
    runner(1000).run(&wants, check).unwrap();
}

/// For each socket, for each NUMA node of two cores: its GPUs, and whether each of its cards is up.
type Shape = Vec<Vec<(usize, Vec<bool>)>>;

fn shapes() -> impl Strategy<Value = Shape> {
    let numa_node = (
        0..3usize,
        prop::collection::vec(prop::bool::weighted(0.8), 0..3),
    );
    prop::collection::vec(prop::collection::vec(numa_node, 2), 1..3)
}

/// The model, and for each live card its name and NUMA node. A switch's devices keep their
/// addresses if they are listed `backwards`.
fn model(shape: &Shape, backwards: bool) -> (String, Vec<(String, usize)>) {
    let (mut model, mut live) = (String::new(), Vec::new());
    for (socket, numa_nodes) in shape.iter().enumerate() {
        model += " socket[";
        for (numa_node, (gpus, cards)) in (2 * socket..).zip(numa_nodes) {
            let mut devices = vec!["gpu".to_owned(); *gpus];
            for (index, &up) in cards.iter().enumerate() {
                // Names run against addresses, so that nothing can rely on them.
                let name = format!("n{}x{index}", 9 - numa_node);
                devices.push(format!("ib:{name}{}", if up { "" } else { ",down" }));
                live.extend(up.then_some((name, numa_node)));
            }
            for (slot, device) in devices.iter_mut().enumerate() {
                *device += &format!(",at=0000:{}{slot}:00.0", numa_node + 1);
            }
            if backwards {
                devices.reverse();
            }
            model += &format!(" numa[ cores:2 host[ switch[ {} ] ] ]", devices.join(" "));
        }
        model += " ]";
    }
    (model, live)
}

fn ports(got: &Got) -> Vec<String> {
    got.changes
        .get("NEARNIC_PORTS")
        .map_or(Vec::new(), |ports| {
            ports.split(',').map(String::from).collect()
        })
}

#[test]
fn ranks_get_the_nearest_live_cards_and_the_busiest_carries_the_least() {
    let check = |(shape, cores): (Shape, Vec<usize>)| {
        let (model, live) = model(&shape, false);
        prop_assume!(!live.is_empty());
        let nearest = |numa_node: usize| {
            let within = |same: &dyn Fn(usize) -> bool| {
                (0..live.len())
                    .filter(|&card| same(live[card].1))
                    .collect::<Vec<_>>()
            };
            let levels = [
                within(&|other| other == numa_node),
                within(&|other| other / 2 == numa_node / 2),
                within(&|_| true),
            ];
            levels.into_iter().find(|cards| !cards.is_empty()).unwrap()
        };
        let by_cores = cores
            .iter()
            .map(|core| core % (4 * shape.len()))
            .map(|core| (format!("gpu= cpus={core}"), core / 2));
        let gpu_nodes = shape
            .iter()
            .flatten()
            .enumerate()
            .flat_map(|(numa_node, (gpus, _))| vec![numa_node; *gpus]);
        let by_gpus = gpu_nodes
            .enumerate()
            .map(|(gpu, numa_node)| (format!("gpu={gpu}"), numa_node));
        for ranks in [by_cores.collect::<Vec<_>>(), by_gpus.collect()]
            .into_iter()
            .filter(|ranks| !ranks.is_empty())
        {
            let words = ranks
                .iter()
                .map(|rank| rank.0.as_str())
                .collect::<Vec<_>>()
                .join("|");
            let got: Vec<_> = launch(&machine(&model, "devices=*"), &words, Daemon)
                .iter()
                .map(ports)
                .collect();
            let wants: Vec<_> = ranks.iter().map(|rank| nearest(rank.1)).collect();
            for (ports, near) in got.iter().zip(&wants) {
                let is_near = |port: &String| {
                    near.iter()
                        .any(|&card| *port == format!("{}:1", live[card].0))
                };
                prop_assert!(
                    !ports.is_empty() && ports.iter().all(is_near),
                    "{words} on {model}"
                );
            }
            let busiest = card_loads(got.iter().map(Vec::as_slice))
                .into_values()
                .fold(0.0, f64::max);
            prop_assert!(
                busiest <= brute_force(&wants, &mut vec![0; live.len()]) as f64,
                "{words} on {model}"
            );
        }
        Ok(())
    };
    runner(150)
        .run(&(shapes(), prop::collection::vec(0..8usize, 1..7)), check)
        .unwrap();
}

#[test]
fn under_any_setting_no_dead_port_no_empty_value_and_no_dependence_on_order() {
    let settings = [
        "",
        "policy=cpu",
        "policy=gpu",
        "policy=block",
        "policy=round-robin ports_per_rank=3",
        "card_order=0",
        "assign=gpus",
        "ports_per_rank=1",
    ];
    let rank = prop::sample::select(vec![
        "",
        "cpus=0",
        "cpus=1-2",
        "cpus=99",
        "gpu=1",
        "gpu=",
        "gpu=1,0 cpus=3",
        "gpu=GPU-x",
        "assigned=n9x0",
    ]);
    let inputs = (
        shapes(),
        prop::sample::select(settings.to_vec()),
        prop::collection::vec(rank, 1..6),
        prop::sample::select(vec![Task, Daemon]),
    );
    let check = |(shape, settings, ranks, planner): (Shape, &str, Vec<&str>, Planner)| {
        let (backwards, _) = model(&shape, true);
        let (model, live) = model(&shape, false);
        prop_assume!(!live.is_empty());
        let (ranks, settings) = (ranks.join("|"), format!("{settings} devices=n*"));
        let again = launch(&machine(&backwards, &settings), &ranks, planner);
        for (got, again) in launch(&machine(&model, &settings), &ranks, planner)
            .iter()
            .zip(again)
        {
            prop_assert_eq!(&got.changes.set, &again.changes.set);
            prop_assert_eq!(&got.summary, &again.summary);
            for name in ["NEARNIC_PORTS", "UCX_NET_DEVICES", "NCCL_IB_HCA"] {
                let list = got.changes.get(name).unwrap().trim_start_matches('=');
                let mut ports = list
                    .split(',')
                    .map(|entry| entry.rsplit('-').next().unwrap());
                let is_live = |port| live.iter().any(|card| port == format!("{}:1", card.0));
                prop_assert!(ports.all(is_live), "{ranks} on {model}");
            }
        }
        Ok(())
    };
    runner(200).run(&inputs, check).unwrap();
}

#[test]
fn rendering_all_ranks_gives_each_what_it_would_get_alone() {
    let settings = [
        "",
        "report=1",
        "env=PLACE={local_rank}",
        "env=CORES={cores}",
        "compat=nvd",
        "assign=all",
    ];
    let words = [
        "",
        "cpus=0",
        "cpus=1",
        "cpus=7",
        "gpu=1",
        "cpus=0 CUDA_VISIBLE_DEVICES=",
        "cpus=1 CUDA_VISIBLE_DEVICES=",
        "UCX_TLS=tcp",
        "assigned=a",
        "assigned=c",
    ];
    let inputs = (
        prop::sample::select(settings.to_vec()),
        prop::collection::vec(prop::sample::select(words.to_vec()), 1..7),
        any::<bool>(),
    );
    let check = |(settings, ranks, is_shared): (&str, Vec<&str>, bool)| {
        let (ranks, environments): (Vec<_>, Vec<_>) = ranks.into_iter().map(rank).unzip();
        let vars: Vec<_> = environments
            .iter()
            .map(|it| Vars::from_entries(it))
            .collect();
        let request = Request {
            ranks: Ranks::All(ranks),
            environment: match is_shared {
                true => Environment::Shared(vars[0].clone()),
                false => Environment::ByRank(vars),
            },
            ..Request::default()
        };
        let machine = machine(GPU_NODE, settings);
        let plan = plan(
            &machine.snapshot,
            &machine.layers.resolve().unwrap(),
            &request,
        );
        let alone: Vec<_> = (0..environments.len())
            .map(|it| render(&plan, it))
            .collect();
        prop_assert_eq!(render_all(&plan).collect::<Vec<_>>(), alone);
        Ok(())
    };
    runner(300).run(&inputs, check).unwrap();
}
