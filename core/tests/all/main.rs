//! The core's tests, in one program so that they link once.
#![allow(clippy::unwrap_used)]

mod audit;
mod forward;
mod gpus;
mod inventory;
mod live;
mod model;
mod placement;
mod properties;
mod rails;
mod rig;
mod settings;
mod variables;
