//! Spark and MapReduce fail for real. `explain` names the cause in its first line, and its setting cures it.

use creel_testkit::peers::{HADOOP, Installed, SPARK};
use creel_testkit::{
    Creel, Finished, PrivateNetwork, Run, Scratch, creel, interop, java, long, needs_peer,
    needs_root, spark, wait_until,
};

fn submit(spark: &Installed, dir: &Scratch, failure: &str, settings: &[&str]) -> Finished {
    let mut up = creel::command(["up", "--dir"]);
    up.arg(&**dir).arg("--").arg(spark.home.join("bin/spark-submit")).args(spark::small());
    let once = [
        "spark.executor.instances=1",
        "spark.task.maxFailures=1",
        "spark.executor.maxNumFailures=1",
    ];
    up.args(spark::conf_options(&once)).args(spark::conf_options(settings));
    up.arg(interop("operations/failing.py")).arg(failure);
    spark::set_environment(spark, &mut up);
    up.run()
}

fn ask(dir: &Scratch, arguments: &[&str]) -> Finished {
    creel::command(arguments).arg("--dir").arg(&**dir).run().success()
}

/// The settings that the first line gives.
#[track_caller]
fn cure(told: &str, cause: &str) -> Vec<String> {
    let first = told.lines().next().unwrap();
    assert!(first.starts_with(cause), "{told}");
    first
        .split_once(". Set ")
        .into_iter()
        .flat_map(|(_, it)| it.split(" and "))
        .map(Into::into)
        .collect()
}

#[test]
fn an_executor_that_runs_out_of_heap_is_explained_at_once_and_cured() {
    let (spark, dir) = (needs_peer!(SPARK), Scratch::new());
    (submit(&spark, &dir, "heap", &[]).failure())
        .mentions("creel: A Spark executor ran out of Java heap. Set spark.executor.memory=1024m")
        .mentions("The application failed, and of its containers 0 were killed and ")
        .mentions("at their peaks.");

    let told =
        ask(&dir, &["explain"]).mentions("java.lang.OutOfMemoryError: Java heap space").stdout;
    assert!(!told.contains("a person or a program") && !told.contains("This frees"), "{told}");
    let application = told.split_whitespace().find(|it| it.starts_with("application_")).unwrap();
    for name in ["<b>failing</b>", &application.replace("application_", "job_")] {
        assert_eq!(ask(&dir, &["explain", name]).stdout, told);
    }
    ask(&dir, &["advise"]).mentions("spark.executor.memory=1024m");
    ask(&dir, &["logs"]).mentions("_01_000002/stdout <==").mentions("OnOutOfMemoryError");

    let setting = &cure(&told, "A Spark executor ran out of Java heap")[0];
    (submit(&spark, &dir, "heap", &[setting]).success())
        .mentions("the task passed")
        .mentions("creel: The application succeeded.");
    assert!(!ask(&dir, &["explain"]).stdout.contains("by the scheduler"));

    if crate::has("chromium") {
        let mut up = creel::command(["up", "--dir"]).arg(&*dir).start();
        let ready = up.wait_for_line("ready with");
        let web = ready.split([' ', ';']).find(|it| it.starts_with("http")).unwrap();
        let executor = application.replace("application_", "container_") + "_01_000002";
        let mut browser = crate::browser::Browser::open(&format!("{web}/containers/{executor}"));
        browser.await_text("main", "OnOutOfMemoryError");
        browser.await_text("main", "stdout, ");
        up.stop(creel_testkit::Signal::TERM);
    }
}

#[test]
fn an_executors_direct_memory_metaspace_and_crash_are_told_apart() {
    long!();
    let (spark, dir) = (needs_peer!(SPARK), Scratch::new());
    for (failure, option, cause) in [
        ("direct", "-XX:MaxDirectMemorySize=250m", "ran out of direct memory"),
        ("none", "-XX:MaxMetaspaceSize=20m", "ran out of metaspace"),
        ("crash", "-Xss1m", "had its JVM crash"),
    ] {
        submit(&spark, &dir, failure, &[&format!("spark.executor.extraJavaOptions={option}")])
            .failure();
        let settings = cure(&ask(&dir, &["explain"]).stdout, &format!("A Spark executor {cause}"));
        assert_eq!(settings.is_empty(), failure == "crash");
        if !settings.is_empty() {
            submit(&spark, &dir, failure, &Vec::from_iter(settings.iter().map(String::as_str)))
                .success();
        }
    }
}

#[test]
fn a_map_tasks_heap_missing_class_and_missing_java_are_told_apart() {
    long!();
    needs_root!();
    let hadoop = needs_peer!(HADOOP);
    let _network = PrivateNetwork::enter();
    let (up, folder) = (Creel::up().start(), Scratch::new());
    let run = |example: &str, settings: &[&str], arguments: &[&str]| {
        let mut job = java::command(&[up.conf(), hadoop.classpath()]);
        job.args(["org.apache.hadoop.examples.ExampleDriver", example]);
        job.args(["-Dmapreduce.map.maxattempts=1", "-Dmapreduce.map.memory.mb=1024"]);
        job.args(settings.iter().map(|it| format!("-D{it}"))).args(arguments);
        let finished = job.current_dir(&folder).run();
        wait_until("its containers have ended", || up.json(&["ps"]) == serde_json::json!([]));
        (finished, up.command(["explain"]).run().success().stdout)
    };
    let write_100_mb = |heap: &str, output: &str| {
        let sizes = ["minvalue=100000000", "maxvalue=100000000", "totalbytes=1", "bytespermap=1"];
        let sizes = sizes.map(|it| format!("mapreduce.randomwriter.{it}"));
        let settings = Vec::from_iter(sizes.iter().map(String::as_str).chain([heap]));
        run("randomwriter", &settings, &[output])
    };
    let (_, told) = write_100_mb("mapreduce.map.java.opts=-Xmx240m", "first");
    let settings = cure(&told, "A map task ran out of Java heap");
    assert_eq!(settings, ["mapreduce.map.java.opts=-Xmx480m"]);
    write_100_mb(&settings[0], "second").0.success();

    let pi = |setting| run("pi", &[setting], &["1", "1"]).1;
    cure(&pi("mapreduce.job.combine.class=no.Such"), "A map task lacked a Java class");
    cure(&pi("mapreduce.map.env=JAVA_HOME=/nowhere"), "A map task could not run its command");
}
