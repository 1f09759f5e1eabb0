//! Where the libraries keep their own settings, such as `ucx.conf`. `probe` reads them.

use super::{DIALECTS, Dialect, SOCKET_DIALECTS, SocketDialect};
use crate::text::quoted;
use serde::{Deserialize, Serialize};
use std::fmt;

pub const SEARCH_PATH: &str = "LD_LIBRARY_PATH";
pub const HOME: &str = "HOME";

/// One library's files, from the weakest to the strongest.
#[derive(PartialEq)]
pub struct Files {
    pub system: &'static [&'static str],
    /// Those that the job's environment leads to.
    pub own: &'static [Place],
    /// A file's last line for a variable counts, and not its first.
    pub last_line_counts: bool,
    /// A section may hold only for some machines, as in [`super::ucx::Filter`].
    pub has_sections: bool,
}

#[derive(PartialEq)]
pub enum Place {
    /// The file that this variable names.
    Named(&'static str),
    /// A file of this name in the user's home folder, which a root daemon takes to exist.
    Dotfile(&'static str),
    /// A path under the folder that a variable names.
    Under(&'static str, &'static str),
    /// A path from the folder of a shared library's first copy on [`SEARCH_PATH`].
    Beside(&'static str, &'static str),
    /// A path from the task's own working directory, since not every launcher keeps `PWD` true.
    Here(&'static str),
    /// The first place or, if the job leads to none such, the others.
    Else(&'static Place, &'static [Place]),
}

/// What one of a library's own files, such as `ucx.conf`, says of a variable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Configured {
    /// The value, or `None` if the file was not read and may set the variable unseen.
    pub value: Option<String>,
    /// The file's path, or only its name if it was not read.
    pub file: String,
}

/// Says where the variable is set, as the reason to leave it alone.
impl fmt::Display for Configured {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.value {
            Some(_) => write!(f, "set in {}", quoted(&self.file)),
            None => write!(
                f,
                "root does not read the job's {}, which may set it",
                self.file
            ),
        }
    }
}

/// Each once, though libfabric's providers share theirs.
pub fn all() -> Vec<&'static Files> {
    let mut all = Vec::new();
    for files in DIALECTS.iter().filter_map(|dialect| dialect.files) {
        if !all.contains(&files) {
            all.push(files);
        }
    }
    all
}

impl Files {
    pub fn dialects(&self) -> impl Iterator<Item = &'static Dialect> {
        DIALECTS
            .iter()
            .filter(move |dialect| dialect.files == Some(self))
    }

    pub fn socket_dialects(&self) -> impl Iterator<Item = &'static SocketDialect> {
        SOCKET_DIALECTS
            .iter()
            .filter(move |dialect| dialect.files == Some(self))
    }

    /// The variables that hold lists of cards or of interfaces.
    pub fn lists(&self) -> impl Iterator<Item = &'static str> {
        let of_cards = self.dialects().map(|dialect| dialect.variable);
        of_cards.chain(self.socket_dialects().map(|dialect| dialect.variable))
    }

    /// The variables that are worth keeping from these files.
    pub fn variables(&self) -> impl Iterator<Item = &'static str> {
        let of_cards = self.dialects().flat_map(Dialect::variables);
        of_cards.chain(self.socket_dialects().flat_map(SocketDialect::variables))
    }

    pub fn path_variables(&self) -> Vec<&'static str> {
        self.own.iter().flat_map(Place::variables).collect()
    }
}

impl Place {
    fn variables(&self) -> Vec<&'static str> {
        match *self {
            Self::Named(variable) | Self::Under(variable, _) => vec![variable],
            Self::Dotfile(_) => vec![HOME],
            Self::Beside(..) => vec![SEARCH_PATH],
            Self::Here(_) => Vec::new(),
            Self::Else(first, others) => {
                let places = std::iter::once(first).chain(others);
                places.flat_map(Self::variables).collect()
            }
        }
    }
}
