//! A progress bar on the terminal that the job was started from, if rank 0 has it.
//!
//! A launcher relays a rank's output by lines, and hides whether it ends on a terminal. So this goes round it.

use crate::links::analysis::FIRST_ROUNDS;
use std::fs::File;
use std::io::Write;

const CLEAR_LINE: &str = "\r\x1b[K";
const CELLS_FOR_A_TURN: usize = 4;

pub struct Progress {
    terminal: Option<File>,
    label: String,
    turns: usize,
}

impl Progress {
    pub fn new(is_shown: bool) -> Self {
        let terminal = is_shown.then(|| File::options().write(true).open("/dev/tty").ok());
        // SAFETY: no handler is set. A rank is in the background, where `stty tostop` would stop it for writing.
        unsafe { libc::signal(libc::SIGTTOU, libc::SIG_IGN) };
        Self {
            terminal: terminal.flatten(),
            label: String::new(),
            turns: 0,
        }
    }

    pub fn start_round(&mut self, label: String) {
        self.label = label;
        self.draw();
    }

    pub fn end_turn(&mut self) {
        self.turns += 1;
        self.draw();
    }

    /// The last part stands for the retests, whose number is not known ahead.
    fn draw(&mut self) {
        let width = (2 * FIRST_ROUNDS + 1) * CELLS_FOR_A_TURN;
        let done = "#".repeat(self.turns.min(2 * FIRST_ROUNDS) * CELLS_FOR_A_TURN);
        self.write(&format!("{CLEAR_LINE}[{done:.<width$}] {}", self.label));
    }

    fn write(&mut self, text: &str) {
        if let Some(terminal) = &mut self.terminal {
            let _ = terminal.write_all(text.as_bytes());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if !self.label.is_empty() {
            self.write(CLEAR_LINE);
        }
    }
}
