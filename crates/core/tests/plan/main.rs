//! Settings, plans and what is rendered from them, on machines written in one line each.
#![allow(clippy::unwrap_used)]

mod assign;
mod assign_properties;
mod correction;
mod forks;
mod gpus;
mod interfaces;
mod jobs;
#[path = "../all/model.rs"]
mod model;
mod nested;
mod observe;
mod placement;
mod properties;
mod settings;
mod site_file;
mod ucx;
mod variables;
