//! Batches of crops in device memory, against the same batches on the host.

use miptail::{
    Alpha, BakeOptions, Channels, Compression, Crop, DeviceReader, Encoding, Format, OpenOptions,
    PixelType, Procedural, ReaderOptions, RegionReader, TextureDesc,
};

fn baked(desc: TextureDesc, compression: Compression) -> Vec<u8> {
    let source = Procedural::new(desc, |_, [x, y, z]| {
        [x % 256, (y + 90 * z) % 256, (x * y) % 61, 255 - y % 64].map(|code| code as f32 / 255.0)
    });
    let folder = tempfile::tempdir().unwrap();
    miptail::bake(source, folder.path().join("a.tif"), BakeOptions::new().compression(compression))
        .unwrap();
    std::fs::read(folder.path().join("a.tif")).unwrap()
}

fn reader(bytes: Vec<u8>) -> RegionReader {
    RegionReader::with_options(
        OpenOptions::new().open_bytes("a.tif", bytes).unwrap(),
        ReaderOptions::new().threads(3),
    )
    .unwrap()
}

#[test]
#[ignore = "needs a GPU"]
fn a_batch_on_the_device_equals_the_same_on_the_host() {
    let stream = miptail::cuda::open(0).unwrap().new_stream().unwrap();
    let (mut device, rng) = (DeviceReader::new(&stream).unwrap(), &mut fastrand::Rng::with_seed(1));
    let desc = |format, alpha| TextureDesc::new(1500, 1100, format).with_alpha(alpha).layered(2);
    // Each with the types of pixel that need no conversion on the host.
    let files = [
        (desc(Format::RGBA8_SRGB, Alpha::Opaque), Compression::Jpeg(85), 3),
        (desc(Format::RGBA8_SRGB, Alpha::Opaque), Compression::None, 3),
        (desc(Format::RGBA8_SRGB, Alpha::Straight), Compression::Deflate, 2),
        (
            desc(Format::new(Channels::Grey, Encoding::Unorm16), Alpha::Opaque),
            Compression::Deflate,
            1,
        ),
        (desc(Format::RGBA8, Alpha::Opaque), Compression::Zstd, 0),
    ];
    for (desc, compression, decoded_types) in files {
        let reader = reader(baked(desc, compression));
        for (turn, pixels) in
            [PixelType::Native, PixelType::Rgba8, PixelType::Rgb8, PixelType::Float]
                .into_iter()
                .enumerate()
        {
            // There are enough for several rounds.
            let inside = |_| {
                Crop::new(rng.i64(0..1200), rng.i64(0..800), rng.u32(1..300), rng.u32(150..300))
                    .layer(rng.u32(..2))
            };
            let mut crops: Vec<_> = (0..700).map(inside).collect();
            crops.extend([Crop::new(0, 0, 1500, 1100), Crop::new(3, 5, 700, 500).level(1)]);
            let for_gpu = crops.len() as u64;
            crops
                .extend([Crop::new(-9, 1000, 224, 224), Crop::new(0, 0, 300, 300).resized(77, 99)]);
            rng.shuffle(&mut crops);

            let mut expected =
                vec![0; crops.iter().map(|crop| reader.bytes_for(crop, pixels) as usize).sum()];
            reader.read_batch(&crops, pixels, &mut expected).unwrap();
            let (mut out, before) =
                (stream.alloc_zeros::<u8>(expected.len()).unwrap(), device.decoded_on_gpu());
            device.read_batch(&reader, &crops, pixels, &stream, &mut out).unwrap();
            assert!(
                stream.clone_dtoh(&out).unwrap() == expected,
                "{pixels:?} of {desc:?} in {compression:?}"
            );
            assert_eq!(
                device.decoded_on_gpu() - before,
                if turn < decoded_types { for_gpu } else { 0 },
                "{pixels:?} in {compression:?}"
            );
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_damaged_tile_or_a_wrong_buffer_gives_the_hosts_error() {
    let stream = miptail::cuda::open(0).unwrap().default_stream();
    let mut bytes = baked(
        TextureDesc::new(600, 600, Format::RGBA8).with_alpha(Alpha::Opaque),
        Compression::Deflate,
    );
    bytes[1000..1100].fill(0);
    let (reader, mut device, crops) =
        (reader(bytes), DeviceReader::new(&stream).unwrap(), [Crop::new(100, 100, 224, 224)]);
    for len in [224 * 224 * 3, 7] {
        let expected = reader.read_batch(&crops, PixelType::Rgb8, &mut vec![0; len]).unwrap_err();
        let out = &mut stream.alloc_zeros::<u8>(len).unwrap();
        assert_eq!(
            device
                .read_batch(&reader, &crops, PixelType::Rgb8, &stream, out)
                .unwrap_err()
                .to_string(),
            expected.to_string()
        );
    }
}
