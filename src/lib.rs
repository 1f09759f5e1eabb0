//! `libnearnic.so`, the PMIx component. Its interface is `include/nearnic.h`; its logic is `nearnic-core`.
//!
//! This file is the exported vtable. Each entry turns C's pointers into Rust's types, and lets no panic out.
//!
//! Every SAFETY note here rests on the boundary's rules in docs/hosts.md, which the caller keeps.

mod alike;
mod component;
mod daemon;
mod environ;
mod exported;
mod fork;
mod host;
mod inventory;
mod jobs;
mod lock;
mod peers;
mod planner;
mod rank;
mod reader;
mod snapshots;

use component::{Component, Info};
use daemon::Daemon;
use fork::Part;
use host::{Host, Topology};
use lock::Lock;
use nearnic_core::forward::ForwardError;
use nearnic_core::settings::TABLE;
use nearnic_pmix::sys::*;
use nearnic_pmix::{SUCCESS, Value, c_str, slice};
use std::ffi::{CString, c_char, c_int, c_void};

const DECLINE: pmix_status_t = NEARNIC_DECLINE;

static COMPONENT: Lock<Option<Component>> = Lock::new(None);

#[unsafe(no_mangle)]
pub static nearnic_module: nearnic_module_t = nearnic_module_t {
    abi_version: NEARNIC_ABI_VERSION,
    list_parameters: Some(list_parameters),
    open: Some(open),
    close: Some(close),
    allocate: Some(allocate),
    setup_local_network: Some(setup_local_network),
    setup_fork: Some(setup_fork),
    collect_inventory: Some(collect_inventory),
    deliver_inventory: Some(deliver_inventory),
    register_nspace: Some(register_nspace),
    deregister_nspace: Some(deregister_nspace),
    answer: Some(answer),
    correct_rank: Some(correct_rank),
    open_asking: Some(open_asking),
    begin_fork: Some(begin_fork),
};

// A cdylib exports only what Rust defines, so the shim's three components live here.
#[unsafe(no_mangle)]
static mut pmix_mca_pnet_nearnic_component: [u64; 64] = [0; 64];
#[unsafe(no_mangle)]
static mut pmix_mca_pmdl_nearnic_component: [u64; 64] = [0; 64];
#[unsafe(no_mangle)]
static mut pmix_mca_preg_nearnic_component: [u64; 64] = [0; 64];

/// Runs a hook; `fallback` is its result if it panics or has none.
fn guard<R>(hook: &str, fallback: R, body: impl FnOnce() -> Option<R>) -> R {
    let outcome = nearnic_os::guard(hook, || {
        #[cfg(feature = "fault-injection")]
        if std::env::var("NEARNIC_FAULT").is_ok_and(|fault| fault == hook) {
            // With the lock held, as a real fault would be.
            COMPONENT.with(|_| panic!("injected fault"));
        }
        body()
    });
    outcome.ok().flatten().unwrap_or(fallback)
}

/// # Safety
/// `info` must be NULL or hold `count` valid entries that live for `'a`.
unsafe fn infos<'a>(info: *const pmix_info_t, count: usize) -> Vec<Info<'a>> {
    // SAFETY: the caller's promise; a valid entry has a terminated key and a value of its stated type.
    unsafe {
        slice(info, count)
            .iter()
            .filter_map(|info| Some((c_str(info.key.as_ptr())?, Value::from_c(&info.value))))
            .collect()
    }
}

unsafe extern "C" fn list_parameters(each: nearnic_parameter_fn) {
    guard("list_parameters", (), || {
        for setting in TABLE {
            let [name, default, help] = [setting.name, setting.default, setting.help]
                .map(|text| CString::new(text).unwrap_or_default());
            // SAFETY: the callee borrows the strings for the call only.
            unsafe { each?(name.as_ptr(), default.as_ptr(), help.as_ptr()) };
        }
        Some(())
    })
}

unsafe extern "C" fn open(host: *const nearnic_host_t, priority: *mut c_int) -> pmix_status_t {
    // SAFETY: the host's topology is valid during this call.
    unsafe { open_with(host, |host| Some(Topology::given(host.topology)), priority) }
}

unsafe extern "C" fn open_asking(
    host: *const nearnic_host_t,
    topology: Option<unsafe extern "C" fn() -> *mut c_void>,
    priority: *mut c_int,
) -> pmix_status_t {
    // SAFETY: the header asks this of the function.
    unsafe { open_with(host, |_| Some(Topology::asked(topology?)), priority) }
}

