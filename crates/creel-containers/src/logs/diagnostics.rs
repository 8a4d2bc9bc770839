//! The text that tells a job's owner why a container's own process failed.

use creel_helper::layout;
use creel_model::{EndCause, ExitStatus, Program};

use super::files::ContainerLogs;
use super::symptoms::{self, Symptom};
use crate::ending::Ending;

/// Keeps the phrases of Hadoop's `ContainerLaunch`, which people search for and tools match.
pub fn explain_exit(code: i32, logs: &ContainerLogs, program: Program, tail_bytes: u64) -> Ending {
    let symptom = symptoms::find(logs, program, true);
    let mut text = format!("Container exited with a non-zero exit code {code}.");
    text += match code {
        // Spark has a JVM that runs out of memory send itself a signal.
        _ if symptom.is_some() => "",
        126 | 127 => {
            " The shell could not run the command. Check its path, and JAVA_HOME on this node."
        }
        137 => {
            " Killed by external signal: SIGKILL came from a person or a program, not from a limit on this container."
        }
        143 => {
            " Killed by external signal: SIGTERM came from a person or a program, not from a limit on this container."
        }
        _ => "",
    };
    text.extend(symptom.as_ref().map(|it| format!(" {}", describe(it))));
    let cause = symptom
        .map(|it| it.cause)
        .or(matches!(code, 126 | 127).then_some(EndCause::MissingCommand));
    let files = logs.files();
    let latest = |word: &str| {
        let named =
            files.iter().filter(|log| log.name.to_lowercase().contains(word) && log.bytes > 0);
        named.max_by_key(|log| log.modified).map(|log| log.name.as_str())
    };
    let mut quoted =
        vec![(Some(layout::PRELAUNCH_ERR), tail_bytes), (latest("stderr"), tail_bytes)];
    // Spark's driver passes a Python traceback on to its standard output.
    if logs.is_application_master {
        quoted.push((latest("stdout"), tail_bytes / 2));
    }
    for (name, bytes) in quoted.into_iter().filter_map(|(name, bytes)| Some((name?, bytes))) {
        if let Some(tail) = logs.tail(name, bytes).ok().filter(|tail| !tail.is_empty()) {
            text += &format!("\nLast {bytes} bytes of {name} :\n{tail}");
        }
    }
    Ending { exit_status: ExitStatus(code), diagnostics: text, cause }
}

/// The job's words get a line of their own, since everyone may see the first.
pub fn describe(Symptom { cause, file, line }: &Symptom) -> String {
    format!("It {cause}.\nIn {file}: {line}")
}

/// Cuts from the middle, since the start names the cause and the end holds the last words.
pub fn shorten(text: String, max_characters: usize) -> String {
    const GAP: &str = "\n...\n";
    let length = text.chars().count();
    if length <= max_characters {
        return text;
    }
    let kept = max_characters.saturating_sub(GAP.len());
    let (head, tail) = (kept / 4, kept - kept / 4);
    text.chars()
        .take(head)
        .chain(GAP.chars())
        .chain(text.chars().skip(length - tail))
        .take(max_characters)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_text_keeps_its_start_and_its_end() {
        assert_eq!(shorten("é".repeat(13), 13), "é".repeat(13));
        assert_eq!(shorten(format!("ab{}uvwxyz", "é".repeat(50)), 13), "ab\n...\nuvwxyz");
        assert_eq!(shorten("abc".to_owned(), 0), "");
    }
}
