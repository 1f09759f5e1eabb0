//! The steps that all ranks take together, from the first greeting to the last round.
//!
//! A rank without a peer in a round takes them too, since each step is a fence of the whole job.

use super::node::{self, OpenRails};
use super::progress::Progress;
use super::trial::{Offer, Side};
use super::watchdog::guarded;
use super::{Args, stream};
use crate::links::analysis::{Host, Report, Round, Sent, Survey};
use crate::meet::{Meeting, Missed};
use crate::verify::analysis::rank_list;
use nearnic_core::inventory::hostlist;
use nearnic_core::text::counted;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::HashSet;
use std::time::{Duration, Instant};

const LEADER: usize = 0;
/// For the rank that tells of a failure, before the others' leaving ends the job.
const GRACE: Duration = Duration::from_secs(2);
const UNREADABLE: &str = "its rank's message is unreadable; is its nearnic another release?";

/// A node's part of a round, or why it could not play it.
type Played = Result<Sent, String>;

struct Player<'a> {
    meeting: &'a mut Meeting,
    args: &'a Args,
    /// How long the step in hand may take.
    limit: Duration,
    /// The ranks whose results this one reads: all for the leader, and none for the others.
    audience: Vec<usize>,
    /// Their nodes.
    host_names: Vec<String>,
    progress: Progress,
}

/// How the test ended for this rank.
pub enum End {
    /// The leader's.
    Report(Box<Report>),
    /// Another rank prints.
    Silent,
    /// Some rank did not answer, and this one is to say so.
    GivenUp(String),
}

pub fn play(meeting: &mut Meeting, args: &Args) -> End {
    let leads = meeting.rank() == LEADER;
    let mut player = Player {
        audience: Vec::from_iter(0..if leads { meeting.size() } else { 0 }),
        meeting,
        args,
        limit: args.timeout,
        host_names: Vec::new(),
        progress: Progress::new(leads),
    };
    match player.play_all() {
        Ok(Some(report)) => End::Report(report.into()),
        Ok(None) => End::Silent,
        Err(missed) => player.explain(missed).map_or(End::Silent, End::GivenUp),
    }
}

