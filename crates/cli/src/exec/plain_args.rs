//! Reading the usual arguments of `exec` without clap, since every rank would have to build its parser.
//!
//! A line that is unusual or wrong gives `None`. clap then reads it, and words any error.

use super::Args;
use crate::site::{SiteArgs, flag};
use nearnic_core::settings::{Kind, Setting};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

/// Reads settings as `--NAME VALUE` or `--NAME=VALUE`, and then the program.
pub fn read(mut words: &[OsString]) -> Option<Args> {
    let mut site = SiteArgs::default();
    while words.first()?.as_bytes().starts_with(b"-") {
        let name = words[0].to_str()?.strip_prefix("--")?;
        words = &words[1..];
        if name.is_empty() {
            break;
        }
        let (setting, value);
        if let Some((name, joined)) = name.split_once('=') {
            (setting, value) = (setting_with_flag(name)?, joined);
        } else {
            (setting, value) = (setting_with_flag(name)?, words.first()?.to_str()?);
            // The word after a switch may be its value or the program.
            if setting.kind == Kind::Switch || value.starts_with('-') {
                return None;
            }
            words = &words[1..];
        }
        let is_repeated = site.settings.0.get(setting).is_some();
        if value.is_empty() || is_repeated || setting.check(value).is_err() {
            return None;
        }
        site.settings.set(setting, value);
    }
    let command = words.to_vec();
    (!command.is_empty()).then_some(Args { command, site })
}

fn setting_with_flag(name: &str) -> Option<&'static Setting> {
    Setting::named(name).filter(|setting| flag(setting) == name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::{Args as _, FromArgMatches};

    fn split(line: &str) -> Vec<OsString> {
        line.split(' ').map(OsString::from).collect()
    }

    #[test]
    fn the_usual_lines_are_read() {
        for line in [
            "./app",
            "-- ./app --policy off",
            "--assign all -- ./app",
            "--ports-per-rank=2 --report=1 ./app -- x",
        ] {
            assert!(read(&split(line)).is_some(), "{line}");
        }
    }

    #[test]
    fn every_line_that_is_read_means_the_same_to_clap() {
        let words = split(
            "-- - -h --assign all --assign=cores --Assign --report --report=0 --devices= --devices --ports_per_rank=1 ./app ",
        );
        let mut clap = Args::augment_args(clap::Command::new("exec")).no_binary_name(true);
        let (mut lines, mut compared) = (vec![Vec::new()], 0);
        for _ in 0..4 {
            let longer = |line: &Vec<OsString>| {
                let with = |word: &OsString| [&line[..], std::slice::from_ref(word)].concat();
                Vec::from_iter(words.iter().map(with))
            };
            lines = lines.iter().flat_map(longer).collect();
            for line in &lines {
                let Some(plain) = read(line) else { continue };
                let matches = clap.try_get_matches_from_mut(line).ok();
                let parsed = matches.map(|matches| Args::from_arg_matches(&matches).unwrap());
                assert_eq!(Some(plain), parsed, "{line:?}");
                compared += 1;
            }
        }
        assert!(compared > 1000);
    }
}
