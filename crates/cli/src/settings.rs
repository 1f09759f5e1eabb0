//! `nearnic settings`: each setting's value, and where it was given.

use crate::args::Format;
use crate::inputs::{self, Machine};
use crate::output::{self, JSON_VERSION, Table};
use crate::site::SiteArgs;
use crate::{Failure, Outcome};
use nearnic_core::settings::unknown_variables;
use nearnic_core::vars::Vars;
use nearnic_os::probe::process;
use nearnic_os::say;
use serde_json::json;

/// Show each setting's value, and where it comes from
#[derive(clap::Args)]
#[command(after_help = "Examples:
  nearnic settings
  NEARNIC_CONFIG=new.toml nearnic settings --snapshot gpu001.json")]
pub struct Args {
    /// How to print
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    #[command(flatten)]
    site: SiteArgs,
}

pub fn run(args: &Args) -> Outcome {
    let machine = Machine::named(&args.site)?;
    let vars = Vars::from_entries(&process::environment());
    let layers = inputs::layers(
        &args.site,
        &vars,
        machine.as_ref().and_then(Machine::capture),
    )?;
    let settings = layers.shown();
    let mut table = Table::new(&["name", "value", "source"]);
    for setting in &settings {
        table.row(
            [
                setting.name.into(),
                setting.value.clone(),
                setting.source.clone(),
            ],
            None,
        );
    }
    output::print(&match args.format {
        Format::Json => output::json(&json!({"version": JSON_VERSION, "settings": settings})),
        Format::Csv => table.csv(),
        Format::Table => table.aligned(),
    })?;
    let (resolved, error) = layers.resolve_leniently();
    for message in resolved.notices.iter().chain(&unknown_variables(&vars)) {
        say(message);
    }
    match error {
        Some(error) => Err(Failure::Usage(error.to_string())),
        None => Ok(true),
    }
}
