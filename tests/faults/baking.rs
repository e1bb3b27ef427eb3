//! A full disk, a kill, and rivals, in processes of their own.

#![cfg(unix)]

use std::path::{Path, PathBuf};

use miptail::{BakeOptions, Compression, OpenOptions, Region, Sampler};

use crate::{child, is_marked, marked, streamer};

fn argument() -> Option<PathBuf> {
    std::env::var_os("MIPTAIL_CHILD").map(Into::into)
}

fn names(folder: &Path) -> Vec<String> {
    folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect()
}

#[test]
fn a_full_disk_is_an_error_that_leaves_the_old_output_and_nothing_else() {
    if let Some(path) = argument() {
        let error =
            miptail::bake(marked(1, 1024), path, BakeOptions::new().compression(Compression::None));
        return assert!(matches!(error, Err(miptail::Error::Io { .. })), "{error:?}");
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.tif");
    std::fs::write(&path, "old").unwrap();
    for blocks in [0, 1, 700, 4000] {
        let limits = format!("trap '' XFSZ; ulimit -f {blocks}");
        let mut child = child(
            "baking::a_full_disk_is_an_error_that_leaves_the_old_output_and_nothing_else",
            &limits,
            &path,
        );
        assert!(child.status().unwrap().success());
        assert!(std::fs::read(&path).unwrap() == b"old" && names(folder.path()) == ["a.tif"]);
    }
}

#[test]
fn a_kill_leaves_the_old_output() {
    if let Some(path) = argument() {
        let kill = |done, total| {
            if 2 * done > total {
                let _ = std::process::Command::new("sh")
                    .args(["-c", "kill -9 $PPID; sleep 1"])
                    .status();
            }
        };
        return miptail::bake(marked(1, 1024), path, BakeOptions::new().progress(kill)).unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.tif");
    std::fs::write(&path, "old").unwrap();
    assert_eq!(
        child("baking::a_kill_leaves_the_old_output", "", &path).status().unwrap().code(),
        None
    );
    assert!(std::fs::read(&path).unwrap() == b"old");
    assert!(
        names(folder.path()).iter().all(|name| name == "a.tif" || name.starts_with(".miptail-"))
    );
}

#[test]
fn rivals_that_bake_into_one_cache_all_get_the_picture() {
    if let Some(folder) = argument() {
        let options = OpenOptions::new().cache_folder(folder.join("cache"));
        let (mut streamer, source) = (streamer(), options.open(folder.join("a.png")).unwrap());
        let id = streamer.add(source.clone(), Sampler::point().raw()).unwrap();
        for turn in 0..50 {
            // As when there are more files than may be open.
            source.release();
            let at = [256 * (turn % 8), 256 * (turn / 8), 0];
            assert!(is_marked(
                5,
                at,
                streamer.read(id, 0, Region::new(at[0], at[1], 1, 1)).unwrap()[0]
            ));
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let picture = image::RgbImage::from_fn(2100, 2100, |x, y| [5, x as u8, y as u8].into());
    picture.save(folder.path().join("a.png")).unwrap();
    let start = |_| {
        child("baking::rivals_that_bake_into_one_cache_all_get_the_picture", "", folder.path())
            .spawn()
            .unwrap()
    };
    for mut rival in [0; 3].map(start) {
        assert!(rival.wait().unwrap().success());
    }
    assert_eq!(names(&folder.path().join("cache")).len(), 1);
}
