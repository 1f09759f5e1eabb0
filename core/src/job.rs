//! The one path from a machine and a rank's environment to that rank's [`Edit`], which every front end takes.

use crate::env::visible::{Visibility, visibility};
use crate::env::{Edit, Vars, wrote};
use crate::machine::{Machine, Survey, Vantage};
use crate::node::PortId;
use crate::place::{Basis, Placement, Plan, Ranks, Refusal};
use crate::probe::process::{hostname, in_slurm_cgroup};
use crate::settings::Policy;
use crate::text::joined;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// Enough to show what is wrong, and no flood from a job of many ranks.
const MAX_MESSAGES: usize = 8;

pub struct Job {
    machine: Arc<Machine>,
    ranks: Arc<Ranks>,
    vantage: Vantage,
    /// Live state is read once for each distinct set of settings, which is nearly always once.
    setups: Vec<Setup>,
    /// The last rank's environment, which the next rank's nearly always equals.
    current: Option<Context>,
    said: HashSet<String>,
}

struct Setup {
    deciding: Vars,
    course: Course,
    report: bool,
    complaints: Vec<String>,
}

enum Course {
    Place(Box<Plan>, Option<String>),
    Nvd,
    /// Write nothing, for this reason.
    Stand(String),
    /// A setting is unusable: change nothing at all.
    Untouched(String),
}

struct Context {
    given: Vars,
    /// Without the `outer` writes of a launch around this one.
    vars: Vars,
    outer: Vec<&'static str>,
    setup: usize,
    visibility: Option<Visibility>,
    edits: HashMap<(Vec<PortId>, Option<usize>, bool), Arc<Edit>>,
}

/// What one rank gets.
pub struct Launch<'a> {
    pub edit: Arc<Edit>,
    /// Or why there is none.
    pub placement: Result<(&'a Plan, Placement), &'a str>,
    /// A setting is unusable, so not even forwarded variables are to be applied.
    pub untouched: bool,
    /// What is wrong with the job as a whole, unless an earlier rank was told.
    pub complaints: Vec<String>,
    /// This rank's warnings and, if asked for, its report.
    pub notes: Vec<String>,
}

impl Job {
    pub fn new(machine: Arc<Machine>, ranks: Ranks, vantage: Vantage) -> Self {
        Self {
            machine,
            ranks: Arc::new(ranks),
            vantage,
            setups: Vec::new(),
            current: None,
            said: HashSet::new(),
        }
    }

