//! The `nearnic` program. The rest is a library, so that tests can call its judgements.

fn main() -> std::process::ExitCode {
    nearnic_cli::main()
}
