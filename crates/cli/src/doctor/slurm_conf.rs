//! Finding `slurm.conf`, and reading its `NAME=VALUE` words as Slurm does: names in any case, comments after `#`,
//! lines continued by `\`, and `Include`.

use super::checks::SlurmNode;
use crate::libraries;
use nearnic_core::settings::lists_host;
use nearnic_os::probe::files::read_bytes;
use std::fs::File;
use std::path::{Path, PathBuf};
use wildmatch::WildMatch;

const USUAL_PATHS: [&str; 3] = [
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/run/slurm/conf/slurm.conf",
];
pub const MAX_INCLUDE_DEPTH: usize = 4;
const LARGEST_FILE: u64 = 16 << 20;

pub struct SlurmConf {
    pub path: PathBuf,
    /// Without comments, and with the lines of included files in their place.
    lines: Vec<String>,
}

impl SlurmConf {
    /// `None` where Slurm is not configured.
    pub fn find() -> Option<Self> {
        let named = std::env::var_os("SLURM_CONF").map(PathBuf::from);
        // A Slurm that was built from source keeps it under its own prefix.
        let beside_srun = libraries::find_program("srun")
            .and_then(|srun| Some(srun.ancestors().nth(2)?.join("etc/slurm.conf")));
        let mut candidates = named
            .into_iter()
            .chain(beside_srun)
            .chain(USUAL_PATHS.map(PathBuf::from));
        candidates.find_map(|path| {
            let lines = lines_of(&path, 0)?;
            Some(Self { path, lines })
        })
    }

    /// The value of a setting of the whole cluster. The last one wins.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.lines.iter().rev().find_map(|line| word(line, name))
    }

    /// What the host's `NodeName=` line says, with the `NodeName=DEFAULT` lines before it.
    pub fn node(&self, host: &str) -> SlurmNode {
        let names_host =
            |line: &str, key| word(line, key).is_some_and(|list| lists_host(list, host));
        let is_own = |line: &String| {
            word(line, "NodeName").is_some()
                && (names_host(line, "NodeName") || names_host(line, "NodeHostname"))
        };
        // The strongest first.
        let mut lines = Vec::new();
        if let Some(own) = self.lines.iter().position(is_own) {
            let is_default = |line: &&String| {
                word(line, "NodeName").is_some_and(|name| name.eq_ignore_ascii_case("DEFAULT"))
            };
            lines.push(&self.lines[own]);
            lines.extend(self.lines[..own].iter().rev().filter(is_default));
        }
        let value = |name| lines.iter().find_map(|line| word(line, name));
        let number = |name| value(name)?.parse::<usize>().ok();
        let on_boards = || number("SocketsPerBoard")?.checked_mul(number("Boards").unwrap_or(1));
        let mut parameters = [self.value("SlurmdParameters"), value("Parameters")]
            .into_iter()
            .flatten();
        SlurmNode {
            gres: value("Gres").map(String::from),
            sockets: on_boards().or(number("Sockets")),
            numa_node_as_socket: parameters
                .any(|list| list.to_ascii_lowercase().contains("numa_node_as_socket")),
        }
    }
}

/// The value after `NAME=` in one line. Slurm allows spaces around the sign, and quotes around the value.
fn word<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.match_indices('=').find_map(|(sign, _)| {
        let key = line[..sign].split_whitespace().last()?;
        if !key.eq_ignore_ascii_case(name) {
            return None;
        }
        let rest = line[sign + 1..].trim_start();
        match rest.strip_prefix('"') {
            Some(quoted) => quoted.split('"').next(),
            None => rest.split_whitespace().next(),
        }
    })
}

fn lines_of(path: &Path, depth: usize) -> Option<Vec<String>> {
    let text = text_of(path)?;
    let mut lines = Vec::new();
    let mut pending = String::new();
    for line in text.lines() {
        let line = line.split('#').next().unwrap_or_default().trim_end();
        if let Some(start) = line.strip_suffix('\\') {
            pending += start;
            continue;
        }
        let line = std::mem::take(&mut pending) + line;
        match line.trim_start().split_once(char::is_whitespace) {
            Some((keyword, pattern))
                if keyword.eq_ignore_ascii_case("Include") && depth < MAX_INCLUDE_DEPTH =>
            {
                for file in matching(&path.with_file_name(pattern.trim())) {
                    lines.extend(lines_of(&file, depth + 1).unwrap_or_default());
                }
            }
            _ => lines.push(line),
        }
    }
    Some(lines)
}

/// The file as Slurm and PMIx see it, so with any byte order mark.
pub fn text_of(path: &Path) -> Option<String> {
    if !path.is_file() {
        return None;
    }
    let bytes = read_bytes(File::open(path).ok()?, LARGEST_FILE).ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}

/// The files that a pattern such as `/etc/slurm/*.conf` names, in order.
pub fn matching(pattern: &Path) -> Vec<PathBuf> {
    let glob = WildMatch::new(&pattern.to_string_lossy());
    let entries = pattern.parent().and_then(|folder| folder.read_dir().ok());
    let files = entries
        .into_iter()
        .flatten()
        .flatten()
        .map(|file| file.path());
    let mut files: Vec<_> = files
        .filter(|path| glob.matches(&path.to_string_lossy()))
        .collect();
    files.sort();
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_has_its_own_line_over_the_defaults_before_it() {
        let text = "NodeName=DEFAULT Gres=gpu:a100:4 Sockets=2
            nodename=login,gpu[01-16,20] Boards=2 SocketsPerBoard=4
            NodeName=DEFAULT Gres = \"gpu:h100:8\"
            NodeName=x1 NodeHostname=r2n7 Parameters=numa_node_as_socket
            NodeName=r[1-2]n[8-12]";
        let configuration = SlurmConf {
            path: PathBuf::new(),
            lines: text.lines().map(String::from).collect(),
        };
        for (host, expected) in [
            ("gpu07.example.org", (Some("gpu:a100:4"), Some(8), false)),
            ("gpu20", (Some("gpu:a100:4"), Some(8), false)),
            ("r2n7", (Some("gpu:h100:8"), Some(2), true)),
            ("r2n10", (Some("gpu:h100:8"), Some(2), false)),
            ("gpu7", (None, None, false)),
            ("gpu17", (None, None, false)),
        ] {
            let node = configuration.node(host);
            let found = (node.gres.as_deref(), node.sockets, node.numa_node_as_socket);
            assert_eq!(found, expected, "{host}");
        }
    }
}
