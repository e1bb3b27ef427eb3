//! Files whose tiles a GPU decodes itself: the same texels and the same errors as on the host.

use std::path::Path;
use std::sync::Arc;

use miptail::{
    Alpha, BakeOptions, Channels, Compression, Config, Cpu, Encoding, Error, Format, Hints,
    OpenOptions, Procedural, Region, Sampler, Streamer, TextureDesc, TileSource,
};

use crate::rig::{FOREVER, Rig, config};

/// A baked file of gradients and noise, as bytes.
fn baked(
    [width, height]: [u32; 2],
    format: Format,
    alpha: Alpha,
    compression: Compression,
) -> Vec<u8> {
    let desc = TextureDesc::new(width, height, format).with_alpha(alpha);
    let source = Procedural::new(desc, |_, [x, y, _]| {
        let noise = (x * 7919 + y * 104_729).wrapping_mul(0x9e37_79b1) >> 27;
        [x % 256, y % 200 + noise, (x + y) / 16, 255 - y % 64].map(|code| code as f32 / 255.0)
    });
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.tif");
    miptail::bake(source, &path, BakeOptions::new().compression(compression)).unwrap();
    std::fs::read(path).unwrap()
}

fn open(bytes: Vec<u8>) -> Arc<dyn TileSource> {
    OpenOptions::new().open_bytes("a.tif", bytes).unwrap()
}

fn photograph() -> Arc<dyn TileSource> {
    open(baked([1537, 700], Format::RGBA8_SRGB, Alpha::Opaque, Compression::Jpeg(85)))
}

/// Reads some of the first levels on both. Returns the share of the tiles that the GPU decoded.
fn compare<B: Rig>(source: Arc<dyn TileSource>, config: Config, name: &str) -> f64 {
    let (mut ours, mut host) = (Streamer::new(B::backend(), config).unwrap(), Cpu::streamer(64));
    let id = ours.add(source.clone(), Sampler::point().raw()).unwrap();
    let (desc, hosts) = (ours.desc(id).unwrap(), host.add(source, Sampler::point().raw()).unwrap());
    for level in 0..desc.levels().min(3) {
        let region = Region::new(0, 0, 2100, 1100)
            .with_depth(0, 3)
            .intersect(desc.level_extent(level).into());
        let (read, expected) =
            (ours.read(id, level, region).unwrap(), host.read(hosts, level, region).unwrap());
        // The hardware may round an integer's quotient otherwise, and flush what is tiny.
        let is_same =
            |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-6 || a == b || (a.is_nan() && b.is_nan());
        let wrong =
            read.as_flattened().iter().zip(expected.as_flattened()).position(|pair| !is_same(pair));
        assert_eq!(wrong, None, "level {level} of {name}");
    }
    let stats = ours.stats();
    assert!(stats.peak_device_bytes <= stats.budget_bytes);
    stats.tiles.decoded_on_gpu as f64 / stats.tiles.loads as f64
}

pub fn baked_files_are_decoded_on_a_gpu_to_the_hosts_texels<B: Rig>() {
    let format = Format::new;
    let files = [
        (Format::RGBA8_SRGB, Alpha::Opaque, Compression::Jpeg(80)),
        (Format::RGBA8_SRGB, Alpha::Opaque, Compression::Jpeg(95)),
        (format(Channels::Grey, Encoding::Unorm8), Alpha::Opaque, Compression::Jpeg(80)),
        (Format::RGBA8_SRGB, Alpha::Opaque, Compression::Deflate),
        (Format::RGBA8_SRGB, Alpha::Opaque, Compression::None),
        (format(Channels::GreyAlpha, Encoding::Unorm8), Alpha::Straight, Compression::None),
        (format(Channels::Rgba, Encoding::Unorm16), Alpha::Straight, Compression::Deflate),
        (format(Channels::Rgba, Encoding::F16), Alpha::Opaque, Compression::Deflate),
        (format(Channels::Grey, Encoding::F32), Alpha::Opaque, Compression::Deflate),
        (format(Channels::Rgba, Encoding::F32), Alpha::Opaque, Compression::Deflate),
    ];
    // `sparse` fills a level in another way if it and those before it are whole numbers of tiles wide.
    let sizes = [[1025, 600], [1536, 520]];
    for (size, (format, alpha, compression)) in
        sizes.into_iter().flat_map(|size| files.map(|file| (size, file)))
    {
        let name = format!("{size:?} of {format} in {compression:?}");
        let share = compare::<B>(
            open(baked(size, format, alpha, compression)),
            config(512).workers(1),
            &name,
        );
        assert!(if B::DECODES { share > 0.0 } else { share == 0.0 }, "{share} of {name}");
    }
}

pub fn layers_and_associated_alpha_are_decoded_on_a_gpu_to_the_hosts_texels<B: Rig>() {
    let desc =
        TextureDesc::new(600, 520, Format::RGBA8).with_alpha(Alpha::Premultiplied).layered(3);
    // Every colour meets every alpha.
    let source = Procedural::new(desc, |_, [x, y, z]| {
        [x % 256, z * 90, x / 3, y % 256].map(|code| code as f32 / 255.0)
    });
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.tif");
    miptail::bake(source, &path, BakeOptions::new()).unwrap();
    // As another program's file, it is sRGB that was multiplied by alpha after encoding.
    let mut bytes = std::fs::read(path).unwrap();
    for word in [&b"miptail"[..], b"colorspace"] {
        while let Some(at) = bytes.windows(word.len()).position(|found| found == word) {
            bytes[at] = b'_';
        }
    }
    let source = open(bytes);
    assert!(source.metadata().notes.iter().any(|note| note.contains("linear light")));
    let share = compare::<B>(source, config(512).workers(1), "three layers");
    assert!(if B::DECODES { share > 0.0 } else { share == 0.0 }, "{share}");
}

