//! Every check that a change must pass.

mod parts;
mod report;

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use creel_testkit::peers::{CARGO_DENY, MYPY, RUFF, SPARK, tools};
use creel_testkit::{creel, guard, workspace};

use self::parts::{PARTS, Part};
use self::report::Report;
use crate::cargo::{self, Program};
use crate::package;

#[derive(clap::Args)]
pub struct Args {
    /// Add the version matrix, all of TPC-H, and the slower scenarios
    #[arg(long)]
    long: bool,
    /// Only this part of --long. Several may be given
    #[arg(long, requires = "long", value_parser = Part::named)]
    part: Vec<&'static Part>,
    /// Only rustfmt, clippy and the unit tests, with no need of a JVM or root
    #[arg(long, conflicts_with = "long")]
    quick: bool,
    /// Only the steps and the tests whose names contain this
    filter: Option<String>,
}

impl Args {
    fn wants(&self, name: &str) -> bool {
        self.filter.as_ref().is_none_or(|filter| name.contains(filter))
    }

    /// `None` stands for a run without `--long`, which has no parts.
    fn parts(&self) -> Vec<Option<&'static Part>> {
        match (self.long, self.part.is_empty()) {
            (false, _) => vec![None],
            (true, true) => PARTS.iter().map(Some).collect(),
            (true, false) => self.part.iter().copied().map(Some).collect(),
        }
    }
}

type Check = fn() -> Result<()>;

/// Runs every step, whatever became of the earlier ones.
pub fn run(args: &Args) -> Result<()> {
    let mut report = Report::new()?;
    let parts = args.parts();
    let is_due = |step: &str| args.wants(step) && parts.iter().any(|part| is_in(*part, step));
    let quick: &[(&str, Check)] = &[("rustfmt", rustfmt), ("clippy", clippy)];
    let slow: &[(&str, Check)] = &[("cargo deny", deny), ("ruff", ruff), ("mypy", mypy)];
    for (name, check) in quick.iter().chain(if args.quick { &[] } else { slow }) {
        if is_due(name) {
            report.step(name, check);
        }
    }
    let targets: &[&str] = if args.quick { &["--lib", "--bins"] } else { &[] };
    let build = [&["test", "--workspace", "--no-run"], targets].concat();
    let programs = report.step("build", || cargo::build(&build));
    let mut tests: Vec<_> = programs.iter().flatten().filter(|built| built.profile.test).collect();
    tests.sort_by_key(|test| name_of(test));
    let skip_list = report.skip_list();
    for part in parts.iter().copied() {
        // One binary at a time, since each may start several JVMs.
        for test in tests.iter().filter(|test| is_in(part, &name_of(test))) {
            let name = name_of(test);
            let filter = args.filter.as_deref().filter(|_| !args.wants(&name));
            // A filter takes the place of the part's own choice of tests.
            let is_repeated = filter.is_some() && report.has_step_ending_in(&name);
            if !is_repeated && filter.map_or(Ok(true), |filter| has_test(test, filter))? {
                let title = part.map_or(name.clone(), |part| format!("{}: {name}", part.name));
                report.step(&title, || run_tests(test, args, part, filter, &skip_list));
            }
        }
    }
    if let Some(programs) = programs.filter(|_| !args.quick && is_due("demo")) {
        report.step("demo", || crate::demo::run_with(cargo::binary(&programs, "creel")?));
    }
    if args.long && is_due("package") {
        report.step("package", || package::run(&package::Args::parse_from(["package"])));
    }
    if let Some(filter) = &args.filter {
        ensure!(report.has_step_besides("build"), "no step or test has {filter:?} in its name");
    }
    report.conclude()
}

fn rustfmt() -> Result<()> {
    succeed(&mut cargo::command(&["fmt", "--all", "--check"]))
}

fn clippy() -> Result<()> {
    let mut clippy = cargo::command(&["clippy", "--workspace", "--all-targets", "--locked"]);
    succeed(clippy.args(["--", "--deny", "warnings"]))
}

