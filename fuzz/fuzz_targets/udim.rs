#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;

const NAMES: [&str; 7] =
    ["a.1001.tx", "a.1012.tx", "a.0999.tx", "a_u1_v2.tx", "a_0_0.tx", "é99999_99999", "u0_v0"];

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = std::env::temp_dir().join("miptail-fuzz-udim");
    std::fs::create_dir_all(&folder).unwrap();
    NAMES.iter().for_each(|name| std::fs::write(folder.join(name), b"P5 1 1 255 x").unwrap());
    folder
});

libfuzzer_sys::fuzz_target!(|pattern: &str| {
    if !pattern.contains(['/', '\\']) {
        let members = miptail::open_udim(FOLDER.join(pattern));
        assert!(members.map_or(true, |members| (1..=NAMES.len()).contains(&members.len())));
    }
});
