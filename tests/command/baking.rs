//! Baking many files at once, and to blocks.

use std::path::Path;

use image::{GenericImageView, Rgb, RgbImage};

use crate::{fail, run, succeed};

fn paint(path: &Path, shade: u8) {
    RgbImage::from_fn(301, 150, |x, y| Rgb([(x / 2) as u8, y as u8, shade])).save(path).unwrap();
}

fn info(folder: &Path, name: &str) -> serde_json::Value {
    serde_json::from_str(&succeed(folder, &format!("info {name} --json"))).unwrap()
}

#[test]
fn only_what_has_changed_is_baked_again_and_one_bad_input_stops_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    for name in ["a.png", "skin.1001.png", "skin.1012.png"] {
        paint(&folder.join(name), 0);
    }
    let says = |flags: &str, expected: &str| {
        let line = format!("bake a.png skin.<UDIM>.png --into out --format tx {flags}");
        let text = String::from_utf8(run(folder, &line).stderr).unwrap();
        assert!(text.contains(expected), "{line}: {text}");
    };
    says("", "3 baked, and 0 up to date");
    says("", "0 baked, and 3 up to date");
    paint(&folder.join("skin.1012.png"), 99);
    says("", "1 baked, and 2 up to date");
    says("--force", "3 baked");
    says("--linear", "3 baked");
    says("--tile 32", "3 baked");
    std::fs::write(folder.join("a.png"), "not a picture").unwrap();
    says("", "2 baked, and 0 up to date");
    says("", "1 of 3 inputs failed");
    assert_eq!(info(folder, "out/a.tx")["width"], 301);
    std::fs::write(folder.join("out/skin.1001.tx"), "an original").unwrap();
    says("absent.<UDIM>.png", "3 of 4 inputs failed");
    assert_eq!(std::fs::read(folder.join("out/skin.1001.tx")).unwrap(), b"an original");
    says("--force", "2 baked");

    succeed(folder, "bake skin.<UDIM>.png new_<UVTILE>.tif");
    succeed(folder, "extract new_u2_v2.tif -o out.png");
    assert_eq!(image::open(folder.join("out.png")).unwrap().get_pixel(0, 0)[2], 99);
    for (line, mention) in [
        ("bake skin.<UDIM>.png one.tif", "one.tif"),
        ("bake a.png out/a.tx --into other", "same name"),
        ("bake skin.1001.png a.tif --tile 100", "multiple of 16"),
        ("bake skin.1001.png a.tif --compression bc7", ".ktx2"),
        ("bake skin.1001.png a.dds", "bc7"),
    ] {
        fail(folder, line, mention);
    }
}

#[test]
fn another_input_of_the_same_name_size_and_time_is_not_taken_for_baked() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    for (material, shade) in [("wood", 1), ("stone", 2)] {
        let path = folder.join(material).join("albedo.tif");
        std::fs::create_dir(folder.join(material)).unwrap();
        paint(&path, shade);
        let file = std::fs::File::options().write(true).open(&path).unwrap();
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
        succeed(folder, &format!("bake {material}/albedo.tif out.tx"));
        succeed(folder, "extract out.tx -o out.png");
        assert_eq!(image::open(folder.join("out.png")).unwrap().get_pixel(0, 0)[2], shade);
    }
}

#[test]
fn every_kind_of_block_is_baked_with_levels_to_both_containers() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    paint(&folder.join("in.png"), 200);
    let original = image::open(folder.join("in.png")).unwrap().into_rgb8();
    let kinds =
        [("bc1", 3, 9), ("bc3", 3, 9), ("bc4", 1, 2), ("bc5", 2, 2), ("bc6h", 3, 6), ("bc7", 3, 3)];
    for (kind, channels, limit) in kinds {
        let pictures = ["out.dds", "out.ktx2"].map(|name| {
            succeed(folder, &format!("bake in.png {name} --compression {kind}"));
            let info = info(folder, name);
            assert!(
                info["levels"] == 9 && info["format"].as_str().unwrap().starts_with(kind),
                "{info}"
            );
            succeed(folder, &format!("extract {name} --range none -o out.png"));
            image::open(folder.join("out.png")).unwrap().into_rgb8()
        });
        assert!(pictures[0] == pictures[1] && pictures[0].dimensions() == original.dimensions());
        for (ours, expected) in pictures[0].pixels().zip(original.pixels()) {
            assert!(
                (0..channels).all(|c| ours[c].abs_diff(expected[c]) <= limit),
                "{kind}: {ours:?}, not {expected:?}"
            );
        }
    }
}
