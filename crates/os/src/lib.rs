//! The system calls that nearnic's front ends share, made safe.
//!
//! A front end reads the node under a deadline ([`Reader`]), plans in the core, and then applies the
//! plan ([`bind`]) or logs it ([`syslog`]).

mod binding;
pub mod cgroup;
mod evict;
mod go_between;
mod hardware_cache;
pub mod launcher;
mod message;
pub mod netlink;
pub mod probe;
pub mod process_limit;
pub mod program;
mod reader;
mod schedule;
pub mod shared_library;
mod siblings;
mod signals;
pub mod task;

pub use binding::{BindError, affinity, bind, memory_policy};
pub use message::{guard, say, syslog};
pub use reader::{
    Answers, Reader, Unfinished, in_child, in_child_for, in_grandchild, in_grandchild_for,
    reading_limit,
};
pub use siblings::Siblings;
