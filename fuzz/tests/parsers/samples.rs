//! What earlier releases stored must keep opening. A sample is never changed or made again.
//!
//! The formats that do not hold plain JSON are tested in their own crates, from the same folder.

use std::fs;
use std::path::Path;

use creel_containers::Visibility;
use creel_containers::fuzzing::{ApplicationRecord, ContainerRecord, Record, Stage, Stamped};
use creel_fuzz::stored::{KINDS, payloads, samples};
use creel_model::{ExitStatus, Resources};
use creel_wire::hadoop::Credentials;
use serde_json::Value;

/// A later release may add fields, but must keep each that `stored` has, with its value.
fn assert_keeps(written: &Value, stored: &Value, at: &str) {
    match (written, stored) {
        (Value::Object(written), Value::Object(stored)) => {
            for (name, value) in stored {
                let at = format!("{at}.{name}");
                assert_keeps(
                    written.get(name).unwrap_or_else(|| panic!("{at} is lost")),
                    value,
                    &at,
                );
            }
        }
        (Value::Array(written), Value::Array(stored)) if written.len() == stored.len() => {
            written.iter().zip(stored).for_each(|(one, other)| assert_keeps(one, other, at));
        }
        _ => assert_eq!(written, stored, "{at}"),
    }
}

#[test]
fn every_field_of_every_sample_is_read() {
    for kind in KINDS {
        let name = kind.format.magic.escape_ascii().to_string();
        for sample in samples().iter().filter(|sample| sample.starts_with(&kind.format.magic)) {
            let payloads = payloads(kind.format, sample);
            let opened: usize = payloads.iter().map(|it| kind.format.seal(it).len()).sum();
            assert_eq!(opened, sample.len(), "{name} opens only in part");
            for stored in payloads {
                let written = (kind.rewrite)(stored).unwrap_or_else(|| panic!("{name} is refused"));
                let json = |bytes: &[u8]| serde_json::from_slice(bytes).unwrap();
                assert_keeps(&json(&written), &json(stored), &name);
            }
        }
    }
}

#[test]
fn the_records_of_a_container_and_its_application_mean_what_they_meant() {
    fn open<R: Record>(sample: &[u8]) -> R {
        R::FORMAT.open_json::<Stamped<R>>(sample).unwrap().record
    }
    let container: ContainerRecord = open(include_bytes!("../../samples/container-1.bin"));
    let (request, id) = (&container.request, container.request.id);
    assert_eq!((id.epoch(), id.sequence(), request.resource), (3, 2, Resources::new(2048, 2)));
    assert_eq!(request.resources["b"].visibility, Visibility::Private);
    assert_eq!(Credentials::decode(&request.credentials).unwrap().tokens["a"].password, "pw");
    let status_file = format!("/data/local/nmPrivate/creel/supervisors/{id}");
    assert_eq!(container.status_file(), Some(status_file.into()));

    let application: ApplicationRecord = open(include_bytes!("../../samples/application-1.bin"));
    assert_eq!(application.stage, Stage::KeepingLogs { until_ms: 1_700_000_004_000 });
    assert_eq!(application.logs(id, Vec::new()).unwrap().exit_status, Some(ExitStatus(143)));
}

/// The magic and version of each of creel's formats that the source beneath `path` declares.
fn declared_formats(path: &Path) -> Vec<(String, u16)> {
    if let Ok(entries) = path.read_dir() {
        return entries.flat_map(|entry| declared_formats(&entry.unwrap().path())).collect();
    }
    let source = fs::read_to_string(path).unwrap_or_default();
    let declarations = source.split(r#"Format = Format::new(b"CR"#).skip(1);
    let declared = |rest: &str| {
        let (magic, version) = rest.split_once(')').unwrap().0.split_once(r#"", "#).unwrap();
        (format!("CR{magic}"), version.parse().unwrap())
    };
    declarations.map(declared).collect()
}

#[test]
fn every_version_of_every_format_has_a_sample_and_is_in_the_manual() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let manual = fs::read_to_string(workspace.join("docs/stored-state.md")).unwrap();
    let (samples, formats) = (samples(), declared_formats(&workspace.join("crates")));
    for (magic, newest) in &formats {
        assert!(manual.contains(magic), "docs/stored-state.md lacks {magic}");
        for version in 1..=*newest {
            let start = [magic.as_bytes(), &version.to_be_bytes()].concat();
            let has_one = samples.iter().any(|sample| sample.starts_with(&start));
            assert!(has_one, "fuzz/samples lacks version {version} of {magic}");
        }
    }
    for sample in &samples {
        let is_read = formats.iter().any(|(magic, _)| sample.starts_with(magic.as_bytes()));
        assert!(is_read, "nothing reads {} any more", sample[..4].escape_ascii());
    }
}
