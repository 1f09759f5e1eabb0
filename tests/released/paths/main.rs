//! Every public item of each released `nearnic-core`, used as a program written against it may use it. If this compiles,
//! each path resolves and each type still fits. A release adds a module here; no line is ever taken out.
#![allow(unused, clippy::all)]

use hwlocality::{Topology, object::TopologyObject};
use nearnic_core::*;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, TryReserveError};
use std::ffi::{OsStr, OsString};
use std::fmt::{Debug, Display};
use std::fs::File;
use std::hash::Hash;
use std::net::{IpAddr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

/// The function takes these arguments, and gives this result.
macro_rules! call {
    ($function:path, $([$($generics:tt)*])? ($($name:ident: $type:ty),*) -> $result:ty) => {
        const _: () = { fn call$(<$($generics)*>)?($($name: $type),*) -> $result { $function($($name),*) } };
    };
}

/// The type has these traits.
macro_rules! traits {
    ($type:ty, $($bounds:tt)*) => { const _: fn() = || { fn has<T: $($bounds)*>() {} has::<$type>() }; };
}

/// The struct has these fields, and perhaps more.
macro_rules! fields {
    ($type:ty, $($field:tt: $of:ty),*) => { const _: fn(&mut $type) = |it| { $(let _: &mut $of = &mut it.$field;)* }; };
}

/// The struct is built from these fields and no other.
macro_rules! built {
    ($type:path, $($field:tt: $of:ty),*) => { const _: fn() = || { $type { $($field: some::<$of>()),* }; }; };
}

/// The enum has these variants and no other.
macro_rules! variants {
    ($type:ty, $($variant:ident $({$($field:tt: $of:ty),*})?),*) => {
        const _: fn() = || {
            type Enum = $type;
            match some::<Enum>() { $(Enum::$variant { .. } => Enum::$variant { $($($field: some::<$of>()),*)? }),* };
        };
    };
}

/// The enum has these variants, and perhaps more.
macro_rules! open_variants {
    ($type:ty, $($variant:ident $({$($field:tt: $of:ty),*})?),*) => {
        const _: fn() = || {
            type Enum = $type;
            $(Enum::$variant { $($($field: some::<$of>()),*)? };)*
        };
    };
}

type Lookup = fn(&str) -> Option<String>;

fn some<T>() -> T {
    unreachable!("this file is only compiled")
}

#[rustfmt::skip]
mod at_14015a7;
#[rustfmt::skip]
mod at_7d1a4f6;
