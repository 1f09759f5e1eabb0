//! The node as it is now, with its rails: what the commands for administrators start from.

use crate::Failure;
use crate::inputs::Inputs;
use crate::site::SiteArgs;
use nearnic_core::rails::Rails;
use nearnic_core::settings::Settings;
use nearnic_core::snapshot::Snapshot;
use nearnic_os::probe::Depth;

pub struct NodeState {
    pub inputs: Inputs,
    pub snapshot: Snapshot,
    pub settings: Settings,
    pub rails: Rails,
}

impl NodeState {
    pub fn load(args: &SiteArgs, depth: Depth) -> Result<Self, Failure> {
        Self::new(Inputs::load(args)?, depth)
    }

    /// Adds what a job on several nodes would make of the IP interfaces.
    pub fn with_interfaces(mut self) -> Result<Self, Failure> {
        let Inputs { machine, vars, .. } = &self.inputs;
        machine.preview_reach(&mut self.snapshot, &self.settings, vars)?;
        Ok(self)
    }

    pub fn new(inputs: Inputs, depth: Depth) -> Result<Self, Failure> {
        let (snapshot, settings) = inputs.look(depth)?;
        Ok(Self {
            rails: Rails::find(&snapshot, &settings),
            inputs,
            snapshot,
            settings,
        })
    }
}
