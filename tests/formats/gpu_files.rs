//! DDS and KTX2: where each level, layer and slice is, and what stays compressed.

use miptail::{Block, Extent, Region, Shape};

use crate::tiff_file::Storage;
use crate::{assert_level, noise, open, refusal, unit};

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

#[derive(Clone, Copy)]
struct Chain {
    extent: Extent,
    is_volume: bool,
    levels: u32,
    /// The bytes of a region of a level.
    texels: fn(u32, Region) -> Vec<u8>,
}

impl Chain {
    fn level(&self, level: u32) -> Region {
        let [width, height, depth] = [self.extent.width, self.extent.height, self.extent.depth]
            .map(|side| (side >> level).max(1));
        Region::new(0, 0, width, height)
            .with_depth(0, if self.is_volume { depth } else { self.extent.depth })
    }

    /// Twelve layers are two cubes.
    fn counts(&self) -> (u32, u32, bool) {
        let (depth, is_cube) = (self.extent.depth, self.extent.depth == 12);
        if self.is_volume {
            (depth, 1, false)
        } else {
            (0, depth / if is_cube { 6 } else { 1 }, is_cube)
        }
    }

    fn dds(&self, dxgi: u32) -> Vec<u8> {
        let (depth, layers, is_cube) = self.counts();
        let mut header = [0; 36];
        header[..7].copy_from_slice(&[
            124,
            0x2_1007 | u32::from(self.is_volume) << 23,
            self.extent.height,
            self.extent.width,
            0,
            depth,
            self.levels,
        ]);
        header[18..21].copy_from_slice(&[32, 4, u32::from_le_bytes(*b"DX10")]);
        header[31..35].copy_from_slice(&[
            dxgi,
            3 + u32::from(self.is_volume),
            4 * u32::from(is_cube),
            layers,
        ]);
        let image = |level, layer| {
            (self.texels)(
                level,
                if self.is_volume {
                    self.level(level)
                } else {
                    self.level(level).with_depth(layer, 1)
                },
            )
        };
        let layers = 0..if self.is_volume { 1 } else { self.extent.depth };
        let data =
            layers.flat_map(|layer| (0..self.levels).flat_map(move |level| image(level, layer)));
        b"DDS ".iter().copied().chain(words(&header)).chain(data).collect()
    }

    fn ktx2(&self, vk: u32, scheme: u32) -> Vec<u8> {
        let (depth, layers, is_cube) = self.counts();
        let header = words(&[
            vk,
            1,
            self.extent.width,
            self.extent.height,
            depth,
            layers,
            if is_cube { 6 } else { 1 },
            self.levels,
            scheme,
            0,
            0,
            0,
            0,
            0,
            0,
            0,
            0,
        ]);
        let (mut index, mut data) = (Vec::new(), Vec::new());
        for level in (0..self.levels).rev() {
            let plain = (self.texels)(level, self.level(level));
            let packed = Storage { compression: [1, 1, 50000, 8][scheme as usize], ..Storage::RGB }
                .compress(&plain);
            index.splice(
                ..0,
                words(&[
                    80 + 24 * self.levels + data.len() as u32,
                    0,
                    packed.len() as u32,
                    0,
                    plain.len() as u32,
                    0,
                ]),
            );
            data.extend(packed);
        }
        [b"\xabKTX 20\xbb\r\n\x1a\n".to_vec(), header, index, data].concat()
    }
}

fn bytes(level: u32, region: Region) -> Vec<u8> {
    region.positions().flat_map(|at| [0, 1, 2, 3].map(|c| noise(at, 4 * level + c) as u8)).collect()
}

/// Each block is one grey.
fn bc4(level: u32, region: Region) -> Vec<u8> {
    let blocks =
        Region { width: region.width.div_ceil(4), height: region.height.div_ceil(4), ..region };
    blocks.positions().flat_map(|at| [noise(at, level) as u8, 0, 0, 0, 0, 0, 0, 0]).collect()
}

fn grey(level: u32, [x, y, z]: [u32; 3]) -> [f32; 4] {
    let grey = unit([x / 4, y / 4, z], level);
    [grey, grey, grey, 1.0]
}

#[test]
fn arrays_cubes_and_volumes_have_every_level_in_its_place() {
    for (depth, is_volume, shape) in [
        (1, false, Shape::Flat),
        (3, false, Shape::Layered),
        (12, false, Shape::Layered),
        (9, true, Shape::Volume),
    ] {
        let plain = Chain {
            extent: Extent { width: 133, height: if depth == 12 { 133 } else { 70 }, depth },
            is_volume,
            levels: 8,
            texels: bytes,
        };
        for (file, order) in [
            (plain.dds(28), [0, 1, 2, 3]),
            (plain.dds(87), [2, 1, 0, 3]),
            (plain.ktx2(37, 0), [0, 1, 2, 3]),
            (plain.ktx2(44, 2), [2, 1, 0, 3]),
            (plain.ktx2(43, 3), [0, 1, 2, 3]),
        ] {
            let source = open(file);
            assert_eq!(
                (source.info().desc().shape(), source.info().desc().extent()),
                (shape, plain.extent)
            );
            for level in [0, 1, 4, 7] {
                assert_level(&source, level, 1e-6, |at| order.map(|c| unit(at, 4 * level + c)));
            }
        }
        let compressed = Chain { texels: bc4, ..plain };
        for source in
            [compressed.dds(80), compressed.ktx2(139, 0), compressed.ktx2(139, 2)].map(open)
        {
            assert_eq!(source.info().desc().format().block(), (!is_volume).then_some(Block::Bc4));
            for level in [0, 1, 4, 7] {
                assert_level(&source, level, 1e-6, |at| grey(level, at));
            }
        }
    }
}

