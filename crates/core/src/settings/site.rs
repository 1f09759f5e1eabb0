//! The site file: TOML whose keys are the settings' names, with `[[nodes]]` sections by host list.
//!
//! The whole file is checked on every node, so that a mistake shows where it is first tried. The
//! top level is then read, and over it each section that names this host, in order.

use super::pattern::{self, Pattern};
use super::removed::Removed;
use super::table::canonical_name;
use super::{Kind, Layer, Setting, SettingError, Settings, template};
use crate::text::{nearest_word, printable, quoted};
use std::collections::BTreeMap;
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
    text: &'a str,
    /// The offset of each newline.
    line_ends: Vec<usize>,
}

impl Layer {
    /// Reads what the site file at `path`, whose contents are `text`, gives `host`.
    pub fn from_site_file(path: &Path, text: &str, host: &str) -> Result<Self, SiteFileError> {
        let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
        let file = File {
            path,
            text,
            line_ends,
        };
        let top = DeTable::parse(text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            file.error(offset, printable(error.message().trim()))
        })?;
        let top = top.get_ref();
        if let Some(version) = member(top, "version") {
            if file.as_text(version)? != VERSION {
                let cause = format!("this release reads only version {VERSION}");
                return Err(file.error(version.span().start, cause));
            }
        }
        let mut layer = file.settings(top, &["version", "nodes"])?;
        for (section, offset) in file.sections(top)? {
            let settings = file.settings(section, &["hosts"])?;
            if file.is_for_host(section, offset, host)? {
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
    fn line_number(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|&end| end < offset) + 1
    }

    /// Returns `FILE:LINE`.
    fn place(&self, offset: usize) -> String {
        let path = printable(&self.path.to_string_lossy());
        format!("{path}:{}", self.line_number(offset))
    }

    fn error(&self, offset: usize, cause: impl ToString) -> SiteFileError {
        let (place, cause) = (self.place(offset), cause.to_string());
        SiteFileError::Line { place, cause }
    }

    /// Lists the `[[nodes]]` sections, each with the offset at which it starts.
    fn sections<'a>(
        &self,
        top: &'a DeTable<'a>,
    ) -> Result<Vec<(&'a DeTable<'a>, usize)>, SiteFileError> {
        let Some(nodes) = member(top, "nodes") else {
            return Ok(Vec::new());
        };
        let wrong_form = || self.error(nodes.span().start, "start each section with [[nodes]]");
        let mut sections = Vec::new();
        for item in nodes.get_ref().as_array().ok_or_else(wrong_form)?.iter() {
            let section = item.get_ref().as_table().ok_or_else(wrong_form)?;
            sections.push((section, item.span().start));
        }
        Ok(sections)
    }

    /// Tells whether the section at `offset` names `host`, by its whole name or its first label.
    fn is_for_host(
        &self,
        section: &DeTable,
        offset: usize,
        host: &str,
    ) -> Result<bool, SiteFileError> {
        let no_hosts = || {
            self.error(
                offset,
                r#"this section needs hosts, such as "gpu[001-128],dgx*""#,
            )
        };
        let hosts = member(section, "hosts").ok_or_else(no_hosts)?;
        let list = self.as_text(hosts)?;
        let patterns: Result<Vec<_>, _> = pattern::split(&list).map(Pattern::parse).collect();
        let patterns = patterns.map_err(|cause| self.error(hosts.span().start, cause))?;
        if patterns.is_empty() {
            return Err(no_hosts());
        }
        Ok(patterns.iter().any(|pattern| pattern.matches_host(host)))
    }

