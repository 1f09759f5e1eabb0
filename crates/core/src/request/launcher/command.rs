//! What a command line starts: nearnic's agent, or a launcher.

/// The static exec agent, which is installed beside the `nearnic` command.
pub const AGENT: &str = "nearnic-agent";

/// The programs that start ranks. Debian adds an ending, as in `mpirun.openmpi`.
const LAUNCHERS: &[&str] = &[
    "aprun",
    "deepspeed",
    "horovodrun",
    "ibrun",
    "jsrun",
    "mpiexec",
    "mpirun",
    "mpirun_rsh",
    "orterun",
    "oshrun",
    "prterun",
    "prun",
    "rrun",
    "salloc",
    "sbatch",
    "shmemrun",
    "srun",
    "torchrun",
];
/// The launchers that take several words to name.
const LAUNCHER_PHRASES: &[&[&str]] = &[
    &["accelerate", "launch"],
    &["flux", "run"],
    &["python", "-m", "torch.distributed.run"],
    &["python", "-m", "torch.distributed.launch"],
];
/// These only run the command that follows their own options.
const PREFIXES: &[&str] = &["env", "nice", "nohup", "stdbuf", "time", "timeout"];

/// Tells whether a launcher's exec agent is nearnic's, alone or after a site's own, as in
/// `/usr/bin/env SITE=1 /usr/bin/nearnic-agent`.
pub fn is_nearnic_agent(agent: &str) -> bool {
    let words: Vec<_> = agent.split_whitespace().collect();
    (0..words.len()).any(|start| is_nearnic(&words[start..]))
}

/// Tells whether a rank's own command line starts with `nearnic exec` or `nearnic-agent`.
///
/// One that comes after a wrapper does not count: the wrapper may bind the rank or choose its GPU,
/// so `nearnic exec` has to plan for itself.
pub fn starts_with_nearnic(command: &str) -> bool {
    is_nearnic(&Vec::from_iter(command.split_whitespace()))
}

fn is_nearnic(words: &[&str]) -> bool {
    match words {
        [program, ..] if file_name(program) == AGENT => true,
        [program, "exec", ..] => file_name(program) == "nearnic",
        _ => false,
    }
}

/// Returns the name of the launcher that a command line runs, if it runs one.
pub fn launcher_in(words: &[&str]) -> Option<String> {
    let (program, arguments) = words.split_first()?;
    let name = file_name(program);
    if PREFIXES.contains(&name) {
        let is_option = |word: &str| {
            word.contains('=')
                || word.starts_with(|first: char| first == '-' || first.is_ascii_digit())
        };
        let options = arguments.iter().take_while(|word| is_option(word)).count();
        return launcher_in(&arguments[options..]);
    }
    let stem = match name.split_once('.') {
        _ if name.starts_with("python") => "python",
        Some((stem @ ("mpirun" | "mpiexec"), ending)) if ending != "sh" => stem,
        _ => name,
    };
    if LAUNCHERS.contains(&stem) {
        return Some(name.into());
    }
    let mut phrases = LAUNCHER_PHRASES.iter();
    let phrase = phrases.find(|phrase| phrase[0] == stem && arguments.starts_with(&phrase[1..]))?;
    Some(phrase.join(" "))
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_agent_is_known_alone_and_after_another() {
        for (command, as_agent, as_program) in [
            ("/usr/bin/nearnic-agent", true, true),
            ("nearnic exec --", true, true),
            ("/usr/bin/env SITE=1 /usr/bin/nearnic-agent", true, false),
            ("site-agent  /opt/bin/nearnic exec --", true, false),
            ("nearnic verify", false, false),
            ("logger -t nearnic", false, false),
            ("/opt/nearnic-agent/bin/other", false, false),
            ("my-nearnic-agent", false, false),
            ("", false, false),
        ] {
            assert_eq!(is_nearnic_agent(command), as_agent, "{command}");
            assert_eq!(starts_with_nearnic(command), as_program, "{command}");
        }
    }

    #[test]
    fn a_launcher_is_known_by_its_name() {
        for (command, expected) in [
            ("mpirun -n 2 ./app", "mpirun"),
            ("/usr/bin/mpiexec.hydra ./app", "mpiexec.hydra"),
            ("env -i A=1 timeout 60 srun ./app", "srun"),
            (
                "python3.12 -m torch.distributed.run train.py",
                "python -m torch.distributed.run",
            ),
            ("flux run ./app", "flux run"),
            ("python train.py", "-"),
            ("./app mpirun", "-"),
            ("env grep srun log", "-"),
            ("./flux input", "-"),
            ("env", "-"),
        ] {
            let found = launcher_in(&Vec::from_iter(command.split(' ')));
            assert_eq!(found.as_deref().unwrap_or("-"), expected, "{command}");
        }
    }
}
