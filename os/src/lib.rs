//! The system calls that nearnic's front ends share, made safe.
//!
//! A front end reads the node under a deadline ([`in_child`] or [`in_thread`]), plans in the core, and
//! then applies the plan ([`bind`]) or logs it ([`syslog`]).

mod binding;
mod deadline;
mod log;

pub use binding::{BindError, affinity, bind, memory_policy};
pub use deadline::{READING_LIMIT, Unfinished, in_child, in_thread};
pub use log::syslog;
