//! A PMIx client that never waits for ever.
//!
//! It loads the launcher's PMIx, joins the server, reads what the launcher said at the start, and gathers
//! the ranks' reports through a fence. Each blocking call runs on a thread that can be abandoned.

use crate::libraries::{self, LibraryError, Loaded};
use crate::pmix::sys::*;
use crate::pmix::{ALL_RANKS, SUCCESS, Value, fill};
use std::ffi::{CStr, c_char, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

const REPORT_KEY: &CStr = c"nearnic.verify";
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

impl Client {
    /// `None` where no PMIx server launched this process.
    pub fn connect(library: Option<&Path>, limit: Duration) -> Result<Option<Self>, ConnectError> {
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
            read(Value::of(value.as_ref().filter(|_| status == SUCCESS)?))
        }
    }

    /// Shares `report`. The lowest rank that reported gets every rank's, `None` for the silent; the others get nothing.
    pub fn gather(&self, report: &[u8], limit: Duration) -> Option<Vec<Option<Vec<u8>>>> {
        let size = self.local(ALL_RANKS, PMIX_JOB_SIZE, number_in);
        let (client, shared) = (*self, report.to_vec());
        let count = size.unwrap_or(0).max(self.me.rank + 1);
        let mut reports = if within(limit, move || client.share(&shared)) == Some(true) {
            let reports = (self.rank() == 0).then(|| self.fetch(count, limit));
            // PRRTE may still ask a rank's own node for its data, and has none once that rank has left.
            within(limit + GRACE, move || client.fence(&[]));
            reports?
        } else {
            // Rank 0 nearly always reported, which spares the others asking for everyone.
            let first = self.fetch(self.me.rank.min(1), GRACE);
            let reports = if first.iter().any(Option::is_some) {
                first
            } else {
                self.fetch(count, GRACE)
            };
            if reports.iter().take(self.rank()).any(Option::is_some) {
                // Leaving now, with a fence pending, could end the job before the table is printed.
                std::thread::sleep(2 * GRACE);
                return None;
            }
            reports
        };
        reports[self.rank()] = Some(report.to_vec());
        Some(reports)
    }

    fn fence(&self, directives: &[pmix_info_t]) -> bool {
        let first = directives.first().map_or(null(), std::ptr::from_ref);
        // SAFETY: the arguments outlive the call.
        unsafe {
            (self.fence)(
                &pmix_proc_t {
                    rank: ALL_RANKS,
                    ..self.me
                },
                1,
                first,
                directives.len(),
            ) == SUCCESS
        }
    }

    fn share(&self, report: &[u8]) -> bool {
        let mut value = pmix_value_t {
            type_: PMIX_BYTE_OBJECT as pmix_data_type_t,
            ..Default::default()
        };
        value.data.bo = pmix_byte_object_t {
            bytes: report.as_ptr().cast_mut().cast(),
            size: report.len(),
        };
        // SAFETY: PMIx copies the value, and the key is static.
        let stored = unsafe {
            (self.put)(PMIX_GLOBAL as u8, REPORT_KEY.as_ptr(), &mut value) == SUCCESS
                && (self.commit)() == SUCCESS
        };
        stored && self.fence(&[flag(PMIX_COLLECT_DATA)])
    }

    /// The reports of the first `count` ranks that arrive within `limit`.
    fn fetch(&self, count: u32, limit: Duration) -> Vec<Option<Vec<u8>>> {
        struct Request(pmix_proc_t, Sender<(usize, Option<Vec<u8>>)>);
        unsafe extern "C" fn on_value(
            status: pmix_status_t,
            value: *mut pmix_value_t,
            request: *mut c_void,
        ) {
            // SAFETY: `request` is the one leaked below, and `value` is NULL or valid during the call.
            let (request, value) = unsafe {
                (
                    &*request.cast::<Request>(),
                    value
                        .as_ref()
                        .filter(|_| status == SUCCESS)
                        .map(|value| Value::of(value)),
                )
            };
            let bytes = if let Some(Value::Bytes { bytes, .. }) = value {
                Some(bytes.to_vec())
            } else {
                None
            };
            let _ = request.1.send((request.0.rank as usize, bytes));
        }
        let (sender, receiver) = channel();
        let asked = (0..count).filter(|&rank| {
            // Leaked, since an answer may come at any later time.
            let request: *mut Request = Box::leak(Box::new(Request(
                pmix_proc_t { rank, ..self.me },
                sender.clone(),
            )));
            // SAFETY: the request and the key live for ever.
            unsafe {
                (self.get_nb)(
                    &raw const (*request).0,
                    REPORT_KEY.as_ptr(),
                    null(),
                    0,
                    on_value,
                    request.cast(),
                ) == SUCCESS
            }
        });
        let (asked, deadline) = (asked.count(), Instant::now() + limit);
        let mut reports = vec![None; count as usize];
        for (rank, bytes) in (0..asked).map_while(|_| {
            receiver
                .recv_timeout(deadline.saturating_duration_since(Instant::now()))
                .ok()
        }) {
            reports[rank] = bytes;
        }
        reports
    }

    pub fn leave(self) {
        // SAFETY: it takes no directives.
        within(GRACE, move || unsafe { (self.finalize)(null(), 0) });
    }
}
