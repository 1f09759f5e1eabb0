//! Finding the process that started this rank.
//!
//! What a rank has in common with that process, such as its CPU mask or its list of GPUs, all the
//! node's ranks have, and can divide.

use crate::probe::files;
use nearnic_core::request::launcher::{Kind, Parent, cpu_list};
use nearnic_core::vars::Vars;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use std::os::fd::{BorrowedFd, RawFd};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// Far more wrapper scripts than stand between any launcher and its rank.
const MAX_WRAPPERS: usize = 64;

/// Returns the id of Hydra's proxy, if this process still has the socket that it gave its rank.
///
/// Open MPI closes that socket in a launch of its own, and an inner Hydra replaces it. A reader has no
/// descriptors, so the answer is kept from the first call, which must come before any reader starts.
pub fn hydra_proxy() -> Option<u32> {
    static PROXY: OnceLock<Option<u32>> = OnceLock::new();
    *PROXY.get_or_init(|| {
        std::env::var_os("MPI_LOCALRANKID")?;
        let number: u16 = std::env::var("PMI_FD").ok()?.parse().ok()?;
        // SAFETY: the number is not negative, and the one call that uses it fails harmlessly unless it is a socket.
        let socket = unsafe { BorrowedFd::borrow_raw(RawFd::from(number)) };
        let peer = getsockopt(&socket, PeerCredentials).ok()?.pid();
        // It is 0 for a process outside this container.
        u32::try_from(peer).ok().filter(|&peer| peer > 0)
    })
}

/// Finds the launcher of a rank that has `vars`, and whose parent is `pid`.
///
/// It is the nearest ancestor that is not the same rank. A launcher inside another has a rank's
/// variables too, but the outer launch's values in them.
pub fn find_launcher(mut pid: u32, kind: Kind, vars: &Vars) -> Option<Parent> {
    // Hydra names no job, so an inner rank can have the very values of the rank around it.
    let proxy = if kind == Kind::Hydra {
        hydra_proxy()
    } else {
        None
    };
    for _ in 0..MAX_WRAPPERS {
        let status = files::read_text(Path::new(&format!("/proc/{pid}/status")), 1 << 20).ok()?;
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name));
        let its_vars = environment(pid);
        let is_same_rank = |its_vars: &Vars| {
            let mut names = kind.rank_variables().iter();
            names.all(|name| its_vars.get(name) == vars.get(name))
        };
        if proxy == Some(pid) || !its_vars.as_ref().is_some_and(is_same_rank) {
            return Some(Parent {
                cpus: field("Cpus_allowed_list:")?.parse().ok()?,
                vars: its_vars,
                has_cpu_list: matches!(kind, Kind::OpenMpi | Kind::Pmix) && has_cpu_list(pid, vars),
            });
        }
        pid = field("PPid:")?.trim().parse().ok()?;
    }
    None
}

/// Returns `None` for another user's process.
fn environment(pid: u32) -> Option<Vars> {
    let bytes = std::fs::read(format!("/proc/{pid}/environ")).ok()?;
    let entries: Vec<_> = bytes.split(|&byte| byte == 0).collect();
    Some(Vars::from_entries(&entries))
}

/// Tells whether the launcher `pid` has a list of CPUs that the environment `vars` of its rank may not show.
fn has_cpu_list(pid: u32, vars: &Vars) -> bool {
    let arguments = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    if cpu_list::is_in_arguments(String::from_utf8_lossy(&arguments).split('\0')) {
        return true;
    }
    open_mpi_4_files(pid, vars).iter().any(|path| {
        files::read_text(path, 1 << 20).is_ok_and(|text| cpu_list::is_in_file(path, &text))
    })
}

/// Lists the parameter files of Open MPI 4, which unlike PRRTE passes nothing from them to its ranks.
fn open_mpi_4_files(pid: u32, vars: &Vars) -> Vec<PathBuf> {
    if vars.get("OMPI_MCA_orte_hnp_uri").is_none() {
        return Vec::new();
    }
    let named = ["OMPI_MCA_mca_base_param_files", "OMPI_MCA_mca_param_files"];
    if let Some(list) = named.iter().find_map(|name| vars.get(name)) {
        return list.split([',', ':']).map(PathBuf::from).collect();
    }
    let mut paths = Vec::new();
    if let Some(home) = vars.get_os("HOME") {
        paths.push(Path::new(home).join(".openmpi/mca-params.conf"));
    }
    let launcher = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    match launcher.ancestors().nth(2) {
        // Debian's.
        Some(prefix) if prefix == Path::new("/usr") => {
            paths.push("/etc/openmpi/openmpi-mca-params.conf".into())
        }
        Some(prefix) => paths.push(prefix.join("etc/openmpi-mca-params.conf")),
        None => {}
    }
    paths
}
