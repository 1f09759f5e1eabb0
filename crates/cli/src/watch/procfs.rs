//! Reading `/proc`. A process can end or hide at any moment, so every answer is optional.

use nearnic_core::node::CpuSet;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, RawDir, openat, readlinkat, statat};
use rustix::process::Pid;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

/// In the flags of `stat`.
const PF_KTHREAD: u64 = 0x0020_0000;
/// A longer command line is not kept.
const MAX_ARGUMENT_BYTES: usize = 4096;

/// What `stat` says of a process.
pub struct Stat {
    pub name: String,
    pub parent: u32,
    pub group: u32,
    pub has_ended: bool,
    pub is_kernel_thread: bool,
    /// Its first thread is in an uninterruptible sleep, as it is while a page comes from a disk.
    pub waits_for_disk: bool,
    pub major_faults: u64,
    pub resident_pages: u64,
    /// In ticks since boot. It tells another process under the same id.
    pub started: u64,
    /// Where its variables are, which changes with its program. It is 0 if they are hidden or gone.
    environment_address: u64,
}

impl Stat {
    /// An exiting process has lost its environment, and is still the same program.
    pub fn runs_same_program_as(&self, earlier: &Self) -> bool {
        let has_moved = self.environment_address != earlier.environment_address
            && self.environment_address != 0;
        !has_moved && self.name == earlier.name
    }
}

/// Nanoseconds since a thread started.
#[derive(Clone, Copy, Default)]
pub struct Times {
    pub running: u64,
    pub waiting: u64,
}

impl Times {
    pub fn since(self, then: Self) -> Self {
        Self {
            running: self.running.saturating_sub(then.running),
            waiting: self.waiting.saturating_sub(then.waiting),
        }
    }
}

/// A CPU's clock ticks since boot.
#[derive(Clone, Copy)]
pub struct Ticks {
    pub idle: u64,
    pub all: u64,
}

fn open_folder(path: &str) -> Option<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    openat(CWD, path, flags, Mode::empty()).ok()
}

/// The entries of a folder that are numbers.
fn numbers_in(folder: &OwnedFd) -> Vec<u32> {
    let mut buffer = [MaybeUninit::uninit(); 8192];
    let (mut entries, mut numbers) = (RawDir::new(folder, &mut buffer), Vec::new());
    while let Some(Ok(entry)) = entries.next() {
        let name = entry.file_name().to_str().unwrap_or_default();
        numbers.extend(name.parse::<u32>().ok());
    }
    numbers
}

/// For what comes in a file's first read. There are thousands of them in each sample.
fn with_start<T>(folder: impl AsFd, path: &str, parse: impl Fn(&[u8]) -> Option<T>) -> Option<T> {
    let file = openat(folder, path, OFlags::CLOEXEC, Mode::empty()).ok()?;
    let mut buffer = [MaybeUninit::uninit(); 2048];
    parse(rustix::io::read(file, &mut buffer).ok()?.0)
}

/// The processes of one user, or of all, each with its user.
pub fn processes(user: Option<u32>) -> Vec<(u32, u32)> {
    let Some(folder) = open_folder("/proc") else {
        return Vec::new();
    };
    let mut processes = Vec::new();
    for pid in numbers_in(&folder) {
        let Ok(entry) = statat(&folder, pid.to_string(), AtFlags::empty()) else {
            continue;
        };
        if user.is_none_or(|user| user == entry.st_uid) {
            processes.push((pid, entry.st_uid));
        }
    }
    processes
}

pub fn owner(pid: u32) -> Option<u32> {
    Some(rustix::fs::stat(format!("/proc/{pid}")).ok()?.st_uid)
}

/// A process chooses its name, which may have spaces, brackets and line ends. The fields after it start at the third.
fn split_stat(line: &[u8]) -> Option<(&[u8], Vec<&str>)> {
    let start = line.iter().position(|&byte| byte == b'(')?;
    let end = line.iter().rposition(|&byte| byte == b')')?;
    let fields = std::str::from_utf8(&line[end + 1..]).ok()?;
    Some((
        line.get(start + 1..end)?,
        fields.split_ascii_whitespace().collect(),
    ))
}

fn parse_stat(line: &[u8]) -> Option<Stat> {
    let (name, fields) = split_stat(line)?;
    let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
    let threads = number(20)?;
    Some(Stat {
        name: String::from_utf8_lossy(name).into_owned(),
        parent: number(4)? as u32,
        group: number(5)? as u32,
        // The first thread may end before the others.
        has_ended: matches!(fields[0], "Z" | "X") && threads < 2,
        is_kernel_thread: number(9)? & PF_KTHREAD != 0,
        waits_for_disk: fields[0] == "D",
        major_faults: number(12)?,
        resident_pages: number(24)?,
        started: number(22)?,
        environment_address: number(50).unwrap_or(0),
    })
}

pub fn stat(pid: u32) -> Option<Stat> {
    with_start(CWD, &format!("/proc/{pid}/stat"), parse_stat)
}

/// The variables that its program started with.
pub fn environment(pid: u32) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(32 << 10);
    let mut file = File::open(format!("/proc/{pid}/environ")).ok()?;
    file.read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// Whether it is exiting, or in the middle of an `exec`. It then has no variables, for a moment.
