//! Ranks in a few words each.

use nearnic_core::request::Rank;

/// A rank from words such as `cpus=0-3 assigned=a,b CUDA_VISIBLE_DEVICES=1`; `gpu=1` is short for the last.
pub fn rank(words: &str) -> (Rank, Vec<String>) {
    let (mut rank, mut environment) = (Rank::default(), Vec::new());
    for word in words.split_whitespace() {
        match word.split_once('=').unwrap() {
            ("cpus", cpus) => rank.cpus = Some(cpus.parse().unwrap()),
            ("assigned", names) => rank.assigned = names.split(',').map(String::from).collect(),
            ("gpu", list) => environment.push(format!("CUDA_VISIBLE_DEVICES={list}")),
            _ => environment.push(word.into()),
        }
    }
    (rank, environment)
}
