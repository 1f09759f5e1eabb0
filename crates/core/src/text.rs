//! Reading what people type, and showing it back safely.

use std::fmt::{Display, Write};

const LONGEST_QUOTE: usize = 200;

/// Spells out the control characters of `text`, so that it cannot drive a terminal or start a new line.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let changes_direction = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || changes_direction {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Quotes and shortens someone else's text for a message.
pub fn quoted(text: &str) -> String {
    let head: String = text.chars().take(LONGEST_QUOTE).collect();
    let more = if head.len() < text.len() { "..." } else { "" };
    format!("\"{}{more}\"", printable(&head))
}

/// Drops surrounding white space, a byte order mark and one pair of quotes.
pub fn trimmed(text: &str) -> &str {
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    let unquoted = ['"', '\'']
        .iter()
        .find_map(|&quote| text.strip_prefix(quote)?.strip_suffix(quote));
    unquoted.map_or(text, str::trim)
}

/// Splits a list at commas, semicolons and white space.
pub fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split(|c: char| c == ',' || c == ';' || c.is_whitespace())
        .filter(|entry| !entry.is_empty())
}

/// Joins anything that can be shown.
pub fn joined<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    let mut text = String::new();
    for (index, item) in items.into_iter().enumerate() {
        let _ = write!(text, "{}{item}", if index == 0 { "" } else { separator });
    }
    text
}

/// Finds the one of `words` that is most like what someone typed, whatever their case.
pub fn nearest_word<'a>(typed: &str, words: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed: String = typed.to_lowercase().chars().take(LONGEST_QUOTE).collect();
    let distance = |word: &&str| {
        let likeness = strsim::jaro_winkler(&typed, &word.to_lowercase());
        (1000.0 * (1.0 - likeness)) as u32
    };
    words.into_iter().min_by_key(distance)
}

/// Counts a noun, as in "1 rail" and "2 rails".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Returns the number after `prefix`, as in `rsmi3`.
pub fn number_after(prefix: &str, name: &str) -> Option<u32> {
    name.strip_prefix(prefix)?.parse().ok()
}

/// Tells whether a device name is safe in every library's list: it has no separator, glob or prefix such as `^`.
pub fn is_plain_name(name: &str) -> bool {
    (1..=63).contains(&name.len())
        && name
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || matches!(b, b'_' | b'-' | b'.'))
}

/// Returns the text of a file saved as UTF-8 or UTF-16, with or without a byte order mark.
pub fn decoded(bytes: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes
            .chunks_exact(2)
            .map(|pair| unit([pair[0], pair[1]]))
            .collect();
        String::from_utf16_lossy(&units)
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoting_disarms_escapes_and_bounds_the_length() {
        assert_eq!(quoted("a\x1b[2J\nb\u{9b}"), r#""a\u{1b}[2J\nb\u{9b}""#);
        assert_eq!(quoted(&"é".repeat(999)).chars().count(), LONGEST_QUOTE + 5);
    }

    #[test]
    fn names_that_could_extend_a_list_are_not_plain() {
        assert!(is_plain_name("mlx5_bond_0"));
        for name in ["", "a,b", "a:1", "^a", "=a", "a|b", "a*", "a\nX=1"] {
            assert!(!is_plain_name(name), "{name:?}");
        }
    }

    #[test]
    fn byte_order_marks_are_understood() {
        for bytes in [
            &b"hi"[..],
            b"\xef\xbb\xbfhi",
            b"\xff\xfeh\0i\0",
            b"\xfe\xff\0h\0i",
        ] {
            assert_eq!(decoded(bytes), "hi");
        }
    }
}
