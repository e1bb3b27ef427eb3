//! The `miptail` command and the files that it writes, judged by the `image` crate's own readers.

mod baking;
mod corpus;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use image::{DynamicImage, GenericImageView, Rgb, RgbImage, Rgba32FImage};

/// Beside this program if it has been copied to another machine, else where Cargo put it.
fn program() -> PathBuf {
    let beside = std::env::current_exe().unwrap().with_file_name("miptail");
    if beside.exists() { beside } else { env!("CARGO_BIN_EXE_miptail").into() }
}

fn run(folder: &Path, line: &str) -> Output {
    Command::new(program()).current_dir(folder).args(line.split_whitespace()).output().unwrap()
}

fn succeed(folder: &Path, line: &str) -> String {
    let output = run(folder, line);
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn fail(folder: &Path, line: &str, mention: &str) {
    let output = run(folder, line);
    let text = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), text.lines().count()), (Some(1), 1), "{line}: {text}");
    assert!(text.contains(mention), "{line}: {text}");
}

fn noise() -> DynamicImage {
    let mut rng = fastrand::Rng::with_seed(1);
    Rgba32FImage::from_fn(601, 300, |_, _| std::array::from_fn(|_| rng.f32()).into()).into()
}

fn lossless_round_trips(backend: &str) {
    let (folder, noise) = (tempfile::tempdir().unwrap(), noise());
    let folder = folder.path();
    let pictures: [(DynamicImage, _); 8] = [
        (noise.to_luma8().into(), "png"),
        (noise.to_luma_alpha8().into(), "png"),
        (noise.to_rgb8().into(), "png"),
        (noise.to_rgba8().into(), "png"),
        (noise.to_luma16().into(), "png"),
        (noise.to_rgb16().into(), "png"),
        (noise.to_rgb32f().into(), "exr"),
        (noise.clone(), "exr"),
    ];
    for (i, (picture, kind)) in pictures.into_iter().enumerate() {
        picture.save(folder.join(format!("in.{kind}"))).unwrap();
        let method = ["none", "zstd", "deflate"][i % 3];
        succeed(folder, &format!("bake in.{kind} baked.tif --compression {method}"));
        succeed(
            folder,
            &format!(
                "extract baked.tif --backend {backend} --raw --region 250,3,351,297 -o out.exr"
            ),
        );
        let (ours, expected) = (
            image::open(folder.join("out.exr")).unwrap().into_rgba32f(),
            picture.crop_imm(250, 3, 351, 297).into_rgba32f(),
        );
        assert_eq!(ours.dimensions(), expected.dimensions());
        assert!(
            ours.iter().zip(expected.iter()).all(|(a, b)| (a - b).abs() < 1e-6),
            "{:?} by {method}",
            picture.color()
        );

        // That reader has no grey with alpha.
        if picture.color().channel_count() != 2 {
            succeed(folder, &format!("bake in.{kind} baked.tif"));
            assert!(
                image::open(folder.join("baked.tif")).unwrap() == picture,
                "{:?}",
                picture.color()
            );
        }
    }
}

#[test]
fn lossless_bakes_extract_to_the_same_texels_on_cpu() {
    lossless_round_trips("cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn lossless_bakes_extract_to_the_same_texels_on_the_gpu() {
    lossless_round_trips("sparse");
    lossless_round_trips("atlas");
}

#[test]
#[cfg(feature = "wgpu-30")]
fn lossless_bakes_extract_to_the_same_texels_on_wgpu() {
    lossless_round_trips("wgpu");
}

#[test]
fn jpeg_bakes_keep_their_colours() {
    let folder = tempfile::tempdir().unwrap();
    let picture = RgbImage::from_fn(500, 300, |x, y| Rgb([(x / 2) as u8, (y / 2) as u8, 200]));
    picture.save(folder.path().join("in.png")).unwrap();
    for quality in [80, 95] {
        succeed(
            folder.path(),
            &format!("bake in.png a.tif --compression jpeg --quality {quality}"),
        );
        succeed(folder.path(), "extract a.tif --backend cpu -o out.tif");
        let ours = image::open(folder.path().join("out.tif")).unwrap().into_rgb8();
        assert!(ours.iter().zip(picture.iter()).all(|(a, b)| a.abs_diff(*b) <= 6));
    }
}

#[test]
fn info_and_levels_follow_the_picture_and_its_colour_space() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    RgbImage::from_fn(1023, 78, |_, y| Rgb([255 * (y % 2) as u8; 3]))
        .save(folder.join("in.png"))
        .unwrap();
    for (flag, format, grey, linear) in
        [("", "rgba8-srgb", 188, 0.5029), ("--linear", "rgba8", 128, 0.502)]
    {
        succeed(folder, &format!("bake in.png a.tif {flag}"));
        let info: serde_json::Value =
            serde_json::from_str(&succeed(folder, "info a.tif --json")).unwrap();
        assert!(
            info["width"] == 1023
                && info["height"] == 78
                && info["levels"] == 10
                && info["format"] == format,
            "{info}"
        );
        succeed(folder, "extract a.tif --backend cpu --level 1 -o out.png");
        let level = image::open(folder.join("out.png")).unwrap();
        assert!(
            level.dimensions() == (511, 39)
                && level.as_bytes().iter().all(|value| value.abs_diff(grey) <= 1)
        );
        succeed(folder, "extract a.tif --backend cpu --level 9 -o out.exr");
        assert!(
            (image::open(folder.join("out.exr")).unwrap().into_rgba32f()[(0, 0)][0] - linear).abs()
                < 0.006
        );
    }
}

