//! Reading rectangles into host or device memory, with no streamer.

use std::ffi::c_void;

use super::sources::miptail_source;
use super::types::{check_reserved, choose};
use super::{Out, given, guard, handle, miptail_status, room, slice};
use crate::cuda::HostStream;
use crate::{Crop, DeviceReader, PixelType, ReaderOptions, Region, RegionReader, Result};

/// A pixel is all the file's bands as they are stored, three bytes, four bytes with straight alpha, or four linear
/// floats.
pub const MIPTAIL_PIXELS_NATIVE: u32 = 0;
pub const MIPTAIL_PIXELS_RGB8: u32 = 1;
pub const MIPTAIL_PIXELS_RGBA8: u32 = 2;
pub const MIPTAIL_PIXELS_FLOAT: u32 = 3;

/// The kinds of number that a sample can be.
pub const MIPTAIL_NUMBER_UNSIGNED: u32 = 0;
pub const MIPTAIL_NUMBER_SIGNED: u32 = 1;
pub const MIPTAIL_NUMBER_FLOAT: u32 = 2;

fn pixel_type(number: u32) -> Result<PixelType> {
    choose(
        &[PixelType::Native, PixelType::Rgb8, PixelType::Rgba8, PixelType::Float],
        number,
        "pixel type",
    )
}

/// Reads rectangles of a source. Any number of threads can use it at once.
pub struct miptail_reader(RegionReader);

/// Reads them into a GPU's memory, through its decoders. It serves any readers, from one thread at a time.
pub struct miptail_device_reader(DeviceReader);

#[repr(C)]
pub struct miptail_reader_options {
    /// The most bytes that decoded tiles are kept in. 64 MiB by default, and at least 16.
    pub cache_budget: u64,
    /// If not 0, no stored tile is kept.
    pub is_uncached: u32,
    /// How many threads work on one call. One a core by default.
    pub threads: u32,
    /// If not 0, one crop will be read once, in windows from top to bottom.
    pub is_top_down: u32,
    pub reserved: [u64; 4],
}

/// A rectangle of one level, in that level's texels. It can reach past the picture's edges.
#[repr(C)]
pub struct miptail_crop {
    pub x: i64,
    pub y: i64,
    pub width: u32,
    pub height: u32,
    /// As a streamer counts levels or, if `is_stored_level` is not 0, as miptail_source_level does.
    pub level: u32,
    pub is_stored_level: u32,
    pub layer: u32,
    /// If not zeros, it is resampled to this width and height.
    pub resized: [u32; 2],
    /// If not zeros, only this part of the result is kept: x, y, width and height.
    pub window: [u32; 4],
    /// If `has_fill` is not 0, the pixel that stands where the picture has none. White is 255 in bytes.
    pub has_fill: u32,
    pub fill: [f64; 4],
    pub reserved: [u64; 4],
}

impl miptail_crop {
    fn checked(&self) -> Result<Crop> {
        check_reserved(self.reserved)?;
        let crop = Crop::new(self.x, self.y, self.width, self.height).layer(self.layer);
        let crop = if self.is_stored_level == 0 {
            crop.level(self.level)
        } else {
            crop.stored_level(self.level)
        };
        let ([width, height], [x, y, across, down]) = (self.resized, self.window);
        let crop = if self.resized == [0; 2] { crop } else { crop.resized(width, height) };
        let crop =
            if self.window == [0; 4] { crop } else { crop.window(Region::new(x, y, across, down)) };
        Ok(if self.has_fill == 0 { crop } else { crop.fill(self.fill) })
    }
}

/// # Safety
/// `crops` is null, or points to `count` of them.
unsafe fn checked(crops: *const miptail_crop, count: usize) -> Result<Vec<Crop>> {
    // SAFETY: as the caller promises.
    unsafe { slice(crops, count, "crops") }?.iter().map(miptail_crop::checked).collect()
}