fn deny() -> Result<()> {
    let is_on_path = Command::new("cargo-deny").arg("--version").output().is_ok();
    let program = match CARGO_DENY.fetch() {
        Err(_) if is_on_path => PathBuf::from("cargo-deny"),
        Err(error) if !guard::is_ci() => {
            println!("SKIPPED: {error:#}");
            return Ok(());
        }
        fetched => fetched?.home.join("bin/cargo-deny"),
    };
    let mut deny = Command::new(program);
    succeed(
        deny.args(["--locked", "check", "bans", "licenses", "sources"]).current_dir(workspace()),
    )
}

fn ruff() -> Result<()> {
    let program = RUFF.fetch()?.site().join("bin/ruff");
    let ruff = |arguments| succeed(Command::new(&program).args(arguments).current_dir(workspace()));
    ruff(["check", "--no-cache", "--quiet"]).and(ruff(["format", "--no-cache", "--diff"]))
}

fn mypy() -> Result<()> {
    let packages = env::join_paths([MYPY.fetch()?.site(), SPARK.fetch()?.site()])?;
    // Jobs import their neighbours, so each folder is a program of its own.
    python_folders(&workspace().join("interop"))?.iter().try_for_each(|folder| {
        let mut mypy = tools::python_with_pip()?;
        mypy.args(["-m", "mypy", "--strict"]).arg(folder).env("PYTHONPATH", &packages);
        succeed(mypy.current_dir(workspace()))
    })
}

fn python_folders(folder: &Path) -> Result<BTreeSet<PathBuf>> {
    let mut folders = BTreeSet::new();
    for entry in folder.read_dir().with_context(|| format!("cannot list {folder:?}"))? {
        let path = entry?.path();
        if path.is_dir() {
            folders.append(&mut python_folders(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "py") {
            folders.insert(folder.to_owned());
        }
    }
    Ok(folders)
}

fn package_of(test: &Program) -> &Path {
    test.manifest_path.parent().expect("a manifest lies in its package")
}

fn name_of(test: &Program) -> String {
    let package = package_of(test).file_name().unwrap_or_default().to_string_lossy();
    let is_unit_tests = package.replace('-', "_") == test.target.name;
    if is_unit_tests { package.into() } else { format!("{package}/tests/{}", test.target.name) }
}

fn has_test(test: &Program, filter: &str) -> Result<bool> {
    let listed = Command::new(&test.executable).args(["--list", "--format=terse", filter]).output();
    Ok(!listed.with_context(|| format!("cannot run {:?}", test.executable))?.stdout.is_empty())
}

fn is_in(part: Option<&Part>, step: &str) -> bool {
    part.is_none_or(|part| part.has(step))
}

fn run_tests(
    test: &Program,
    args: &Args,
    part: Option<&Part>,
    filter: Option<&str>,
    skip_list: &Path,
) -> Result<()> {
    let limit = if args.long { "2h" } else { "15m" };
    let mut command = Command::new("timeout");
    command.args(["--foreground", "--verbose", "--signal=KILL", limit]).arg(&test.executable);
    match (filter, part) {
        (None, Some(part)) => command.args(part.arguments),
        _ => command.args(filter),
    };
    if part.is_some_and(|part| part.is_optimized) {
        let built = cargo::build(&["build", "--workspace", "--profile", "release"])?;
        // Their figures are worth seeing when they pass too.
        command.env(creel::BINARY_VARIABLE, cargo::binary(&built, "creel")?).arg("--nocapture");
    }
    command.current_dir(package_of(test)).env(guard::SKIP_LIST, skip_list);
    command.envs(args.long.then_some(("CREEL_LONG", "1")));
    succeed(command.envs(args.quick.then_some(("CREEL_QUICK", "1"))))
}

fn succeed(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{status}");
    Ok(())
}
