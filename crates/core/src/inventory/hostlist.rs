//! Many host names in little room.

use crate::text::{joined, printable};

const WIDTH: usize = 60;

/// Folds `hosts` as in `node[01-03,07],login`, and cuts off with a count what would outgrow a line.
pub fn hostlist<'a>(hosts: impl IntoIterator<Item = &'a str>) -> String {
    fold(hosts, WIDTH)
}

/// Folds all of `hosts`, into a list that Slurm and pdsh take.
pub fn whole_hostlist<'a>(hosts: impl IntoIterator<Item = &'a str>) -> String {
    fold(hosts, usize::MAX)
}

/// A *family* is the hosts that differ only in their number, and a *run* those of a family whose numbers
/// follow each other. No further run is added once the text is `room` wide.
fn fold<'a>(hosts: impl IntoIterator<Item = &'a str>, room: usize) -> String {
    let mut hosts: Vec<_> = hosts.into_iter().map(split).collect();
    hosts.sort_unstable_by_key(|&(stem, digits, domain)| (stem, domain, digits.len(), digits));
    let number = |digits: &str| digits.parse::<u32>().ok().map(u64::from);
    let (mut families, mut width, mut shown) = (Vec::new(), 0, 0);
    for family in hosts.chunk_by(|a, b| (a.0, a.2) == (b.0, b.2) && !a.1.is_empty()) {
        let (stem, _, domain) = family[0];
        let mut runs = Vec::new();
        for run in family.chunk_by(|a, b| {
            number(a.1).is_some_and(|a| number(b.1) == Some(a + 1)) && same_padding(a.1, b.1)
        }) {
            if width >= room {
                break;
            }
            let (first, last) = (run[0].1, run[run.len() - 1].1);
            runs.push(if run.len() == 1 {
                first.into()
            } else {
                format!("{first}-{last}")
            });
            width += runs[runs.len() - 1].len() + 1;
            shown += run.len();
        }
        width += stem.len() + domain.len();
        match runs.join(",") {
            _ if runs.is_empty() => break,
            digits if family.len() == 1 => families.push(format!("{stem}{digits}{domain}")),
            runs => families.push(format!("{stem}[{runs}]{domain}")),
        }
    }
    let list: String = printable(&joined(families, ","))
        .chars()
        .take(room.saturating_mul(3))
        .collect();
    if shown < hosts.len() {
        format!("{list} and {} more", hosts.len() - shown)
    } else {
        list
    }
}

/// Whether a range can hold both: `9-010` would stand for 9 and 10.
fn same_padding(lower: &str, higher: &str) -> bool {
    lower.len() == higher.len() || !(lower.starts_with('0') || higher.starts_with('0'))
}

/// `node07.example` is `node`, `07` and `.example`.
fn split(host: &str) -> (&str, &str, &str) {
    let (name, domain) = host.split_at(host.find('.').unwrap_or(host.len()));
    let (stem, digits) = name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
    (stem, digits, domain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_folded() {
        assert_eq!(
            hostlist([
                "n03", "login", "n01", "n02", "n07", "gpu9.x", "gpu10.x", "n"
            ]),
            "gpu[9-10].x,login,n,n[01-03,07]"
        );
        assert_eq!(hostlist(["n9", "n010"]), "n[9,010]");
    }

    #[test]
    fn a_long_list_ends_with_a_count() {
        let hosts: Vec<_> = (0..1000)
            .map(|index| format!("n{:04}", index * 2))
            .collect();
        let list = hostlist(hosts.iter().map(String::as_str));
        assert!(
            list.starts_with("n[0000,0002,") && list.ends_with("] and 988 more"),
            "{list}"
        );
        let whole = whole_hostlist(hosts.iter().map(String::as_str));
        assert_eq!(whole.split(',').count(), 1000);
    }
}
