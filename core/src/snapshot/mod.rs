//! Everything that was read of one node, as one value.