/// `options` can be null. The reader keeps its source for as long as it needs it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_reader_new(
    source: Option<&miptail_source>,
    options: Option<&miptail_reader_options>,
    reader: *mut *mut miptail_reader,
) -> miptail_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (out, mut settings) = (unsafe { Out::new(reader, "reader") }?, ReaderOptions::new());
        if let Some(own) = options {
            check_reserved(own.reserved)?;
            if own.cache_budget > 0 || own.is_uncached != 0 {
                settings =
                    settings.cache_budget(if own.is_uncached == 0 { own.cache_budget } else { 0 });
            }
            settings =
                if own.threads > 0 { settings.threads(own.threads as usize) } else { settings };
            settings = if own.is_top_down != 0 { settings.top_down() } else { settings };
        }
        RegionReader::with_options(given(source, "source")?.0.clone(), settings)
            .map(|made| out.set(handle(miptail_reader(made))))
    })
}

/// It can be null.
#[unsafe(no_mangle)]
pub extern "C" fn miptail_reader_free(reader: Option<Box<miptail_reader>>) {
    super::free(reader);
}

/// The samples of one pixel.
#[repr(C)]
pub struct miptail_bands {
    pub count: u32,
    /// A MIPTAIL_NUMBER_, and its size.
    pub number: u32,
    pub sample_bytes: u32,
}

/// Describes a pixel of a MIPTAIL_PIXELS_ type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_reader_bands(
    reader: Option<&miptail_reader>,
    pixels: u32,
    bands: *mut miptail_bands,
) -> miptail_status {
    guard(|| {
        let own = given(reader, "reader")?.0.bands(pixel_type(pixels)?);
        let (kind, count) = (own.sample_type, own.count);
        let number = if kind.is_float() { MIPTAIL_NUMBER_FLOAT } else { kind.is_signed().into() };
        // SAFETY: the header's contract.
        unsafe { Out::new(bands, "bands") }
            .map(|out| out.set(miptail_bands { count, number, sample_bytes: kind.bytes() as u32 }))
    })
}

/// Fills all `size` bytes of `out` with some crops, one after another and tightly packed. They are read in parallel,
/// and a stored tile that several of them overlap is decoded once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_reader_read(
    reader: Option<&miptail_reader>,
    crops: *const miptail_crop,
    count: usize,
    pixels: u32,
    out: *mut c_void,
    size: usize,
) -> miptail_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (crops, out) = unsafe { (checked(crops, count)?, room(out.cast(), size, "out")?) };
        given(reader, "reader")?.0.read_batch(&crops, pixel_type(pixels)?, out)
    })
}

/// It works in the context of `stream`, which must outlive it, and holds 192 MiB of device memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_device_reader_new(
    stream: *mut c_void,
    device: *mut *mut miptail_device_reader,
) -> miptail_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (stream, out) = unsafe { (HostStream::from_raw(stream), Out::new(device, "device")?) };
        DeviceReader::new(stream).map(|made| out.set(handle(miptail_device_reader(made))))
    })
}

/// It can be null.
#[unsafe(no_mangle)]
pub extern "C" fn miptail_device_reader_free(device: Option<Box<miptail_device_reader>>) {
    super::free(device);
}

/// Like miptail_reader_read, into device memory. It follows what is on `stream`, and is done when this returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_device_reader_read(
    device: Option<&mut miptail_device_reader>,
    reader: Option<&miptail_reader>,
    crops: *const miptail_crop,
    count: usize,
    pixels: u32,
    stream: *mut c_void,
    out: *mut c_void,
    size: usize,
) -> miptail_status {
    guard(|| {
        let (device, reader, start) =
            (given(device, "device")?, given(reader, "reader")?, out as u64);
        let memory = start..start.saturating_add(size as u64);
        // SAFETY: the header's contract.
        unsafe {
            device.0.read_batch_to(
                &reader.0,
                &checked(crops, count)?,
                pixel_type(pixels)?,
                HostStream::from_raw(stream),
                memory,
            )
        }
    })
}
