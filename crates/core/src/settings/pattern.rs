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

/// Splits a list at commas, semicolons and white space, except within brackets.
pub fn split(list: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let entries = list.split(move |c: char| {
        inside = (inside || c == '[') && c != ']';
        !inside && (c == ',' || c == ';' || c.is_whitespace())
    });
    entries.filter(|entry| !entry.is_empty())
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let invalid = || Invalid::part(text, "name or glob");
        let glob = |part: &str| {
            let is_valid = part.is_empty() || is_plain_name(&part.replace(['*', '?'], "_"));
            is_valid.then(|| WildMatch::new_case_insensitive(part))
        };
        let (mut numbered, mut rest) = (Vec::new(), text);
        while let Some((head, bracket)) = rest.split_once('[') {
            let (ranges, after) = bracket.split_once(']').ok_or_else(invalid)?;
            let ranges: Option<Vec<_>> = ranges.split(',').map(Range::parse).collect();
            numbered.push(glob(head).zip(ranges).ok_or_else(invalid)?);
            rest = after;
        }
        let tail = glob(rest).filter(|_| !text.is_empty() && numbered.len() <= MAX_BRACKETS);
        let tail = tail.ok_or_else(invalid)?;
        Ok(Self { numbered, tail })
    }

    pub fn matches(&self, name: &str) -> bool {
        self.matches_from(0, name)
    }

    fn matches_from(&self, part: usize, name: &str) -> bool {
        let Some((head, ranges)) = self.numbered.get(part) else {
            return self.tail.matches(name);
        };
        let starts = name.match_indices(|c: char| c.is_ascii_digit());
        let mut starts = starts.filter(|(start, _)| head.matches(&name[..*start]));
        starts.any(|(start, _)| {
            let digits = name[start..].bytes().take_while(u8::is_ascii_digit).count();
            (start + 1..=start + digits).any(|end| {
                ranges.iter().any(|range| range.holds(&name[start..end]))
                    && self.matches_from(part + 1, &name[end..])
            })
        })
    }
}

impl Range {
    fn parse(text: &str) -> Option<Self> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let numbers = first.trim().parse().ok()?..=last.trim().parse().ok()?;
        let width = first.trim().len();
        (!numbers.is_empty()).then_some(Self { numbers, width })
    }

    fn holds(&self, digits: &str) -> bool {
        let is_padded_so =
            digits.len() == self.width || (digits.len() > self.width && !digits.starts_with('0'));
        is_padded_so && digits.parse().is_ok_and(|n| self.numbers.contains(&n))
    }
}
