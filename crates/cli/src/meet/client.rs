//! A PMIx client that never waits for ever.
//!
//! It loads the launcher's PMIx, joins the server, reads what the launcher said at the start, and exchanges
//! the ranks' messages through fences. Each blocking call runs on a thread that can be abandoned.

use super::{Gathered, Messages, Missed};
use crate::libraries::{self, LibraryError, Loaded};
use nearnic_pmix::sys::*;
use nearnic_pmix::{ALL_RANKS, SUCCESS, Value, fill};
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

/// For the answers of ranks that did report, once the fence has failed.
const GRACE: Duration = Duration::from_secs(2);

type ValueCallback = unsafe extern "C" fn(pmix_status_t, *mut pmix_value_t, *mut c_void);

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot load PMIx: {0}")]
    Library(#[from] LibraryError),
    #[error("cannot join the PMIx server: it does not answer")]
    Silent,
    #[error("cannot join the PMIx server: PMIx_Init returned {0}")]
    Refused(pmix_status_t),
}

#[derive(Clone, Copy)]
pub struct Client {
    me: pmix_proc_t,
    get: unsafe extern "C" fn(
        *const pmix_proc_t,
        *const c_char,
        *const pmix_info_t,
        usize,
        *mut *mut pmix_value_t,
    ) -> pmix_status_t,
    get_nb: unsafe extern "C" fn(
        *const pmix_proc_t,
        *const c_char,
        *const pmix_info_t,
        usize,
        ValueCallback,
        *mut c_void,
    ) -> pmix_status_t,
    put: unsafe extern "C" fn(u8, *const c_char, *mut pmix_value_t) -> pmix_status_t,
    commit: unsafe extern "C" fn() -> pmix_status_t,
    fence:
        unsafe extern "C" fn(*const pmix_proc_t, usize, *const pmix_info_t, usize) -> pmix_status_t,
    abort: unsafe extern "C" fn(c_int, *const c_char, *mut pmix_proc_t, usize) -> pmix_status_t,
    finalize: unsafe extern "C" fn(*const pmix_info_t, usize) -> pmix_status_t,
}

/// Runs a blocking call on a thread that is abandoned if it takes too long.
fn within<T: Send + 'static>(
    limit: Duration,
    call: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (sender, receiver) = channel();
    std::thread::Builder::new()
        .spawn(move || sender.send(call()))
        .ok()?;
    receiver.recv_timeout(limit).ok()
}

pub fn number_in(value: Value) -> Option<u32> {
    match value {
        Value::Number(number) => Some(number),
        _ => None,
    }
}

fn flag(key: &CStr) -> pmix_info_t {
    let mut info = pmix_info_t::default();
    fill(&mut info.key, key.to_bytes());
    info.value.type_ = PMIX_BOOL as pmix_data_type_t;
    info.value.data.flag = true;
    info
}

fn key(step: usize) -> CString {
    CString::new(format!("nearnic.{step}")).unwrap_or_default()
}

impl Client {
    /// `None` where no PMIx server launched this process.
    pub(super) fn connect(
        library: Option<&Path>,
        limit: Duration,
    ) -> Result<Option<Self>, ConnectError> {
        if !std::env::vars_os()
            .any(|(name, _)| name.to_string_lossy().starts_with("PMIX_SERVER_URI"))
        {
            return Ok(None);
        }
        let library = libraries::load(library, libraries::PMIX)?;
        let client = within(limit, move || Self::init(&library));
        client.ok_or(ConnectError::Silent)?.map(Some)
    }

    fn init(library: &Loaded) -> Result<Self, ConnectError> {
        // SAFETY: the signatures are those of pmix.h, and `me` is a place for the result.
        unsafe {
            let mut client = Self {
                me: pmix_proc_t::default(),
                get: library.symbol("PMIx_Get")?,
                get_nb: library.symbol("PMIx_Get_nb")?,
                put: library.symbol("PMIx_Put")?,
                commit: library.symbol("PMIx_Commit")?,
                fence: library.symbol("PMIx_Fence")?,
                abort: library.symbol("PMIx_Abort")?,
                finalize: library.symbol("PMIx_Finalize")?,
            };
            let init: unsafe extern "C" fn(
                *mut pmix_proc_t,
                *mut pmix_info_t,
                usize,
            ) -> pmix_status_t = library.symbol("PMIx_Init")?;
            match init(&mut client.me, null_mut(), 0) {
                SUCCESS => Ok(client),
                status => Err(ConnectError::Refused(status)),
            }
        }
    }

