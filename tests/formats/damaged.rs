//! Truncated, altered and hostile files: each gives an error or texels, and nothing else.

use miptail::{OpenOptions, Region, Sampler};

use crate::tiff_file::{Storage, file};
use crate::{open_with, refusal, streamer};

/// Reads a corner of the first and last levels. Returns whether all of that worked.
fn survives(streamer: &mut miptail::Streamer<miptail::Cpu>, bytes: Vec<u8>) -> bool {
    let read = OpenOptions::new().open_bytes("file", bytes).and_then(|source| {
        let (desc, id) = (source.info().desc(), streamer.add(source, Sampler::point())?);
        // The last level of a picture that claims to be huge takes a pass over all of it.
        let levels = [0, if desc.bytes() < 64 << 20 { desc.levels() - 1 } else { 0 }];
        let read = levels.map(|level| streamer.read(id, level, Region::new(0, 0, 1, 1)));
        streamer.remove(id).unwrap();
        read.into_iter().try_for_each(|read| read.map(drop))
    });
    let text = read.as_ref().err().map(ToString::to_string).unwrap_or_default();
    assert!(!text.contains(char::is_control) && !text.contains("panic"), "{text}");
    read.is_ok()
}

/// Cuts a sound file short in many places, and alters it in many more.
pub fn abuse(sound: &[u8]) {
    let (mut streamer, mut rng) = (streamer(), fastrand::Rng::with_seed(sound.len() as u64));
    assert!(survives(&mut streamer, sound.to_vec()));
    assert!(!survives(&mut streamer, sound[..sound.len() / 2].to_vec()));
    for turn in 0..40 {
        let mut bytes = sound.to_vec();
        // Headers are at one end or the other.
        let from_end = rng.usize(..sound.len().min(400));
        let at = [from_end, sound.len() - 1 - from_end, rng.usize(..sound.len())][turn % 3];
        if turn % 4 == 0 {
            bytes.truncate(at)
        } else {
            bytes[at] = [0, 255, rng.u8(..)][rng.usize(..3)]
        }
        survives(&mut streamer, bytes);
    }
}

#[test]
fn truncated_and_altered_tiffs_give_errors_or_texels() {
    for (compression, chunk) in [(1, [64, 32]), (5, [0, 16]), (8, [64, 32]), (32773, [0, 70])] {
        abuse(&file([Storage { compression, chunk, ..Storage::RGB }
            .page(2, |at, sample| u64::from(at[0] + sample))]));
    }
}

#[test]
fn truncated_and_altered_pictures_give_errors_or_texels() {
    let picture = image::RgbImage::from_fn(90, 70, |x, y| {
        [0, 1, 2].map(|c| crate::noise([x, y, 0], c) as u8).into()
    });
    for format in [
        image::ImageFormat::Png,
        image::ImageFormat::Jpeg,
        image::ImageFormat::WebP,
        image::ImageFormat::OpenExr,
    ] {
        let (picture, mut bytes) =
            (image::DynamicImage::from(picture.clone()), std::io::Cursor::new(Vec::new()));
        let picture = if format == image::ImageFormat::OpenExr {
            picture.into_rgb32f().into()
        } else {
            picture
        };
        picture.write_to(&mut bytes, format).unwrap();
        abuse(bytes.get_ref());
    }
}

#[test]
fn files_past_a_limit_are_refused_when_they_are_opened() {
    let page = || Storage { size: [10, 10], chunk: [16, 16], ..Storage::RGB }.page(2, |_, _| 0);
    for (bytes, mention) in [
        (file([page().with(256, [1 << 25])]), "16777216"),
        (file([page().with(322, [16384]).with(323, [16384])]), "16384 times"),
        (file([page().with(322, [1 << 20]).with(323, [1 << 20])]), "1 GiB"),
        (file([page().with(256, [1 << 20])]), "lists only"),
        (file([page().with(277, [2000])]), "2000 samples"),
        (b"P5 60000 60000 255 ".to_vec(), "16384 times"),
    ] {
        let text = refusal(bytes);
        assert!(text.contains(mention), "{text}");
    }
}

#[test]
fn a_name_cannot_drive_a_terminal() {
    let text = OpenOptions::new()
        .open_bytes("\x1b]0;a\x07\u{202e}", vec![0; 9])
        .err()
        .unwrap()
        .to_string();
    assert!(text.starts_with("\\u{1b}]0;a\\u{7}\\u{202e}: "), "{text}");
    assert!(open_with(&OpenOptions::new(), Vec::new()).is_err());
}
