//! The site's Hadoop jars, in a JVM inside this process.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use creel_model::settings::keys::{aggregation as keys, containers::ENV_WHITELIST};
use creel_model::{SettingError, Settings};
use jni::objects::{GlobalRef, JObject};
use jni::{InitArgsBuilder, JNIEnv, JavaVM};
use serde::{Deserialize, Serialize};

use crate::hdfs::Keytab;

/// The JVM lives for seconds, beside containers that need the memory and the cores.
const OPTIONS: [&str; 7] = [
    // Sizes the heap by the limit on this process, and not by the machine.
    "-XX:MaxRAM=1g",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Xrs",
    "--add-opens=java.base/java.lang=ALL-UNNAMED",
    "-Dhadoop.root.logger=ERROR,console",
];
/// The system properties that Hadoop's launcher may give a NodeManager, and that its clients need.
const PROPERTIES: [&str; 3] =
    ["java.library.path", "java.net.preferIPv4Stack", "java.security.krb5.conf"];
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_LOCAL_REFERENCES: i32 = 32;

static JVM: OnceLock<io::Result<Jvm>> = OnceLock::new();
static IS_HOST: AtomicBool = AtomicBool::new(false);

/// The work needs a process that [hosts the Java client](crate::FileSystems::host_java_client).
#[derive(Debug, thiserror::Error)]
#[error("it needs the site's Hadoop client")]
struct NeedsJava;

/// Whether the call failed before it changed anything, and can be repeated in such a process.
pub fn needs_java(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<NeedsJava>())
}

