//! The `assign` setting: what a rank gets besides its cards.

use super::invalid::Invalid;
use super::values::letters_only;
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
    /// `assign` was given as a flag, so it applies even to a rank that is alone on its node.
    pub by_flag: bool,
}

impl Assign {
    pub fn any(&self) -> bool {
        self.gpus || self.cores || self.memory || self.threads
    }
}

/// Reads a list such as `gpus,cores`. The singular, `gpu`, will do too.
pub fn parse(list: &str) -> Result<Assign, Invalid> {
    let mut assign = Assign::default();
    for word in entries(list) {
        match letters_only(word).as_str() {
            "gpus" | "gpu" => assign.gpus = true,
            "cores" | "core" => assign.cores = true,
            "memory" => assign.memory = true,
            "strictmemory" => {
                assign.memory = true;
                assign.strict_memory = true;
            }
            "threads" | "thread" => assign.threads = true,
            "pinthreads" | "pinthread" => {
                assign.threads = true;
                assign.pin_threads = true;
            }
            "all" => {
                assign.gpus = true;
                assign.cores = true;
                assign.memory = true;
                assign.threads = true;
            }
            "none" => {}
            _ => {
                return Err(Invalid::form(
                    "all, none, or any of gpus, cores, memory, strict-memory, threads, pin-threads",
                ));
            }
        }
    }
    Ok(assign)
}