#[test]
fn blocks_are_decoded_only_if_levels_that_matter_are_missing_and_it_says_so() {
    let chain = |levels| {
        open(Chain { extent: Extent::new(256, 256), is_volume: false, levels, texels: bc4 }.dds(80))
    };
    let (short, nearly) = (chain(2), chain(7));
    assert!(short.info().desc().format().block().is_none() && short.info().desc().levels() == 9);
    assert!(short.metadata().notes[0].contains("lacks levels"));
    assert_level(&short, 2, 0.002, |[x, y, _]| grey(1, [2 * x, 2 * y, 0]));
    assert!(
        nearly.info().desc().format().block().is_some()
            && nearly.info().desc().levels() == 7
            && nearly.metadata().notes.is_empty()
    );
    assert_level(&nearly, 6, 1e-6, |at| grey(6, at));
}

#[test]
fn signed_and_packed_formats_give_their_values() {
    let chain = Chain { extent: Extent::new(20, 9), is_volume: false, levels: 1, texels: bytes };
    let signed = |at, c| (f32::from(noise(at, c) as i8) / 127.0).max(-1.0);
    assert_level(&open(chain.dds(31)), 0, 0.001, |at| [0, 1, 2, 3].map(|c| signed(at, c)));
    assert_level(&open(chain.ktx2(64, 0)), 0, 1e-4, |at| {
        let word = u32::from_le_bytes([0, 1, 2, 3].map(|c| noise(at, c) as u8));
        let field = |shift: u32| (word >> shift & 1023) as f32 / 1023.0;
        [field(0), field(10), field(20), (word >> 30) as f32 / 3.0]
    });
}

#[test]
fn what_cannot_be_read_is_refused_by_name() {
    let chain = Chain { extent: Extent::new(20, 9), is_volume: false, levels: 2, texels: bytes };
    for (file, name) in [
        (chain.ktx2(0, 0), "Basis"),
        (chain.ktx2(157, 0), "ASTC"),
        (chain.ktx2(37, 1), "BasisLZ"),
        (chain.dds(103), "NV12"),
        (chain.ktx2(37, 0)[..400].into(), "truncated"),
        (chain.dds(28)[..400].into(), "truncated"),
    ] {
        let error = refusal(file);
        assert!(error.contains(name), "{error}");
    }
}

#[test]
fn a_swizzle_is_followed_or_refused() {
    let swizzled = |swizzle: &str| {
        let two = |level, region| {
            bytes(level, region).into_iter().step_by(4).flat_map(|byte| [byte, !byte]).collect()
        };
        let mut file =
            Chain { extent: Extent::new(8, 8), is_volume: false, levels: 1, texels: two }
                .ktx2(16, 0);
        let place = words(&[file.len() as u32, 20]);
        file[56..64].copy_from_slice(&place);
        [file, words(&[16]), format!("KTXswizzle\0{swizzle}\0").into()].concat()
    };
    assert_level(&open(swizzled("rrrg")), 0, 1e-6, |at| {
        let value = crate::unit(at, 0);
        [value, value, value, 1.0 - value]
    });
    assert!(refusal(swizzled("gr01")).contains("swizzle gr01"));
}

#[test]
fn truncated_and_altered_files_give_errors_or_texels() {
    let chain = Chain { extent: Extent::new(64, 64), is_volume: false, levels: 7, texels: bc4 };
    [chain.dds(80), chain.ktx2(139, 0), chain.ktx2(139, 2)]
        .iter()
        .for_each(|file| crate::damaged::abuse(file));
}

#[test]
fn a_key_that_is_only_quoted_in_another_keys_value_is_not_followed() {
    let chain = Chain { extent: Extent::new(8, 8), is_volume: false, levels: 1, texels: bytes };
    let (mut file, entry) = (chain.ktx2(37, 0), "note\0KTXswizzle\0gr01\0KTXorientation\0ru\0\0");
    let place = words(&[file.len() as u32, 4 + entry.len() as u32]);
    file[56..64].copy_from_slice(&place);
    let quoting = open([file.clone(), words(&[entry.len() as u32]), entry.into()].concat());
    let whole = Region::new(0, 0, 8, 8);
    let plain = open(chain.ktx2(37, 0));
    assert_eq!(crate::read(&quoting, 0, whole).unwrap(), crate::read(&plain, 0, whole).unwrap());
}

#[test]
fn a_cache_folder_leaves_large_supercompressed_blocks_as_they_are() {
    let zeroes = |_, region: Region| {
        vec![0; (region.width.div_ceil(4) * region.height.div_ceil(4) * 16) as usize]
    };
    let chain =
        Chain { extent: Extent::new(8192, 4096), is_volume: false, levels: 14, texels: zeroes };
    let folder = tempfile::tempdir().unwrap();
    let (path, cache) = (folder.path().join("wall.ktx2"), folder.path().join("cache"));
    std::fs::write(&path, chain.ktx2(137, 2)).unwrap();
    let cached = miptail::OpenOptions::new().cache_folder(&cache).open(&path).unwrap();
    assert_eq!(cached.info(), miptail::open(&path).unwrap().info());
    assert!(!cache.exists());
}
