//! Small JVMs, and the Java drivers in `interop/`.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::interop;
use crate::peers::{cached, fingerprint, run, tools};

/// Options that make a short-lived JVM cheap on few cores.
pub const QUICK_START: [&str; 3] =
    ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"];

/// The packages of `java.base` that Hadoop, Spark and Celeborn reach into.
const OPENED: [&str; 16] = [
    "java.io",
    "java.lang",
    "java.lang.invoke",
    "java.lang.reflect",
    "java.math",
    "java.net",
    "java.nio",
    "java.text",
    "java.util",
    "java.util.concurrent",
    "java.util.concurrent.atomic",
    "jdk.internal.misc",
    "sun.net.dns",
    "sun.net.util",
    "sun.nio.ch",
    "sun.nio.cs",
];

static FULL_SPEED: AtomicBool = AtomicBool::new(false);

pub fn home() -> PathBuf {
    tools::java_home().expect("a JDK")
}

/// Makes every later [`command`] go without [`QUICK_START`], which would slow a benchmark's peer.
pub fn use_full_speed() {
    FULL_SPEED.store(true, Ordering::Relaxed);
}

/// `java`, ready for further options and a main class.
pub fn command(classpath: &[PathBuf]) -> Command {
    command_of(&home(), classpath)
}

/// [`command`] with the Java in `home`, which may be older than `--add-opens`.
pub fn command_of(home: &Path, classpath: &[PathBuf]) -> Command {
    let mut java = Command::new(home.join("bin/java"));
    java.arg("-XX:+IgnoreUnrecognizedVMOptions");
    java.args(OPENED.map(|package| format!("--add-opens=java.base/{package}=ALL-UNNAMED")));
    java.env("JAVA_HOME", home).env("CLASSPATH", joined(classpath));
    if !FULL_SPEED.load(Ordering::Relaxed) {
        java.args(QUICK_START);
    }
    java
}

/// Compiles sources, named by their paths beneath `interop/`, and returns the folder of classes.
/// The result is cached until a source or the class path changes.
pub fn compile(sources: &[&str], classpath: &[PathBuf]) -> PathBuf {
    let sources: Vec<_> = sources.iter().map(|source| interop(source)).collect();
    let read = |path| fs::read(path).unwrap_or_else(|error| panic!("read {path:?}: {error}"));
    let texts: Vec<_> = sources.iter().map(read).collect();
    let name = format!("classes-{}", fingerprint((texts, classpath, home())));
    let compiled = cached(&name, |classes| {
        run(Command::new(home().join("bin/javac"))
            .args(QUICK_START.map(|option| format!("-J{option}")))
            .args(["-proc:none", "-encoding", "UTF-8", "-cp"])
            .arg(joined(classpath))
            .arg("-d")
            .arg(classes)
            .args(&sources))
    });
    compiled.unwrap_or_else(|error| panic!("{error:#}"))
}

/// [`compile`], packed into a jar for an engine to ship.
pub fn jar(sources: &[&str], classpath: &[PathBuf]) -> PathBuf {
    let classes = compile(sources, classpath);
    let packed = cached(&format!("jar-{}", fingerprint(&classes)), |folder| {
        let mut jar = Command::new(home().join("bin/jar"));
        run(jar.arg("cf").arg(folder.join("job.jar")).arg("-C").arg(&classes).arg("."))
    });
    packed.unwrap_or_else(|error| panic!("{error:#}")).join("job.jar")
}

/// A command that runs the first of `sources`, a class in no package, ready for its arguments.
pub fn driver(sources: &[&str], classpath: &[PathBuf]) -> Command {
    let mut java = command(&[&[compile(sources, classpath)], classpath].concat());
    java.arg(interop(sources[0]).file_stem().expect("a source has a name"));
    java
}

fn joined(classpath: &[PathBuf]) -> OsString {
    env::join_paths(classpath).expect("no colon in a class path entry")
}
