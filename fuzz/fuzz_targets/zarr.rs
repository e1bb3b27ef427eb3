//! The input is a line of the group's JSON, a line of the array's, and then the first chunk or shard.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [group, array, chunk] = bytes.splitn(3, |&byte| byte == b'\n').collect::<Vec<_>>()[..]
    else {
        return;
    };
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("0")).unwrap();
    let is_version_3 = array.windows(9).any(|word| word == b"data_type");
    let names = if is_version_3 {
        ["zarr.json", "0/zarr.json", "0/c.0.0.0"]
    } else {
        [".zattrs", "0/.zarray", "0/0.0.0"]
    };
    for (name, bytes) in names.into_iter().zip([group, array, chunk]) {
        std::fs::write(folder.path().join(name), bytes).unwrap();
    }
    miptail_fuzz::read_opened(miptail_fuzz::options(bytes).open(folder.path()));
});
