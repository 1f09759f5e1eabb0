//! The calling thread's CPU mask and memory policy, both of which survive `exec`.
//!
//! The masks are sized here, since libc's and rustix's end at 1,024 CPUs.

use libc::{c_int, c_long, c_ulong};
use nearnic_core::node::CpuSet;
use nearnic_core::plan::MemoryPolicy;
use std::io;

const WORD_BITS: usize = c_ulong::BITS as usize;
/// Above what any kernel can be built for. `get_mempolicy` takes no more than a page of bits.
const MASK_BITS: usize = 32_768;
/// From Linux 5.15.
const MPOL_PREFERRED_MANY: c_int = 5;
/// The bits of a mode that are not its flags.
const MODE_BITS: c_int = 0xff;

/// What the kernel refused. The other half of a binding is still applied, as it is useful alone.
#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error("the kernel refuses cores {0}: {1}")]
    Cpus(CpuSet, io::Error),
    #[error("the kernel refuses the memory of NUMA nodes {0}: {1}")]
    Memory(CpuSet, io::Error),
    #[error("{0}, and {1}")]
    Both(Box<BindError>, Box<BindError>),
}

/// Binds this thread to `cpus`, and its memory to NUMA nodes: strictly, or by preference.
pub fn bind(cpus: Option<&CpuSet>, memory: Option<&MemoryPolicy>) -> Result<(), BindError> {
    let (mut cpus_error, mut memory_error) = (None, None);
    if let Some(cpus) = cpus {
        if let Err(refusal) = set_affinity(cpus) {
            cpus_error = Some(BindError::Cpus(cpus.clone(), refusal));
        }
    }
    if let Some(MemoryPolicy { nodes, strict }) = memory {
        if let Err(refusal) = set_memory(nodes, *strict) {
            memory_error = Some(BindError::Memory(nodes.clone(), refusal));
        }
    }
    match (cpus_error, memory_error) {
        (None, None) => Ok(()),
        (Some(cpus), Some(memory)) => Err(BindError::Both(cpus.into(), memory.into())),
        (Some(error), None) | (None, Some(error)) => Err(error),
    }
}

/// The CPUs that this thread may run on.
pub fn affinity() -> io::Result<CpuSet> {
    let mut mask = [0; MASK_BITS / WORD_BITS];
    let bytes = size_of_val(&mask);
    // SAFETY: the kernel writes at most `bytes` to the mask.
    checked(unsafe { libc::syscall(libc::SYS_sched_getaffinity, 0, bytes, mask.as_mut_ptr()) })?;
    Ok(members(&mask))
}

/// This thread's memory policy. `None` is the kernel's default, which takes memory beside the CPU
/// that first touches it.
pub fn memory_policy() -> io::Result<Option<MemoryPolicy>> {
    let (mut mode, mut mask): (c_int, _) = (0, [0; MASK_BITS / WORD_BITS]);
    // SAFETY: the kernel writes one int, and at most `MASK_BITS` to the mask. It is given no address.
    checked(unsafe {
        libc::syscall(
            libc::SYS_get_mempolicy,
            &raw mut mode,
            mask.as_mut_ptr(),
            MASK_BITS,
            0_usize,
            0_usize,
        )
    })?;
    let nodes = members(&mask);
    let strict = mode & MODE_BITS == libc::MPOL_BIND;
    Ok((!nodes.is_empty()).then_some(MemoryPolicy { nodes, strict }))
}

fn set_affinity(cpus: &CpuSet) -> io::Result<()> {
    let mask = mask_of(cpus);
    let bytes = size_of_val(mask.as_slice());
    // SAFETY: the kernel reads at most `bytes` of the mask.
    checked(unsafe { libc::syscall(libc::SYS_sched_setaffinity, 0, bytes, mask.as_ptr()) })
}

