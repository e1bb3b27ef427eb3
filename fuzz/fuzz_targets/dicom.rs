#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if bytes.get(128..132) == Some(b"DICM") {
        miptail_fuzz::read_file(&[b""], bytes);
    }
});
