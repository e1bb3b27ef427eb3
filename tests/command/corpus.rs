//! Public files against the values that other readers give.
//!
//! `MIPTAIL_CORPUS` names a folder with the files and `EXPECTED.tsv`, whose columns are the file, its
//! width and height, the RGBA means of a 4 x 4 grid of blocks, and `lossy` if it is.

use std::path::{Path, PathBuf};
use std::process::Command;

use exr::block::reader::ChunksReader;

/// Reads an EXR chunk by chunk, since some are gigabytes. Gives its size and its means.
fn block_means(path: &Path) -> ([usize; 2], Vec<f64>) {
    let file = std::io::BufReader::new(std::fs::File::open(path).unwrap());
    let reader = exr::block::read(file, true).unwrap();
    let size = [reader.headers()[0].layer_size.0, reader.headers()[0].layer_size.1];
    let (edge, mut sums) = (|i: usize, axis: usize| i * size[axis] / 4, vec![0.0; 64]);
    let add = |meta: &exr::meta::MetaData, block: exr::block::UncompressedBlock| {
        for line in block.lines(&meta.headers[0].channels) {
            let row = (0..4).rfind(|&row| edge(row, 1) <= line.location.position.1).unwrap();
            for column in 0..4 {
                let samples = &line.value.as_chunks().0[edge(column, 0)..edge(column + 1, 0)];
                let count = samples.len() * (edge(row + 1, 1) - edge(row, 1));
                let sum: f64 =
                    samples.iter().map(|&bytes| f64::from(f32::from_ne_bytes(bytes))).sum();
                // Its channels are A, B, G and R.
                sums[16 * row + 4 * column + 3 - line.location.channel] += sum / count as f64;
            }
        }
        Ok(())
    };
    reader.all_chunks(true).unwrap().decompress_sequential(true, add).unwrap();
    (size, sums)
}

fn check(backend: &str) {
    let corpus =
        PathBuf::from(std::env::var_os("MIPTAIL_CORPUS").expect("MIPTAIL_CORPUS is not set"));
    let table = std::fs::read_to_string(corpus.join("EXPECTED.tsv")).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let fault = |row: &str| {
        let fields: Vec<_> = row.split('\t').collect();
        let (mut command, out) = (Command::new(crate::program()), folder.path().join("out.exr"));
        command
            .args(["extract", "--raw", "--backend", backend, "-o"])
            .arg(&out)
            .arg(corpus.join(fields[0]));
        let output = command.output().unwrap();
        if !output.status.success() {
            return Some(String::from_utf8_lossy(&output.stderr).into_owned());
        }
        let ((size, means), tolerance) =
            (block_means(&out), if fields[4] == "lossy" { 0.012 } else { 0.006 });
        let mut pairs =
            means.into_iter().zip(fields[3].split(',').map(|mean| mean.parse::<f64>().unwrap()));
        let wrong = pairs.find(|(ours, expected)| {
            ours.is_nan() || (ours - expected).abs() > tolerance * expected.abs().max(1.0)
        });
        (wrong.is_some() || size.map(|side| side.to_string()) != fields[1..3])
            .then(|| format!("{}: {size:?}, {wrong:?}", fields[0]))
    };
    let faults: Vec<_> = table.lines().skip(1).filter_map(fault).collect();
    assert!(table.lines().count() > 1 && faults.is_empty(), "{faults:#?}");
}

#[test]
#[ignore = "needs MIPTAIL_CORPUS"]
fn gives_its_expected_values_on_cpu() {
    check("cpu");
}

#[test]
#[ignore = "needs MIPTAIL_CORPUS and a GPU"]
fn gives_its_expected_values_on_sparse() {
    check("sparse");
}

#[test]
#[ignore = "needs MIPTAIL_CORPUS and a GPU"]
fn gives_its_expected_values_on_atlas() {
    check("atlas");
}

#[test]
#[cfg(feature = "wgpu-30")]
#[ignore = "needs MIPTAIL_CORPUS and an adapter"]
fn gives_its_expected_values_on_wgpu() {
    check("wgpu");
}
