//! How to give a job fewer threads, in the way that its own program obeys.
//!
//! An option beats `OMP_NUM_THREADS`, and GROMACS even stops if the two differ. So where the command line has the
//! count, the advice is that line with another count.

use super::{Job, Rank};

/// Besides any option that has "thread" or "worker" in its name. LAMMPS has `-pk omp 4`.
const COUNT_OPTIONS: [&str; 8] = [
    "-ntomp",
    "-ntmpi",
    "-nt",
    "omp",
    "-j",
    "--jobs",
    "--processes",
    "--nproc",
];
/// A library's own count beats OpenMP's.
const COUNT_VARIABLES: [&str; 3] = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"];

fn is_count_option(name: &str) -> bool {
    COUNT_OPTIONS.contains(&name) || name.contains("thread") || name.contains("worker")
}

/// Lowers `--threads 8` or `--threads=8` to `most`. Returns `None` if the command line has no such count.
fn with_lower_counts(arguments: &[String], most: usize) -> Option<Vec<String>> {
    let is_too_many = |value: &str| value.parse::<usize>().is_ok_and(|count| count > most);
    let mut lowered = arguments.to_vec();
    for index in 1..arguments.len() {
        let (word, before) = (&arguments[index], &arguments[index - 1]);
        let is_option = before.starts_with('-') || before == "omp";
        if is_option && !before.contains('=') && is_count_option(before) && is_too_many(word) {
            lowered[index] = most.to_string();
        } else if let Some((name, value)) = word.split_once('=') {
            if is_count_option(name) && is_too_many(value) {
                lowered[index] = format!("{name}={most}");
            }
        }
    }
    (lowered != arguments).then_some(lowered)
}

/// With `-pin on`, each GROMACS on a node takes the same first cores.
fn without_pinning(arguments: &[String]) -> Option<Vec<String>> {
    let option = arguments
        .windows(2)
        .position(|pair| pair == ["-pin", "on"])?;
    let mut changed = arguments.to_vec();
    changed[option + 1] = "off".into();
    Some(changed)
}

fn shell_line(words: &[String]) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "%+,-./:=@_".contains(letter);
    let quote = |word: &String| {
        if !word.is_empty() && word.chars().all(is_plain) {
            word.clone()
        } else {
            format!("'{}'", word.replace('\'', r"'\''"))
        }
    };
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}

impl Job {
    fn busiest_rank(&self) -> Option<&Rank> {
        self.ranks
            .iter()
            .max_by(|a, b| a.busy_threads().total_cmp(&b.busy_threads()))
    }

    /// Leaves each rank `most` busy threads, with its present binding.
    pub(super) fn with_threads(&self, most: usize) -> String {
        self.launch_with_threads(most, None)
    }

    /// `launch` is a command line of the job's launcher that is to be used too.
    pub(super) fn launch_with_threads(&self, most: usize, launch: Option<&str>) -> String {
        let Some(rank) = self.busiest_rank() else {
            return String::new();
        };
        let count = |name| {
            rank.vars
                .get(name)?
                .split(',')
                .next()?
                .trim()
                .parse::<usize>()
                .ok()
        };
        let mut names = COUNT_VARIABLES.to_vec();
        names.retain(|&name| count(name).is_some_and(|count| count > most));
        let export = |names: &[&str]| {
            let settings: Vec<_> = names.iter().map(|name| format!("{name}={most}")).collect();
            format!("export {}", settings.join(" "))
        };
        if let Some(arguments) = with_lower_counts(&rank.arguments, most) {
            let launch = launch.map_or_else(|| self.command("", ""), String::from);
            let line = launch.replace("PROGRAM", &shell_line(&arguments));
            return if names.is_empty() {
                line
            } else {
                format!("{}; {line}", export(&names))
            };
        }
        let has_worker_processes =
            rank.busy_processes >= 1.5 && rank.busy_threads() < 1.5 * rank.busy_processes;
        if count("OMP_NUM_THREADS").is_none() {
            names.insert(0, "OMP_NUM_THREADS");
        }
        let in_words = if has_worker_processes {
            format!(
                "start at most {most} of its worker processes in each rank, such as PyTorch's num_workers"
            )
        } else if names.is_empty() {
            format!(
                "lower the program's own count of threads to {most}, since it ignores OMP_NUM_THREADS"
            )
        } else {
            let then = launch.map(|launch| format!("; {launch}"));
            return export(&names) + &then.unwrap_or_default();
        };
        match launch {
            Some(launch) => format!("{launch}\nand {in_words}"),
            None => in_words,
        }
    }

    /// The job's command line, if an option in it makes the program pin its threads.
    pub(super) fn without_own_pinning(&self) -> Option<String> {
        let arguments = without_pinning(&self.busiest_rank()?.arguments)?;
        Some(
            self.command("", "")
                .replace("PROGRAM", &shell_line(&arguments)),
        )
    }
}
