//! The site file: TOML whose keys are the settings' names, with `[[nodes]]` sections by host list.
//!
//! The whole file is checked on every node, so that a mistake shows where it is first tried. The
//! top level is then read, and over it each section that names this host, in order.

use super::pattern::{self, Pattern};
use super::{Layer, Setting, SettingError, Settings, template};
use crate::text::{printable, quoted};
use std::path::Path;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// Every front end reads this file, if it exists.
pub const SITE_FILE: &str = "/etc/nearnic.toml";
/// This variable of the reading process names another site file.
pub const CONFIG: &str = "NEARNIC_CONFIG";
const VERSION: &str = "1";

/// Why a site file cannot be used. Nothing of such a file is applied.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SiteFileError {
    /// A line is no TOML, or no part of a site file.
    #[error("{place}: {cause}")]
    Line {
        /// `FILE:LINE`.
        place: String,
        cause: String,
    },
    #[error(transparent)]
    Value(#[from] SettingError),
}

type Value<'a> = Spanned<DeValue<'a>>;

struct File<'a> {
    path: &'a Path,
    /// Where each line ends.
    line_ends: Vec<usize>,
}

impl Layer {
    /// Reads what the site file at `path`, whose contents are `text`, gives `host`.
    pub fn from_site_file(path: &Path, text: &str, host: &str) -> Result<Self, SiteFileError> {
        let line_ends = text.match_indices('\n').map(|(at, _)| at).collect();
        let file = File { path, line_ends };
        let top = DeTable::parse(text).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            file.error(at, printable(error.message().trim()))
        })?;
        let top = top.get_ref();
        if let Some(version) = member(top, "version") {
            if file.text(version)? != VERSION {
                let cause = format!("this release reads only version {VERSION}");
                return Err(file.error(version.span().start, cause));
            }
        }
        let mut layer = file.settings(top, &["version", "nodes"])?;
        for (section, at) in file.sections(top)? {
            let settings = file.settings(section, &["hosts"])?;
            if file.names(section, at, host)? {
                layer.overlay(settings);
            }
        }
        Ok(layer)
    }
}

fn member<'a>(table: &'a DeTable<'a>, name: &str) -> Option<&'a Value<'a>> {
    let mut members = table.iter();
    let found = members.find(|(key, _)| key.get_ref().eq_ignore_ascii_case(name));
    found.map(|(_, value)| value)
}

impl File<'_> {
    fn place(&self, at: usize) -> String {
        let line = self.line_ends.partition_point(|&end| end < at) + 1;
        format!("{}:{line}", printable(&self.path.to_string_lossy()))
    }

    fn error(&self, at: usize, cause: impl ToString) -> SiteFileError {
        let (place, cause) = (self.place(at), cause.to_string());
        SiteFileError::Line { place, cause }
    }

    fn sections<'a>(
        &self,
        top: &'a DeTable<'a>,
    ) -> Result<Vec<(&'a DeTable<'a>, usize)>, SiteFileError> {
        let Some(nodes) = member(top, "nodes") else {
            return Ok(Vec::new());
        };
        let section =
            |value: &'a Value<'a>| Some((value.get_ref().as_table()?, value.span().start));
        let sections = nodes.get_ref().as_array();
        let sections = sections.and_then(|sections| sections.iter().map(section).collect());
        sections.ok_or_else(|| self.error(nodes.span().start, "start each section with [[nodes]]"))
    }

    /// Whether the section that starts `at` is for `host`, by its whole name or its first label.
    fn names(&self, section: &DeTable, at: usize, host: &str) -> Result<bool, SiteFileError> {
        let missing = || {
            self.error(
                at,
                "this section needs hosts, such as \"gpu[001-128],dgx*\"",
            )
        };
        let hosts = member(section, "hosts").ok_or_else(missing)?;
        let list = self.text(hosts)?;
        let patterns: Result<Vec<_>, _> = pattern::split(&list).map(Pattern::parse).collect();
        let patterns = patterns.map_err(|cause| self.error(hosts.span().start, cause))?;
        if patterns.is_empty() {
            return Err(missing());
        }
        let short = host.split('.').next().unwrap_or(host);
        let is_for_host = |pattern: &Pattern| pattern.matches(host) || pattern.matches(short);
        Ok(patterns.iter().any(is_for_host))
    }

    /// The settings of a table, which may also have the keys in `others`.
    fn settings(&self, table: &DeTable, others: &[&'static str]) -> Result<Layer, SiteFileError> {
        let mut layer = Layer::default();
        for (key, value) in table {
            let (name, at) = (key.get_ref(), key.span().start);
            if others.iter().any(|other| other.eq_ignore_ascii_case(name)) {
                continue;
            }
            let Some(setting) = Setting::named(name) else {
                return Err(self.error(at, unknown(name, others)));
            };
            let text = match value.get_ref() {
                DeValue::Table(variables) if setting.name == "env" => self.templates(variables)?,
                _ => self.text(value)?,
            };
            let origin = format!("{}: {}", self.place(at), setting.name);
            layer.set(setting, &origin, &text);
            layer.read(setting, &mut Settings::default()).transpose()?;
        }
        Ok(layer)
    }

    fn templates(&self, variables: &DeTable) -> Result<String, SiteFileError> {
        let mut entries = Vec::new();
        for (name, value) in variables {
            let entry = template::entry(name.get_ref(), &self.text(value)?);
            template::parse(&entry).map_err(|cause| self.error(name.span().start, cause))?;
            entries.push(entry);
        }
        Ok(entries.join(";"))
    }

    /// A value as it would be typed anywhere else; an array is a list with commas.
    fn text(&self, value: &Value) -> Result<String, SiteFileError> {
        Ok(match value.get_ref() {
            DeValue::String(text) => text.to_string(),
            DeValue::Integer(number) => number.to_string(),
            DeValue::Float(number) => number.as_str().into(),
            DeValue::Boolean(on) => u8::from(*on).to_string(),
            DeValue::Array(items) => {
                let items: Result<Vec<_>, _> = items.iter().map(|item| self.text(item)).collect();
                items?.join(",")
            }
            other => {
                let cause = format!(
                    "a {} is no value here; use text in quotes",
                    other.type_str()
                );
                return Err(self.error(value.span().start, cause));
            }
        })
    }
}

fn unknown(name: &str, others: &[&'static str]) -> String {
    if name.eq_ignore_ascii_case("hosts") {
        return "hosts belongs in a [[nodes]] section".into();
    }
    let names = others.iter().copied().chain([Setting::nearest(name).name]);
    let nearest = crate::text::nearest_word(name, names).unwrap_or_default();
    format!("{} is no setting; the nearest is {nearest}", quoted(name))
}
