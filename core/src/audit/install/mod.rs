//! Judging an installation.
