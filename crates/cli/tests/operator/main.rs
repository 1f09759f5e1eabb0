//! The judgements of `doctor`, `compare` and `traffic`, on snapshots into which faults are planted.
#![allow(clippy::unwrap_used)]

mod baseline;
mod changes;
mod doctor;
mod fleet;
mod gres;
mod history;
mod nodes;
mod traffic;
mod unfit;
mod variables;
