#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| miptail_fuzz::read_file(&[b"v/1\x01"], bytes));