fn set_memory(nodes: &CpuSet, strict: bool) -> io::Result<()> {
    if strict {
        return set_mempolicy(libc::MPOL_BIND, nodes);
    }
    if nodes.iter().count() == 1 {
        return set_mempolicy(libc::MPOL_PREFERRED, nodes);
    }
    let Err(refusal) = set_mempolicy(MPOL_PREFERRED_MANY, nodes) else {
        return Ok(());
    };
    // If binding to these nodes fails too, the nodes are at fault and not the mode.
    if set_mempolicy(libc::MPOL_BIND, nodes).is_err() {
        return Err(refusal);
    }
    // This kernel can prefer only one node, which would be far from the other nodes' cores. The
    // default policy takes memory beside whichever core asks.
    set_mempolicy(libc::MPOL_DEFAULT, &CpuSet::default())
}

fn set_mempolicy(mode: c_int, nodes: &CpuSet) -> io::Result<()> {
    let mask = mask_of(nodes);
    // The kernel reads one bit fewer than it is told.
    let bits = mask.len() * WORD_BITS + 1;
    // SAFETY: so it reads exactly the mask.
    checked(unsafe { libc::syscall(libc::SYS_set_mempolicy, mode, mask.as_ptr(), bits) })
}

fn checked(result: c_long) -> io::Result<()> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}

fn mask_of(set: &CpuSet) -> Vec<c_ulong> {
    let mut mask = vec![0; set.iter().last().unwrap_or(0) / WORD_BITS + 1];
    for member in set.iter() {
        mask[member / WORD_BITS] |= 1 << (member % WORD_BITS);
    }
    mask
}

fn members(mask: &[c_ulong]) -> CpuSet {
    let words = mask.iter().enumerate().filter(|(_, word)| **word != 0);
    words
        .flat_map(|(index, word)| {
            let bits = (0..WORD_BITS).filter(move |bit| (word >> bit) & 1 == 1);
            bits.map(move |bit| index * WORD_BITS + bit)
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(list: &str) -> CpuSet {
        list.parse().unwrap()
    }

    fn policy(nodes: &str, strict: bool) -> MemoryPolicy {
        let nodes = set(nodes);
        MemoryPolicy { nodes, strict }
    }

    fn kernels_view() -> String {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        let mut lines = status.lines();
        let list = lines.find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
        list.unwrap().trim().to_owned()
    }

    #[test]
    fn masks_go_past_1024_cpus() {
        let cpus = set("0,63-64,1023-1025,8191");
        assert_eq!(mask_of(&cpus)[1024 / WORD_BITS], 0b11);
        assert_eq!(members(&mask_of(&cpus)), cpus);
    }

    #[test]
    fn the_kernel_takes_a_long_mask() {
        assert_eq!(affinity().unwrap().to_string(), kernels_view());
        let last = affinity().unwrap().iter().last().unwrap();
        bind(Some(&set(&format!("{last},20000"))), None).unwrap();
        assert_eq!(kernels_view(), last.to_string());
    }

    #[test]
    fn memory_is_preferred_or_bound() {
        if memory_policy().is_err() {
            // Containers often forbid the calls; then binding must say so.
            assert!(bind(None, Some(&policy("0", false))).is_err());
            return;
        }
        for strict in [false, true] {
            bind(None, Some(&policy("0", strict))).unwrap();
            assert_eq!(memory_policy().unwrap(), Some(policy("0", strict)));
        }
        bind(None, Some(&policy("0-1", false))).unwrap();
        assert!(memory_policy().unwrap().is_none_or(|policy| !policy.strict));
    }

    #[test]
    fn a_refusal_is_one_message_and_changes_nothing() {
        let before = kernels_view();
        let error = bind(Some(&set("20000")), Some(&policy("1000-1001", false))).unwrap_err();
        let message = error.to_string();
        assert!(message.starts_with("the kernel refuses cores 20000: "));
        assert!(message.contains(", and the kernel refuses the memory of NUMA nodes 1000-1001: "));
        assert_eq!(kernels_view(), before);
    }
}
