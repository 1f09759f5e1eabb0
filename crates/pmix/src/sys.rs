//! Rust's view of `include/nearnic.h`, and of the part of PMIx's standard ABI that nearnic uses.
//!
//! It is written out so that a build needs neither PMIx's headers nor libclang. `tests/abi.rs` holds it to the real headers.
#![allow(non_camel_case_types)]

use std::ffi::{CStr, c_char, c_int, c_void};

pub type pmix_status_t = c_int;
pub type pmix_rank_t = u32;
pub type pmix_data_type_t = u16;

/// Defines constants, and `$list` with their names and values for that test.
macro_rules! constants {
    ($list:ident: $type:ty; $($name:ident = $value:expr;)*) => {
        $(pub const $name: $type = $value;)*
        pub const $list: &[(&str, $type)] = &[$((stringify!($name), $name)),*];
    };
}

constants! {
    ALL_KEYS: &CStr;
    NEARNIC_ADDRESSES_KEY = c"nearnic.addresses";
    NEARNIC_AGENT_KEY = c"nearnic.exec_agent";
    NEARNIC_BLOB_KEY = c"pmix.pnet.nvd.blob";
    NEARNIC_DEFAULT_BINDING_KEY = c"nearnic.default_binding";
    NEARNIC_INVENTORY_KEY = c"nearnic.inventory";
    PMIX_ADD_ENVAR = c"pmix.envar.add";
    PMIX_APPNUM = c"pmix.appnum";
    PMIX_APP_ARGV = c"pmix.app.argv";
    PMIX_BINDTO = c"pmix.bindto";
    PMIX_COLLECT_DATA = c"pmix.collect";
    PMIX_CPUSET = c"pmix.cpuset";
    PMIX_DEVICE_ID = c"pmix.dev.id";
    PMIX_HOSTNAME = c"pmix.hname";
    PMIX_HWLOC_XML_V1 = c"pmix.hwlocxml1";
    PMIX_HWLOC_XML_V2 = c"pmix.hwlocxml2";
    PMIX_JOB_NUM_APPS = c"pmix.job.napps";
    PMIX_JOB_SIZE = c"pmix.job.size";
    PMIX_LOCAL_PEERS = c"pmix.lpeers";
    PMIX_LOCAL_RANK = c"pmix.lrank";
    PMIX_LOCAL_SIZE = c"pmix.local.size";
    PMIX_MAPBY = c"pmix.mapby";
    PMIX_NODE_MAP = c"pmix.nmap";
    PMIX_OPTIONAL = c"pmix.optional";
    PMIX_PERSONALITY = c"pmix.pers";
    PMIX_PROC_MAP = c"pmix.pmap";
    PMIX_SETUP_APP_ALL = c"pmix.setup.all";
    PMIX_SETUP_APP_ENVARS = c"pmix.setup.env";
}

constants! {
    ALL_NUMBERS: u32;
    NEARNIC_ABI_VERSION = 1;
    NEARNIC_PMIX_DEVICE = 70;
    PMIX_GLOBAL = 3;
    PMIX_RANK_WILDCARD = u32::MAX - 1;
    PMIX_UNDEF = 0;
    PMIX_BOOL = 1;
    PMIX_STRING = 3;
    PMIX_UINT16 = 13;
    PMIX_UINT32 = 14;
    PMIX_BYTE_OBJECT = 27;
    PMIX_DATA_ARRAY = 39;
    PMIX_ENVAR = 46;
    PMIX_REGEX = 49;
    PMIX_COMPRESSED_BYTE_OBJECT = 59;
}