    /// `None` for a rank that the job does not have.
    pub fn launch(
        &mut self,
        local_rank: usize,
        environment: &[impl AsRef<[u8]>],
    ) -> Option<Launch<'_>> {
        self.ranks.get(local_rank)?;
        if !self
            .current
            .as_ref()
            .is_some_and(|context| context.given.is_of(environment))
        {
            self.current = Some(self.context(Vars::from_entries(environment)));
        }
        let context = self.current.as_mut()?;
        let setup = &self.setups[context.setup];
        let sees_environment = self.vantage != Vantage::HiddenTask;
        let undoing = |edit: Edit| Arc::new(edit.undoing(&context.outer, &context.vars));
        let (edit, placement) = match (&setup.course, &context.visibility) {
            (Course::Place(plan, nccl_conf), visibility) => {
                let placement = plan.place(local_rank, visibility.as_ref()?, sees_environment);
                let gpu = placement.handed_out.as_ref().map(|gpu| gpu.index);
                let key = (
                    placement.ports.clone(),
                    gpu,
                    placement.basis == Basis::Assigned,
                );
                let vars = sees_environment.then_some(&context.vars);
                let make = || undoing(Edit::new(plan, &placement, vars, nccl_conf.as_deref()));
                (
                    context.edits.entry(key).or_insert_with(make).clone(),
                    Ok((&**plan, placement)),
                )
            }
            (Course::Nvd, _) => (
                undoing(Edit::nvd(
                    &self.machine.node,
                    &self.ranks.get(local_rank)?.assigned,
                )),
                Err("compat is nvd"),
            ),
            (Course::Stand(why), _) => (undoing(Edit::default()), Err(why.as_str())),
            (Course::Untouched(why), _) => (Arc::default(), Err(why.as_str())),
        };
        let mut unsaid = |messages: &[String]| -> Vec<String> {
            let mut is_new = |message: &String| {
                self.said.len() < MAX_MESSAGES && self.said.insert(message.clone())
            };
            messages
                .iter()
                .filter(|message| is_new(message))
                .map(|message| format!("{}: {message}", hostname()))
                .collect()
        };
        let complaints = unsaid(&setup.complaints);
        let notes = placement
            .as_ref()
            .map(|(_, placement)| unsaid(&placement.warnings))
            .unwrap_or_default();
        let mut launch = Launch {
            edit,
            placement,
            untouched: matches!(setup.course, Course::Untouched(_)),
            complaints,
            notes,
        };
        if setup.report {
            launch.notes.push(format!(
                "{} local rank {local_rank}: {}",
                hostname(),
                launch.summary()
            ));
        }
        Some(launch)
    }

    fn context(&mut self, given: Vars) -> Context {
        let (vars, outer) = wrote::undo(&given);
        let deciding = vars.only(Machine::decides_survey);
        let setup = self
            .setups
            .iter()
            .position(|setup| setup.deciding == deciding)
            .unwrap_or_else(|| {
                self.setups.push(self.set_up(deciding));
                self.setups.len() - 1
            });
        let visibility = match &self.setups[setup].course {
            Course::Place(plan, _) => Some(visibility(
                &plan.node,
                &vars,
                self.vantage == Vantage::Task && !in_slurm_cgroup(),
            )),
            _ => None,
        };
        Context {
            given,
            vars,
            outer,
            setup,
            visibility,
            edits: HashMap::new(),
        }
    }

    fn set_up(&self, deciding: Vars) -> Setup {
        let mut complaints = self.machine.ignored_paths(&deciding, self.vantage);
        let mut complain = |why: String| {
            complaints.push(format!("{why}; no card is chosen for this job"));
            why
        };
        let settings = self.machine.given_for(&deciding).parse();
        let report = settings.as_ref().is_ok_and(|settings| settings.report);
        let course = match settings {
            Err(error) => Course::Untouched(complain(error.to_string())),
            Ok(settings) if settings.policy == Policy::Off => Course::Stand("policy is off".into()),
            Ok(settings) if settings.compat_nvd => Course::Nvd,
            Ok(settings) => match self.machine.survey(&settings, &deciding, self.vantage) {
                Err(error) => Course::Stand(complain(error)),
                Ok(Survey { node, nccl_conf }) => {
                    match Plan::new(node, settings, self.ranks.clone()) {
                        Ok(plan) => Course::Place(Box::new(plan), nccl_conf),
                        Err(refusal @ Refusal::NoFabric) => Course::Stand(refusal.to_string()),
                        Err(refusal) => Course::Stand(complain(refusal.to_string())),
                    }
                }
            },
        };
        Setup {
            deciding,
            course,
            report,
            complaints,
        }
    }
}

impl Launch<'_> {
    /// What to tell the user. Tasks cannot tell each other what has been said, so only one gives the complaints.
    pub fn messages(&self, with_complaints: bool) -> impl Iterator<Item = &str> {
        self.complaints
            .iter()
            .filter(move |_| with_complaints)
            .chain(&self.notes)
            .map(String::as_str)
    }

    /// What the rank got and why, on one line.
    pub fn summary(&self) -> String {
        let choice = match &self.placement {
            Ok((plan, placement)) => {
                format!(
                    "{} ({})",
                    plan.node.port_list(&placement.ports),
                    placement.reason(&plan.node)
                )
            }
            Err(why) if self.edit.set.is_empty() => format!("nothing written ({why})"),
            Err(why) => {
                format!(
                    "{} ({why})",
                    joined(
                        self.edit
                            .set
                            .iter()
                            .map(|(name, value)| format!("{name}={value}")),
                        " "
                    )
                )
            }
        };
        choice + &self.left_alone()
    }

    /// A clause for each reason that variables were not written.
    pub fn left_alone(&self) -> String {
        let groups = self.edit.left.chunk_by(|a, b| a.1 == b.1);
        joined(
            groups.map(|left| {
                format!(
                    "; left {} alone ({})",
                    joined(left.iter().map(|entry| entry.0), ", "),
                    left[0].1
                )
            }),
            "",
        )
    }
}
