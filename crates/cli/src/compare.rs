//! `nearnic compare`: reads each file into a profile, has the core group them, and prints the groups.

use crate::args::Format;
use crate::doctor::checks::{Fleet, Group, Profile};
use crate::finding::Severity;
use crate::output::{self, JSON_VERSION, Table, painted};
use crate::{Failure, Outcome};
use nearnic_core::inventory::{self, RecordError, whole_hostlist};
use nearnic_core::rails::Rails;
use nearnic_core::settings::Settings;
use nearnic_core::snapshot::{Snapshot, SnapshotError};
use nearnic_core::text::{counted, joined, printable, quoted};
use nearnic_os::probe::files;
use nearnic_os::probe::process::say;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

/// An inventory of 10,000 nodes with 12 cards each has about 25 MiB.
const MAX_FILE_BYTES: u64 = 256 << 20;

/// Group nodes by kind, and say how each odd one differs
#[derive(clap::Args)]
#[command(after_help = "Examples:
  nearnic compare captures/*.json
  nearnic compare --format json inventory.json")]
pub struct Args {
    /// Captures, or files that the inventory_file setting wrote
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// How to print
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
}

#[derive(Debug, thiserror::Error)]
enum Unreadable {
    #[error("{0}")]
    File(#[from] std::io::Error),
    #[error("{0}")]
    Capture(SnapshotError),
    #[error("{0}")]
    Inventory(RecordError),
}

/// Where a node of the fleet came from.
struct Source<'a> {
    host: String,
    file: &'a Path,
}

struct Report<'a> {
    groups: Vec<Group>,
    sources: Vec<Source<'a>>,
    unreadable: Vec<(&'a Path, Unreadable)>,
}

pub fn run(args: &Args) -> Outcome {
    let (mut fleet, mut sources, mut unreadable) = (Fleet::default(), Vec::new(), Vec::new());
    for file in &args.files {
        match read(file) {
            Ok(nodes) => nodes.into_iter().for_each(|(host, profile)| {
                fleet.add(profile);
                sources.push(Source { host, file });
            }),
            Err(cause) => {
                let name = quoted(&file.to_string_lossy());
                say(&format!("{name} is left out: {cause}"));
                unreadable.push((file.as_path(), cause));
            }
        }
    }
    if sources.is_empty() {
        return Err(Failure::Failed("there is no node to compare".into()));
    }
    let groups = fleet.groups();
    let report = Report {
        groups,
        sources,
        unreadable,
    };
    output::print(&match args.format {
        Format::Table => report.listing(),
        Format::Json => output::json(&report.json()),
        Format::Csv => report.csv(),
    })?;
    Ok(report.is_fine())
}

/// The hosts in a capture or an inventory. Rails are chosen with no setting, so that nothing of this machine counts.
fn read(file: &Path) -> Result<Vec<(String, Profile)>, Unreadable> {
    let bytes = files::read_bytes(File::open(file)?, MAX_FILE_BYTES)?;
    let as_capture = match Snapshot::from_json(&bytes) {
        Ok(snapshot) => {
            let rails = Rails::find(&snapshot, &Settings::default());
            let profile = Profile::new(&snapshot, &rails).with_errors(&snapshot);
            return Ok(vec![(snapshot.host, profile)]);
        }
        Err(cause) => cause,
    };
    match inventory::read_file(&bytes) {
        Ok(records) => {
            let node = |record| (Profile::from_record(&record), record);
            let nodes = records.into_iter().map(node);
            Ok(nodes
                .map(|(profile, record)| (record.host, profile))
                .collect())
        }
        Err(RecordError::Damaged(_)) => Err(Unreadable::Capture(as_capture)),
        Err(cause) => Err(Unreadable::Inventory(cause)),
    }
}

fn all_of(group: &Group) -> Vec<usize> {
    let odd = group.odd.iter().flat_map(|odd| &odd.nodes);
    group.usual.iter().chain(odd).copied().collect()
}

impl Report<'_> {
    fn is_fine(&self) -> bool {
        self.unreadable.is_empty() && self.groups.iter().all(|group| group.odd.is_empty())
    }

    fn listing(&self) -> String {
        let mut uses = HashMap::<&str, usize>::new();
        for source in &self.sources {
            *uses.entry(&source.host).or_default() += 1;
        }
        // A host that was captured twice, or has no name, goes by its file.
        let names = |nodes: &[usize]| {
            let sources = nodes.iter().map(|&node| &self.sources[node]);
            let (named, others): (Vec<_>, Vec<_>) =
                sources.partition(|source| !source.host.is_empty() && uses[&*source.host] == 1);
            let hosts = whole_hostlist(named.iter().map(|source| source.host.as_str()));
            let others = others.iter().map(|source| {
                printable(format!("{} ({})", source.host, source.file.display()).trim_start())
            });
            joined(
                (!named.is_empty())
                    .then_some(hosts)
                    .into_iter()
                    .chain(others),
                ",",
            )
        };
        let (mut text, mut odd_count) = (String::new(), 0);
        for group in &self.groups {
            let count = counted(all_of(group).len(), "node");
            text += &format!("{count} with {}\n", group.description);
            if !group.usual.is_empty() {
                let label = painted(Severity::Ok, "alike");
                text += &format!("  {label}  {}\n", names(&group.usual));
            }
            for odd in &group.odd {
                odd_count += odd.nodes.len();
                let label = painted(Severity::Problem, "odd  ");
                text += &format!("  {label}  {}\n", names(&odd.nodes));
                for difference in &odd.differences {
                    text += &format!("{:11}{difference}\n", "");
                }
            }
        }
        let (nodes, kinds) = (self.sources.len(), self.groups.len());
        text + &format!(
            "{} of {}, {odd_count} odd\n",
            counted(nodes, "node"),
            counted(kinds, "kind")
        )
    }

    /// Each odd node with the number of its group and its differences, in the order of the files.
    fn odd_nodes(&self) -> Vec<(usize, usize, &[String])> {
        let mut nodes = Vec::new();
        for (number, group) in self.groups.iter().enumerate() {
            for odd in &group.odd {
                nodes.extend(
                    odd.nodes
                        .iter()
                        .map(|&node| (node, number, &odd.differences[..])),
                );
            }
        }
        nodes.sort_unstable_by_key(|entry| entry.0);
        nodes
    }

    fn json(&self) -> Value {
        let groups = self.groups.iter().map(|group| {
            let nodes = all_of(group);
            let hosts = whole_hostlist(nodes.iter().map(|&node| self.sources[node].host.as_str()));
            json!({"description": group.description, "count": nodes.len(), "hosts": hosts})
        });
        let odd = self.odd_nodes().into_iter().map(|(node, group, differences)| {
            let Source { host, file } = &self.sources[node];
            json!({"host": host, "file": file.to_string_lossy(), "group": group, "differences": differences})
        });
        let unreadable = self.unreadable.iter().map(
            |(file, cause)| json!({"file": file.to_string_lossy(), "cause": cause.to_string()}),
        );
        json!({
            "version": JSON_VERSION,
            "ok": self.is_fine(),
            "groups": groups.collect::<Value>(),
            "odd": odd.collect::<Value>(),
            "unreadable": unreadable.collect::<Value>(),
        })
    }

    fn csv(&self) -> String {
        let mut table = Table::new(&["host", "file", "group", "difference"]);
        for (node, group, differences) in self.odd_nodes() {
            let Source { host, file } = &self.sources[node];
            for difference in differences {
                let file = file.display().to_string();
                table.row(
                    [host.clone(), file, group.to_string(), difference.clone()],
                    None,
                );
            }
        }
        table.csv()
    }
}
