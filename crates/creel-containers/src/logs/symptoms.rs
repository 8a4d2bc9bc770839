//! What a container's last lines say of its end. A job writes these, so they can only concern itself.

use creel_model::{EndCause, Program};

use super::files::ContainerLogs;

const TAIL_BYTES: u64 = 64 << 10;
const NAMES: [&str; 6] =
    ["stdout", "stderr", "syslog", "prelaunch.err", "taskmanager", "jobmanager"];
const MAX_FILES: usize = 8;
const MAX_LINE_BYTES: usize = 300;

/// The first that a log has decides, since a JVM that is out of memory then fails in other ways too.
const SYMPTOMS: [(&str, EndCause); 15] = [
    ("OutOfMemoryError: Metaspace", EndCause::Metaspace),
    ("OutOfMemoryError: Compressed class space", EndCause::Metaspace),
    ("OutOfMemoryError: Java heap space", EndCause::Heap),
    ("OutOfMemoryError: GC overhead limit exceeded", EndCause::Heap),
    ("OutOfMemoryError: Direct buffer memory", EndCause::DirectMemory),
    ("bytes of direct buffer memory", EndCause::DirectMemory),
    ("OutOfDirectMemoryError", EndCause::DirectMemory),
    ("OutOfMemoryError: unable to create", EndCause::Threads),
    ("A fatal error has been detected by the Java Runtime Environment", EndCause::JvmCrash),
    ("No space left on device", EndCause::FullDisk),
    ("Disk quota exceeded", EndCause::FullDisk),
    ("Could not find any valid local directory", EndCause::FullDisk),
    ("Could not find or load main class", EndCause::MissingClass),
    ("java.lang.ClassNotFoundException", EndCause::MissingClass),
    ("java.lang.NoClassDefFoundError", EndCause::MissingClass),
];
/// Libraries log a missing class that they can do without, so only these lines count for one.
const FATAL: [&str; 6] = [
    "Error: ",
    "Exception in thread",
    "Exception running child",
    "Error running child",
    " ERROR ",
    " FATAL ",
];
/// A master's log that has one of these repeats what other containers said.
const QUOTATIONS: [&str; 7] = [
    "Lost task",
    "Exit status: ",
    "Diagnostics report from",
    " - exited : ",
    "exited with a non-zero exit code",
    "to FAILED on ",
    "failed, info=[",
];
const HARMLESS: [&str; 3] = [" INFO ", " WARN ", " DEBUG "];

#[derive(Debug, PartialEq, Eq)]
pub struct Symptom {
    pub cause: EndCause,
    pub file: String,
    pub line: String,
}

/// Unless the container `has_failed`, only what it logged as an error counts. Blocks.
pub fn find(logs: &ContainerLogs, program: Program, has_failed: bool) -> Option<Symptom> {
    let mut files = logs.files();
    files.retain(|it| it.bytes > 0 && NAMES.iter().any(|name| it.name.starts_with(name)));
    let tail = |name: String| Some((logs.tail(&name, TAIL_BYTES).ok()?, name));
    let tails = Vec::from_iter(files.into_iter().take(MAX_FILES).filter_map(|it| tail(it.name)));
    judge(&tails, program.is_master() || logs.is_application_master, has_failed)
}

pub fn judge(tails: &[(String, String)], is_master: bool, has_failed: bool) -> Option<Symptom> {
    let quotes = |text: &str| is_master && QUOTATIONS.iter().any(|it| text.contains(it));
    SYMPTOMS.iter().find_map(|&(words, cause)| {
        tails.iter().filter(|(text, _)| !quotes(text)).find_map(|(text, file)| {
            // A logger puts its message on one line, and the exception on the next.
            let mut lines = [""].into_iter().chain(text.lines()).zip(text.lines());
            let is_fatal = |line: &str| FATAL.iter().any(|it| line.contains(it));
            let mut is_in_error = false;
            let (_, line) = lines.find(|(before, line)| {
                is_in_error =
                    is_fatal(line) || (is_in_error && !HARMLESS.iter().any(|it| line.contains(it)));
                line.contains(words)
                    && (has_failed || is_in_error)
                    && (cause != EndCause::MissingClass || is_fatal(line) || is_fatal(before))
            })?;
            let line = line.trim();
            let line = line[..line.floor_char_boundary(MAX_LINE_BYTES)].to_owned();
            Some(Symptom { cause, file: file.clone(), line })
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_that_ended_well_is_judged_only_by_its_errors() {
        let cause = |level| {
            let text = format!(
                "1 ERROR a\n2 {level} a task\n\tat a.B\nCaused by: No space left on device"
            );
            judge(&[(text, "stderr".into())], false, false).map(|it| it.cause)
        };
        assert_eq!(["WARN", "ERROR"].map(cause), [None, Some(EndCause::FullDisk)]);
    }

    #[test]
    fn neither_a_quoted_failure_nor_a_class_that_is_only_missed_is_a_cause() {
        let cause = |text: &str, is_master| {
            judge(&[(text.into(), "stderr".into())], is_master, true).map(|it| it.cause)
        };
        let heap = "Lost task 0.0: java.lang.OutOfMemoryError: Java heap space";
        assert_eq!([cause(heap, false), cause(heap, true)], [Some(EndCause::Heap), None]);
        let class = |level| {
            format!("12:00 {level} Loader: a plugin\njava.lang.ClassNotFoundException: a.B")
        };
        assert_eq!(cause(&class("WARN"), false), None);
        assert_eq!(cause(&class("ERROR"), false), Some(EndCause::MissingClass));
        assert_eq!(cause(&format!("{}\n{heap}", class("ERROR")), false), Some(EndCause::Heap));
    }
}
