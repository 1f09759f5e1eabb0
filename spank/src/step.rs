//! One step's machine, and each of its tasks' variables.
#![forbid(unsafe_code)]

use crate::option::NicBind;
use nearnic_core::env::{Edit, Vars};
use nearnic_core::job::Job;
use nearnic_core::machine::{Machine, Vantage};
use nearnic_core::place::{Rank, Ranks};
use nearnic_core::probe::{files, hwloc, process};
use nearnic_core::settings::{Given, Setting, TABLE};
use nearnic_core::text::{joined, quoted};
use std::path::PathBuf;
use std::sync::Arc;

const POLICY: &str = "NEARNIC_POLICY";

pub struct Step(Arc<Machine>);

impl Step {
    /// `arguments` are the `NAME=VALUE` words of the line in plugstack.conf.
    pub fn new(arguments: &[Vec<u8>]) -> Result<Self, String> {
        let mut given = Given::default();
        let mut replay = hwloc::replay_requested();
        for argument in arguments
            .iter()
            .map(|argument| String::from_utf8_lossy(argument))
        {
            let (name, value) = argument.split_once('=').unwrap_or((&argument, "1"));
            match Setting::named(name) {
                Some(setting) => given.set(
                    setting,
                    &format!("plugstack.conf's {}", setting.name),
                    value,
                ),
                None if name.eq_ignore_ascii_case("topology") => {
                    replay = Some(PathBuf::from(value))
                }
                None => {
                    let names = joined(TABLE.iter().map(|setting| setting.name), ", ");
                    return Err(format!(
                        "{} in plugstack.conf is no setting; use topology, {names}",
                        quoted(name)
                    ));
                }
            }
        }
        let node = match &replay {
            None => hwloc::discover()?,
            Some(path) => files::read_text(path, hwloc::MAX_XML_BYTES)
                .map_err(|error| error.to_string())
                .and_then(|xml| hwloc::replay(&xml))
                .map_err(|cause| {
                    format!(
                        "the topology {} is unusable: {cause}",
                        quoted(&path.to_string_lossy())
                    )
                })?,
        };
        Ok(Self(Arc::new(Machine::new(node, replay.is_some(), given))))
    }

    pub fn place(
        &self,
        local_rank: usize,
        count: usize,
        environment: Vec<Vec<u8>>,
        nic_bind: &NicBind,
    ) -> Option<Edit> {
        let own = Vars::from_entries(&environment);
        // The first entry of a name is the one that counts.
        let policy = nic_bind
            .policy
            .iter()
            .map(|policy| format!("{POLICY}={policy}"));
        let report = nic_bind
            .verbose
            .map(|verbose| format!("NEARNIC_REPORT={}", u8::from(verbose)));
        let environment: Vec<_> = policy
            .chain(report)
            .map(String::into_bytes)
            .chain(environment)
            .collect();

        let rank = Rank {
            cpus: process::binding(),
            assigned: Vec::new(),
        };
        let mut job = Job::new(
            self.0.clone(),
            Ranks::Own {
                rank,
                count: Some(count),
            },
            Vantage::Task,
        );
        let launch = job.launch(local_rank, &environment)?;
        launch.messages(local_rank == 0).for_each(process::say);

        // `nearnic exec` and `verify` inside the task cannot see the option or plugstack.conf, so pass them on.
        let mut edit = Some(Edit::clone(&launch.edit)).filter(|_| !launch.untouched)?;
        let given = self.0.given_for(&Vars::from_entries(&environment));
        let news = given
            .variables()
            .filter(|&(name, value)| name != "NEARNIC_REPORT" && own.get(name) != Some(value));
        edit.set
            .extend(news.map(|(name, value)| (name, value.into())));
        Some(edit)
    }
}
