//! What a wrapper script does besides choosing cards: GPU lists, OpenMP's variables, the binding,
//! and the site's own variables.

use super::Changes;
use crate::node::GpuVendor;
use crate::plan::{Plan, Share, Threads};
use crate::request::app::{App, JAX_DEVICES, PLACES, PROC_BIND, THREADS};
use crate::request::visible;
use crate::settings::Field;
use crate::text::joined;
use crate::wrote::GPUS_WERE;

/// `execve` fails on a variable of 128 KiB, and on all that exceed a quarter of the stack's limit.
const MAX_FILLED_BYTES: usize = 120 << 10;

pub fn write(changes: &mut Changes, plan: &Plan, local_rank: usize, share: &Share) {
    let app = plan.app(local_rank);
    let handed_out = share.handed_out.iter().map(|gpu| &gpu.token);
    let tokens = handed_out.chain(plan.instances(local_rank));
    narrow_gpus(changes, app, &Vec::from_iter(tokens.map(String::as_str)));
    if share.rebinds {
        changes.cpus = share.cpus.clone();
    }
    changes.memory = share.memory.clone();
    if let Some(threads) = share.threads {
        write_threads(changes, app, threads);
    }
    write_templates(changes, plan, local_rank, share);
}

fn put_unless_set(changes: &mut Changes, app: &App, name: &'static str, value: String) {
    if app.has_set(name) {
        changes.leave(name, "already set")
    } else {
        changes.put(name, value)
    }
}

fn narrow_gpus(changes: &mut Changes, app: &App, tokens: &[&str]) {
    if tokens.is_empty() {
        return;
    }
    let Some(narrowing) = &app.narrowing else {
        return;
    };
    for (name, value) in narrowing.variables(tokens) {
        changes.put(name, value);
    }
    if !narrowing.before.is_empty() {
        changes.put(GPUS_WERE, narrowing.before.clone());
    }
    // JAX would open the ordinal of its local rank, which the list now lacks.
    if narrowing.vendor != GpuVendor::Intel {
        put_unless_set(changes, app, JAX_DEVICES, joined(0..tokens.len(), ","));
    }
}

fn write_threads(changes: &mut Changes, app: &App, threads: Threads) {
    put_unless_set(changes, app, THREADS, threads.count.to_string());
    // Pinning a lone thread, as torchrun's workers have, would hold the whole process to one core.
    let is_lone = app.runs_one_thread && threads.count > 1;
    if threads.pinned && !is_lone && !app.places_threads {
        put_unless_set(changes, app, PLACES, "cores".into());
        put_unless_set(changes, app, PROC_BIND, "close".into());
    }
}

fn write_templates(changes: &mut Changes, plan: &Plan, local_rank: usize, share: &Share) {
    let field = |field| field_value(plan, local_rank, share, field);
    let mut room = MAX_FILLED_BYTES;
    for (name, value) in plan.settings.env.filled(field) {
        let name = name.to_owned();
        match value {
            None => changes.leave(name, "its template asks for what the rank has not"),
            Some(_) if plan.app(local_rank).has_set(&name) && !plan.settings.overwrite => {
                changes.leave(name, "already set");
            }
            Some(value) if name.len() + value.len() > room => {
                let why = format!(
                    "the templates fill out to over {} KiB",
                    MAX_FILLED_BYTES >> 10
                );
                changes
                    .notes
                    .push(format!("{name} is not set, since {why}"));
                changes.leave(name, why);
            }
            Some(value) => {
                room -= name.len() + value.len();
                changes.put(name, value);
            }
        }
    }
}

fn field_value(plan: &Plan, local_rank: usize, share: &Share, field: Field) -> String {
    let node = plan.node();
    match field {
        Field::LocalRank => local_rank.to_string(),
        Field::Gpus => {
            let numbers = visible::gpu_numbers(node);
            joined(share.gpus.iter().map(|&gpu| numbers[gpu]), ",")
        }
        Field::Cores => joined(&share.cpus, ""),
        Field::Memory => {
            let cpus = share.cpus.clone().unwrap_or_default();
            joined(plan.snapshot.memory_beside(&cpus).iter(), ",")
        }
        Field::Cards => crate::library::card_names(node, &share.ports).join(","),
        Field::Ports => node.port_list(&share.ports),
        Field::Interfaces => plan.interfaces.names().join(","),
        Field::Rails if plan.no_cards.is_some() => String::new(),
        Field::Rails => node.port_list(&plan.rails.live),
    }
}
