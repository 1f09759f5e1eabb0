//! hwloc's functions, forwarded to a library that is loaded at the first call.
//!
//! With these in the program, the linker leaves hwloc out. So a rank whose hardware is cached does not
//! pay for loading it, and a rank in a container that lacks it still runs its program.
//!
//! A function that is missing here is linked in the usual way, which `tests/launch/install` notices.

use hwlocality_sys::*;
use nearnic_os::probe::hwloc::library;
use std::ffi::{c_char, c_int, c_uint};
use std::sync::OnceLock;

/// Looks a function up in hwloc. Callers have already loaded that with `library`, which refuses one that is too old.
fn find<Function: Copy>(name: &str) -> Function {
    // SAFETY: the caller gives the type that hwloc's header has for that name.
    let function = library().map(|hwloc| unsafe { hwloc.get(name.as_bytes()) });
    match function {
        Ok(Ok(function)) => *function,
        _ => panic!("hwloc has no {name}"),
    }
}

macro_rules! forward {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) $(-> $result:ty)?;)*) => {$(
        // Unless it is hidden, the program exports the function, and a libpmix with another hwloc would call it.
        std::arch::global_asm!(concat!(".hidden ", stringify!($name)));

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $kind),*) $(-> $result)? {
            type Function = unsafe extern "C" fn($($kind),*) $(-> $result)?;
            // This fails to compile unless the signature is the one that hwlocality declares.
            const _: Function = hwlocality_sys::$name;
            static FUNCTION: OnceLock<Function> = OnceLock::new();
            // SAFETY: the caller has met the needs of the function that this stands for.
            unsafe { FUNCTION.get_or_init(|| find(stringify!($name)))($($argument),*) }
        }
    )*};
}

forward! {
    fn hwloc_bitmap_first(set: hwloc_const_bitmap_t) -> c_int;
    fn hwloc_bitmap_isset(set: hwloc_const_bitmap_t, index: c_uint) -> c_int;
    fn hwloc_bitmap_last(set: hwloc_const_bitmap_t) -> c_int;
    fn hwloc_bitmap_next(set: hwloc_const_bitmap_t, previous: c_int) -> c_int;
    fn hwloc_bitmap_weight(set: hwloc_const_bitmap_t) -> c_int;
    fn hwloc_get_nbobjs_by_depth(topology: hwloc_const_topology_t, depth: c_int) -> c_uint;
    fn hwloc_get_obj_by_depth(topology: hwloc_const_topology_t, depth: c_int, index: c_uint) -> hwloc_obj_t;
    fn hwloc_obj_type_is_cache(kind: hwloc_obj_type_t) -> c_int;
    fn hwloc_topology_destroy(topology: hwloc_topology_t);
    fn hwloc_topology_get_allowed_cpuset(topology: hwloc_const_topology_t) -> hwloc_const_cpuset_t;
    fn hwloc_topology_get_allowed_nodeset(topology: hwloc_const_topology_t) -> hwloc_const_nodeset_t;
    fn hwloc_topology_init(topology: *mut hwloc_topology_t) -> c_int;
    fn hwloc_topology_load(topology: hwloc_topology_t) -> c_int;
    fn hwloc_topology_set_components(topology: hwloc_topology_t, flags: hwloc_topology_components_flag_e, name: *const c_char) -> c_int;
    fn hwloc_topology_set_flags(topology: hwloc_topology_t, flags: hwloc_topology_flags_e) -> c_int;
    fn hwloc_topology_set_io_types_filter(topology: hwloc_topology_t, filter: hwloc_type_filter_e) -> c_int;
    fn hwloc_topology_set_xmlbuffer(topology: hwloc_topology_t, xml: *const c_char, size: c_int) -> c_int;
}