impl Player<'_> {
    fn play_all(&mut self) -> Result<Option<Report>, Missed> {
        let (host, rails) = guarded("opening the cards", self.limit, || node::open(self.args));
        let hosts = self.exchange::<Host>(&host, &self.audience.clone())?;
        let (ranks, hosts) = self.first_on_each_node(hosts);
        // Only the leader's has nodes in it.
        let mut survey = Survey::new(hosts, self.args.rate);
        loop {
            let own = if self.args.quick {
                Round::default()
            } else {
                survey.next_round().unwrap_or_default()
            };
            let round = self.exchange::<Round>(&own.renumbered(&ranks), &[LEADER])?;
            let Some(round) = round.into_iter().flatten().find(|round| !round.is_empty()) else {
                break;
            };
            let what = if survey.is_retesting() {
                "retesting"
            } else {
                "measuring"
            };
            let pairs = counted(round.pairs().count(), "pair");
            self.progress.start_round(format!("{what} {pairs}"));
            let mut results = self.play_round(&round, &rails)?;
            survey.record(&own, |node| {
                let result = results[ranks[node]].take();
                result.unwrap_or_else(|| Err(UNREADABLE.into()))
            });
        }
        // PRRTE may still ask a rank's own node for its data, and has none once that rank has left.
        self.meeting.barrier(self.limit)?;
        Ok((self.meeting.rank() == LEADER).then(|| survey.report()))
    }

    /// Further ranks on a node stay idle, so that the test can be started like the job itself.
    fn first_on_each_node(&mut self, hosts: Vec<Option<Host>>) -> (Vec<usize>, Vec<Host>) {
        let hosts = hosts.into_iter().enumerate().map(|(rank, host)| {
            host.unwrap_or_else(|| Host {
                name: format!("rank {rank}"),
                trouble: Some(UNREADABLE.into()),
                ..Host::default()
            })
        });
        let hosts: Vec<_> = hosts.collect();
        self.host_names = hosts.iter().map(|host| host.name.clone()).collect();
        let mut seen = HashSet::new();
        let hosts = hosts.into_iter().enumerate();
        hosts
            .filter(|(_, host)| seen.insert(host.name.clone()))
            .unzip()
    }

    fn play_round(
        &mut self,
        round: &Round,
        rails: &OpenRails,
    ) -> Result<Vec<Option<Played>>, Missed> {
        let (rank, window, timeout) = (self.meeting.rank(), self.args.seconds, self.args.timeout);
        let own = round.pairs().find(|(pair, _)| pair.contains(&rank));
        let own = own.map(|(pair, trial)| (pair, usize::from(pair[1] == rank), trial));
        let peer = Vec::from_iter(own.map(|(pair, place, _)| pair[1 - place]));
        let prepare = || own.map(|(_, place, trial)| Side::prepare(rails, trial, place));
        let (mut side, trouble) = match guarded("making queue pairs", timeout, prepare) {
            Some(Err(cause)) => (None, Some(cause)),
            side => (side.and_then(Result::ok), None),
        };
        let offers = self.exchange::<Offer>(&side.as_ref().map(Side::offer), &peer)?;
        if let (Some(side), [Some(offer)]) = (&mut side, &offers[..]) {
            guarded("connecting", timeout, || side.connect(offer));
        }
        self.meeting.barrier(timeout)?;
        let usual_turn = stream::usual(window) * round.longest_turn() as u32;
        // A sender whose link stalls must finish in time, however short the timeout is.
        let longest = stream::longest(window);
        self.limit = usual_turn + timeout.max(2 * longest);
        for turn in 0..2 {
            let last_start = Instant::now() + self.limit - longest - GRACE;
            if let Some(side) = &mut side {
                if turn == 0 {
                    guarded("writing", timeout + stream::PATIENCE, || side.probe());
                }
                if side.place == turn {
                    guarded("writing", self.limit, || side.send(window, last_start));
                }
            }
            self.meeting.barrier(self.limit)?;
            self.progress.end_turn();
        }
        self.limit = timeout;
        let sent = guarded("closing queue pairs", timeout, || side.map(Side::close));
        let played: Played = trouble.map_or(Ok(sent.unwrap_or_default()), Err);
        self.exchange(&played, &self.audience.clone())
    }

    fn exchange<T: DeserializeOwned>(
        &mut self,
        message: &impl Serialize,
        from: &[usize],
    ) -> Result<Vec<Option<T>>, Missed> {
        let message = serde_json::to_vec(message).unwrap_or_default();
        let answers = self
            .meeting
            .exchange(&message, from, self.limit)?
            .into_iter();
        Ok(answers
            .map(|answer| serde_json::from_slice(&answer?).ok())
            .collect())
    }

    /// `None` if it is for another rank to say.
    fn explain(&self, missed: Missed) -> Option<String> {
        let cause = match missed {
            Missed::Reported => return None,
            // Rank 1 speaks too, in case the leader is the one that is gone.
            Missed::Unknown(_) if self.meeting.rank() > 1 => {
                std::thread::sleep(GRACE);
                return None;
            }
            Missed::Unknown(error) => format!("the ranks could not meet: {error}"),
            Missed::Ranks(ranks) if ranks.is_empty() => {
                format!("the ranks did not all meet within {:.0?}", self.limit)
            }
            Missed::Ranks(ranks) => {
                let hosts = ranks.iter().filter_map(|&rank| self.host_names.get(rank));
                let hosts = match hostlist(hosts.map(String::as_str)) {
                    unknown if unknown.is_empty() => unknown,
                    hosts => format!(" on {hosts}"),
                };
                let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
                let ranks = rank_list(&ranks);
                format!(
                    "{noun} {ranks}{hosts} did not answer within {:.0?}",
                    self.limit
                )
            }
        };
        Some(format!("{cause}; the test is given up"))
    }
}