pub fn settings_that_keep_decoding_on_the_host_change_no_texel<B: Rig>() {
    let source = photograph();
    for config in [config(512).gpu_decoding(false), config(512).hints(Hints::HOST_ONLY), config(16)]
    {
        let name = format!("{config:?}");
        assert_eq!(compare::<B>(source.clone(), config, &name), 0.0, "{name}");
    }
}

pub fn a_damaged_tile_has_the_hosts_error_and_harms_no_neighbour<B: Rig>() {
    for compression in [Compression::Jpeg(85), Compression::Deflate] {
        let mut bytes = baked([1537, 700], Format::RGBA8_SRGB, Alpha::Opaque, compression);
        let (sound, middle) = (open(bytes.clone()), bytes.len() / 3);
        // For JPEG, these are ones that make no code. They are no marker, so only decoding finds them.
        bytes[middle..][..64].copy_from_slice(&[0xff, 0].repeat(32));
        let (damaged, mut streamer) =
            (open(bytes), Streamer::new(B::backend(), config(512).workers(1)).unwrap());
        let [id, good] =
            [damaged.clone(), sound].map(|source| streamer.add(source, Sampler::point()).unwrap());
        streamer.request(id, 0, Region::new(0, 0, 1537, 700)).unwrap();
        streamer.wait(FOREVER).unwrap();
        let mut failures = 0;
        for [x, y, _] in Region::new(0, 0, 7, 3).positions() {
            let tile =
                Region::new(256 * x, 256 * y, 256, 256).intersect(Region::new(0, 0, 1537, 700));
            match (
                streamer.read(id, 0, tile),
                damaged.read(0, tile, &mut vec![0; 4 * tile.extent().texels() as usize]),
            ) {
                (Ok(texels), Ok(())) => assert!(texels == streamer.read(good, 0, tile).unwrap()),
                (Err(Error::Load { cause, .. }), Err(expected)) => {
                    assert_eq!(cause.to_string(), expected.to_string());
                    failures += 1;
                }
                (ours, hosts) => panic!("{:?}, but the host gives {hosts:?}", ours.map(drop)),
            }
        }
        assert_eq!(failures, 1, "{compression:?}");
    }
}

pub fn the_decoders_follow_the_budget_and_give_their_memory_up_to_a_pin<B: Rig>() {
    let (mut streamer, all) = (B::streamer(512), Region::new(0, 0, 1537, 700));
    let id = streamer.add(photograph(), Sampler::point()).unwrap();
    let expected = streamer.read(id, 0, all).unwrap();
    for mib in [100, 8, 64] {
        streamer.invalidate(id, all).unwrap();
        streamer.request(id, 0, all).unwrap();
        streamer.set_device_budget(mib << 20).unwrap();
        assert!(
            streamer.read(id, 0, all).unwrap() == expected
                && streamer.stats().device_bytes <= mib << 20
        );
    }
    // A budget that is refused costs the decoders nothing.
    assert!(matches!(streamer.set_device_budget(1 << 20), Err(Error::Budget { .. })));
    let decoded = streamer.stats().tiles.decoded_on_gpu;
    streamer.invalidate(id, all).unwrap();
    assert!(streamer.read(id, 0, all).unwrap() == expected);
    assert_eq!(streamer.stats().tiles.decoded_on_gpu > decoded, B::DECODES);
    // These 960 pages fit in 64 MiB, but not beside the decoders' 4 MiB.
    let large = streamer.add(crate::rig::square(8192, 0), Sampler::point()).unwrap();
    let rows = if B::NAME == "wgpu" { 1536 } else { 1920 }; // Each format takes whole slabs there.
    let _pin = streamer.pin(large, 0, Region::new(0, 0, 8192, rows)).unwrap();
    assert!(
        streamer.read(id, 0, all).unwrap() == expected && streamer.stats().device_bytes <= 64 << 20
    );
}

fn compare_corpus<B: Rig>() {
    let corpus = std::env::var_os("MIPTAIL_CORPUS").expect("MIPTAIL_CORPUS is not set");
    let table = std::fs::read_to_string(Path::new(&corpus).join("EXPECTED.tsv")).unwrap();
    let mut decoded = Vec::new();
    for name in table.lines().skip(1).filter_map(|row| row.split('\t').next()) {
        let source = OpenOptions::new().as_stored().open(Path::new(&corpus).join(name)).unwrap();
        if source.coding(0).is_some() && compare::<B>(source, config(512).workers(1), name) > 0.0 {
            decoded.push(name);
        }
    }
    println!("{decoded:?}");
    for kind in ["svs/", "cog/", "exr/", "tx/", "tiff/"] {
        assert!(
            decoded.iter().any(|name| name.starts_with(kind)),
            "no file of {kind} in {decoded:?}"
        );
    }
}

mod corpus {
    #[test]
    #[ignore = "needs MIPTAIL_CORPUS and a GPU"]
    fn is_decoded_on_a_gpu_to_the_hosts_texels() {
        super::compare_corpus::<crate::rig::Atlas>();
        super::compare_corpus::<crate::rig::Sparse>();
    }
}
