//! The host's services, made safe to call.

use super::exported;
use hwlocality::object::TopologyObject;
use nearnic_os::probe::process;
use nearnic_pmix::sys::*;
use nearnic_pmix::{SUCCESS, c_str};
use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::NonNull;
use std::sync::RwLock;

/// The libraries' interface version that hwlocality's structures follow.
const HWLOC_MAJOR: u32 = 2;

#[derive(Clone, Copy)]
pub struct Host {
    parameter: unsafe extern "C" fn(*const c_char) -> *const c_char,
    append_allocation: Append,
    append_inventory: Append,
    ask: unsafe extern "C" fn(*const nearnic_query_t) -> pmix_status_t,
    relay: Option<unsafe extern "C" fn(*const pmix_proc_t, *const c_char) -> bool>,
}

/// A list of the host's, lent for one hook.
pub struct List(NonNull<c_void>);

impl List {
    /// # Safety
    /// `list` must be NULL or the list that the current hook was given.
    pub unsafe fn new(list: *mut c_void) -> Option<Self> {
        NonNull::new(list).map(Self)
    }

    fn append<T>(&self, append: Append, key: &CStr, data: &T, kind: u32) -> bool {
        // SAFETY: the list is the hook's own, each caller pairs `T` with its PMIx type, and the host copies it.
        unsafe {
            append(
                self.0.as_ptr(),
                key.as_ptr(),
                std::ptr::from_ref(data).cast(),
                kind as pmix_data_type_t,
            ) == SUCCESS
        }
    }
}

fn byte_object(bytes: &[u8]) -> pmix_byte_object_t {
    let start = if bytes.is_empty() {
        std::ptr::null_mut()
    } else {
        bytes.as_ptr().cast_mut().cast()
    };
    pmix_byte_object_t {
        bytes: start,
        size: bytes.len(),
    }
}

impl Host {
    /// Also starts logging through the host.
    ///
    /// # Safety
    /// `host`'s functions must stay callable until [`stop_logging`].
    pub unsafe fn adopt(host: &nearnic_host_t) -> Option<Self> {
        if host.abi_version < NEARNIC_ABI_VERSION {
            return None;
        }
        let services = Self {
            parameter: host.parameter?,
            append_allocation: host.append_allocation?,
            append_inventory: host.append_inventory?,
            ask: host.ask?,
            relay: host.relay,
        };
        start_logging(host);
        Some(services)
    }

    pub fn parameter(&self, name: &str) -> Option<String> {
        let name = CString::new(name).ok()?;
        // SAFETY: the host returns NULL or a string that lives through open, and it is copied at once.
        unsafe { c_str((self.parameter)(name.as_ptr())) }
            .map(|value| value.to_string_lossy().into_owned())
    }

    pub fn append_blob(&self, list: &List, compressed: bool, bytes: &[u8]) -> bool {
        let kind = if compressed {
            PMIX_COMPRESSED_BYTE_OBJECT
        } else {
            PMIX_BYTE_OBJECT
        };
        list.append(
            self.append_allocation,
            NEARNIC_BLOB_KEY,
            &byte_object(bytes),
            kind,
        )
    }

    /// As PMIX_ADD_ENVAR: PRRTE 3.0 keeps only the last PMIX_SET_ENVAR of a job, which is always PMIx's own.
    pub fn append_variable(&self, list: &List, name: &str, value: &str) -> bool {
        let (Ok(name), Ok(value)) = (CString::new(name), CString::new(value)) else {
            return false;
        };
        let envar = pmix_envar_t {
            envar: name.as_ptr().cast_mut(),
            value: value.as_ptr().cast_mut(),
            separator: b':' as c_char,
        };
        list.append(self.append_allocation, PMIX_ADD_ENVAR, &envar, PMIX_ENVAR)
    }

    pub fn append_record(&self, list: &List, key: &CStr, record: &[u8]) -> bool {
        list.append(
            self.append_inventory,
            key,
            &byte_object(record),
            PMIX_BYTE_OBJECT,
        )
    }

    /// Tells the user of `rank`'s job: through the launcher if this is one of its daemons, else on stderr.
    pub fn tell(&self, rank: &pmix_proc_t, message: &str) {
        let line = CString::new(process::line(message)).unwrap_or_default();
        // SAFETY: the host copies both.
        let sent = unsafe { self.relay.map(|relay| relay(rank, line.as_ptr())) };
        if sent != Some(true) {
            nearnic_os::say(message);
        }
    }

    pub fn ask(&self, query: &nearnic_query_t) -> bool {
        // SAFETY: the host copies the query, whose key is static.
        unsafe { (self.ask)(query) == SUCCESS }
    }
}

/// The host's hwloc topology, during `open`.
pub struct Topology(Source);

enum Source {
    Given(*mut c_void),
    Asked(unsafe extern "C" fn() -> *mut c_void),
}

