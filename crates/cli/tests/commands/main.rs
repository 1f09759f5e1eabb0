//! The command, as a user runs it. Its main output is pinned by the examples in the docs.
#![allow(clippy::unwrap_used)]

mod captures;
mod docs;
mod inputs;
mod outputs;
mod plan;
mod ranks;
mod shell;
