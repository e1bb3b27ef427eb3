//! Finding the files of a UDIM set.

#[test]
fn every_usual_spelling_finds_its_files_and_no_others() {
    let folder = tempfile::tempdir().unwrap();
    let names = [
        "a.1002.png",
        "a.1023.png",
        "a.1000.png",
        "a.10023.png",
        "a.1003.png.bak",
        "b_u2_v1.png",
        "b_u3_v3.png",
        "c_u1_v0.png",
        "c_u2_v2.png",
    ];
    for name in names {
        image::GrayImage::new(2, 2)
            .save_with_format(folder.path().join(name), image::ImageFormat::Png)
            .unwrap();
    }
    let numbered = ["<UDIM>", "<udim>", "%(UDIM)d", "_MAPID_", "$UDIM", "${UDIM}"]
        .map(|token| format!("a.{token}.png"));
    let others = [
        "b_<UVTILE>.png",
        "b_<U>_<V>.png",
        "b_u<U>_v<V>.png",
        "b<tile>.png",
        "c_<u>_<v>.png",
        "c_u<u>_v<v>.png",
    ];
    for pattern in numbered.iter().map(String::as_str).chain(others) {
        let set = miptail::open_udim(folder.path().join(pattern)).unwrap();
        assert_eq!(
            set.iter().map(|tile| tile.0).collect::<Vec<_>>(),
            [[1, 0], [2, 2]],
            "{pattern}"
        );
    }
    let error =
        |pattern| miptail::open_udim(folder.path().join(pattern)).err().unwrap().to_string();
    assert!(
        error("d.<UDIM>.png").contains("no file fits") && error("a.1002.png").contains("no <UDIM>")
    );
    assert!(
        miptail::open(folder.path().join("a.<UDIM>.png"))
            .err()
            .unwrap()
            .to_string()
            .contains("UDIM set")
    );
}
