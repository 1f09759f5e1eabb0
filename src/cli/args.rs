//! The arguments that several commands share. Each command's own are in its module.

use clap::{Args, ValueEnum};
use nearnic_core::node::CpuSet;
use std::time::Duration;

#[derive(Args)]
pub struct PerRank {
    /// The CPUs of each local rank, separated by colons and wrapping: 0-3:4-7
    #[arg(long, value_name = "LISTS", value_delimiter = ':')]
    pub cpus: Vec<CpuSet>,
    /// The visible GPUs of each local rank, separated by colons and wrapping: 0,1:2,3
    #[arg(long, value_name = "LISTS", value_delimiter = ':')]
    pub gpus: Vec<String>,
}

/// A rank's entry in a list that wraps; `None` if the list is empty.
pub fn entry_for<T>(list: &[T], local_rank: usize) -> Option<&T> {
    list.get(local_rank.checked_rem(list.len())?)
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text
        .trim()
        .trim_end_matches('s')
        .parse::<f64>()
        .ok()
        .filter(|&seconds| seconds > 0.0 && seconds <= 86_400.0);
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("use a number of seconds above 0, up to 86400".into())
}
