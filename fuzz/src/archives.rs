//! The archives that jobs bring. The first byte is [`TAR`], [`TAR_GZ`], [`ZIP`] or [`JAR`].

use std::fs;
use std::io::{Cursor, Write};
use std::path::Path;

use creel_containers::fuzzing::archives::{Format, Gunzip, Limits, Tree, untar, unzip};
use creel_linux::files::remove_tree;
use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{EntryType, Header};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::marked;

const TAR: u8 = 0;
const TAR_GZ: u8 = 1;
const ZIP: u8 = 2;
const JAR: u8 = 3;
const LIMITS: Limits = Limits { bytes: 1 << 20, entries: 64 };
const TAR_BLOCK_BYTES: usize = 512;

thread_local!(static FOLDER: tempfile::TempDir = tempfile::tempdir().unwrap());

/// Whatever becomes of it, nothing may appear beside the tree.
pub fn check(input: &[u8]) -> Option<()> {
    let (kind, archive) = input.split_first()?;
    FOLDER.with(|folder| {
        let (root, name) = (folder.path().join("root"), Path::new("archive"));
        fs::create_dir(&root).unwrap();
        let mut tree = Tree::new(root.clone(), false, LIMITS);
        let mut unzip_as = |format| {
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(archive).unwrap();
            unzip(&file, format, name, &mut tree, |_| Ok(true)).ok()
        };
        let unpacked = match *kind {
            ZIP => unzip_as(Format::Zip),
            JAR => unzip_as(Format::Jar),
            TAR => untar(&with_right_checksums(archive)[..], name, &mut tree).ok(),
            TAR_GZ => untar(Gunzip::new(archive), name, &mut tree).ok(),
            _ => None,
        };
        assert!(unpacked.is_none() || tree.bytes() <= LIMITS.bytes);
        assert!(root.read_dir().unwrap().all(|entry| entry.unwrap().file_name() == name));
        remove_tree(&root).unwrap();
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
        unpacked
    })
}

/// Otherwise nearly every change to a header would be refused at its checksum.
fn with_right_checksums(archive: &[u8]) -> Vec<u8> {
    let mut archive = archive.to_vec();
    for block in archive.as_chunks_mut::<TAR_BLOCK_BYTES>().0 {
        let mut header = Header::from_byte_slice(block).clone();
        if header.as_gnu().is_some() || header.as_ustar().is_some() {
            header.set_cksum();
            *block = *header.as_bytes();
        }
    }
    archive
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut tar = tar::Builder::new(Vec::new());
    let sparse = [("GNU.sparse.size", &b"9"[..]), ("GNU.sparse.map", b"2,4"), ("mtime", b"1.5")];
    tar.append_pax_extensions(sparse).unwrap();
    for (kind, name, target, contents) in [
        (EntryType::Regular, "holes", "", &b"data"[..]),
        (EntryType::Directory, "lib/", "", b""),
        (EntryType::Symlink, "link", "lib", b""),
        (EntryType::Regular, "link/a", "", b"text"),
        (EntryType::Link, "same", "lib/a", b""),
        (EntryType::Symlink, "up", "..", b""),
    ] {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(contents.len() as u64);
        header.set_link_name_literal(target).unwrap();
        tar.append_data(&mut header, name, contents).unwrap();
    }
    let tar = tar.into_inner().unwrap();
    let mut gzip = GzEncoder::new(Vec::new(), Compression::none());
    gzip.write_all(&tar).unwrap();

    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    zip.add_directory("lib", SimpleFileOptions::default()).unwrap();
    for (name, method) in [("lib/a", CompressionMethod::Stored), ("é", CompressionMethod::Deflated)]
    {
        zip.start_file(name, SimpleFileOptions::default().compression_method(method)).unwrap();
        zip.write_all(b"text text text").unwrap();
    }
    let zip = zip.finish().unwrap().into_inner();
    vec![
        marked(TAR, tar),
        marked(TAR_GZ, gzip.finish().unwrap()),
        marked(ZIP, &zip),
        marked(JAR, zip),
    ]
}
