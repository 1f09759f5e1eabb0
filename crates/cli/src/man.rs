//! The man page: the commands from their own help, then the settings from their table, then the site file.

use clap::{Arg, Command};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, italic, roman};
use nearnic_core::settings::{CONFIG, PARAMETER_PREFIX, SITE_FILE, Setting, TABLE};
use nearnic_core::text::joined;
use std::io;

const SITE_FILE_EXAMPLE: &str = r#"observe = true

[[nodes]]
hosts = "gpu[001-128],dgx*"
observe = false
devices = "mlx5_[0-3],0000:c1:00.0"
assign = "all"

[env]
MY_NIC = "{cards}""#;

/// One page, with a section for each command of `program`.
pub fn page(program: &Command) -> io::Result<String> {
    let mut page = Vec::new();
    let top = Man::new(program.clone());
    top.render_title(&mut page)?;
    top.render_name_section(&mut page)?;
    top.render_synopsis_section(&mut page)?;
    top.render_description_section(&mut page)?;
    let mut page = String::from_utf8_lossy(&page).into_owned();
    let commands = program.get_subcommands();
    for (index, command) in commands
        .filter(|command| !command.is_hide_set())
        .enumerate()
    {
        page += &command_section(command, index == 0)?;
    }
    Ok(page + &settings().to_roff() + &site_file().to_roff())
}

/// Settings have a section of their own, and only the first command lists the other flags that all share.
fn command_section(command: &Command, is_first: bool) -> io::Result<String> {
    let hide_if_listed_elsewhere = |arg: Arg| {
        let is_shared = arg.get_help_heading().is_some();
        let is_setting = Setting::named(arg.get_id().as_str()).is_some();
        if is_shared && (is_setting || !is_first) {
            arg.hide(true)
        } else {
            arg
        }
    };
    let man = Man::new(command.clone().mut_args(hide_if_listed_elsewhere));
    let mut body = Vec::new();
    man.render_description_section(&mut body)?;
    man.render_options_section(&mut body)?;
    let body = String::from_utf8_lossy(&body)
        .replace(".SH DESCRIPTION\n", "")
        .replace(".SH ", ".SS ");
    let mut examples = Roff::new();
    if let Some(text) = command.get_after_help() {
        verbatim(&mut examples, &text.to_string());
    }
    let name = command.get_name().to_uppercase();
    Ok(format!(".SH NEARNIC {name}\n{body}{}", examples.to_roff()))
}

fn settings() -> Roff {
    let mut roff = Roff::new();
    roff.control("SH", ["SETTINGS"]).text([roman(format!(
        "The command and both plugins take these. Each of the following beats those before it: the default; the top \
         of the site file; its matching sections; PMIx's parameter {PARAMETER_PREFIX}NAME, or NAME=VALUE in \
         plugstack.conf; the job's variable; and the flag, which is the name with dashes. `nearnic settings` prints \
         each value and its source."
    ))]);
    for setting in TABLE {
        let variables = joined(setting.variables(), ", ");
        roff.control("TP", [])
            .text([bold(setting.name), roman(format!(" ({variables})"))])
            .text([roman(format!("{}.", setting.help))]);
        if !setting.default.is_empty() {
            roff.text([
                roman("The default is "),
                italic(setting.default),
                roman("."),
            ]);
        }
    }
    roff
}

fn site_file() -> Roff {
    let mut roff = Roff::new();
    roff.control("SH", ["SITE FILE"]).text([
        italic(SITE_FILE),
        roman(format!(
            ", or the file that {CONFIG} names, is TOML whose keys are the settings' names. Those at the top hold \
             everywhere. Each [[nodes]] section holds on its hosts, given as host lists and globs, and a later section \
             beats an earlier one. [env] holds the templates of the env setting."
        )),
    ]);
    verbatim(&mut roff, SITE_FILE_EXAMPLE);
    roff
}

fn verbatim(roff: &mut Roff, text: &str) {
    roff.control("PP", []).control("nf", []);
    roff.text([roman(text)]).control("fi", []);
}