pub fn is_between_programs(pid: u32) -> bool {
    let may_be_read = File::open(format!("/proc/{pid}/environ")).is_ok();
    stat(pid).is_none_or(|stat| {
        stat.resident_pages == 0 || (may_be_read && stat.environment_address == 0)
    })
}

/// Its command line. It is empty if it is very long, or no text.
pub fn arguments(pid: u32) -> Vec<String> {
    let mut line = [0; MAX_ARGUMENT_BYTES];
    let length =
        File::open(format!("/proc/{pid}/cmdline")).and_then(|mut file| file.read(&mut line));
    match length.map(|length| std::str::from_utf8(&line[..length])) {
        Ok(Ok(text)) if text.len() < MAX_ARGUMENT_BYTES => {
            text.split_terminator('\0').map(String::from).collect()
        }
        _ => Vec::new(),
    }
}

pub fn executable_name(pid: u32) -> Option<String> {
    let path = std::fs::read_link(format!("/proc/{pid}/exe")).ok()?;
    Some(path.file_name()?.to_str()?.to_owned())
}

/// Whether its sockets are in another network namespace than ours, where netlink does not list them.
pub fn has_other_network(pid: u32) -> bool {
    let own = std::fs::read_link("/proc/self/ns/net");
    let other = std::fs::read_link(format!("/proc/{pid}/ns/net"));
    matches!((own, other), (Ok(own), Ok(other)) if own != other)
}

/// Its resident memory that no file backs.
pub fn anonymous_bytes(pid: u32) -> Option<u64> {
    with_start(CWD, &format!("/proc/{pid}/statm"), |line| {
        let mut pages = numbers(line).skip(1);
        let own = pages.next()?.saturating_sub(pages.next()?);
        Some(own * rustix::param::page_size() as u64)
    })
}

fn numbers(line: &[u8]) -> impl Iterator<Item = u64> {
    let words = std::str::from_utf8(line).unwrap_or_default();
    words
        .split_ascii_whitespace()
        .map_while(|word| word.parse().ok())
}

pub struct TaskFolder(OwnedFd);

impl TaskFolder {
    pub fn open(pid: u32) -> Option<Self> {
        open_folder(&format!("/proc/{pid}/task")).map(Self)
    }

    pub fn ids(&self) -> Vec<u32> {
        numbers_in(&self.0)
    }

    pub fn times(&self, thread: u32) -> Option<Times> {
        with_start(&self.0, &format!("{thread}/schedstat"), |line| {
            let mut numbers = numbers(line);
            let (running, waiting) = (numbers.next()?, numbers.next()?);
            Some(Times { running, waiting })
        })
    }

    pub fn last_cpu(&self, thread: u32) -> Option<usize> {
        with_start(&self.0, &format!("{thread}/stat"), |line| {
            split_stat(line)?.1.get(39 - 3)?.parse().ok()
        })
    }
}

pub fn process_of(thread: u32) -> Option<u32> {
    with_start(CWD, &format!("/proc/{thread}/status"), |text| {
        let mut lines = text.split(|&byte| byte == b'\n');
        let id = numbers(lines.find_map(|line| line.strip_prefix(b"Tgid:"))?).next()?;
        Some(id as u32)
    })
}

pub fn lacks_schedstat() -> bool {
    !Path::new("/proc/self/schedstat").exists()
}

pub fn affinity(thread: u32) -> Option<CpuSet> {
    let mask = rustix::thread::sched_getaffinity(Some(Pid::from_raw(thread as i32)?)).ok()?;
    let cpus = (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu));
    Some(cpus.take(mask.count() as usize).collect())
}

/// Each open descriptor, and what it leads to.
pub fn descriptors(pid: u32) -> Vec<(u32, String)> {
    let Some(folder) = open_folder(&format!("/proc/{pid}/fd")) else {
        return Vec::new();
    };
    let target = |descriptor: u32| {
        let target = readlinkat(&folder, descriptor.to_string(), Vec::new()).ok()?;
        Some((descriptor, target.into_string().ok()?))
    };
    numbers_in(&folder).into_iter().filter_map(target).collect()
}

pub fn cpu_ticks() -> BTreeMap<usize, Ticks> {
    let parse = |line: &str| {
        let (cpu, rest) = line.strip_prefix("cpu")?.split_once(' ')?;
        // Guests' time is counted again after the first eight.
        let ticks: Vec<_> = numbers(rest.as_bytes()).take(8).collect();
        let (idle, all) = (ticks.get(3)? + ticks.get(4)?, ticks.iter().sum());
        Some((cpu.parse().ok()?, Ticks { idle, all }))
    };
    let text = std::fs::read_to_string("/proc/stat").unwrap_or_default();
    text.lines().filter_map(parse).collect()
}

pub fn read_list(path: impl AsRef<Path>) -> Option<CpuSet> {
    std::fs::read_to_string(path).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_forge_the_fields_after_it() {
        let fields: Vec<_> = (4..=52).map(|field| field.to_string()).collect();
        let line = [b"7 (a) Z 1 (\n\xff) R ", fields.join(" ").as_bytes()].concat();
        let stat = parse_stat(&line).unwrap();
        assert_eq!(stat.name, "a) Z 1 (\n\u{fffd}");
        assert_eq!(
            (stat.parent, stat.started, stat.environment_address),
            (4, 22, 50)
        );
        assert!(!stat.has_ended);
    }
}
