//! The ranks that have one environment, as far as it bears on a plan, and what changes in each.
#![forbid(unsafe_code)]

use nearnic_core::plan::Plan;
use nearnic_core::render::{Changes, render, render_all};
use nearnic_core::vars::Vars;
use nearnic_core::wrote::PLACED;
use std::borrow::Cow;

/// This holds several hundred usual ranks. Any others are rendered as they are forked.
const MAX_BYTES_AHEAD: usize = 256 << 10;

pub struct App {
    pub vars: Vars,
    /// `None` leaves them wholly untouched.
    pub plan: Option<Plan>,
    /// The agent takes this out of the environment again.
    note_for_agent: Option<String>,
    /// By local rank, from the first on.
    ahead: Vec<Changes>,
}

impl App {
    pub fn new(vars: Vars, plan: Option<Plan>, note_for_agent: Option<String>) -> Self {
        Self {
            vars,
            plan,
            note_for_agent,
            ahead: Vec::new(),
        }
    }

    /// Renders the first ranks in one go. Between two ranks the launcher forks, after which the same work finds cold
    /// caches, and takes a fault for each page that it writes.
    pub fn render_ahead(&mut self) {
        let mut bytes = 0;
        let fits = |changes: &Changes| {
            bytes += size(changes);
            bytes <= MAX_BYTES_AHEAD
        };
        let rendered = self.plan.iter().flat_map(render_all).take_while(fits);
        self.ahead = rendered.map(|changes| self.for_agent(changes)).collect();
    }

    /// Returns what changes in a rank, which has no local rank if the launcher did not list it.
    pub fn changes(&self, local_rank: Option<usize>) -> Cow<'_, Changes> {
        if let Some(changes) = local_rank.and_then(|local_rank| self.ahead.get(local_rank)) {
            return Cow::Borrowed(changes);
        }
        let planned = self.plan.as_ref().zip(local_rank);
        let changes = planned.map(|(plan, local_rank)| render(plan, local_rank));
        Cow::Owned(self.for_agent(changes.unwrap_or_default()))
    }

    fn for_agent(&self, mut changes: Changes) -> Changes {
        changes.defer_binding();
        if let Some(note) = &self.note_for_agent {
            changes.put(PLACED, note.clone());
        }
        changes
    }
}

/// Roughly the memory that `changes` holds.
fn size(changes: &Changes) -> usize {
    let pairs = changes.set.iter().chain(&changes.left);
    let names = pairs.clone().map(|pair| &pair.0).chain(&changes.unset);
    let texts = pairs.map(|pair| &pair.1).chain(&changes.notes);
    let lengths =
        (names.map(|name| name.len())).chain(texts.chain(&changes.report).map(String::len));
    size_of::<Changes>() + lengths.map(|it| it + size_of::<String>()).sum::<usize>()
}
