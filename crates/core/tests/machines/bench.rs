//! A model machine set up for a test: its hardware as a daemon has it, and its tree to change.

use crate::model::Machine;
use crate::tree::Tree;
use nearnic_core::rails::Rails;
use nearnic_core::settings::{Layer, Layers, Setting, Settings};
use nearnic_core::snapshot::Snapshot;
use nearnic_os::probe::{self, Depth, Hardware, ProbeError, hwloc};
use std::io::Write;
use std::process::Command;

pub struct Bench {
    pub hardware: Hardware,
    pub tree: Tree,
}

/// A snapshot and the rails that follow from it.
pub struct Probed {
    pub snapshot: Snapshot,
    pub settings: Settings,
    pub rails: Rails,
}

pub fn hardware(machine: &Machine) -> Hardware {
    hwloc::replay_hardware(&machine.xml()).unwrap()
}

impl Bench {
    pub fn new(machine: &Machine) -> Self {
        Self {
            hardware: hardware(machine),
            tree: Tree::of(machine),
        }
    }

    /// Takes `name=value` words, over those of `site`.
    pub fn settings(&self, site: Layer, words: &str) -> Settings {
        let mut flags = Layer::default();
        let root = self.tree.path("sys").display().to_string();
        let words = words
            .split_whitespace()
            .map(|word| word.split_once('=').unwrap());
        for (name, value) in words.chain([("sysfs_root", &*root)]) {
            flags.set(Setting::named(name).unwrap(), name, value);
        }
        let layers = Layers {
            site,
            flags,
            ..Layers::default()
        };
        layers.resolve().unwrap()
    }

    pub fn try_look(&self, settings: Settings, depth: Depth) -> Result<Probed, ProbeError> {
        let snapshot = probe::look(&self.hardware, &settings, depth)?;
        Ok(Probed::of(snapshot, settings))
    }

    pub fn look(&self, words: &str) -> Probed {
        let settings = self.settings(Layer::default(), words);
        self.try_look(settings, Depth::Launch).unwrap()
    }

    pub fn look_fully(&self) -> Probed {
        let settings = self.settings(Layer::default(), "");
        self.try_look(settings, Depth::Full).unwrap()
    }
}

impl Probed {
    pub fn of(snapshot: Snapshot, settings: Settings) -> Self {
        Self {
            rails: Rails::find(&snapshot, &settings),
            snapshot,
            settings,
        }
    }

    pub fn doubts(&self) -> Vec<nearnic_core::rails::Doubt> {
        self.rails.doubts(&self.snapshot, &self.settings)
    }

    pub fn names(&self, cards: &[usize]) -> Vec<&str> {
        let name = |&card: &usize| self.snapshot.node.cards[card].name.as_str();
        let mut names: Vec<_> = cards.iter().map(name).collect();
        names.sort_unstable();
        names
    }

    /// The cards of the live rails, by name.
    pub fn live(&self) -> String {
        self.names(&self.rails.cards).join(" ")
    }

    /// Each GPU's cards, as `a b | c`.
    pub fn gpu_cards(&self) -> String {
        let own = |gpu| self.names(&self.rails.cards_for_gpu(gpu).cards).join(" ");
        let all: Vec<_> = (0..self.snapshot.node.gpus.len()).map(own).collect();
        all.join(" | ")
    }

    pub fn port(&self, card: &str) -> nearnic_core::node::PortId {
        let node = &self.snapshot.node;
        node.ports_of(node.card_named(card).unwrap())
            .next()
            .unwrap()
    }

    /// The reason for a card's first port.
    pub fn reason(&self, card: &str) -> String {
        self.rails.verdicts[&self.port(card)].to_string()
    }

    pub fn refusal(&self) -> Option<String> {
        let refusal = self.rails.refusal(&self.snapshot.node, &self.settings);
        refusal.map(|refusal| refusal.to_string())
    }
}

/// Runs the calling test again in a process of its own, behind `wrapper`, so that it may change
/// limits or the network. It returns true in that process, and false once that process has passed.
pub fn is_alone(wrapper: &[&str]) -> bool {
    const MARK: &str = "NEARNIC_TEST_ALONE";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let command = || {
        let mut command = Command::new("timeout");
        command.args(["-s", "KILL", "120"]).args(wrapper);
        command
    };
    if !command().arg("true").status().unwrap().success() {
        assert_ne!(
            std::env::var("CI").as_deref(),
            Ok("true"),
            "{wrapper:?} does not work"
        );
        // The test harness does not capture this.
        let notice = format!("skipped: {wrapper:?} does not work here\n");
        std::io::stderr().write_all(notice.as_bytes()).unwrap();
        return false;
    }
    let (program, test) = (std::env::current_exe().unwrap(), std::thread::current());
    let arguments = ["--exact", test.name().unwrap()];
    // The kernel cannot start a cross-compiled test by itself.
    let emulator = std::env::var("EMULATOR").unwrap_or_default();
    let run = command()
        .args(emulator.split_whitespace())
        .arg(program)
        .args(arguments)
        .env(MARK, "1")
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&run.stdout);
    assert!(
        run.status.success() && said.contains(" 1 passed"),
        "{}: {said}",
        run.status
    );
    false
}
