//! The C ABI, from which `scripts/c-header` makes `include/miptail.h`.
//!
//! Every function is unsafe in the same way, which that header's first comment spells out: pointers
//! must be null or valid. Each checks for null and for wrong values, and lets no panic out.

#![allow(unsafe_code, non_camel_case_types, clippy::missing_safety_doc)]
#![allow(dead_code, reason = "constants and some fields are only for C")]

mod baking;
mod caches;
mod contents;
mod events;
mod frames;
mod lookups;
mod opening;
mod regions;
mod sources;
mod statistics;
mod streamers;
mod tickets;
mod types;

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{Error, Result};

/// What a call returns: MIPTAIL_OK, or the kind of its failure. Later versions may add kinds.
pub type miptail_status = i32;
pub const MIPTAIL_OK: miptail_status = 0;
/// An argument is null, out of range, or contradicts another.
pub const MIPTAIL_INVALID: miptail_status = 1;
/// This backend or device cannot do it.
pub const MIPTAIL_UNSUPPORTED: miptail_status = 2;
pub const MIPTAIL_NO_GPU: miptail_status = 3;
/// A file could not be read or written, or is damaged.
pub const MIPTAIL_FILE: miptail_status = 4;
pub const MIPTAIL_DRIVER: miptail_status = 5;
pub const MIPTAIL_BUDGET: miptail_status = 6;
pub const MIPTAIL_UNKNOWN_TEXTURE: miptail_status = 7;
/// A tile could not be loaded.
pub const MIPTAIL_LOAD: miptail_status = 8;
pub const MIPTAIL_TIMED_OUT: miptail_status = 9;
/// Anything else, such as a callback's failure.
pub const MIPTAIL_OTHER: miptail_status = 10;

/// The version of this header. miptail_version gives that of the library.
pub const MIPTAIL_VERSION_MAJOR: u32 = 0;
pub const MIPTAIL_VERSION_MINOR: u32 = 1;
pub const MIPTAIL_VERSION_PATCH: u32 = 0;

const _: () = {
    const fn is(number: u32, text: &str) -> bool {
        matches!(u32::from_str_radix(text, 10), Ok(own) if own == number)
    }
    assert!(is(MIPTAIL_VERSION_MAJOR, env!("CARGO_PKG_VERSION_MAJOR")));
    assert!(is(MIPTAIL_VERSION_MINOR, env!("CARGO_PKG_VERSION_MINOR")));
    assert!(is(MIPTAIL_VERSION_PATCH, env!("CARGO_PKG_VERSION_PATCH")));
};

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn miptail_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The text of miptail.cuh with all its parts, to put in front of a kernel's source for NVRTC.
#[unsafe(no_mangle)]
pub extern "C" fn miptail_device_header() -> *const c_char {
    static TEXT: std::sync::LazyLock<CString> = std::sync::LazyLock::new(|| c_text(crate::HEADER));
    TEXT.as_ptr()
}

/// The text of this thread's last failure, good until its next. Never null.
#[unsafe(no_mangle)]
pub extern "C" fn miptail_last_error() -> *const c_char {
    LAST_ERROR.try_with(|text| text.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// Copies as much of a text as fits with its nul. `out` is zeroed already.
fn copy_text(text: &str, out: &mut [u8]) {
    let len = text.floor_char_boundary(out.len().saturating_sub(1));
    out[..len].copy_from_slice(&text.as_bytes()[..len]);
}

fn guard(call: impl FnOnce() -> Result<()>) -> miptail_status {
    let error = match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(())) => return MIPTAIL_OK,
        Ok(Err(error)) => error,
        Err(_) => Error::other("miptail panicked, which is a bug in it"),
    };
    let text = c_text(&error.to_string());
    // A thread that is ending has nowhere to keep it.
    let _ = LAST_ERROR.try_with(|last| last.replace(text));
    match error {
        Error::Invalid(_) => MIPTAIL_INVALID,
        Error::Unsupported(_) => MIPTAIL_UNSUPPORTED,
        Error::NoGpu(_) => MIPTAIL_NO_GPU,
        Error::Io { .. } | Error::File { .. } => MIPTAIL_FILE,
        Error::Driver { .. } | Error::Graphics { .. } => MIPTAIL_DRIVER,
        Error::Budget { .. } => MIPTAIL_BUDGET,
        Error::UnknownTexture(_) => MIPTAIL_UNKNOWN_TEXTURE,
        Error::Load { .. } => MIPTAIL_LOAD,
        Error::TimedOut(_) => MIPTAIL_TIMED_OUT,
        Error::Other(_) => MIPTAIL_OTHER,
    }
}

/// Pointers to one value arrive as optional references, which have the same layout.
fn given<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| Error::Invalid(format!("`{name}` is null")))
}

/// Somewhere to write a result, which need not be initialised.
struct Out<T>(std::ptr::NonNull<T>);

impl<T> Out<T> {
    /// # Safety
    /// `pointer` is null, or can be written for as long as this lasts.
    unsafe fn new(pointer: *mut T, name: &str) -> Result<Self> {
        given(std::ptr::NonNull::new(pointer), name).map(Self)
    }

    fn set(self, value: T) {
        // SAFETY: as `new`'s caller promised.
        unsafe { self.0.write(value) }
    }
}

/// # Safety
/// `text` is null, or ends in a nul.
unsafe fn text<'a>(text: *const c_char) -> Result<Option<&'a str>> {
    // SAFETY: as the caller promises.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    text.map(CStr::to_str).transpose().map_err(|_| Error::Invalid("a text is not UTF-8".into()))
}

/// # Safety
/// `items` is null, or points to `count` of them.
unsafe fn slice<'a, T>(items: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    // SAFETY: as the caller promises.
    given((!items.is_null()).then(|| unsafe { std::slice::from_raw_parts(items, count) }), name)
}

/// # Safety
/// `items` is null, or has room for `count` of them. They are zeroed.
unsafe fn room<'a, T: bytemuck::Zeroable>(
    items: *mut T,
    count: usize,
    name: &str,
) -> Result<&'a mut [T]> {
    if count == 0 {
        return Ok(&mut []);
    }
    given(std::ptr::NonNull::new(items), name)?;
    // SAFETY: as the caller promises, and all zeroes is a `T`.
    unsafe {
        items.write_bytes(0, count);
        Ok(std::slice::from_raw_parts_mut(items, count))
    }
}

/// A caller's pointer, whose callbacks it has made safe to call from any thread.
#[derive(Clone, Copy)]
struct User(*mut std::ffi::c_void);

// SAFETY: the header requires it of the caller.
unsafe impl Send for User {}
// SAFETY: as above.
unsafe impl Sync for User {}

impl User {
    fn get(self) -> *mut std::ffi::c_void {
        self.0
    }
}

/// Gives the caller a value to own.
fn handle<T>(value: T) -> *mut T {
    Box::into_raw(Box::new(value))
}

fn free<T>(handle: Option<Box<T>>) {
    guard(|| {
        drop(handle);
        Ok(())
    });
}
