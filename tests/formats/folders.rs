//! Pictures that are many files: DICOM slides and OME-Zarr. `tests/meaning.py` has their other layouts.

use std::path::Path;

use miptail::{AxisKind, OpenOptions, Region};
use serde_json::json;

use crate::{assert_level, noise, open, read, refusal, unit};

/// A data element with explicit types. A sequence is given its items.
fn element(tag: u32, kind: &[u8; 2], value: &[u8]) -> Vec<u8> {
    let len = match kind {
        b"OB" | b"SQ" => [[0; 2].as_slice(), &(value.len() as u32).to_le_bytes()].concat(),
        _ => (value.len() as u16).to_le_bytes().into(),
    };
    [&tag.rotate_left(16).to_le_bytes()[..], kind, &len, value].concat()
}

fn item(elements: &[u8]) -> Vec<u8> {
    [&[0xfe, 0xff, 0, 0xe0][..], &(elements.len() as u32).to_le_bytes(), elements].concat()
}

/// Some of the frames of a grey slide of 20 by 10, with two optical paths and two focal planes.
fn dicom(frames: std::ops::Range<u32>) -> Vec<u8> {
    let (short, long) = (
        |tag, value: u16| element(tag, b"US", &value.to_le_bytes()),
        |tag, value: u32| element(tag, b"UL", &value.to_le_bytes()),
    );
    let texels = |frame: u32| {
        Region::new(frame % 2 * 16, 0, 16, 16)
            .with_depth(frame / 2, 1)
            .positions()
            .map(|at| noise(at, 0) as u8)
    };
    let paths = [b"DAPI", b"FITC"].map(|name| item(&element(0x0048_0106, b"SH", name))).concat();
    let elements = [
        [&[0; 128][..], b"DICM"].concat(),
        element(0x0002_0010, b"UI", b"1.2.840.10008.1.2.1\0"),
        element(0x0008_0018, b"UI", format!("1.{:02}", frames.start).as_bytes()),
        element(0x0020_000e, b"UI", b"1.23"),
        long(0x0020_9228, frames.start),
        element(0x0028_0004, b"CS", b"MONOCHROME2 "),
        element(0x0028_0008, b"IS", format!("{:2}", frames.len()).as_bytes()),
        [short(0x0028_0010, 16), short(0x0028_0011, 16), short(0x0028_0100, 8)].concat(),
        [
            long(0x0048_0006, 20),
            long(0x0048_0007, 10),
            element(0x0048_0105, b"SQ", &paths),
            long(0x0048_0303, 2),
        ]
        .concat(),
        element(0x7fe0_0010, b"OB", &frames.flat_map(texels).collect::<Vec<_>>()),
    ];
    elements.concat()
}

fn grey(at: [u32; 3]) -> [f32; 4] {
    [unit(at, 0), unit(at, 0), unit(at, 0), 1.0]
}

#[test]
fn a_dicom_concatenation_is_one_level_and_a_missing_part_is_named() {
    assert_level(&open(dicom(0..8)), 0, 1e-6, grey);
    assert!(refusal(dicom(0..8)[..200].into()).contains("truncated"));

    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("b"), dicom(0..3)).unwrap();
    let last = || {
        OpenOptions::new()
            .plane(AxisKind::Channel, "FITC")
            .plane(AxisKind::Depth, 1)
            .open(folder.path())
            .unwrap()
    };
    assert!(
        read(&last(), 0, Region::new(0, 0, 1, 1))
            .unwrap_err()
            .to_string()
            .contains("a file of the slide is missing")
    );
    for name in ["a", "copy of a"] {
        std::fs::write(folder.path().join(name), dicom(3..8)).unwrap();
    }
    assert_level(&miptail::open(folder.path()).unwrap(), 0, 1e-6, grey);
    assert_level(&last(), 0, 1e-6, |[x, y, _]| grey([x, y, 3]));
}

/// The files of a Zarr 2 of two channels in one chunk, whose level is at `path`.
pub fn zarr(path: &str) -> Vec<(String, Vec<u8>)> {
    let attributes =
        json!({ "multiscales": [{ "axes": ["c", "y", "x"], "datasets": [{ "path": path }] }] });
    let array = json!({ "shape": [2, 20, 40], "chunks": [2, 20, 32], "dtype": "|u1", "compressor": { "id": "zstd" } });
    let chunk = |x: u32| {
        let texels: Vec<_> = Region::new(32 * x, 0, 32, 20)
            .with_depth(0, 2)
            .positions()
            .map(|at| noise(at, 0) as u8)
            .collect();
        (format!("0/0.0.{x}"), zstd::bulk::compress(&texels, 1).unwrap())
    };
    vec![
        (".zattrs".into(), attributes.to_string().into()),
        ("0/.zarray".into(), array.to_string().into()),
        chunk(0),
        chunk(1),
    ]
}

fn write(folder: &Path, files: &[(String, Vec<u8>)]) {
    std::fs::create_dir_all(folder.join("0")).unwrap();
    files.iter().for_each(|(name, bytes)| std::fs::write(folder.join(name), bytes).unwrap());
}

#[test]
fn a_zarr_opens_by_its_folder_and_keeps_to_it() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    assert!(miptail::open(folder).unwrap_err().to_string().contains("nor a folder that holds"));
    write(folder, &zarr("0"));
    for name in [folder.into(), folder.join(".zattrs"), folder.join("0")] {
        assert_level(&miptail::open(name).unwrap(), 0, 1e-6, grey);
    }
    std::fs::write(folder.join("0/0.0.1"), "no chunk").unwrap();
    let error = read(&miptail::open(folder).unwrap(), 0, Region::new(39, 0, 1, 1)).unwrap_err();
    assert!(error.to_string().contains("chunk [0, 0, 1] is damaged"), "{error}");
    write(folder, &zarr("../0"));
    assert!(miptail::open(folder).unwrap_err().to_string().contains("out of its folder"));
}

#[test]
#[cfg(feature = "remote")]
fn a_zarr_streams_from_a_server_with_its_query() {
    use crate::remote::{ranged, reply, serve};
    let files = zarr("0");
    let server = serve(move |request| {
        match files
            .iter()
            .find(|(name, _)| request.starts_with(&format!("GET /a.zarr/{name}?token=x ")))
        {
            Some((_, bytes)) => ranged(request, bytes, ""),
            None => reply("404 Not Found", "", b""),
        }
    });
    assert_level(
        &miptail::open(format!("http://{server}/a.zarr/?token=x")).unwrap(),
        0,
        1e-6,
        grey,
    );
}
