//! The `assign` setting: what a rank gets besides its cards.

use super::invalid::Invalid;
use super::values::choice;
use crate::text::entries;

/// The parts of a rank that nearnic chooses.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Assign {
    /// The job's GPUs are divided among its ranks.
    pub gpus: bool,
    /// The job's cores are divided among its ranks.
    pub cores: bool,
    /// A rank prefers the memory of its cores.
    pub memory: bool,
    /// A rank may use no other memory.
    pub strict_memory: bool,
    /// OpenMP gets a thread for each core.
    pub threads: bool,
    /// Each of those threads is held to its core.
    pub pin_threads: bool,
    /// A flag of this very command asked, so even a node's lone rank is meant.
    pub by_flag: bool,
}

impl Assign {
    pub fn any(&self) -> bool {
        self.gpus || self.cores || self.memory || self.threads
    }
}

pub fn parse(list: &str) -> Result<Assign, Invalid> {
    type Part = fn(&mut Assign);
    let parts: [(&str, Part); 8] = [
        ("gpus", |it| it.gpus = true),
        ("cores", |it| it.cores = true),
        ("memory", |it| it.memory = true),
        ("strict-memory", |it| {
            (it.memory, it.strict_memory) = (true, true);
        }),
        ("threads", |it| it.threads = true),
        ("pin-threads", |it| {
            (it.threads, it.pin_threads) = (true, true)
        }),
        ("all", |it| {
            (it.gpus, it.cores, it.memory, it.threads) = (true, true, true, true);
        }),
        ("none", |_| {}),
    ];
    let mut assign = Assign::default();
    for word in entries(list) {
        let part = choice(word, &parts).or_else(|_| choice(&format!("{word}s"), &parts));
        let form = "all, none, or any of gpus, cores, memory, strict-memory, threads, pin-threads";
        let add = part.map_err(|_| Invalid::form(form))?;
        add(&mut assign);
    }
    Ok(assign)
}
