//! `place`, which is now `rails`, `request` and `plan`.

pub use crate::plan::{Basis, GpuEvidence};
pub use crate::rails::{Refusal, Verdict, Verdicts as Rails};
pub use crate::request::{MAX_LOCAL_RANKS, Rank, Ranks};

use crate::node::{Node, PortId};
use crate::plan::{self, NoCards, Share};
use crate::request::app::Scope;
use crate::request::visible::{Visibility, VisibleGpu};
use crate::request::{Environment, Job, Request};
use crate::settings::{Assign, Policy, Settings};
use crate::vars::Vars;
use std::sync::Arc;

pub mod spread {
    pub use crate::plan::spread::{share, spread};
}

pub struct Plan {
    pub node: Node,
    pub settings: Settings,
    pub rails: Rails,
    pub node_ports: Vec<PortId>,
    pub follows_launcher: bool,
    pub(super) today: plan::Plan,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub ports: Vec<PortId>,
    pub basis: Basis,
    pub handed_out: Option<VisibleGpu>,
    pub warnings: Vec<String>,
}

/// These front ends can apply nothing but variables with fixed names.
pub(super) fn as_released(mut settings: Settings) -> Settings {
    settings.assign = Assign {
        gpus: settings.assign_gpus,
        by_flag: true,
        one_gpu: true,
        ..Assign::default()
    };
    settings.env = Default::default();
    settings
}

impl From<plan::Plan> for Plan {
    fn from(today: plan::Plan) -> Self {
        Self {
            node: today.node().clone(),
            settings: today.settings.clone(),
            rails: Rails::clone(&today.rails),
            node_ports: today.node_ports.clone(),
            follows_launcher: today.follows_launcher,
            today,
        }
    }
}

impl Plan {
    pub fn new(node: Node, settings: Settings, ranks: Arc<Ranks>) -> Result<Self, Refusal> {
        // Its caller dealt with these two.
        let mut settings = as_released(settings);
        settings.compat_nvd = false;
        if settings.is_off() {
            settings.policy = Policy::Auto;
        }
        let request = Request {
            ranks: Ranks::clone(&ranks),
            ..Request::default()
        };
        let today = plan::plan(&node.into(), &settings, &request);
        match today.no_cards {
            Some(NoCards::Refused(refusal)) => Err(refusal),
            _ => Ok(today.into()),
        }
    }

    pub fn place(&self, local_rank: usize, seen: &Visibility, may_hand_out: bool) -> Placement {
        let (snapshot, mut request) = (&self.today.snapshot, self.today.request.clone());
        request.environment = Environment::Own(Vars::default());
        let mut job = Job::interpret(snapshot, &self.settings, &request);
        let app = &mut job.apps[0];
        (app.visibility, app.is_hidden) = (seen.clone(), !may_hand_out);
        (app.devices, app.tiles) = (app.gpus().to_vec(), app.gpus().to_vec());
        app.scope = Scope::Job;
        if !(may_hand_out && self.settings.assign.gpus) {
            app.scope = app.likely_scope(&self.node, request.ranks.count());
        }
        let today = plan::Plan::of(snapshot.clone(), self.settings.clone(), request, job, None);
        today.rank(local_rank).map_or(NOWHERE, Placement::from)
    }

    pub fn equally_near(&self, placement: &Placement) -> Vec<PortId> {
        self.today.equally_near(&placement.share())
    }
}

const NOWHERE: Placement = Placement {
    ports: Vec::new(),
    basis: Basis::Unbound,
    handed_out: None,
    warnings: Vec::new(),
};

impl From<Share> for Placement {
    fn from(mut share: Share) -> Self {
        Self {
            ports: share.ports,
            basis: share.basis,
            handed_out: share.handed_out.pop(),
            warnings: share.warnings,
        }
    }
}

impl Placement {
    pub fn reason(&self, node: &Node) -> String {
        plan::reason(node, &self.basis, &self.ports)
    }

    pub(super) fn share(&self) -> Share {
        Share {
            ports: self.ports.clone(),
            wide_ports: self.ports.clone(),
            basis: self.basis.clone(),
            gpus: Vec::new(),
            handed_out: self.handed_out.iter().cloned().collect(),
            cpus: None,
            rebinds: false,
            memory: None,
            threads: None,
            warnings: Vec::new(),
        }
    }
}
