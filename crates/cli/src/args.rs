//! The arguments that several commands share. Each command's own are in its module.

use clap::{Args, ValueEnum};
use nearnic_core::node::CpuSet;
use nearnic_core::text::joined;
use std::time::Duration;

const MAX_GPUS: u64 = 4096;

#[derive(Args)]
pub struct PerRank {
    /// The CPUs of each local rank, separated by colons and wrapping: 0-3:4-7
    #[arg(long, value_name = "LISTS", value_delimiter = ':')]
    pub cpus: Vec<CpuSet>,
    /// The visible GPUs of each local rank, separated by colons and wrapping: 0,1:2-3
    #[arg(long, value_name = "LISTS", value_delimiter = ':', value_parser = gpu_list)]
    pub gpus: Vec<String>,
}

/// Spells out the ranges, which no runtime reads. The order stays, since it numbers the GPUs.
fn gpu_list(list: &str) -> Result<String, String> {
    let entry = |entry: &str| {
        let ends = entry.split_once('-');
        let number = |text: &str| text.trim().parse::<u64>().ok();
        match ends.and_then(|(first, last)| number(first).zip(number(last))) {
            None => Ok(entry.to_owned()),
            Some((first, last)) if first <= last && last < MAX_GPUS => {
                Ok(joined(first..=last, ","))
            }
            Some(_) => Err(format!(
                "a range rises, as 0-3 does, and ends below {MAX_GPUS}"
            )),
        }
    };
    let entries: Result<Vec<_>, _> = list.split(',').map(entry).collect();
    Ok(entries?.join(","))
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

/// The formats of a command that can also draw its result.
#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum DrawnFormat {
    #[default]
    Table,
    Json,
    Csv,
    Svg,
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