impl Topology {
    /// # Safety
    /// `topology` must be NULL or loaded, and stay unchanged while the result lives.
    pub unsafe fn given(topology: *mut c_void) -> Self {
        Self(Source::Given(topology))
    }

    /// # Safety
    /// `ask` must crash every time, or every time return what [`Self::given`] needs.
    pub unsafe fn asked(ask: unsafe extern "C" fn() -> *mut c_void) -> Self {
        match exported::prrte_topology() {
            // Asking would give the same, and this cannot crash. Only PRRTE's daemons hand theirs to PMIx.
            Some(topology) if is_mpirun_or_its_daemon() => Self(Source::Given(topology)),
            _ => Self(Source::Asked(ask)),
        }
    }

    /// If so, [`Self::root`] must first be tried in a child process.
    pub fn may_crash(&self) -> bool {
        matches!(self.0, Source::Asked(_))
    }

    pub fn root(&self) -> Option<&TopologyObject> {
        // SAFETY: the promises of the constructors.
        unsafe {
            match self.0 {
                Source::Given(topology) => root_of(topology),
                Source::Asked(ask) => root_of(ask()),
            }
        }
    }
}

/// # Safety
/// `topology` must be NULL or a loaded hwloc topology that no one changes during `'a`.
unsafe fn root_of<'a>(topology: *mut c_void) -> Option<&'a TopologyObject> {
    if topology.is_null() {
        log::info!("the host has no topology");
        return None;
    }
    // SAFETY: `hwloc_topology_abi_check` exists to be given the topology of any hwloc. After it, the root is a valid
    // `hwloc_obj`, which `TopologyObject` wraps transparently.
    unsafe {
        if hwlocality_sys::hwloc_get_api_version() >> 16 != HWLOC_MAJOR
            || hwlocality_sys::hwloc_topology_abi_check(topology.cast()) != 0
        {
            nearnic_os::say("not used: the host's topology comes from an incompatible hwloc");
            return None;
        }
        let root = hwlocality_sys::hwloc_get_obj_by_depth(topology.cast(), 0, 0);
        root.cast::<TopologyObject>().as_ref()
    }
}

/// Whether nearnic's SPANK plugin is in this process, where it does all that the component could, and more. If it is
/// not, asking searches every folder of the library path.
pub fn spank_plugin_is_loaded() -> bool {
    // SAFETY: with RTLD_NOLOAD nothing is loaded or run, and the one reference taken is given back.
    unsafe {
        let handle = libc::dlopen(
            c"libnearnic_spank.so".as_ptr(),
            libc::RTLD_LAZY | libc::RTLD_NOLOAD,
        );
        !handle.is_null() && libc::dlclose(handle) == 0
    }
}

/// Whether this is Slurm's step daemon, whose tasks call `setup_fork` themselves.
pub fn is_slurmstepd() -> bool {
    program_path().ends_with(b"slurmstepd")
}

/// Tells whether this is a launcher or a daemon of PRRTE or of Open MPI 4.
pub fn is_mpirun_or_its_daemon() -> bool {
    let name = program_path()
        .rsplit(|&byte| byte == b'/')
        .next()
        .unwrap_or_default();
    let starts = ["prte", "orte", "mpirun", "mpiexec"];
    starts
        .iter()
        .any(|start| name.starts_with(start.as_bytes()))
}

/// slurmstepd writes its step over its arguments, and so over libc's idea of its name.
fn program_path() -> &'static [u8] {
    // SAFETY: this is NULL or the kernel's copy of the path that was run, which lasts as long as the process.
    let path = unsafe { c_str(libc::getauxval(libc::AT_EXECFN) as *const c_char) };
    path.unwrap_or_default().to_bytes()
}

/// The host's log function, and the process it may be called in: PMIx's output is not safe in a forked child.
static LOG: RwLock<Option<(unsafe extern "C" fn(*const c_char), u32)>> = RwLock::new(None);

struct HostLog;

impl log::Log for HostLog {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        let Ok(sink) = LOG.try_read() else { return };
        if let (Some((log, pid)), Ok(line)) = (*sink, CString::new(record.args().to_string())) {
            if pid == std::process::id() {
                // SAFETY: callable until `stop_logging`, which waits for the read lock held here.
                unsafe { log(line.as_ptr()) };
            }
        }
    }

    fn flush(&self) {}
}

fn start_logging(host: &nearnic_host_t) {
    if let Ok(mut sink) = LOG.write() {
        *sink = host.log.map(|log| (log, std::process::id()));
    }
    // Fails harmlessly from the second open on.
    let _ = log::set_logger(&HostLog);
    log::set_max_level(match host.verbosity {
        ..=0 => log::LevelFilter::Off,
        1..=4 => log::LevelFilter::Info,
        5.. => log::LevelFilter::Debug,
    });
}

pub fn stop_logging() {
    if let Ok(mut sink) = LOG.write() {
        *sink = None;
    }
}