/// Ends this process through its JVM, if it has one. Shutdown hooks remove the libraries that
/// stores' clients unpack into the temporary folder.
pub fn end_java_client() {
    let Some(Ok(jvm)) = JVM.get() else { return };
    let exit = |env: &mut JNIEnv| {
        env.call_static_method("java/lang/System", "exit", "(I)V", &[0.into()]).map(drop)
    };
    if thread::Builder::new().spawn(move || jvm.call(exit)).is_ok() {
        thread::sleep(SHUTDOWN_TIMEOUT);
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct JvmSettings {
    class_path: Option<String>,
    options: Vec<String>,
    pub environment: BTreeMap<String, String>,
}

impl JvmSettings {
    /// The environment is what containers inherit, since a job's user may be able to read it.
    pub fn from_settings(settings: &Settings) -> Result<Self, SettingError> {
        let (mut environment, inherited) =
            (settings.environment().clone(), settings.get(&ENV_WHITELIST)?);
        environment.retain(|name, _| {
            inherited.contains(name)
                || ["JAVA_HOME", "HADOOP_HOME", "HADOOP_CONF_DIR", "PATH"].contains(&name.as_str())
        });
        let property = |name: &&str| Some(format!("-D{name}={}", settings.property(name)?));
        let mut options = Vec::from_iter(PROPERTIES.iter().filter_map(property));
        options.extend(settings.get(&keys::CLIENT_OPTIONS)?.split_whitespace().map(str::to_owned));
        Ok(Self { class_path: settings.get(&keys::CLIENT_CLASS_PATH)?, options, environment })
    }

    pub fn host(&self) {
        // These would make the client act for someone else than the job.
        let is_identity =
            |name: &str| name.starts_with("HADOOP_TOKEN") || name == "HADOOP_PROXY_USER";
        let variables = self.environment.iter().filter(|(name, _)| !is_identity(name));
        creel_linux::process::complete_environment(variables);
        IS_HOST.store(true, Ordering::Relaxed);
    }

    /// The entries, with each `*` replaced by the jars in its folder as the `java` command does.
    fn class_path(&self) -> io::Result<String> {
        let given = self.class_path.clone().map_or_else(|| self.ask_hadoop(), Ok)?;
        let mut entries = Vec::from_iter(self.environment.get("HADOOP_CONF_DIR").cloned());
        for entry in given.split([':', ',']).map(str::trim).filter(|entry| !entry.is_empty()) {
            let Some(folder) = entry.strip_suffix("/*") else {
                entries.push(entry.to_owned());
                continue;
            };
            let files = Path::new(folder).read_dir().into_iter().flatten().flatten();
            let mut jars = Vec::from_iter(files.map(|file| file.path().display().to_string()));
            jars.retain(|file| file.to_lowercase().ends_with(".jar"));
            jars.sort();
            entries.extend(jars);
        }
        Ok(entries.join(":"))
    }

    fn ask_hadoop(&self) -> io::Result<String> {
        let home = self.environment.get("HADOOP_HOME");
        let program = home.map_or("hadoop".to_owned(), |home| format!("{home}/bin/hadoop"));
        let failed = |cause: String| {
            let key = keys::CLIENT_CLASS_PATH.key();
            io::Error::other(format!(
                "`{program} classpath` failed: {cause}; export HADOOP_HOME, or set {key}"
            ))
        };
        let output = Command::new(&program).arg("classpath").stdin(Stdio::null()).output();
        let output = output.map_err(|error| failed(error.to_string()))?;
        if !output.status.success() {
            return Err(failed(String::from_utf8_lossy(&output.stderr).trim().to_owned()));
        }
        Ok(String::from_utf8_lossy(&output.stdout).lines().last().unwrap_or_default().to_owned())
    }
}

pub struct Jvm {
    machine: JavaVM,
    /// Hadoop's `Configuration`.
    pub settings: GlobalRef,
}

impl Jvm {
    /// A process has one JVM, and so one login, which the first call decides.
    pub fn get(settings: &JvmSettings, login: Option<&Keytab>) -> io::Result<&'static Self> {
        if !IS_HOST.load(Ordering::Relaxed) {
            return Err(io::Error::other(NeedsJava));
        }
        JVM.get_or_init(|| Self::start(settings, login)).as_ref().map_err(|error| {
            io::Error::other(format!(
                "it needs the site's Hadoop client, which does not start: {error}"
            ))
        })
    }

    fn start(settings: &JvmSettings, login: Option<&Keytab>) -> io::Result<Self> {
        let class_path = format!("-Djava.class.path={}", settings.class_path()?);
        // Standard output is the socket to the daemon, which Java's logging must not write to.
        rustix::stdio::dup2_stdout(io::stderr())?;
        // Two collectors would stop the JVM from starting.
        let has_collector = settings.options.iter().any(|option| option.ends_with("GC"));
        let options =
            OPTIONS.into_iter().filter(|option| !(has_collector && option.ends_with("GC")));
        let options = options.chain(settings.options.iter().map(String::as_str));
        let arguments = InitArgsBuilder::new().ignore_unrecognized(true).option(&class_path);
        let arguments = options.fold(arguments, InitArgsBuilder::option).build();
        let machine = JavaVM::new(arguments.map_err(io::Error::other)?)
            .map_err(|error| io::Error::other(format!("{error}; check JAVA_HOME")))?;
        let settings = call_in(&machine, |env| configure(env, login))?;
        Ok(Self { machine, settings })
    }

    /// A Java exception becomes the error.
    pub fn call<T>(
        &self,
        work: impl FnOnce(&mut JNIEnv) -> jni::errors::Result<T>,
    ) -> io::Result<T> {
        call_in(&self.machine, work)
    }
}

fn configure(env: &mut JNIEnv, login: Option<&Keytab>) -> jni::errors::Result<GlobalRef> {
    const TWO_STRINGS: &str = "(Ljava/lang/String;Ljava/lang/String;)V";
    let settings = env.new_object("org/apache/hadoop/conf/Configuration", "()V", &[])?;
    let file = env.new_string("yarn-site.xml")?;
    env.call_method(&settings, "addResource", "(Ljava/lang/String;)V", &[(&file).into()])?;
    // Callers give exact modes.
    let (key, value) = (env.new_string("fs.permissions.umask-mode")?, env.new_string("000")?);
    env.call_method(&settings, "set", TWO_STRINGS, &[(&key).into(), (&value).into()])?;
    if let Some(Keytab { principal, path }) = login {
        let (principal, path) = (env.new_string(principal)?, env.new_string(path)?);
        let class = "org/apache/hadoop/security/UserGroupInformation";
        let arguments = [(&principal).into(), (&path).into()];
        env.call_static_method(class, "loginUserFromKeytab", TWO_STRINGS, &arguments)?;
    }
    env.new_global_ref(settings)
}

fn call_in<T>(
    machine: &JavaVM,
    work: impl FnOnce(&mut JNIEnv) -> jni::errors::Result<T>,
) -> io::Result<T> {
    let mut env = machine.attach_current_thread_as_daemon().map_err(io::Error::other)?;
    let outcome = env.with_local_frame(MAX_LOCAL_REFERENCES, |env| {
        match set_class_loader(env).and_then(|()| work(env)) {
            Err(_) if env.exception_check()? => describe_exception(env).map(Err),
            outcome => outcome.map(Ok),
        }
    });
    outcome.map_err(io::Error::other)?
}

/// A thread that Java did not start has no class loader, and stores' libraries count on one.
fn set_class_loader(env: &mut JNIEnv) -> jni::errors::Result<()> {
    let (loaders, threads) = ("java/lang/ClassLoader", "java/lang/Thread");
    let loader =
        env.call_static_method(loaders, "getSystemClassLoader", format!("()L{loaders};"), &[])?;
    let thread = env.call_static_method(threads, "currentThread", format!("()L{threads};"), &[])?;
    let signature = format!("(L{loaders};)V");
    env.call_method(thread.l()?, "setContextClassLoader", signature, &[loader.borrow()]).map(drop)
}

fn describe_exception(env: &mut JNIEnv) -> jni::errors::Result<io::Error> {
    let exception = env.exception_occurred()?;
    env.exception_clear()?;
    let kind = if env.is_instance_of(&exception, "java/io/FileNotFoundException")? {
        io::ErrorKind::NotFound
    } else if env.is_instance_of(&exception, "java/lang/UnsupportedOperationException")? {
        io::ErrorKind::Unsupported
    } else {
        io::ErrorKind::Other
    };
    let text = text_of(env, &exception, "toString")?;
    // A server's exception goes on with its stack trace.
    Ok(io::Error::new(kind, text.lines().next().unwrap_or_default()))
}

/// What a method without arguments returns as a `String`.
pub fn text_of(env: &mut JNIEnv, object: &JObject, method: &str) -> jni::errors::Result<String> {
    let text = env.call_method(object, method, "()Ljava/lang/String;", &[])?.l()?.into();
    Ok(env.get_string(&text)?.into())
}
