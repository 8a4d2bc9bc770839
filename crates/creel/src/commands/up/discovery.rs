//! Finds what is installed on this machine, so that `creel up` needs no settings.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

/// The installation that the `java` on the path belongs to.
pub fn java_home() -> Option<PathBuf> {
    Some(on_path("java".as_ref())?.canonicalize().ok()?.parent()?.parent()?.to_owned())
}

/// Celeborn's client, if it lies among the jars of the Spark that `program` will use.
pub fn celeborn_client(program: Option<&OsStr>) -> Option<PathBuf> {
    let jars = fs::read_dir(spark_home(program)?.join("jars")).ok()?.flatten();
    let is_client =
        |name: &str| name.starts_with("celeborn-client-spark") && name.ends_with(".jar");
    jars.filter(|jar| jar.file_name().to_str().is_some_and(is_client)).map(|jar| jar.path()).max()
}

/// Searches as Spark's own scripts do: `SPARK_HOME`, beside the launcher, then Python's packages.
fn spark_home(program: Option<&OsStr>) -> Option<PathBuf> {
    if let Some(home) = env::var_os("SPARK_HOME").filter(|home| !home.is_empty()) {
        return Some(home.into());
    }
    let mut folders = program
        .into_iter()
        .chain(["spark-submit".as_ref()])
        .filter_map(|program| Some(on_path(program)?.parent()?.to_owned()));
    let bin = folders.find(|bin| bin.join("spark-submit").is_file())?;
    let home = bin.join("spark-submit").canonicalize().ok()?.parent()?.parent()?.to_owned();
    if home.join("jars").is_dir() { Some(home) } else { pyspark_home(&bin) }
}

fn pyspark_home(bin: &Path) -> Option<PathBuf> {
    const SCRIPT: &str = "import importlib.util as u; print(u.find_spec('pyspark').origin)";
    let python = Some(bin.join("python3")).filter(|python| python.is_file());
    let mut python = Command::new(python.unwrap_or_else(|| "python3".into()));
    let output = python.args(["-c", SCRIPT]).stderr(Stdio::null()).output().ok()?;
    Some(Path::new(str::from_utf8(&output.stdout).ok()?.trim()).parent()?.to_owned())
}

fn on_path(program: &OsStr) -> Option<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        return std::path::absolute(program).ok();
    }
    env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(program)).find(|file| file.is_file())
}
