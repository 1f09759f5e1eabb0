//! The command lines that clap could not read as they stand.

use clap::{Command, CommandFactory};
use nearnic_core::settings::{Kind, Setting};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::parent_id;

/// Returns the command line to parse in place of this process's own, if that needs a change.
pub fn rewritten() -> Option<Vec<OsString>> {
    let mut words: Vec<_> = std::env::args_os().collect();
    if let Some(worker) = python_worker(words.get(1..)?) {
        return Some(worker);
    }
    if !words.iter().any(|word| switch(word).is_some()) {
        return None;
    }
    let all_commands = crate::Cli::command();
    let command = all_commands.find_subcommand(words.get(1)?)?;
    complete_switches(command, &mut words[2..]);
    Some(words)
}

/// Gives a value to each bare switch that the program follows, so that clap does not take the program
/// for one. `--report ./app` becomes `--report=1 ./app`, and `--report 0 ./app` stays.
///
/// `words` are the arguments of `command`. Those of the program itself are not touched.
fn complete_switches(command: &Command, words: &mut [OsString]) {
    let mut positionals = command.get_positionals();
    let Some(program) = positionals.find(|argument| argument.is_trailing_var_arg_set()) else {
        return;
    };
    let mut at = 0;
    while at + 1 < words.len() && is_flag(&words[at]) {
        let next = words[at + 1].to_string_lossy();
        let has_value = match switch(&words[at]) {
            Some(setting) => {
                // In `exec --report true`, the last word has to be the program.
                let is_needed_as_program = program.is_required_set() && at + 2 == words.len();
                let has_value = setting.check(&next).is_ok() && !is_needed_as_program;
                if !has_value {
                    words[at].push("=1");
                }
                has_value
            }
            None => takes_next_word(command, &words[at].to_string_lossy()),
        };
        at += if has_value { 2 } else { 1 };
    }
}

fn is_flag(word: &OsStr) -> bool {
    word != "--" && word.as_bytes().starts_with(b"-")
}

/// Returns the setting that `word` switches on, if it is such a flag and has no `=`.
fn switch(word: &OsStr) -> Option<&'static Setting> {
    let setting = Setting::named(word.to_str()?.strip_prefix("--")?)?;
    (setting.kind == Kind::Switch).then_some(setting)
}

fn takes_next_word(command: &Command, flag: &str) -> bool {
    command.get_arguments().any(|argument| {
        let long = argument.get_long().map(|name| format!("--{name}"));
        let short = argument.get_short().map(|letter| format!("-{letter}"));
        let is_named = [long, short].iter().flatten().any(|name| name == flag);
        is_named && argument.get_action().takes_values()
    })
}

/// torchrun starts a worker as `$PYTHON_EXEC -u SCRIPT`, with no room for a subcommand. If that is how
/// this process was started, returns the command line that runs the worker with torchrun's own Python.
fn python_worker(arguments: &[OsString]) -> Option<Vec<OsString>> {
    let is_set = |name| std::env::var_os(name).is_some();
    if arguments.first()? != "-u" || !is_set("TORCHELASTIC_RUN_ID") || !is_set("PYTHON_EXEC") {
        return None;
    }
    // The name that it was started by, since a virtual environment's Python is a link to another.
    let torchrun = std::fs::read(format!("/proc/{}/cmdline", parent_id())).ok()?;
    let python = OsStr::from_bytes(torchrun.split(|&byte| byte == 0).next()?);
    let mut words = Vec::from(["nearnic", "exec", "--"].map(OsString::from));
    words.push(python.into());
    words.extend_from_slice(arguments);
    Some(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_switch_takes_the_next_word_only_if_that_is_its_value() {
        let all_commands = crate::Cli::command();
        for (typed, expected) in [
            ("exec --report ./app", "--report=1 ./app"),
            ("exec --report true", "--report=1 true"),
            ("exec --report 0 ./app", "--report 0 ./app"),
            ("exec --report=0 ./app", "--report=0 ./app"),
            ("exec --report off -- ./app", "--report off -- ./app"),
            (
                "exec --sample --policy cpu --always-open app",
                "--sample --policy cpu --always-open=1 app",
            ),
            (
                "exec --observe --overwrite app",
                "--observe=1 --overwrite=1 app",
            ),
            ("exec ./app --report file", "./app --report file"),
            ("exec -- ./app --report file", "-- ./app --report file"),
            ("watch --observe mpirun app", "--observe=1 mpirun app"),
            ("watch --observe 0", "--observe 0"),
            ("traffic --report ./app", "--report=1 ./app"),
            ("plan --observe typo", "--observe typo"),
        ] {
            let mut words: Vec<_> = typed.split(' ').map(OsString::from).collect();
            let command = all_commands.find_subcommand(words.remove(0)).unwrap();
            complete_switches(command, &mut words);
            assert_eq!(words.join(OsStr::new(" ")), expected, "{typed}");
        }
    }
}
