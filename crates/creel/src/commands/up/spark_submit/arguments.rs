//! What `creel up` needs to know of a Spark launcher's command line.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const SUBMIT_CLASS: &str = "org.apache.spark.deploy.SparkSubmit";
const PROPERTIES_FILE: &str = "--properties-file";
const EXTRA_PROPERTIES_FILE: &str = "--extra-properties-file";
const LOAD_DEFAULTS: &str = "--load-spark-defaults";
/// The long options that take no value.
const SWITCHES: [&str; 6] =
    ["--help", LOAD_DEFAULTS, "--supervise", "--usage-error", "--verbose", "--version"];
/// These have no job, and take Spark's options among their own.
const SHELL_CLASSES: [&str; 3] = [
    "org.apache.spark.repl.Main",
    "org.apache.spark.sql.hive.thriftserver.SparkSQLCLIDriver",
    "org.apache.spark.sql.hive.thriftserver.HiveThriftServer2",
];

struct SparkOption {
    name: String,
    value: OsString,
    /// The index of the word that holds the value, and whether it has the name too.
    place: (usize, bool),
}

#[derive(Default)]
pub struct Arguments {
    words: Vec<OsString>,
    options: Vec<SparkOption>,
    loads_defaults: bool,
    job: Option<PathBuf>,
}

impl Arguments {
    /// `launcher` is the script that got `words`. Spark's options end at the job's name.
    pub fn parse(launcher: &Path, words: Vec<OsString>) -> Self {
        let mut is_shell = launcher.ends_with("pyspark") || launcher.ends_with("sparkR");
        let mut parsed = Self::default();
        let mut rest = words.iter().enumerate();
        let is_submission = is_shell || rest.next().is_some_and(|(_, word)| word == SUBMIT_CLASS);
        while let Some((index, word)) = rest.next().filter(|_| is_submission) {
            let text = word.to_string_lossy();
            let (name, value, place) = match text.split_once('=') {
                Some((name, _)) if name.starts_with("--") => {
                    let value = word.as_bytes().splitn(2, |byte| *byte == b'=').last();
                    (name, OsStr::from_bytes(value.unwrap_or_default()), (index, true))
                }
                _ if text == "-c" || text.starts_with("--") && !SWITCHES.contains(&&*text) => {
                    let Some((index, value)) = rest.next() else { break };
                    (&*text, value.as_os_str(), (index, false))
                }
                _ if is_shell || text.starts_with('-') || text == "run-example" => {
                    parsed.loads_defaults |= text == LOAD_DEFAULTS;
                    continue;
                }
                _ => {
                    parsed.job = Some(word.into());
                    break;
                }
            };
            is_shell |= name == "--class" && SHELL_CLASSES.iter().any(|class| value == *class);
            parsed.options.push(SparkOption { name: name.into(), value: value.into(), place });
        }
        Self { words, ..parsed }
    }

    /// Whether Spark would read `spark-defaults.conf`.
    pub fn reads_defaults(&self) -> bool {
        self.loads_defaults || self.values(PROPERTIES_FILE).next().is_none()
    }

    /// The later wins.
    pub fn properties_files(&self) -> Vec<PathBuf> {
        let main = self.values(PROPERTIES_FILE).last();
        main.into_iter().chain(self.values(EXTRA_PROPERTIES_FILE)).map(PathBuf::from).collect()
    }

    /// The value that `--conf` gives `key`.
    pub fn setting(&self, key: &str) -> Option<&str> {
        let settings = self.options.iter().filter(|it| it.name == "--conf" || it.name == "-c");
        settings.rev().find_map(|it| it.value.to_str()?.strip_prefix(key)?.strip_prefix('='))
    }

    /// The job's file, if it is Python on this machine.
    pub fn python_job(&self) -> Option<PathBuf> {
        let job = self.job.as_ref()?.to_str()?;
        let path = job.strip_prefix("file:").or(job.strip_prefix("local:")).unwrap_or(job);
        Path::new(path).canonicalize().ok().filter(|_| path.ends_with(".py"))
    }

    /// The words with `merged` for each properties file, or `None` if there is no such file.
    pub fn with_properties_file(&self, merged: &Path) -> Option<Vec<OsString>> {
        let is_file = |name: &str| [PROPERTIES_FILE, EXTRA_PROPERTIES_FILE].contains(&name);
        let mut words = None;
        for SparkOption { name, place: (index, has_name), .. } in &self.options {
            if is_file(name) {
                let mut word =
                    OsString::from(if *has_name { format!("{name}=") } else { "".into() });
                word.push(merged);
                words.get_or_insert_with(|| self.words.clone())[*index] = word;
            }
        }
        words
    }

    fn values(&self, name: &'static str) -> impl Iterator<Item = &OsString> {
        self.options.iter().filter(move |it| it.name == name).map(|it| &it.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(launcher: &str, line: &str) -> Arguments {
        let line = line.replace("SUBMIT", SUBMIT_CLASS).replace("SQL", SHELL_CLASSES[1]);
        Arguments::parse(launcher.as_ref(), line.split(' ').map(OsString::from).collect())
    }

    #[test]
    fn an_option_whose_name_is_not_text_is_passed_over() {
        let words = [&b"--\xff="[..], b"--conf=k=1"].map(|word| OsStr::from_bytes(word).into());
        assert_eq!(Arguments::parse("pyspark".as_ref(), words.into()).setting("k"), Some("1"));
    }

    #[test]
    fn only_sparks_own_options_count() {
        for (launcher, line, file) in [
            ("spark-class", "SUBMIT --verbose --properties-file a job.py", Some("a")),
            ("spark-class", "SUBMIT --properties-file b --properties-file=a job.py", Some("a")),
            ("spark-class", "SUBMIT --name --properties-file job.py", None),
            ("spark-class", "SUBMIT -c x=1 job.py --properties-file a", None),
            ("spark-class", "SUBMIT --class SQL -S -e query --properties-file a", Some("a")),
            ("spark-class", "some.OtherClass --properties-file a", None),
            ("bin/pyspark", "--properties-file a", Some("a")),
        ] {
            let arguments = parse(launcher, line);
            let expected = Vec::from_iter(file.map(PathBuf::from));
            assert_eq!(arguments.properties_files(), expected, "{line}");
            assert_eq!(arguments.reads_defaults(), file.is_none(), "{line}");
        }
        assert!(parse("pyspark", "--properties-file a --load-spark-defaults").reads_defaults());
        assert_eq!(parse("pyspark", "--conf k=1 -c k=a=b --conf kk=3").setting("k"), Some("a=b"));
    }
}