#[test]
fn alpha_is_premultiplied_in_exr_and_straight_in_png() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, picture) =
        (folder.path(), image::RgbaImage::from_pixel(2, 2, [255, 128, 0, 51].into()));
    picture.save(folder.join("in.png")).unwrap();
    succeed(folder, "extract in.png --backend cpu -o a.exr");
    assert!(
        (image::open(folder.join("a.exr")).unwrap().into_rgba32f()[(0, 0)][0] - 0.2).abs() < 1e-6
    );
    succeed(folder, "extract a.exr --backend cpu -o back.png");
    assert!(image::open(folder.join("back.png")).unwrap().into_rgba8() == picture);
}

#[test]
fn a_page_of_a_document_is_not_taken_for_a_level() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    RgbImage::new(64, 64).save(folder.join("in.png")).unwrap();
    succeed(folder, "bake in.png a.tif");
    let mut file = std::fs::read(folder.join("a.tif")).unwrap();
    let reduced = b"\xfe\0\x04\0\x01\0\0\0\x01\0\0\0";
    while let Some(tag) = file.windows(12).position(|bytes| bytes == reduced) {
        file[tag + 8] = 2;
    }
    std::fs::write(folder.join("pages.tif"), file).unwrap();
    let stored = |name| succeed(folder, &format!("info {name}")).matches("stored").count();
    assert_eq!((stored("a.tif"), stored("pages.tif")), (7, 1));
}

#[test]
fn failures_are_one_line_and_leave_the_old_output() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    noise().to_rgba8().save(folder.join("in.png")).unwrap();
    succeed(folder, "bake in.png good.tif");
    let good = std::fs::read(folder.join("good.tif")).unwrap();
    let mut damaged = good.clone();
    damaged[1000..1100].fill(0);
    std::fs::write(folder.join("damaged.tif"), damaged).unwrap();
    std::fs::write(folder.join("short.tif"), &good[..good.len() / 2]).unwrap();
    std::fs::write(folder.join("text"), "no picture").unwrap();

    for (line, mention) in [
        ("", "bake, info"),
        ("info absent.png", "absent.png"),
        ("info text", "text"),
        ("info short.tif", "truncated"),
        ("bake in.png good.tif --compression jpeg", "alpha"),
        ("bake in.png good.tif --quality 50", "--compression jpeg"),
        ("bake in.png in.png", "replace the input"),
        ("bake in.png out.png", ".tif"),
        ("bake damaged.tif good.tif", "tile 0,0"),
        ("extract damaged.tif --backend cpu -o good.tif", "tile 0,0"),
        ("extract good.tif --level 10 -o a.png", "no level 10"),
        ("extract good.tif --region 601,0,2,2 -o a.png", "601x300"),
        ("extract good.tif --region 1,2,3 -o a.png", "four whole numbers"),
        ("extract good.tif -o a.gif", ".png"),
    ] {
        fail(folder, line, mention);
    }
    assert!(std::fs::read(folder.join("good.tif")).unwrap() == good);
    assert_eq!(folder.read_dir().unwrap().count(), 5, "something was left behind");
    succeed(folder, "extract damaged.tif --backend cpu --region 256,0,300,300 -o a.png");
}
