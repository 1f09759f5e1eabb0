//! The core's tests, in one program so that they link once.
#![allow(clippy::unwrap_used)]

mod forward;
mod inventory;
mod live;
mod model;
mod rails;
mod ranks;
mod rig;
