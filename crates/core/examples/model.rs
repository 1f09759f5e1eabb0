//! Prints the hwloc XML of a machine given in the tests' notation; `make bench` builds its machines so.
#![allow(clippy::unwrap_used)]

#[path = "../tests/all/model.rs"]
mod model;

fn main() {
    print!(
        "{}",
        model::xml(&std::env::args().skip(1).collect::<Vec<_>>().join(" "))
    );
}
