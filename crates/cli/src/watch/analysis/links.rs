//! Rails that are dead or slow, count errors or lose packets while the job runs.

use super::{Host, Job};
use crate::doctor::checks;
use crate::doctor::checks::counters::{RETRANSMITS, count_list, is_too_many};
use crate::finding::Finding;
use crate::traffic::analysis::PortTraffic;
use nearnic_core::request::launcher::Kind;
use nearnic_core::text::is_plain_name;

/// A loss stalls its connection and repeats all that was sent after it, so even this share of packets is costly.
const COSTLY_LOSS: f64 = 0.001;
const FEWEST_LOSSES: u64 = 10;
const LARGEST_PACKET: f64 = 4096.0;

pub(super) fn judge(host: &Host, job: &Job) -> Vec<Finding> {
    let mut findings = unhealthy_rails(host, job);
    for port in &host.traffic.ports {
        if port.rail && !port.errors.is_empty() {
            findings.push(new_errors(host, job, port));
        }
    }
    findings
}

/// What `doctor` says of dead and slow rails.
fn unhealthy_rails(host: &Host, job: &Job) -> Vec<Finding> {
    let mut findings = checks::node(host.snapshot, host.settings, host.rails, None);
    findings.retain(|finding| {
        finding.is_problem() && ["ports", "address", "speed", "pci"].contains(&finding.check)
    });
    let restated = |finding: Finding| {
        let fix = job.avoiding_node(&host.snapshot.host, &finding.fix.unwrap_or_default());
        Finding::problem("cards", finding.message, fix)
    };
    findings.into_iter().map(restated).collect()
}

fn new_errors(host: &Host, job: &Job, port: &PortTraffic) -> Finding {
    let counts: Vec<_> = port
        .errors
        .iter()
        .map(|(name, &count)| (name.as_str(), count))
        .collect();
    let mut message = format!(
        "{} counted {} in {:.0} s",
        port.name,
        count_list(&counts),
        host.seconds
    );
    let losses = counts.iter().filter(|(name, _)| RETRANSMITS.contains(name));
    let lost = losses.map(|(_, count)| *count).max().unwrap_or(0);
    let packets = (port.bytes() as f64 / LARGEST_PACKET).max(lost as f64);
    let repair = if counts
        .iter()
        .any(|count| is_too_many(count) || count.0 == "link_downed")
    {
        "check its cable and switch port"
    } else if lost >= FEWEST_LOSSES && lost as f64 >= COSTLY_LOSS * packets {
        message += &format!(": it lost a packet in every {:.0}", packets / lost as f64);
        "`nearnic links` finds a bad link; on RoCE, check PFC and ECN"
    } else {
        let fix = "retries and discards point to congestion; `nearnic links` tests the links";
        return Finding::note("cards", message, fix);
    };
    Finding::problem(
        "cards",
        message,
        job.avoiding_node(&host.snapshot.host, repair),
    )
}

impl Job {
    /// A user cannot mend a link.
    pub(super) fn avoiding_node(&self, host: &str, repair: &str) -> String {
        let is_slurm = self.launcher == Kind::Slurm || self.variable("SLURM_JOB_ID").is_some();
        if is_slurm && is_plain_name(host) {
            format!("sbatch --exclude={host} SCRIPT\nand for the administrator: {repair}")
        } else {
            format!("nearnic doctor\non this node, and for the administrator: {repair}")
        }
    }
}
