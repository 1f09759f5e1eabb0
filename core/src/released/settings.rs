//! `settings::Given`, which is today's [`Layer`].

use crate::settings::{Kind, Layer, Layers, SettingError, Settings, TABLE};
use crate::text::joined;
use crate::vars::Vars;
use std::path::Path;

#[doc(hidden)]
impl Layer {
    pub fn set_from(&mut self, vars: &Vars, with_paths: bool) {
        self.overlay(Self::from_vars(vars, with_paths));
    }

    pub fn variables(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let shared = TABLE.iter().filter(|setting| setting.kind != Kind::Path);
        shared.filter_map(|setting| Some((setting.variable, self.get(setting)?)))
    }

    pub fn set_from_parameter_file(&mut self, text: &str) {
        let lines = text.lines().filter_map(|line| line.split('#').next());
        let file = Self::from_parameter_file(Path::new(""), &joined(lines, "\n"));
        for setting in TABLE {
            if let Some(value) = file.get(setting) {
                self.set(setting, &setting.parameter(), value);
            }
        }
    }

    pub fn parse(&self) -> Result<Settings, SettingError> {
        self.alone().resolve()
    }

    pub fn parse_leniently(&self) -> (Settings, Option<SettingError>) {
        self.alone().resolve_leniently()
    }

    /// As flags, since that release let `assign_gpus` narrow a lone rank too.
    fn alone(&self) -> Layers {
        Layers {
            flags: self.clone(),
            ..Layers::default()
        }
    }
}
