//! The decoding kernels against the host's decoders, on sound tiles and on damaged ones. Each test runs
//! on a GPU, and on the host through `emulator.cpp`.

mod runners;
mod tiles;

use std::sync::Arc;

use fastrand::Rng;

use crate::codec::batch::Target;
use crate::source::{Packing, Pyramid, Reading, SourceId, TileCache};
use crate::texture::{Layout, Policy, STAGING_BYTES, Slot};
use crate::{Hints, Region, TileSource};
use runners::Runner;
use tiles::Case;

#[derive(Debug, PartialEq)]
enum Outcome {
    /// The host would not even pack it.
    Declined,
    Refused,
    Equal,
}

/// Decodes the pages of a region of level 0 both ways. If the kernel gives texels, they must be the host's.
fn compare(
    runner: &mut dyn Runner,
    source: Arc<dyn TileSource>,
    region: Region,
    name: &str,
) -> Outcome {
    let cache = Arc::new(TileCache::new(TileCache::MIN_BUDGET));
    let pyramid = Pyramid::new(source, cache, SourceId(0), Policy::new(Hints::empty())).unwrap();
    let layout = Layout::new(pyramid.desc(), Layout::square_tile(&pyramid.desc())).unwrap();
    let tiles: Vec<_> =
        layout.tiles_in(Slot(0), 0, region.intersect(layout.desc.extent.into())).collect();
    let pieces = crate::loader::pieces(&layout, &tiles[..tiles.len().min(16)], None);
    let (watch, mut packed) = (Arc::default(), vec![0; STAGING_BYTES]);
    let targets = Target::all_of(&layout, &pieces);
    let Ok(Some(batch)) =
        pyramid.pack((0, 0), &targets, u64::MAX, &mut Packing::default(), &watch, &mut packed)
    else {
        return Outcome::Declined;
    };
    let Some(texels) = runner.decode(&packed[..batch.len], batch, pieces.last().unwrap().bytes.end)
    else {
        return Outcome::Refused;
    };
    for piece in pieces {
        let mut expected = vec![0; piece.bytes.len()];
        let read = pyramid.read(
            0,
            &mut [(piece.region, &mut expected)],
            &mut Reading::new(&watch, &mut Vec::new()),
        );
        read.unwrap_or_else(|error| panic!("{name}: only the host refuses it: {error}"));
        let wrong =
            texels[piece.bytes].iter().zip(&expected).position(|(ours, theirs)| ours != theirs);
        assert_eq!(wrong, None, "{name}: a byte of {} differs", piece.region);
    }
    Outcome::Equal
}

const ALL: Region = Region::new(0, 0, 512, 256);

fn sound_tiles_equal_the_hosts(runner: &mut dyn Runner, seeds: u64) {
    for seed in 0..seeds {
        for make in [tiles::jpeg, tiles::chunky, tiles::exr] {
            let Case { name, open, bytes, .. } = make(&mut Rng::with_seed(seed), 300);
            let name = format!("seed {seed}, {name}");
            assert_eq!(compare(runner, open(bytes).unwrap(), ALL, &name), Outcome::Equal, "{name}");
        }
    }
}

fn damage(rng: &mut Rng, bytes: &mut [u8]) {
    let at = rng.usize(..bytes.len());
    let len = rng.usize(1..=(bytes.len() - at).min(200));
    match rng.u32(..6) {
        0 => rng.fill(&mut bytes[at..][..len]),
        1 => bytes[at..][..len].fill([0, 0xff, 0x55][rng.usize(..3)]),
        2 => bytes.copy_within(at + len.., at),
        3 => bytes[at % 700.min(bytes.len())] = rng.u8(..),
        _ => bytes[at] ^= 1 << rng.u32(..8),
    }
}

fn damaged_tiles_are_refused_or_equal_the_hosts(runner: &mut dyn Runner, seeds: u64) {
    for make in [tiles::jpeg, tiles::chunky, tiles::exr] {
        let mut refusals = 0;
        for seed in 0..seeds {
            let rng = &mut Rng::with_seed(seed);
            let Case { name, open, bytes, first_stored } =
                make(rng, if seed % 16 == 0 { 200 } else { 70 });
            for turn in 0..10 {
                let mut bytes = bytes.clone();
                damage(rng, &mut bytes[first_stored..]);
                let Ok(source) = open(bytes) else { continue };
                let outcome = compare(runner, source, ALL, &format!("seed {seed}.{turn}, {name}"));
                refusals += u64::from(outcome == Outcome::Refused);
            }
        }
        assert!(refusals > seeds, "only {refusals} damaged tiles were refused");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn sound_tiles_equal_the_hosts_on_a_gpu() {
    sound_tiles_equal_the_hosts(&mut runners::Device::new(), 300);
}

#[test]
#[ignore = "needs a GPU"]
fn damaged_tiles_are_refused_or_equal_the_hosts_on_a_gpu() {
    damaged_tiles_are_refused_or_equal_the_hosts(&mut runners::Device::new(), 500);
}

#[cfg(target_os = "linux")]
mod emulated {
    use super::*;

    #[test]
    #[ignore = "needs a C++ compiler"]
    fn sound_tiles_equal_the_hosts() {
        super::sound_tiles_equal_the_hosts(&mut runners::Emulator::new(), 40);
    }

    #[test]
    #[ignore = "needs a C++ compiler"]
    fn damaged_tiles_are_refused_or_equal_the_hosts() {
        super::damaged_tiles_are_refused_or_equal_the_hosts(&mut runners::Emulator::new(), 20);
    }

    #[test]
    #[ignore = "needs a C++ compiler and MIPTAIL_CORPUS"]
    fn the_corpus_has_no_tile_that_a_kernel_refuses() {
        let (mut runner, mut decoded) = (runners::Emulator::new(), 0);
        let corpus = std::path::PathBuf::from(std::env::var_os("MIPTAIL_CORPUS").unwrap());
        let table = std::fs::read_to_string(corpus.join("EXPECTED.tsv")).unwrap();
        for name in table.lines().filter_map(|row| row.split('\t').next()) {
            let Ok(source) = crate::OpenOptions::new().as_stored().open(corpus.join(name)) else {
                continue;
            };
            let extent = source.info().desc().extent();
            let middle = Region::new(extent.width / 2, extent.height / 2, 256, 256);
            let outcome = compare(&mut runner, source, middle, name);
            println!("{name}: {outcome:?}");
            assert_ne!(outcome, Outcome::Refused, "{name}");
            decoded += u32::from(outcome == Outcome::Equal);
        }
        assert!(decoded >= 10, "only {decoded} files were for the kernels");
    }
}