    pub fn rank(&self) -> usize {
        self.me.rank as usize
    }

    /// Reads a value that the launcher gave at start, without asking the server.
    pub fn local<T>(
        &self,
        rank: pmix_rank_t,
        key: &CStr,
        read: impl FnOnce(Value) -> Option<T>,
    ) -> Option<T> {
        let mut value = null_mut();
        // SAFETY: the arguments outlive the call, and on success `value` is valid. It is left to the process's end,
        // since the call that frees it differs between releases.
        unsafe {
            let status = (self.get)(
                &pmix_proc_t { rank, ..self.me },
                key.as_ptr(),
                &flag(PMIX_OPTIONAL),
                1,
                &mut value,
            );
            if status != SUCCESS {
                return None;
            }
            read(Value::from_c(value.as_ref()?))
        }
    }

    pub(super) fn size(&self) -> usize {
        let size = self.local(ALL_RANKS, PMIX_JOB_SIZE, number_in);
        size.unwrap_or(0).max(self.me.rank + 1) as usize
    }

    pub(super) fn exchange(
        &self,
        step: usize,
        message: &[u8],
        from: &[usize],
        limit: Duration,
    ) -> Result<Messages, Missed> {
        if !self.share(step, message, limit) {
            return Err(self.missed(step));
        }
        Ok(self.fetch(step, from, limit))
    }

    pub(super) fn barrier(&self, step: usize, limit: Duration) -> Result<(), Missed> {
        // If the fence fails, the byte shows who came.
        self.exchange(step, &[0], &[], limit).map(drop)
    }

    /// Is [`Self::exchange`], except that where a rank is missing it ends as [`Self::gather`] does.
    pub(super) fn compare(
        &self,
        step: usize,
        report: &[u8],
        from: &[usize],
        limit: Duration,
    ) -> Result<Messages, Gathered> {
        if self.share(step, report, limit) {
            return Ok(self.fetch(step, from, limit));
        }
        Err(self.roll_call(step).map(|mut reports| {
            reports[self.rank()] = Some(report.to_vec());
            reports
        }))
    }

    pub(super) fn gather(&self, step: usize, report: &[u8], limit: Duration) -> Gathered {
        let mut reports = if self.share(step, report, limit) {
            let reports = (self.rank() == 0).then(|| self.fetch(step, &self.everyone(), limit));
            // PRRTE may still ask a rank's own node for its data, and has none once that rank has left.
            let client = *self;
            within(limit + GRACE, move || client.fence());
            reports?
        } else {
            self.roll_call(step)?
        };
        reports[self.rank()] = Some(report.to_vec());
        Some(reports)
    }

    fn everyone(&self) -> Vec<usize> {
        (0..self.size()).collect()
    }

    /// After a failed fence, the lowest rank that came gets what there is.
    fn roll_call(&self, step: usize) -> Gathered {
        // Rank 0 nearly always came, which spares the others asking for everyone.
        let mut messages = self.fetch(step, &[0][..self.rank().min(1)], GRACE);
        if messages.iter().all(Option::is_none) {
            messages = self.fetch(step, &self.everyone(), GRACE);
        }
        if messages.iter().take(self.rank()).any(Option::is_some) {
            // Leaving now, with a fence pending, could end the job before that rank has printed.
            std::thread::sleep(2 * GRACE);
            return None;
        }
        Some(messages)
    }

    fn missed(&self, step: usize) -> Missed {
        let Some(messages) = self.roll_call(step) else {
            return Missed::Reported;
        };
        let silent = (0..messages.len()).filter(|&rank| messages[rank].is_none());
        Missed::Ranks(silent.filter(|&rank| rank != self.rank()).collect())
    }

