//! `nearnic capture`: the snapshot, at full depth, as JSON.

use crate::node_state::NodeState;
use crate::site::SiteArgs;
use crate::{Outcome, output};
use nearnic_os::probe::Depth;

/// Print all that nearnic reads of this node, for --snapshot, --baseline, compare and bug reports
#[derive(clap::Args)]
#[command(after_help = "Examples:
  nearnic capture > n1.json
  nearnic plan --snapshot n1.json --ranks 8")]
pub struct Args {
    #[command(flatten)]
    pub site: SiteArgs,
}

/// A node without a fabric is captured too, since that may be the fault to report.
pub fn run(args: &Args) -> Outcome {
    let state = NodeState::load(&args.site, Depth::Full)?.with_interfaces()?;
    output::print(&state.snapshot.to_json())?;
    Ok(true)
}
