//! Files that change while they are in use.

use std::path::Path;

use miptail::{BakeOptions, Compression, Region, Sampler};

use crate::{is_marked, marked, streamer};

fn bake(mark: u8, path: &Path) {
    miptail::bake(marked(mark, 1024), path, BakeOptions::new().compression(Compression::None))
        .unwrap();
    // Times can be coarser than a bake is long.
    let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(mark.into());
    std::fs::File::options().write(true).open(path).unwrap().set_modified(time).unwrap();
}

#[test]
fn a_file_that_is_replaced_deleted_or_overwritten_gives_its_old_texels_or_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let [path, other] = ["a.tif", "b.tif"].map(|name| folder.path().join(name));
    bake(2, &other);
    let changes: [(&dyn Fn(), _, _); 4] = [
        (&|| bake(2, &path), true, "changed"),
        (&|| std::fs::remove_file(&path).unwrap(), true, "a.tif"),
        (&|| std::fs::write(&path, std::fs::read(&other).unwrap()).unwrap(), false, "changed"),
        (&|| std::fs::write(&path, "II*").unwrap(), false, "changed"),
    ];
    for (change, lasts_while_open, mention) in changes {
        bake(1, &path);
        let (mut streamer, source) = (streamer(), miptail::open(&path).unwrap());
        let id = streamer.add(source.clone(), Sampler::point()).unwrap();
        let mut read = |x| {
            streamer
                .read(id, 0, Region::new(x, 0, 1, 1))
                .map(|read| assert!(is_marked(1, [x, 0, 0], read[0])))
        };
        read(0).unwrap();
        change();
        assert_eq!(read(300).is_ok(), lasts_while_open);
        source.release();
        let error = read(600).unwrap_err().to_string();
        assert!(error.contains(mention), "{error}");
        read(0).unwrap();
    }
}