    /// Reads the settings of a table, which may also have `other_keys`.
    fn settings(
        &self,
        table: &DeTable,
        other_keys: &[&'static str],
    ) -> Result<Layer, SiteFileError> {
        self.refuse_repeated_keys(table)?;
        let mut layer = Layer::default();
        let mut removed_settings = Vec::new();
        for (key, value) in table {
            let (name, offset) = (key.get_ref(), key.span().start);
            if let Some(setting) = Setting::named(name) {
                let origin = format!("{}: {}", self.place(offset), setting.name);
                layer.set(setting, &origin, &self.setting_as_text(setting, value)?);
                layer.parse_into(setting, &mut Settings::default())?;
            } else if let Some(removed) = Removed::named(name) {
                let origin = format!("{}: {}", self.place(offset), canonical_name(name));
                removed_settings.push((removed, origin, self.as_text(value)?));
            } else if !other_keys
                .iter()
                .any(|other| other.eq_ignore_ascii_case(name))
            {
                return Err(self.error(offset, unknown_key(name, other_keys)));
            }
        }
        for (removed, origin, value) in removed_settings {
            layer.migrate(removed, origin, &value);
        }
        Ok(layer)
    }

    /// To TOML, `[[nodes]]` and `[[Nodes]]` are two keys. To us they are one, and one would be lost.
    fn refuse_repeated_keys(&self, table: &DeTable) -> Result<(), SiteFileError> {
        let mut keys: Vec<_> = table.keys().collect();
        keys.sort_by_key(|key| key.span().start);
        let mut seen = BTreeMap::new();
        for key in keys {
            if let Some(earlier) = seen.insert(canonical_name(key.get_ref()), key) {
                let cause = format!(
                    "{} is another spelling of {} on line {}; use only one",
                    quoted(key.get_ref()),
                    quoted(earlier.get_ref()),
                    self.line_number(earlier.span().start),
                );
                return Err(self.error(key.span().start, cause));
            }
        }
        Ok(())
    }

    fn setting_as_text(&self, setting: &Setting, value: &Value) -> Result<String, SiteFileError> {
        let offset = value.span().start;
        match value.get_ref() {
            DeValue::Table(variables) if setting.name == "env" => {
                let has_header = self.text.as_bytes().get(offset) == Some(&b'[');
                self.env_table(variables, has_header)
            }
            DeValue::Array(items) if setting.name == "env" => {
                Ok(template::concatenated(&self.each_as_text(items)?))
            }
            DeValue::Array(items) if setting.kind == Kind::Path && items.len() > 1 => {
                Err(self.error(offset, format!("{} takes one path", setting.name)))
            }
            _ => self.as_text(value),
        }
    }

    /// Turns a table of variables into the text of the `env` setting.
    fn env_table(&self, variables: &DeTable, has_header: bool) -> Result<String, SiteFileError> {
        let mut entries = Vec::new();
        for (key, value) in variables {
            let (name, offset) = (key.get_ref(), key.span().start);
            let text = self.as_text(value)?;
            if has_header && is_meant_as_setting(name, value.get_ref(), &text) {
                let cause = format!(
                    "{} is a setting, but below the env header it would become a variable; move it above the header",
                    quoted(name)
                );
                return Err(self.error(offset, cause));
            }
            let entry = template::entry(name, &text);
            template::parse(&entry).map_err(|cause| self.error(offset, cause))?;
            entries.push(entry);
        }
        Ok(entries.join(";"))
    }

    /// Returns a value as it would be typed anywhere else. An array becomes a list with commas.
    fn as_text(&self, value: &Value) -> Result<String, SiteFileError> {
        match value.get_ref() {
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Integer(number) => Ok(number.to_string()),
            DeValue::Float(number) => Ok(number.as_str().into()),
            DeValue::Boolean(is_on) => Ok(u8::from(*is_on).to_string()),
            DeValue::Array(items) => Ok(self.each_as_text(items)?.join(",")),
            other => {
                let cause = format!(
                    "a {} is no value here; use text in quotes",
                    other.type_str()
                );
                Err(self.error(value.span().start, cause))
            }
        }
    }

    fn each_as_text(&self, items: &[Value]) -> Result<Vec<String>, SiteFileError> {
        items.iter().map(|item| self.as_text(item)).collect()
    }
}

/// In TOML, every line below `[env]` belongs to that table, also one that was appended to the file.
/// `observe = true` and `Policy = "off"` there are settings gone astray. `DEVICES = "mlx5_0"` and
/// `devices = "{cards}"` are variables.
fn is_meant_as_setting(name: &str, value: &DeValue, text: &str) -> bool {
    if Setting::named(name).is_none() && Removed::named(name).is_none() {
        return false;
    }
    let is_in_capitals = !name.contains(|c: char| c.is_ascii_lowercase());
    let is_template = text.contains('{');
    matches!(value, DeValue::Boolean(_)) || !(is_in_capitals || is_template)
}

fn unknown_key(name: &str, other_keys: &[&'static str]) -> String {
    if name.eq_ignore_ascii_case("hosts") {
        return "hosts belongs in a [[nodes]] section".into();
    }
    let candidates = other_keys
        .iter()
        .copied()
        .chain([Setting::nearest(name).name]);
    let nearest = nearest_word(name, candidates).unwrap_or_default();
    format!("{} is no setting; the nearest is {nearest}", quoted(name))
}
