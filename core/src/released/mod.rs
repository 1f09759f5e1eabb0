//! The first release's Rust interface, as thin adapters over today's.

mod settings;
