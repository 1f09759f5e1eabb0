//! Who may change the site file, whose `[env]` sets any variable in every user's jobs.

use super::shell_word;
use crate::finding::Finding;
use nearnic_core::text::quoted;
use std::path::PathBuf;

const GROUP_WRITES: u32 = 0o020;
const ALL_WRITE: u32 = 0o002;
/// Only an entry's owner may replace it in such a folder.
const STICKY: u32 = 0o1000;

pub struct Rights {
    pub path: PathBuf,
    pub owner: u32,
    pub group: u32,
    pub mode: u32,
}

/// `places` are the file and then the folders above it. `reader` is the user, besides root, who may write them.
pub fn judge_site_file(places: &[Rights], reader: u32) -> Option<Finding> {
    let file = &places.first()?.path;
    places.iter().find_map(|place| {
        let is_sticky = place.path != *file && place.mode & STICKY != 0;
        let mode = if is_sticky { 0 } else { place.mode };
        let (who, command) = if mode & ALL_WRITE != 0 {
            ("every user".into(), "chmod go-w")
        } else if mode & GROUP_WRITES != 0 && place.group != 0 {
            (format!("group {}", place.group), "chmod g-w")
        } else if ![0, reader].contains(&place.owner) {
            (format!("user {}", place.owner), "chown root")
        } else {
            return None;
        };
        let file = quoted(&file.to_string_lossy());
        let place = shell_word(&place.path.to_string_lossy());
        Some(Finding::problem(
            "config",
            format!("the site file {file} is writable by {who}, who can therefore set any variable in the jobs that read it"),
            format!("run `{command} {place}`"),
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_place_that_another_may_write_is_named() {
        const FILE: (u32, u32, u32) = (0, 0, 0o644);
        const FOLDER: (u32, u32, u32) = (0, 0, 0o755);
        for (file, folder, reader, fix) in [
            (FILE, FOLDER, 0, None),
            ((0, 0, 0o664), (0, 0, 0o1777), 0, None),
            ((7, 7, 0o644), FOLDER, 7, None),
            ((7, 7, 0o644), FOLDER, 0, Some("`chown root /d/f`")),
            ((0, 0, 0o1646), FOLDER, 0, Some("`chmod go-w /d/f`")),
            ((0, 5, 0o664), FOLDER, 0, Some("`chmod g-w /d/f`")),
            (FILE, (0, 0, 0o777), 0, Some("`chmod go-w /d`")),
        ] {
            let places = [("/d/f", file), ("/d", folder)].map(|(path, (owner, group, mode))| {
                let path = path.into();
                Rights {
                    path,
                    owner,
                    group,
                    mode,
                }
            });
            let found = judge_site_file(&places, reader).and_then(|finding| finding.fix);
            assert_eq!(found, fix.map(|fix| format!("run {fix}")));
        }
    }
}