constants! {
    ALL_STATUSES: pmix_status_t;
    NEARNIC_DECLINE = -1366;
    PMIX_SUCCESS = 0;
    PMIX_ERR_UNPACK_FAILURE = -20;
    PMIX_ERR_NOT_AVAILABLE = -64;
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct pmix_proc_t {
    pub nspace: [c_char; 256],
    pub rank: pmix_rank_t,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct pmix_byte_object_t {
    pub bytes: *mut c_char,
    pub size: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct pmix_envar_t {
    pub envar: *mut c_char,
    pub value: *mut c_char,
    pub separator: c_char,
}

#[repr(C)]
pub struct pmix_data_array_t {
    pub type_: pmix_data_type_t,
    pub size: usize,
    pub array: *mut c_void,
}

/// PMIx has many more members, none of them larger than `envar`.
#[repr(C)]
#[derive(Clone, Copy)]
pub union pmix_data_t {
    pub flag: bool,
    pub string: *mut c_char,
    pub uint16: u16,
    pub uint32: u32,
    pub bo: pmix_byte_object_t,
    pub darray: *mut pmix_data_array_t,
    pub envar: pmix_envar_t,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct pmix_value_t {
    pub type_: pmix_data_type_t,
    pub data: pmix_data_t,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct pmix_info_t {
    pub key: [c_char; 512],
    pub flags: u32,
    pub value: pmix_value_t,
}

#[repr(C)]
pub struct nearnic_device_t {
    pub uuid: *mut c_char,
    pub osname: *mut c_char,
    pub type_: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct nearnic_query_t {
    pub proc_: pmix_proc_t,
    pub key: *const c_char,
    pub serial: u64,
}

macro_rules! zero_by_default {
    ($($type:ty),*) => {$(
        impl Default for $type {
            fn default() -> Self {
                // SAFETY: it has only numbers and raw pointers, for which zero is valid.
                unsafe { std::mem::zeroed() }
            }
        }
    )*};
}

zero_by_default!(pmix_proc_t, pmix_value_t, pmix_info_t, nearnic_query_t);

/// Takes a list, a key, the data and its type.
pub type Append = unsafe extern "C" fn(
    *mut c_void,
    *const c_char,
    *const c_void,
    pmix_data_type_t,
) -> pmix_status_t;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct nearnic_host_t {
    pub abi_version: u32,
    pub topology: *mut c_void,
    pub verbosity: c_int,
    pub log: Option<unsafe extern "C" fn(*const c_char)>,
    pub parameter: Option<unsafe extern "C" fn(*const c_char) -> *const c_char>,
    pub append_allocation: Option<Append>,
    pub append_inventory: Option<Append>,
    pub ask: Option<unsafe extern "C" fn(*const nearnic_query_t) -> pmix_status_t>,
    pub relay: Option<unsafe extern "C" fn(*const pmix_proc_t, *const c_char) -> bool>,
}

/// Takes a parameter's name, its default and its help.
pub type nearnic_parameter_fn =
    Option<unsafe extern "C" fn(*const c_char, *const c_char, *const c_char)>;
type Fork = unsafe extern "C" fn(*const pmix_proc_t, *mut *mut *mut c_char) -> pmix_status_t;
type Topology = Option<unsafe extern "C" fn() -> *mut c_void>;

#[repr(C)]
pub struct nearnic_module_t {
    pub abi_version: u32,
    pub list_parameters: Option<unsafe extern "C" fn(nearnic_parameter_fn)>,
    pub open: Option<unsafe extern "C" fn(*const nearnic_host_t, *mut c_int) -> pmix_status_t>,
    pub close: Option<unsafe extern "C" fn()>,
    pub allocate: Option<
        unsafe extern "C" fn(
            *const c_char,
            *const pmix_info_t,
            usize,
            *mut c_void,
        ) -> pmix_status_t,
    >,
    pub setup_local_network:
        Option<unsafe extern "C" fn(*const c_char, *const pmix_info_t, usize) -> pmix_status_t>,
    pub setup_fork: Option<Fork>,
    pub collect_inventory: Option<unsafe extern "C" fn(*mut c_void) -> pmix_status_t>,
    pub deliver_inventory: Option<unsafe extern "C" fn(*const pmix_info_t, usize) -> pmix_status_t>,
    pub register_nspace: Option<unsafe extern "C" fn(*const c_char)>,
    pub deregister_nspace: Option<unsafe extern "C" fn(*const c_char)>,
    pub answer: Option<unsafe extern "C" fn(*const nearnic_query_t, *const pmix_value_t)>,
    pub correct_rank: Option<unsafe extern "C" fn()>,
    pub open_asking:
        Option<unsafe extern "C" fn(*const nearnic_host_t, Topology, *mut c_int) -> pmix_status_t>,
    pub begin_fork: Option<Fork>,
}
