//! The readers, texel by texel, on files that these tests make without the library's help.

mod bytes;
mod damaged;
mod exr;
mod folders;
mod gpu_files;
mod pictures;
mod pyramids;
mod regions;
#[cfg(feature = "remote")]
mod remote;
mod slides;
mod tiff;
mod tiff_file;
mod udim;
mod version_1;

use std::sync::Arc;

use miptail::{Config, Cpu, OpenOptions, Region, Result, Sampler, Streamer, TileSource};

type Source = Arc<dyn TileSource>;

/// The name says nothing, so the format must be found from the bytes.
fn open_with(options: &OpenOptions, bytes: Vec<u8>) -> Result<Source> {
    keep_as_seed(&bytes);
    options.open_bytes("FILE.DAT", bytes)
}

/// For `scripts/fuzz`.
fn keep_as_seed(bytes: &[u8]) {
    let marks: [(&[u8], _); 6] = [
        (b"II", "tiff"),
        (b"MM", "tiff"),
        (b"v/", "exr"),
        (b"DDS", "dds"),
        (b"\xabKTX", "ktx2"),
        (b"\x89PNG", "png"),
    ];
    let target = marks.iter().find(|(mark, _)| bytes.starts_with(mark) && bytes.len() < 400_000);
    let target =
        target.map(|mark| mark.1).or((bytes.get(128..132) == Some(b"DICM")).then_some("dicom"));
    if let Some((seeds, target)) = std::env::var_os("MIPTAIL_SEEDS").zip(target) {
        let (folder, hasher) =
            (std::path::Path::new(&seeds).join(target), rustc_hash::FxBuildHasher);
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(
            folder.join(std::hash::BuildHasher::hash_one(&hasher, bytes).to_string()),
            bytes,
        )
        .unwrap();
    }
}

fn open(bytes: Vec<u8>) -> Source {
    open_with(&OpenOptions::new(), bytes).unwrap()
}

fn refusal(bytes: Vec<u8>) -> String {
    open_with(&OpenOptions::new(), bytes).expect_err("it opened").to_string()
}

fn streamer() -> Streamer<Cpu> {
    Streamer::new(Cpu::new(), Config::default().device_budget(16 << 20).staging_budget(8 << 20))
        .unwrap()
}

/// The stored values of part of a level, through a streamer.
fn read(source: &Source, level: u32, region: Region) -> Result<Vec<[f32; 4]>> {
    let mut streamer = streamer();
    let id = streamer.add(source.clone(), Sampler::point().raw())?;
    streamer.read(id, level, region)
}

#[track_caller]
fn assert_level(
    source: &Source,
    level: u32,
    tolerance: f32,
    expected: impl Fn([u32; 3]) -> [f32; 4],
) {
    let region = Region::from(source.info().desc().level_extent(level));
    for (at, ours) in region.positions().zip(read(source, level, region).unwrap()) {
        let is_near = (0..4).all(|c| (ours[c] - expected(at)[c]).abs() <= tolerance);
        assert!(
            is_near,
            "{ours:?}, not {:?}, at {at:?} of level {level} of {:?}",
            expected(at),
            source.info().desc()
        );
    }
}

/// Bits that depend on all of a sample's address.
fn noise([x, y, z]: [u32; 3], sample: u32) -> u32 {
    let mix = |hash: u32, word: u32| (hash ^ word).wrapping_mul(0x9e37_79b1).rotate_left(15);
    [x, y, z, sample, 0].into_iter().fold(7, mix)
}

/// A byte of noise, from 0 to 1.
fn unit(at: [u32; 3], sample: u32) -> f32 {
    f32::from(noise(at, sample) as u8) / 255.0
}
