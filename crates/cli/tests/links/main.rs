//! The link test, on simulated clusters whose faults are known.
#![allow(clippy::unwrap_used)]

mod cases;
mod cluster;
mod meter;
mod scale;
