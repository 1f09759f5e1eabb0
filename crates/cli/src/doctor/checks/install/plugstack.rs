//! The lines of `plugstack.conf`, read as Slurm reads them, and what is wrong with one that names nearnic. Slurm drops
//! all after a `#`, and splits the rest at spaces and tabs only. It knows its three keywords only in lower case.

use crate::finding::Finding;
use nearnic_core::settings::{Layer, Layers};
use nearnic_core::text::quoted;
use std::path::Path;

/// A line that is not empty.
#[derive(Clone, Debug)]
pub struct PlugstackLine {
    pub(super) place: String,
    pub(super) words: Vec<String>,
}

impl PlugstackLine {
    /// Reads a file's lines in order.
    pub fn read_all(path: &Path, text: &str) -> Vec<Self> {
        let read = |(line, number): (&str, usize)| {
            let words = line
                .split('#')
                .next()
                .unwrap_or_default()
                .split([' ', '\t']);
            Self {
                place: format!("{}:{number}", path.display()),
                words: words
                    .filter(|word| !word.is_empty())
                    .map(String::from)
                    .collect(),
            }
        };
        let lines = text.split('\n').zip(1..).map(read);
        lines.filter(|line| !line.words.is_empty()).collect()
    }

    /// Returns the pattern of the files that this line includes, if it is such a line.
    pub fn included(&self) -> Option<&str> {
        match &self.words[..] {
            [keyword, pattern, ..] if keyword == "include" => Some(pattern),
            _ => None,
        }
    }

    /// Returns the plugin that this line is meant to load: its second word, or its first if the keyword is forgotten.
    pub fn plugin(&self) -> &Path {
        let is_path = self.words.len() == 1 || self.words[0].contains('/');
        Path::new(self.words[usize::from(!is_path)].trim_end_matches('\r'))
    }

    pub(super) fn names(&self, plugin: &str) -> bool {
        let name = self.plugin().file_name();
        name.is_some_and(|name| name.to_string_lossy().contains(plugin))
    }

    /// Why Slurm will not load the plugin from this line, whatever the file is.
    pub(super) fn unreadable(&self) -> Option<Finding> {
        let (place, keyword) = (&self.place, &self.words[0]);
        if self.words.len() == 1 || !["optional", "required"].contains(&keyword.as_str()) {
            return Some(Finding::problem(
                "config",
                format!(
                    "{place}: Slurm ignores a line that starts with {}",
                    quoted(&keyword.replace('\u{feff}', "<BOM>"))
                ),
                "start it with `optional`, in lower case, and then the plugin's path",
            ));
        }
        self.words[1].ends_with('\r').then(|| {
            Finding::problem(
                "config",
                format!("{place}: Slurm reads a carriage return as part of the plugin's name"),
                "save the file with Unix line ends",
            )
        })
    }

    /// What the plugin will make of the words after its name.
    pub(super) fn bad_setting(&self) -> Option<Finding> {
        let words = self.words.iter().skip(2).map(|word| word.trim());
        let is_replay = |word: &&str| word.to_ascii_lowercase().starts_with("topology=");
        let words: Vec<_> = words
            .filter(|word| !word.is_empty() && !is_replay(word))
            .collect();
        let problem = |cause: String, fix: &str| {
            Some(Finding::problem(
                "config",
                format!("{cause}, so srun places no task"),
                fix,
            ))
        };
        let is_comment = |word: &&&str| ["//", "/*", ";"].iter().any(|mark| word.starts_with(mark));
        if let Some(word) = words.iter().find(is_comment) {
            let cause = format!(
                "{}: the comment from {} on is read as settings",
                self.place,
                quoted(word)
            );
            return problem(cause, "start a comment with #");
        }
        match Layer::from_words(&self.place, words) {
            Err(unknown) => problem(
                unknown.to_string(),
                "write each setting as NAME=VALUE, without spaces",
            ),
            Ok(launcher) => {
                let layers = Layers {
                    launcher,
                    ..Layers::default()
                };
                match layers.resolve() {
                    Ok(_) => crate::doctor::checks::site_assign(&layers),
                    Err(error) => problem(error.to_string(), "correct or remove it"),
                }
            }
        }
    }
}
