//! Progress on standard error: a bar on a terminal, and elsewhere a line for each change.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::output;

pub struct Progress(ProgressBar);

impl Progress {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{bar:30} {elapsed:>3}  {wide_msg}");
        let bar = ProgressBar::new(0).with_style(style.expect("the template is valid"));
        Self(bar.with_finish(ProgressFinish::AndClear))
    }

    pub fn show(&self, done: usize, total: usize, message: String) {
        if self.0.is_hidden() && self.0.message() != message {
            output::remark(&message);
        }
        self.0.set_length(total as u64);
        self.0.set_position(done as u64);
        self.0.set_message(message);
    }

    /// Runs `print` with the bar out of its way.
    pub fn aside<T>(&self, print: impl FnOnce() -> T) -> T {
        self.0.suspend(print)
    }
}
