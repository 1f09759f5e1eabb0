//! Names with globs and numeric ranges, as in `gpu[001-128]`, `mlx5_[0,3-5]` or `dgx*`.
//!
//! A pattern is matched, never expanded, so a range may be as wide as it likes.

use super::invalid::Invalid;
use crate::text::is_plain_name;
use wildmatch::WildMatch;

/// Each pair of brackets multiplies the ways in which a name can be cut.
const MAX_BRACKETS: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {
    /// Each glob, and the ranges of the number that follows it.
    numbered: Vec<(WildMatch, Vec<Range>)>,
    tail: WildMatch,
}

#[derive(Clone, Debug, PartialEq)]
struct Range {
    numbers: std::ops::RangeInclusive<u64>,
    /// Numbers are padded with zeros to the width of the first.
    width: usize,
}

/// Splits a list at commas, semicolons and white space, except within brackets: `a[0,2],b` has two entries.
pub fn split(list: &str) -> impl Iterator<Item = &str> {
    let mut in_brackets = false;
    let entries = list.split(move |c: char| {
        match c {
            '[' => in_brackets = true,
            ']' => in_brackets = false,
            _ => {}
        }
        !in_brackets && (c == ',' || c == ';' || c.is_whitespace())
    });
    entries.filter(|entry| !entry.is_empty())
}

/// Tells whether a list such as `gpu[01-16],dgx*` names `host`. An entry that is no pattern names nothing.
pub fn lists_host(list: &str, host: &str) -> bool {
    split(list).any(|entry| Pattern::parse(entry).is_ok_and(|pattern| pattern.matches_host(host)))
}

/// Returns the two ends of a list of hosts: `a[01-04,09],b[1-2]x` gives `a01` and `b2x`.
pub fn first_and_last_host(list: &str) -> Vec<String> {
    let first = split(list).next().map(|entry| host_of(entry, false));
    let last = split(list).last().map(|entry| host_of(entry, true));
    first.into_iter().chain(last).collect()
}

/// Puts its first number, or its last, in place of each pair of brackets.
fn host_of(entry: &str, takes_last: bool) -> String {
    let mut host = String::new();
    for (place, part) in entry.split(['[', ']']).enumerate() {
        let mut numbers = part.split([',', '-']);
        let is_bracketed = place % 2 == 1;
        let text = if !is_bracketed {
            Some(part)
        } else if takes_last {
            numbers.next_back()
        } else {
            numbers.next()
        };
        host.extend(text);
    }
    host
}

fn parse_glob(text: &str) -> Option<WildMatch> {
    if !text.is_empty() && !is_plain_name(&text.replace(['*', '?'], "_")) {
        return None;
    }
    Some(WildMatch::new_case_insensitive(text))
}

impl Pattern {
    /// Reads `r[1-2]n[01-10]*` as the glob `r` and a number, the glob `n` and a number, and the tail `*`.
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let invalid = || Invalid::part(text, "name or glob");
        let mut numbered = Vec::new();
        let mut rest = text;
        while let Some((head, bracketed)) = rest.split_once('[') {
            let (ranges, after) = bracketed.split_once(']').ok_or_else(invalid)?;
            let ranges: Option<Vec<_>> = ranges.split(',').map(Range::parse).collect();
            numbered.push((
                parse_glob(head).ok_or_else(invalid)?,
                ranges.ok_or_else(invalid)?,
            ));
            rest = after;
        }
        if text.is_empty() || numbered.len() > MAX_BRACKETS {
            return Err(invalid());
        }
        let tail = parse_glob(rest).ok_or_else(invalid)?;
        Ok(Self { numbered, tail })
    }

    /// Matches a host's name with or without its domain.
    pub fn matches_host(&self, host: &str) -> bool {
        let first_label = host.split('.').next().unwrap_or(host);
        self.matches(host) || self.matches(first_label)
    }

    pub fn matches(&self, name: &str) -> bool {
        self.matches_from(0, name)
    }

    /// Tells whether `name` matches the pattern from its bracket number `part` on. A number may start
    /// and end at any digit, so each cut is tried: `gpu1[00-99]` matches `gpu128` as `gpu1` and `28`.
    fn matches_from(&self, part: usize, name: &str) -> bool {
        let Some((head, ranges)) = self.numbered.get(part) else {
            return self.tail.matches(name);
        };
        for (start, _) in name.match_indices(|c: char| c.is_ascii_digit()) {
            if !head.matches(&name[..start]) {
                continue;
            }
            let digits = name[start..].bytes().take_while(u8::is_ascii_digit).count();
            for length in 1..=digits {
                let (number, rest) = name[start..].split_at(length);
                if ranges.iter().any(|range| range.contains(number))
                    && self.matches_from(part + 1, rest)
                {
                    return true;
                }
            }
        }
        false
    }
}

impl Range {
    fn parse(text: &str) -> Option<Self> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let numbers = first.trim().parse().ok()?..=last.trim().parse().ok()?;
        let width = first.trim().len();
        (!numbers.is_empty()).then_some(Self { numbers, width })
    }

    /// `[001-128]` has `007` but not `7`, and `[1-10]` has `10` but not `01`.
    fn contains(&self, digits: &str) -> bool {
        let has_same_padding =
            digits.len() == self.width || (digits.len() > self.width && !digits.starts_with('0'));
        has_same_padding && digits.parse().is_ok_and(|n| self.numbers.contains(&n))
    }
}