    /// Waits for all ranks. It always collects their data: under Slurm, a fence that collects none does not wait for
    /// other nodes.
    fn fence(&self) -> bool {
        // SAFETY: the arguments outlive the call.
        unsafe {
            (self.fence)(
                &pmix_proc_t {
                    rank: ALL_RANKS,
                    ..self.me
                },
                1,
                &flag(PMIX_COLLECT_DATA),
                1,
            ) == SUCCESS
        }
    }

    /// Stores `message`, and waits for all ranks. The fence brings theirs to this node.
    fn share(&self, step: usize, message: &[u8], limit: Duration) -> bool {
        let (client, message) = (*self, message.to_vec());
        let shared = within(limit, move || {
            // A fence carries all that was ever stored, and every rank has read this by now.
            if let Some(read) = step.checked_sub(2).filter(|&read| read > 0) {
                client.store(&key(read), &[0]);
            }
            client.store(&key(step), &message) && client.fence()
        });
        shared == Some(true)
    }

    fn store(&self, key: &CStr, message: &[u8]) -> bool {
        let mut value = pmix_value_t {
            type_: PMIX_BYTE_OBJECT as pmix_data_type_t,
            ..Default::default()
        };
        value.data.bo = pmix_byte_object_t {
            bytes: message.as_ptr().cast_mut().cast(),
            size: message.len(),
        };
        // SAFETY: PMIx copies the key and the value.
        unsafe {
            (self.put)(PMIX_GLOBAL as u8, key.as_ptr(), &mut value) == SUCCESS
                && (self.commit)() == SUCCESS
        }
    }

    /// The messages of `ranks` that arrive within `limit`.
    fn fetch(&self, step: usize, ranks: &[usize], limit: Duration) -> Messages {
        struct Request {
            from: pmix_proc_t,
            key: CString,
            place: usize,
            answers: Sender<(usize, Option<Vec<u8>>)>,
        }
        unsafe extern "C" fn on_value(
            status: pmix_status_t,
            value: *mut pmix_value_t,
            request: *mut c_void,
        ) {
            // SAFETY: `request` is the one leaked below, and `value` is NULL or valid during the call.
            let (request, value) = unsafe {
                match value.as_ref() {
                    Some(value) if status == SUCCESS => {
                        (&*request.cast::<Request>(), Some(Value::from_c(value)))
                    }
                    _ => (&*request.cast::<Request>(), None),
                }
            };
            let bytes = match value {
                Some(Value::Bytes { bytes, .. }) => Some(bytes.to_vec()),
                _ => None,
            };
            let _ = request.answers.send((request.place, bytes));
        }
        let (sender, receiver) = channel();
        let asked = ranks.iter().enumerate().filter(|&(place, &rank)| {
            // Leaked, since an answer may come at any later time.
            let request: *mut Request = Box::leak(Box::new(Request {
                from: pmix_proc_t {
                    rank: rank as pmix_rank_t,
                    ..self.me
                },
                key: key(step),
                place,
                answers: sender.clone(),
            }));
            // SAFETY: the request lives for ever.
            unsafe {
                (self.get_nb)(
                    &raw const (*request).from,
                    (*request).key.as_ptr(),
                    null(),
                    0,
                    on_value,
                    request.cast(),
                ) == SUCCESS
            }
        });
        let (asked, deadline) = (asked.count(), Instant::now() + limit);
        let mut messages = vec![None; ranks.len()];
        for (place, bytes) in (0..asked).map_while(|_| {
            receiver
                .recv_timeout(deadline.saturating_duration_since(Instant::now()))
                .ok()
        }) {
            messages[place] = bytes;
        }
        messages
    }

    pub(super) fn end_job(self) {
        let reason = c"a rank did not answer";
        // SAFETY: the reason is static, and no list of ranks means all of them.
        within(GRACE, move || unsafe {
            (self.abort)(1, reason.as_ptr(), null_mut(), 0)
        });
    }

    pub(super) fn leave(self) {
        // SAFETY: it takes no directives.
        within(GRACE, move || unsafe { (self.finalize)(null(), 0) });
    }
}
