use std::fs;
use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};

use creel_containers::ResourceKind::{Archive, File, Pattern};
use creel_containers::Visibility::{Application, Private, Public};
use creel_containers::{LocalResource, Phase};
use creel_model::ExitStatus;
use creel_testkit::wait_until;
use tar::EntryType;

use crate::node::*;

fn zip(path: &Path, entries: &[(&str, &str)]) -> PathBuf {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, contents) in entries {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(contents.as_bytes()).unwrap();
    }
    write(path, archive.finish().unwrap().into_inner(), 0o644)
}

/// An entry's text is a file's contents, or a link's target. Names are written unchecked.
fn tar(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for &(kind, name, text) in entries {
        let (contents, target) = if kind.is_file() { (text, "") } else { ("", text) };
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_link_name_literal(target).unwrap();
        header.set_entry_type(kind);
        header.set_size(contents.len() as u64);
        header.set_mtime(1_600_000_000);
        header.set_cksum();
        archive.append(&header, contents.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

/// One file, after a pax record. Its header's time is a second late, as Python's rounding makes it.
fn pax_tar(key: &str, value: &str) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_pax_extensions([(key, value.as_bytes())]).unwrap();
    let mut header = tar::Header::new_ustar();
    header.set_size(4);
    header.set_mtime(1_600_000_001);
    archive.append_data(&mut header, "file", &b"text"[..]).unwrap();
    archive.into_inner().unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// The folders of all downloads, finished or not.
fn downloads(root: &Path) -> Vec<String> {
    find(&root.join("local"), &["-regex", ".*/filecache/[0-9]+"])
}

#[test]
fn every_kind_of_resource_arrives_as_in_hadoop() {
    isolated(|root| {
        let node = Setup::new(root).start();
        let source = root.join("source");
        let environment = tar(&[
            (EntryType::Directory, "./", ""),
            (EntryType::Regular, "./lib/os.py", "old"),
            (EntryType::Regular, "./lib/os.py", "module"),
            (EntryType::Link, "./lib/same.py", "./lib/os.py"),
            (EntryType::Symlink, "./bin/python", "/usr/bin/python3"),
        ]);
        let jar = zip(
            &source.join("job.jar"),
            &[("lib/a.jar", "a"), ("classes/B", "b"), ("not/lib/c", "c")],
        );
        write(&source.join("folder/inner/deep"), "deep", 0o644);
        let resources = [
            (
                "./nested/in/file",
                resource(&write(&source.join("a file%20"), "plain", 0o644), File, Public),
            ),
            ("unopened.jar", resource(&jar, File, Private)),
            (
                "env",
                resource(
                    &write(&source.join("ENV.TAR.GZ"), gzip(&environment), 0o644),
                    Archive,
                    Application,
                ),
            ),
            ("libs", resource(&zip(&source.join("libs.zip"), &[("x/y", "y")]), Archive, Public)),
            (
                "job.jar",
                resource(&jar, Pattern(Some("(?:classes/|lib/).*".to_owned())), Application),
            ),
            ("unknown", resource(&write(&source.join("data.rar"), "rar", 0o644), Archive, Private)),
            ("any/*", resource(&source.join("folder"), File, Application)),
        ];
        let listing = "find -L * -type f -not -name '*container*' -not -name python -printf '%p %m\\n' | LC_ALL=C sort; \
            cat nested/in/file env/lib/same.py libs/x/y unknown inner/deep; echo; \
            readlink env/bin/python; stat -c %Y env/lib/os.py; stat -L -c %a libs env";
        let expected = "env/lib/os.py 500\nenv/lib/same.py 500\ninner/deep 500\n\
            job.jar/classes/B 500\njob.jar/job.jar 500\njob.jar/lib/a.jar 500\n\
            libs/x/y 555\nnested/in/file 555\nunknown 500\nunopened.jar 500\n\
            plainmoduleyrardeep\n/usr/bin/python3\n1600000000\n755\n700\n";
        assert_eq!(node.output(with(bash(1, listing), resources)), expected);
    });
}

#[test]
fn a_copy_is_shared_exactly_as_far_as_its_visibility_allows() {
    isolated(|root| {
        let node = Setup::new(root).start();
        let file = write(&root.join("file"), "12345", 0o644);
        let counters = |number, user: &str| {
            let resources = [("a", Public), ("b", Private), ("c", Application)];
            let mut request = bash(number, "echo ${LOCALIZATION_COUNTERS%,*}");
            request.user = user.to_owned();
            node.output(with(
                request,
                resources.map(|(link, visibility)| (link, resource(&file, File, visibility))),
            ))
        };
        assert_eq!(counters(1, "alice"), "15,0,3,0\n");
        assert_eq!(counters(2, "alice"), "0,15,0,3\n");
        assert_eq!(counters(1001, "alice"), "5,10,1,2\n");
        assert_eq!(counters(2001, "bob"), "10,5,2,1\n");
    });
}

#[test]
fn killing_the_container_that_began_a_download_spares_the_other() {
    isolated(|root| {
        let node = Setup::new(root).with_gated_localizer().start();
        let archive =
            resource(&zip(&root.join("slow.zip"), &[("inside", "here")]), Archive, Private);
        let unwanted = resource(&write(&root.join("unwanted"), "x", 0o644), File, Private);
        node.submit(with(bash(1, "true"), [("slow", archive.clone()), ("unwanted", unwanted)]))
            .unwrap();
        wait_until("the localizer's start", || root.join("localizers").exists());
        node.submit(with(bash(1001, "cat slow/inside"), [("slow", archive)])).unwrap();
        // By the time that a later container has run, the second is waiting for the download.
        node.output(bash(2001, "true"));
        node.finish_application(application(1));
        assert_ended(&node.ended(id(1)), -107, "");
        assert_eq!(node.status(id(1001)).unwrap().phase, Phase::Localizing);

        fs::write(root.join("gate"), "").unwrap();
        assert_eq!(node.succeeded(id(1001)), "here");
        assert_eq!(fs::read_to_string(root.join("localizers")).unwrap().lines().count(), 1);
        wait_until("the first application's end", || node.applications().len() == 2);
        wait_until("only the archive to remain", || downloads(root).len() == 1);
    });
}

#[test]
fn a_download_that_nobody_waits_for_is_abandoned() {
    isolated(|root| {
        let node = Setup::new(root).with_gated_localizer().start();
        fs::File::create(root.join("large")).unwrap().set_len(1 << 30).unwrap();
        node.submit(with(
            bash(1, "true"),
            [("large", resource(&root.join("large"), File, Public))],
        ))
        .unwrap();
        wait_until("the localizer's start", || root.join("localizers").exists());
        node.stop(id(1), ExitStatus::KILLED_BY_RESOURCE_MANAGER, "released").unwrap();
        assert_ended(&node.ended(id(1)), -106, "released");

        fs::write(root.join("gate"), "").unwrap();
        node.finish_application(application(1));
        wait_until("the application's end", || node.applications().is_empty());
        wait_until("the download's removal", || downloads(root).is_empty());
        assert_eq!(node.summary().cached_bytes, 0);
    });
}

#[test]
fn a_deleted_cache_is_rebuilt_and_a_bad_resource_fails_only_its_container() {
    isolated(|root| {
        let node = Setup::new(root).set("creel.containers.max-launch-failures", 1).start();
        let path = write(&root.join("file"), "x", 0o644);
        let all = || {
            [("a", Public), ("b", Private), ("c", Application)]
                .map(|(link, v)| (link, resource(&path, File, v)))
        };
        assert_eq!(node.output(with(bash(1, "cat a b c"), all())), "xxx");
        wait_until("the cache's deletion", || fs::remove_dir_all(root.join("local")).is_ok());
        assert_eq!(node.output(with(bash(2, "cat a b c"), all())), "xxx");

        sh(&format!(
            "cd {}; mkfifo pipe; mkdir -m 700 closed loop; touch closed/file; ln -s closed/file link; ln -s . loop/self",
            root.display()
        ));
        let named = |name: &str, visibility| resource(&root.join(name), File, visibility);
        let mut elsewhere = named("file", Private);
        elsewhere.url.scheme = "s3a".to_owned();
        let bad = [
            (named("missing", Private), "No such file"),
            (
                LocalResource { timestamp_ms: 1, ..named("file", Private) },
                "expects the timestamp 1,",
            ),
            (named("pipe", Private), "not a regular file"),
            (named("loop", Private), "symbolic links"),
            (named("closed/file", Public), "cannot be PUBLIC"),
            (named("link", Public), "cannot be PUBLIC"),
            (elsewhere, "it needs the site's Hadoop client, which does not start"),
        ];
        for (number, (resource, cause)) in (10..).zip(bad) {
            let status = node.run(with(bash(number, "true"), [("bad", resource.clone())]));
            assert_ended(&status, -1000, cause);
            assert_ended(&status, -1000, &resource.url.to_string());
        }
        assert!(node.health().healthy);
        assert_eq!(downloads(root).len(), 3);
        node.output(bash(3, "true"));
    });
}

#[test]
fn a_source_that_cannot_be_read_is_not_the_fault_of_the_nodes_disk() {
    isolated(|root| {
        let node = Setup::new(root).set("creel.containers.max-launch-failures", 1).start();
        // Nothing is mapped at its start, so a read fails as on a broken disk.
        let memory = PathBuf::from(format!("/proc/{}/mem", std::process::id()));
        let _keeps_its_timestamp = fs::File::open(&memory).unwrap();
        let job = with(bash(1, "true"), [("a", resource(&memory, File, Private))]);
        assert_ended(&node.run(job), -1000, "cannot read");
        node.output(bash(2, "true"));
    });
}

#[test]
fn a_pax_time_several_gzip_members_and_padding_are_read_as_gnu_tar_reads_them() {
    isolated(|root| {
        let node = Setup::new(root).start();
        let archive = pax_tar("mtime", "1600000000.7");
        let padded = [gzip(&archive[..700]), gzip(&archive[700..]), vec![0; 3000]].concat();
        let env = resource(&write(&root.join("env.tgz"), padded, 0o644), Archive, Private);
        let job = with(bash(1, "cat env/file; stat -c %Y env/file"), [("env", env)]);
        assert_eq!(node.output(job), "text1600000000\n");
    });
}

#[test]
fn an_archive_that_escapes_is_damaged_or_is_too_large_is_refused() {
    isolated(|root| {
        use EntryType::{Char, Link, Regular, Symlink};
        let node = Setup::new(root)
            .set("creel.localizer.max-size", "10k")
            .set("creel.localizer.max-entries", 5)
            .start();
        let victim = write(&root.join("outside/victim"), "intact", 0o666);
        let (outside, victim_name) = (root.join("outside"), victim.to_str().unwrap());
        let tar_file = |name: &str, bytes: &[u8]| write(&root.join(name), bytes, 0o644);
        let through_link = |second| tar(&[(Symlink, "door", outside.to_str().unwrap()), second]);
        let mut bad_checksum = gzip(&tar(&[(Regular, "a", "a")]));
        *bad_checksum.iter_mut().nth_back(5).unwrap() ^= 1;
        let mut endless = tar::Header::new_gnu();
        endless.set_entry_type(EntryType::GNULongName);
        endless.set_size(2 << 30);
        endless.set_cksum();
        let endless = tar_file("endless-name.tar", endless.as_bytes());
        fs::File::options().write(true).open(&endless).unwrap().set_len(3 << 30).unwrap();
        let bad = [
            (endless, "memory"),
            (zip(&root.join("up.zip"), &[("../../up", "x")]), "escapes its folder"),
            (zip(&root.join("windows.zip"), &[(r"a\..\..\up", "x")]), "escapes its folder"),
            (tar_file("up.tar", &tar(&[(Regular, "a/../../up", "x")])), "escapes its folder"),
            (
                tar_file("through.tar", &through_link((Regular, "door/victim", "x"))),
                "leads through",
            ),
            (tar_file("hard.tar", &tar(&[(Link, "a", victim_name)])), "escapes its folder"),
            (tar_file("root.tar", &tar(&[(Symlink, ".", "/"), (Regular, "a", "x")])), "replace"),
            (
                tar_file("upward.tar", &tar(&[(Symlink, "a", ".."), (Regular, "a/up", "x")])),
                "leads through",
            ),
            (
                tar_file("hard-through.tar", &through_link((Link, "a", "door/victim"))),
                "escapes its folder",
            ),
            (tar_file("sparse.tar", &pax_tar("GNU.sparse.major", "1")), "sparse file"),
            (tar_file("device.tar", &tar(&[(Char, "a", "")])), "not unpacked"),
            (
                zip(&root.join("bomb.zip"), &[("zeros", &"0".repeat(10_241))]),
                "creel.localizer.max-size",
            ),
            (zip(&root.join("many.zip"), &[("a/b/c/d/e/f", "")]), "creel.localizer.max-entries"),
            (tar_file("cut.tar", &tar(&[(Regular, "a", &"x".repeat(2000))])[..1500]), "damaged"),
            (tar_file("checksum.tgz", &bad_checksum), "damaged"),
            (tar_file("junk.zip", b"junk"), "damaged"),
        ];
        for (number, (path, cause)) in (1..).zip(bad) {
            assert_ended(
                &node.run(with(bash(number, "true"), [("a", resource(&path, Archive, Public))])),
                -1000,
                cause,
            );
        }
        assert_eq!(downloads(root), [""; 0]);

        let over_link =
            tar_file("over.tar", &tar(&[(Symlink, "a", victim_name), (Regular, "a", "own")]));
        assert_eq!(
            node.output(with(bash(99, "cat x/a"), [("x", resource(&over_link, Archive, Public))])),
            "own"
        );
        assert_eq!(
            (find(&outside, &[]), fs::read_to_string(victim).unwrap()),
            (vec!["victim".into()], "intact".into())
        );
    });
}

#[test]
fn an_absolute_entry_stays_inside_its_folder() {
    isolated(|root| {
        let node = Setup::new(root).start();
        let victim = write(&root.join("victim"), "intact", 0o666);
        let name = victim.to_str().unwrap();
        let tarred = write(&root.join("a.tar"), tar(&[(EntryType::Regular, name, "tar")]), 0o644);
        let zipped = zip(&root.join("a.zip"), &[(name, "zip")]);
        let archives = [("t", &tarred), ("z", &zipped)];
        let archives = archives.map(|(link, path)| (link, resource(path, Archive, Public)));
        let job = with(bash(1, &format!("cat t{name} z{name} {name}")), archives);
        assert_eq!(node.output(job), "tarzipintact");
    });
}

#[test]
fn a_user_name_means_nothing_to_the_shell() {
    isolated(|root| {
        let node = Setup::new(root).start();
        for (application, user) in (0..).zip([r"CORP\$ann", r"end\", "a\"; exit 9; \"", "`exit 9`"])
        {
            let mut job = bash(application * 1000 + 1, "printenv USER; test -f container_tokens");
            job.user = user.to_owned();
            assert_eq!(node.output(job), format!("{user}\n"));
        }
    });
}

#[test]
fn trimming_spares_what_is_in_use() {
    isolated(|root| {
        let node = Setup::new(root)
            .set("yarn.nodemanager.localizer.cache.target-size-mb", 0)
            .set("yarn.nodemanager.localizer.cache.cleanup.interval-ms", 20)
            .start();
        let file = |name: &str, visibility| {
            resource(&write(&root.join(name), name, 0o644), File, visibility)
        };
        node.keep_running(with(bash(1, "cat used; sleep 600"), [("used", file("used", Private))]));
        node.output(with(
            bash(2, "cat a b"),
            [("a", file("a", Private)), ("b", file("b", Public))],
        ));
        wait_until("the unused entries' removal", || downloads(root).len() == 1);
        assert_eq!(find(&root.join("local"), &["-name", "used", "-type", "f"]).len(), 1);

        node.stop(id(1), ExitStatus::KILLED_BY_APPLICATION_MASTER, "").unwrap();
        wait_until("the last entry's removal", || downloads(root).is_empty());
    });
}
