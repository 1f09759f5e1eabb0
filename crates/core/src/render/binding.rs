//! A binding as the text of a variable: `1;cpus=0-3,8;prefer=0`, or `bind=0` for strict memory.
//! The first word is the format's version.

use crate::node::CpuSet;
use crate::plan::MemoryPolicy;
use crate::text::quoted;
use serde::{Deserialize, Serialize};
use std::fmt;

const VERSION: &str = "1";

/// A CPU mask and a memory policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub cpus: Option<CpuSet>,
    pub memory: Option<MemoryPolicy>,
}

/// Text that is no binding of this release's.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0} is no binding of version {VERSION}")]
pub struct BindingError(String);

impl Binding {
    /// Reads what [`fmt::Display`] wrote.
    pub fn from_variable(text: &str) -> Result<Self, BindingError> {
        let invalid = || BindingError(quoted(text));
        let mut words = text.split(';');
        words
            .next()
            .filter(|&version| version == VERSION)
            .ok_or_else(invalid)?;
        let mut binding = Self::default();
        for word in words {
            let (name, list) = word.split_once('=').ok_or_else(invalid)?;
            let list = list.parse().map_err(|_| invalid())?;
            match name {
                "cpus" => binding.cpus = Some(list),
                "prefer" | "bind" => {
                    let (nodes, strict) = (list, name == "bind");
                    binding.memory = Some(MemoryPolicy { nodes, strict });
                }
                _ => return Err(invalid()),
            }
        }
        Ok(binding)
    }
}

impl fmt::Display for Binding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(VERSION)?;
        if let Some(cpus) = &self.cpus {
            write!(f, ";cpus={cpus}")?;
        }
        if let Some(MemoryPolicy { nodes, strict }) = &self.memory {
            write!(f, ";{}={nodes}", if *strict { "bind" } else { "prefer" })?;
        }
        Ok(())
    }
}