/// # Safety
/// `host`'s services must stay callable until close, and `priority` be NULL or a place for the result.
unsafe fn open_with(
    host: *const nearnic_host_t,
    topology: impl FnOnce(&nearnic_host_t) -> Option<Topology>,
    priority: *mut c_int,
) -> pmix_status_t {
    guard("open", PMIX_ERR_NOT_AVAILABLE, || {
        // SAFETY: the caller's promise.
        let (services, host, priority) =
            unsafe { (Host::adopt(host.as_ref()?)?, &*host, priority.as_mut()) };
        let daemon = Daemon::open(services, &topology(host)?)?;
        if let Some(priority) = priority {
            *priority = daemon.settings.priority;
        }
        lock::hold_across_forks();
        COMPONENT.with(|slot| *slot = Some(Component::new(daemon)));
        Some(SUCCESS)
    })
}

extern "C" fn close() {
    let component = COMPONENT.with(Option::take);
    guard("close", (), || component.map(Component::close));
    host::stop_logging();
}

unsafe extern "C" fn allocate(
    nspace: *const c_char,
    info: *const pmix_info_t,
    count: usize,
    list: *mut c_void,
) -> pmix_status_t {
    guard("allocate", DECLINE, || {
        // SAFETY: all are borrowed for this call, and `list` is the kind that the host's append_allocation takes.
        let (nspace, info, list) =
            unsafe { (c_str(nspace)?, infos(info, count), host::List::new(list)?) };
        component::allocate(nspace, &info, &list).map(|()| SUCCESS)
    })
}

unsafe extern "C" fn setup_local_network(
    nspace: *const c_char,
    info: *const pmix_info_t,
    count: usize,
) -> pmix_status_t {
    guard("setup_local_network", DECLINE, || {
        // SAFETY: both are borrowed for this call.
        let (nspace, info) = unsafe { (c_str(nspace)?, infos(info, count)) };
        match component::receive_blobs(nspace, &info)? {
            Ok(()) => Some(SUCCESS),
            // The job would have run without nearnic.
            Err(ForwardError::NoMemory(_)) => None,
            Err(_) => Some(PMIX_ERR_UNPACK_FAILURE),
        }
    })
}

unsafe extern "C" fn begin_fork(
    proc: *const pmix_proc_t,
    env: *mut *mut *mut c_char,
) -> pmix_status_t {
    // SAFETY: the boundary's rules.
    unsafe { fork(Part::Upstreams, proc, env) }
}

unsafe extern "C" fn setup_fork(
    proc: *const pmix_proc_t,
    env: *mut *mut *mut c_char,
) -> pmix_status_t {
    // SAFETY: the boundary's rules.
    unsafe { fork(Part::Whole, proc, env) }
}

/// # Safety
/// `proc` must be borrowed for this call, and its name terminated. `*env` must be ours alone meanwhile, and it and its
/// strings come from malloc.
unsafe fn fork(part: Part, proc: *const pmix_proc_t, env: *mut *mut *mut c_char) -> pmix_status_t {
    guard("setup_fork", DECLINE, || {
        // SAFETY: the caller's promise.
        let (proc, nspace, mut environ) = unsafe {
            (
                proc.as_ref()?,
                c_str((*proc).nspace.as_ptr())?,
                environ::Environ::new(env)?,
            )
        };
        component::setup_fork(part, proc, nspace, &mut environ)?.then_some(SUCCESS)
    })
}

unsafe extern "C" fn collect_inventory(list: *mut c_void) -> pmix_status_t {
    guard("collect_inventory", (), || {
        // SAFETY: `list` is the kind that the host's append_inventory takes, borrowed for this call.
        let list = unsafe { host::List::new(list) }?;
        component::inventory().map(|inventory| inventory.collect(&list))
    });
    SUCCESS
}

unsafe extern "C" fn deliver_inventory(info: *const pmix_info_t, count: usize) -> pmix_status_t {
    guard("deliver_inventory", (), || {
        // SAFETY: borrowed for this call.
        let info = unsafe { infos(info, count) };
        component::inventory().map(|inventory| inventory.deliver(&info))
    });
    SUCCESS
}

unsafe extern "C" fn register_nspace(nspace: *const c_char) {
    guard("register_nspace", (), || {
        // SAFETY: borrowed for this call.
        component::register(unsafe { c_str(nspace) }?)
    })
}

unsafe extern "C" fn deregister_nspace(nspace: *const c_char) {
    guard("deregister_nspace", (), || {
        // SAFETY: borrowed for this call.
        component::deregister(unsafe { c_str(nspace) }?)
    })
}

unsafe extern "C" fn answer(query: *const nearnic_query_t, value: *const pmix_value_t) {
    guard("answer", (), || {
        // SAFETY: both are borrowed for this call, and the query is a copy of one of ours.
        let (query, value) = unsafe {
            (
                peers::Query::from_c(query.as_ref()?)?,
                value
                    .as_ref()
                    .map_or(Value::Other, |value| Value::from_c(value)),
            )
        };
        component::answer(&query, &value)
    })
}

extern "C" fn correct_rank() {
    guard("correct_rank", (), rank::correct)
}
