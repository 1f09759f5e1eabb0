//! The parameter files of PMIx, read as PMIx reads them. PRRTE and Open MPI have the same syntax.
//!
//! ```text
//! # a comment                      // another
//! /* a comment of
//!    several lines */
//! name = the rest of the line, # with what looks like a comment
//! --mca name value --mca other "two words" -x VARIABLE=value
//! ```
//!
//! PMIx reports a token that it does not expect, drops it and reads on. So `export a = 1` gives
//! nothing, while `a b c = 1` gives `c`. To agree with PMIx on such lines too, this reader works
//! token by token.

use crate::text::printable;
use std::path::Path;

/// One name and its value.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    /// `FILE:LINE`. It is empty for a parameter from the environment.
    pub place: String,
    pub name: String,
    /// It may be empty, and then cancels an earlier value. It keeps a carriage return.
    pub value: String,
}

impl Parameter {
    /// Reads a file's parameters in order. Of several with one name, the last counts.
    pub fn read_file(path: &Path, text: &str) -> Vec<Self> {
        let mut reader = Reader {
            file: printable(&path.to_string_lossy()),
            rest: text,
            line: 1,
            parameters: Vec::new(),
        };
        while !reader.rest.is_empty() {
            match reader.token() {
                Token::Word(name) => reader.assignment(name),
                option @ (Token::McaOption { .. } | Token::ExportOption) => {
                    reader.options(option);
                }
                Token::LineEnd | Token::Value(_) | Token::Stray => {}
            }
        }
        reader.parameters
    }
}

/// White space within a line. A carriage return is none.
const WHITE: [char; 4] = [' ', '\t', '\x0b', '\x0c'];
const BLANKS: [char; 2] = [' ', '\t'];

enum Token<'a> {
    /// Also a comment, and the end of the file.
    LineEnd,
    Word(&'a str),
    /// What follows an `=`, up to the end of the line.
    Value(&'a str),
    /// `--mca NAME VALUE`.
    McaOption {
        name: &'a str,
        value: &'a str,
    },
    /// `-x NAME` or `-x NAME=VALUE`, which is no parameter.
    ExportOption,
    Stray,
}

struct Reader<'a> {
    file: String,
    rest: &'a str,
    /// The line on which `rest` starts.
    line: usize,
    parameters: Vec<Parameter>,
}

impl<'a> Reader<'a> {
    /// Reads the `= VALUE` after `name`.
    fn assignment(&mut self, name: &str) {
        if let Token::Value(value) = self.token() {
            self.add(name, value);
        }
    }

    /// Reads a line of options, of which `first` has been read.
    fn options(&mut self, first: Token<'a>) {
        let mut token = first;
        loop {
            match token {
                Token::McaOption { name, value } => self.add(name, unquoted(value)),
                Token::ExportOption => {}
                _ => return,
            }
            token = self.token();
        }
    }

    fn add(&mut self, name: &str, value: &str) {
        self.parameters.push(Parameter {
            place: format!("{}:{}", self.file, self.line),
            name: name.into(),
            value: value.into(),
        });
    }

    fn token(&mut self) -> Token<'a> {
        self.rest = self.rest.trim_start_matches(WHITE);
        let text = self.rest;
        let Some(first) = text.chars().next() else {
            return Token::LineEnd;
        };
        if first == '\n' || first == '#' || text.starts_with("//") {
            // PMIx knows no comment without a newline, so a file's unfinished last line is read on.
            if let Some(end) = text.find('\n') {
                self.advance(end + 1);
                return Token::LineEnd;
            }
        }
        if let Some(comment) = text.strip_prefix("/*") {
            let length = comment
                .find("*/")
                .map_or(text.len(), |end| end + "/**/".len());
            self.advance(length);
            return Token::LineEnd;
        }
        if first == '=' {
            let line = self.advance(first_line(text).len());
            return Token::Value(line[1..].trim_start_matches(WHITE).trim_end_matches(BLANKS));
        }
        let word = first_word(text);
        if word.is_empty() {
            self.advance(first.len_utf8());
            return Token::Stray;
        }
        self.advance(word.len());
        self.option(word).unwrap_or(Token::Word(word))
    }

    /// If `word` is an option and a name follows it, reads the whole option.
    fn option(&mut self, word: &str) -> Option<Token<'a>> {
        let name_and_rest = self.rest.strip_prefix(WHITE)?.trim_start_matches(WHITE);
        let name = first_word(name_and_rest);
        if name.is_empty() {
            return None;
        }
        let after_name = &name_and_rest[name.len()..];
        let next = after_name.trim_start_matches(WHITE);
        match word {
            "-mca" | "--mca" if after_name.starts_with(WHITE) => {
                self.rest = next;
                let value = self.option_value();
                Some(value.map_or(Token::Stray, |value| Token::McaOption { name, value }))
            }
            "-x" | "--x" => {
                self.rest = next;
                if let Some(value) = next.strip_prefix('=') {
                    self.rest = value.trim_start_matches(WHITE);
                    self.option_value();
                }
                Some(Token::ExportOption)
            }
            _ => None,
        }
    }

    /// An option's value ends at a blank. Quotes hold words together only if white space follows
    /// them, so `"a b"` at the very end of a line is `"a`.
    fn option_value(&mut self) -> Option<&'a str> {
        let line = first_line(self.rest);
        let mut length = line.find(BLANKS).unwrap_or(line.len());
        if let Some(quote) = line.chars().next().filter(|c| matches!(c, '"' | '\'')) {
            let mut quotes = line.rmatch_indices(quote).map(|(at, _)| at);
            if let Some(closing) = quotes.find(|&at| at > 0 && line[at + 1..].starts_with(WHITE)) {
                length = length.max(closing + 1);
            }
        }
        if length == 0 {
            return None;
        }
        Some(self.advance(length))
    }

    /// Moves past `length` bytes, and returns them.
    fn advance(&mut self, length: usize) -> &'a str {
        let (passed, rest) = self.rest.split_at(length);
        self.line += passed.matches('\n').count();
        self.rest = rest;
        passed
    }
}

fn first_line(text: &str) -> &str {
    text.split('\n').next().unwrap_or(text)
}

fn first_word(text: &str) -> &str {
    let ends_word = |c: char| !c.is_ascii_alphanumeric() && !matches!(c, '_' | '-' | '.');
    text.split(ends_word).next().unwrap_or(text)
}

/// PMIx takes each kind of quote off each end, whether or not it has a partner.
fn unquoted(mut value: &str) -> &str {
    if value.starts_with(['\'', '"']) {
        for quote in ['\'', '"'] {
            value = value.strip_prefix(quote).unwrap_or(value).trim();
            value = value.strip_suffix(quote).unwrap_or(value).trim();
        }
    }
    value
}
