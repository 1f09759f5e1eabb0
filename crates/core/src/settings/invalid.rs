//! What can be wrong with the text of a setting. Each message says what would be valid.

use super::MAX_VALUE_BYTES;

/// The user's text in these has been quoted already.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Invalid {
    #[error("a setting may be {} KiB at most", MAX_VALUE_BYTES >> 10)]
    TooLong,
    /// The value is not of this form.
    #[error("use {0}")]
    Form(String),
    /// One `part` of the value is not what it should be.
    #[error("{part} is no {should_be}")]
    Part {
        part: String,
        should_be: &'static str,
    },
    #[error("it names no card")]
    NoCard,
    #[error("{0} sets no variable")]
    NoVariable(String),
    #[error("{0} is nearnic's own variable")]
    OwnVariable(String),
    #[error("it has bytes that are not UTF-8")]
    NotUtf8,
    #[error("it may name {0} variables at most")]
    TooManyVariables(usize),
    #[error("a variable cannot hold a NUL")]
    Nul,
    #[error("a brace has no partner; double it to write one")]
    LoneBrace,
    /// What is wrong, and what to write instead.
    #[error("{0}; {1}")]
    Advised(Box<Self>, Box<Self>),
}

impl Invalid {
    pub fn form(form: impl Into<String>) -> Self {
        Self::Form(form.into())
    }

    pub fn part(part: &str, should_be: &'static str) -> Self {
        let part = crate::text::quoted(part);
        Self::Part { part, should_be }
    }

    pub fn with_advice(self, advice: Self) -> Self {
        Self::Advised(self.into(), advice.into())
    }
}
