//! The probe and the choice of rails, on model machines that have both an hwloc file and a sysfs tree.
#![allow(clippy::unwrap_used)]

mod bench;
mod captures;
mod families;
mod field;
mod files;
mod generated;
mod model;
mod network;
#[path = "../all/model.rs"]
mod one_line;
mod properties;
mod reading;
mod reports;
mod tree;
