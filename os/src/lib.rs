//! The system calls that nearnic's front ends share, made safe.
//!
//! A front end reads the node under a deadline ([`in_child`] or [`Helper`]), plans in the core, and
//! then applies the plan ([`bind`]) or logs it ([`syslog`]).

mod binding;
mod deadline;
mod helper;
mod log;
mod siblings;
mod stuck;
pub mod task;

pub use binding::{BindError, affinity, bind, memory_policy};
pub use deadline::{Unfinished, in_child, reading_limit};
pub use helper::Helper;
pub use log::syslog;
pub use siblings::{Claims, FirstOnly};
pub use stuck::evict_workers;
