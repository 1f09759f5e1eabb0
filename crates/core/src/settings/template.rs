//! The `env` setting: any variable, written from a template such as `MY_NIC={cards}`.
//!
//! As text it is `NAME=TEMPLATE;NAME=TEMPLATE`, where a backslash makes the next semicolon or
//! backslash plain. In a template `{{` and `}}` stand for braces.

use super::invalid::Invalid;
use super::values::choice;
use crate::text::{joined, quoted};

/// What a template can ask about a rank.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field {
    LocalRank,
    Gpus,
    Cores,
    /// Its NUMA nodes.
    Memory,
    Cards,
    Ports,
    /// All live rails of its node.
    Rails,
    /// The IP interfaces that it may use, best first.
    Interfaces,
}

const FIELDS: [(&str, Field); 8] = [
    ("local_rank", Field::LocalRank),
    ("gpus", Field::Gpus),
    ("cores", Field::Cores),
    ("memory", Field::Memory),
    ("cards", Field::Cards),
    ("ports", Field::Ports),
    ("rails", Field::Rails),
    ("interfaces", Field::Interfaces),
];
/// A rank's record of what was written must hold them all.
const MAX_VARIABLES: usize = 500;

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    Text(String),
    Field(Field),
}

/// The variables of the `env` setting.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Templates(Vec<(String, Vec<Piece>)>);

impl Templates {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn asks_for(&self, field: Field) -> bool {
        let mut templates = self.0.iter();
        templates.any(|(_, pieces)| pieces.contains(&Piece::Field(field)))
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    /// Fills in each template. One that asks for an empty field has no value, since an empty list
    /// means "nothing" or "abort" to many libraries.
    pub fn filled(
        &self,
        value: impl Fn(Field) -> String,
    ) -> impl Iterator<Item = (&str, Option<String>)> {
        self.0.iter().map(move |(name, pieces)| {
            let filled = pieces.iter().map(|piece| match piece {
                Piece::Text(text) => Some(text.clone()),
                Piece::Field(field) => Some(value(*field)).filter(|value| !value.is_empty()),
            });
            (name.as_str(), filled.collect())
        })
    }
}

/// Writes one variable as an entry of the setting's text.
pub fn entry(name: &str, template: &str) -> String {
    format!("{}={}", escaped(name), escaped(template))
}

/// Joins several texts of the setting into one. A backslash that ends one of them stays a backslash.
pub fn concatenated(texts: &[String]) -> String {
    let entries = texts.iter().flat_map(|text| split(text));
    joined(entries.map(|entry| escaped(&entry)), ";")
}

fn escaped(text: &str) -> String {
    text.replace('\\', "\\\\").replace(';', "\\;")
}

pub fn parse(text: &str) -> Result<Templates, Invalid> {
    let mut templates = Vec::<(String, Vec<Piece>)>::new();
    for entry in split(text).iter().filter(|entry| !entry.trim().is_empty()) {
        if entry.trim().eq_ignore_ascii_case("none") {
            templates.clear();
            continue;
        }
        let (name, template) = name_and_template(entry)?;
        templates.retain(|(earlier, _)| earlier != name);
        templates.push((name.into(), pieces(template)?));
        if templates.len() > MAX_VARIABLES {
            return Err(Invalid::TooManyVariables(MAX_VARIABLES));
        }
    }
    Ok(Templates(templates))
}

fn name_and_template(entry: &str) -> Result<(&str, &str), Invalid> {
    let (name, template) = entry.split_once('=').unwrap_or_default();
    let name = name.trim();
    if !is_variable(name) {
        let example = r"NAME=TEMPLATE;NAME=TEMPLATE, and \; for a semicolon";
        return Err(Invalid::NoVariable(quoted(entry)).with_advice(Invalid::form(example)));
    }
    if name.starts_with("NEARNIC_") {
        return Err(Invalid::OwnVariable(quoted(name)));
    }
    Ok((name, template))
}

fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Splits at semicolons: `A=0\;1;B=2` gives `A=0;1` and `B=2`.
fn split(text: &str) -> Vec<String> {
    let (mut entries, mut entry) = (Vec::new(), String::new());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            ';' => entries.push(std::mem::take(&mut entry)),
            '\\' => entry.push(chars.next_if(|c| matches!(c, ';' | '\\')).unwrap_or(c)),
            _ => entry.push(c),
        }
    }
    entries.push(entry);
    entries
}

/// Cuts a template at its fields: `ib-{cards}` gives the text `ib-` and the field `cards`.
fn pieces(template: &str) -> Result<Vec<Piece>, Invalid> {
    if template.contains('\0') {
        return Err(Invalid::Nul);
    }
    let (mut pieces, mut rest) = (Vec::new(), template);
    while let Some(at) = rest.find(['{', '}']) {
        let (text, braced) = rest.split_at(at);
        pieces.push(Piece::Text(text.into()));
        if braced.starts_with("{{") || braced.starts_with("}}") {
            pieces.push(Piece::Text(braced[..1].into()));
            rest = &braced[2..];
            continue;
        }
        let field = braced
            .strip_prefix('{')
            .and_then(|inside| inside.split_once('}'));
        let (name, after) = field.ok_or(Invalid::LoneBrace)?;
        let field = choice(name, &FIELDS);
        let field = field.map_err(|valid| Invalid::part(name, "field").with_advice(valid))?;
        pieces.push(Piece::Field(field));
        rest = after;
    }
    pieces.push(Piece::Text(rest.into()));
    Ok(pieces)
}
