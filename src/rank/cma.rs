//! Whether this process may copy straight from another's memory, which is how UCX moves large
//! messages within a node (Cross Memory Attach).

use nearnic_os::probe::files;
use std::path::Path;

/// From this level on, Yama allows it only with a capability that most builds of UCX do not look for.
const ADMINISTRATORS_ONLY: u8 = 2;

/// A seccomp filter may kill a process for trying. So the call is tried only if `ucx_will_try` it anyway.
pub fn is_forbidden(ucx_will_try: bool) -> bool {
    yama_forbids() || (ucx_will_try && !can_copy_to_self())
}

fn yama_forbids() -> bool {
    let scope = files::read_text(Path::new("/proc/sys/kernel/yama/ptrace_scope"), 1 << 20);
    let scope = scope.ok().and_then(|text| text.trim().parse::<u8>().ok());
    scope >= Some(ADMINISTRATORS_ONLY)
}

fn can_copy_to_self() -> bool {
    let (mut source, mut target) = (1_u8, 0_u8);
    let one_byte = |byte: &mut u8| libc::iovec {
        iov_base: std::ptr::from_mut(byte).cast(),
        iov_len: 1,
    };
    let (from, to) = (one_byte(&mut source), one_byte(&mut target));
    // SAFETY: both vectors name one byte of this function's own.
    unsafe { libc::process_vm_writev(libc::getpid(), &from, 1, &to, 1, 0) == 1 }
}
