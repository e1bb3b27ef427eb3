//! PNG, JPEG and the other untiled pictures: orientation, single passes, and the cache folder.

use std::io::Cursor;

use image::metadata::Orientation;
use image::{DynamicImage, ImageEncoder, ImageFormat, RgbImage, codecs};
use miptail::{BakeOptions, Config, Cpu, OpenOptions, Region, Sampler, Streamer};

use crate::bytes::Counted;
use crate::tiff_file::{Storage, file};
use crate::{Source, assert_level, noise, open, open_with};

fn picture(width: u32, height: u32) -> RgbImage {
    RgbImage::from_fn(width, height, |x, y| [0, 1, 2].map(|c| noise([x, y, 0], c) as u8).into())
}

fn encoded(picture: &RgbImage, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    picture.write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

#[track_caller]
fn assert_is(source: &Source, picture: &DynamicImage) {
    let (picture, extent) = (picture.to_rgba32f(), source.info().desc().extent());
    assert_eq!((extent.width, extent.height), picture.dimensions());
    assert_level(source, 0, 1e-6, |[x, y, _]| picture[(x, y)].0);
}

#[test]
fn every_orientation_is_applied_unless_opened_as_stored() {
    let stored = picture(150, 70);
    for code in 1..=8 {
        let exif =
            [b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0", &[code, 0, 0, 0, 0, 0, 0, 0][..]]
                .concat();
        let (mut png, mut jpeg) = (Vec::new(), Vec::new());
        let (mut to_png, mut to_jpeg) =
            (codecs::png::PngEncoder::new(&mut png), codecs::jpeg::JpegEncoder::new(&mut jpeg));
        to_png.set_exif_metadata(exif.clone()).and(to_jpeg.set_exif_metadata(exif)).unwrap();
        stored.write_with_encoder(to_png).and(stored.write_with_encoder(to_jpeg)).unwrap();
        let tiff = file([Storage::RGB
            .page(2, |at, c| (noise(at, c) as u8).into())
            .with(274, [code.into()])]);
        let lossy = image::load_from_memory(&jpeg).unwrap();
        for (bytes, mut expected) in
            [(png, stored.clone().into()), (tiff, stored.clone().into()), (jpeg, lossy)]
        {
            assert_is(
                &open_with(&OpenOptions::new().as_stored(), bytes.clone()).unwrap(),
                &expected,
            );
            expected.apply_orientation(Orientation::from_exif(code).unwrap());
            assert_is(&open(bytes), &expected);
        }
    }
}

#[test]
#[cfg(feature = "pictures")]
fn the_smaller_formats_read_back() {
    let stored = picture(150, 70);
    for format in [ImageFormat::Bmp, ImageFormat::Pnm, ImageFormat::Qoi, ImageFormat::WebP] {
        assert_is(&open(encoded(&stored, format)), &stored.clone().into());
    }
}

#[test]
fn a_png_larger_than_the_host_cache_is_read_once_by_a_streamer_and_by_a_bake() {
    let (folder, stored) = (tempfile::tempdir().unwrap(), picture(2300, 2000));
    let (bytes, reads) = Counted::new(encoded(&stored, ImageFormat::Png), false);
    let (len, source) = (bytes.len(), OpenOptions::new().open_bytes("a.png", bytes).unwrap());
    let passes = || {
        reads.lock().drain(..).map(|range| range.end - range.start).sum::<u64>() as f64 / len as f64
    };
    let mut streamer =
        Streamer::new(Cpu::new(), Config::default().device_budget(5 << 20).host_cache(16 << 20))
            .unwrap();
    let id = streamer.add(source.clone(), Sampler::point().raw()).unwrap();
    for [x, y] in [[2299, 1999], [0, 0], [1000, 1000]] {
        assert_eq!(
            (streamer.read(id, 0, Region::new(x, y, 1, 1)).unwrap()[0][1] * 255.0).round(),
            f32::from(stored[(x, y)][1])
        );
    }
    streamer.wait(std::time::Duration::MAX).unwrap();
    assert!(passes() < 1.1 && streamer.stats().host_cache_bytes <= 16 << 20);

    miptail::bake(source, folder.path().join("a.tif"), BakeOptions::new()).unwrap();
    assert!(
        passes() < 1.1 && image::open(folder.path().join("a.tif")).unwrap().into_rgb8() == stored
    );
}

#[test]
fn a_cache_folder_is_baked_into_once_and_again_when_the_picture_changes() {
    let folder = tempfile::tempdir().unwrap();
    let (path, cache) = (folder.path().join("a.png"), folder.path().join("cache"));
    let options = OpenOptions::new().cache_folder(&cache);
    let stamps = || {
        cache
            .read_dir()
            .unwrap()
            .map(|file| file.unwrap().metadata().unwrap().modified().unwrap())
            .collect::<Vec<_>>()
    };
    for (count, height) in [(1, 2000), (2, 2001)] {
        RgbImage::from_pixel(2200, height, [255, 0, 255].into()).save(&path).unwrap();
        let (source, first) = (options.open(&path).unwrap(), stamps());
        assert_eq!(
            (source.info().stored_levels().len(), source.metadata().container, first.len()),
            (12, "PNG".into(), count)
        );
        assert_level(&options.open(&path).unwrap(), 3, 0.0, |_| [1.0, 0.0, 1.0, 1.0]);
        assert_eq!(stamps(), first);
    }
}
