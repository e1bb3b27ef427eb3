//! What a file says about itself. Each text lasts as long as the source's handle.

use std::collections::HashSet;
use std::ffi::{CString, c_char, c_void};
use std::sync::OnceLock;

use parking_lot::Mutex;

use super::opening::AXES;
use super::sources::miptail_source;
use super::types::ADDRESSES;
use super::{Out, c_text, given, guard, miptail_status};
use crate::{Environment, Error, Metadata, PixelSize, Result};

pub const MIPTAIL_ENVIRONMENT_NONE: u32 = 0;
pub const MIPTAIL_ENVIRONMENT_LAT_LONG: u32 = 1;
pub const MIPTAIL_ENVIRONMENT_CUBE: u32 = 2;

/// What has been lent to the caller.
#[derive(Default)]
pub(super) struct Contents {
    metadata: OnceLock<Metadata>,
    texts: Mutex<HashSet<CString>>,
}

impl miptail_source {
    fn metadata(&self) -> &Metadata {
        self.1.metadata.get_or_init(|| self.0.metadata())
    }

    fn lend(&self, text: &str) -> *const c_char {
        let (mut texts, text) = (self.1.texts.lock(), c_text(text));
        texts.insert(text.clone());
        texts.get(&text).map_or(c"".as_ptr(), |kept| kept.as_ptr())
    }
}

/// What a file says about its picture. Its texts, like those of the next few structs, are never null, and last as
/// long as the source's handle.
#[repr(C)]
pub struct miptail_metadata {
    /// Such as "TIFF", "Aperio", "uint16" and "deflate".
    pub container: *const c_char,
    pub dialect: *const c_char,
    pub stored_type: *const c_char,
    pub compression: *const c_char,
    /// How many of each the functions below can give.
    pub level_count: u32,
    pub picture_count: u32,
    pub axis_count: u32,
    pub property_count: u32,
    /// The picture that is open.
    pub picture: u32,
    /// A MIPTAIL_ENVIRONMENT_.
    pub environment: u32,
    /// If `has_wrap` is not 0, the MIPTAIL_ADDRESS_ that the file asks for in u and in v.
    pub wrap: [u32; 2],
    pub has_wrap: u32,
    /// Whether the next two hold anything.
    pub has_nodata: u32,
    pub has_transform: u32,
    pub nodata: f64,
    /// From the corners of level 0's texels to the map, in GDAL's order, and the map's coordinate system.
    pub transform: [f64; 6],
    pub crs: *const c_char,
    /// The width and height of a texel in metres, or zeros.
    pub texel_metres: [f64; 2],
    pub icc_profile: *const c_void,
    pub icc_profile_size: usize,
    pub reserved: [u64; 8],
}

/// Writes what `describe` makes of a source.
///
/// # Safety
/// `out` is null, or can be written.
unsafe fn tell<T>(
    source: Option<&miptail_source>,
    out: *mut T,
    describe: impl FnOnce(&miptail_source, &Metadata) -> Result<T>,
) -> miptail_status {
    guard(|| {
        // SAFETY: as the caller promises.
        let (source, out) = (given(source, "source")?, unsafe { Out::new(out, "result") }?);
        describe(source, source.metadata()).map(|result| out.set(result))
    })
}

fn nth<'a, T>(items: &'a [T], index: u32, name: &str) -> Result<&'a T> {
    items
        .get(index as usize)
        .ok_or_else(|| Error::Invalid(format!("there is no {name} {index}, of {}", items.len())))
}

fn number_of<T: PartialEq>(all: &[T], own: T) -> u32 {
    all.iter().position(|other| *other == own).unwrap_or_default() as u32
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_source_metadata(
    source: Option<&miptail_source>,
    metadata: *mut miptail_metadata,
) -> miptail_status {
    let describe = |source: &miptail_source, own: &Metadata| {
        let (map, profile) = (own.georeference.as_ref(), own.icc_profile.as_deref());
        let transform = map.and_then(|map| map.transform);
        Ok(miptail_metadata {
            container: source.lend(&own.container),
            dialect: source.lend(&own.dialect),
            stored_type: source.lend(&own.stored_type),
            compression: source.lend(&own.compression),
            level_count: source.0.info().stored_levels().len() as u32,
            picture_count: own.pictures.len() as u32,
            axis_count: own.axes.len() as u32,
            property_count: own.properties.len() as u32,
            picture: own.picture as u32,
            environment: number_of(
                &[None, Some(Environment::LatLong), Some(Environment::Cube)],
                own.environment,
            ),
            wrap: own.wrap.map_or([0; 2], |modes| modes.map(|mode| number_of(&ADDRESSES, mode))),
            has_wrap: own.wrap.is_some().into(),
            has_nodata: own.nodata.is_some().into(),
            has_transform: transform.is_some().into(),
            nodata: own.nodata.unwrap_or_default(),
            transform: transform.unwrap_or_default(),
            crs: source.lend(map.and_then(|map| map.crs.as_deref()).unwrap_or_default()),
            texel_metres: if let Some(PixelSize::Metres(size)) = own.pixel_size {
                size
            } else {
                [0.0; 2]
            },
            icc_profile: profile.map_or(std::ptr::null(), |bytes| bytes.as_ptr().cast()),
            icc_profile_size: profile.map_or(0, <[u8]>::len),
            reserved: [0; 8],
        })
    };
    // SAFETY: the header's contract.
    unsafe { tell(source, metadata, describe) }
}

/// The size of a level as the file stores it, and of its tiles, which is zeros if it has none.
#[repr(C)]
pub struct miptail_level {
    pub extent: [u32; 3],
    pub tile: [u32; 3],
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_source_level(
    source: Option<&miptail_source>,
    index: u32,
    level: *mut miptail_level,
) -> miptail_status {
    let describe = |source: &miptail_source, _: &Metadata| {
        let own = *nth(source.0.info().stored_levels(), index, "stored level")?;
        Ok(miptail_level {
            extent: own.extent.axes(),
            tile: own.tile.map_or([0; 3], |tile| tile.axes()),
        })
    };
    // SAFETY: the header's contract.
    unsafe { tell(source, level, describe) }
}

/// One of the pictures in a file.
#[repr(C)]
pub struct miptail_picture {
    pub name: *const c_char,
    /// "scene", "part", "label", "macro" or "thumbnail".
    pub role: *const c_char,
    /// The last counts all its planes.
    pub extent: [u32; 3],
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_source_picture(
    source: Option<&miptail_source>,
    index: u32,
    picture: *mut miptail_picture,
) -> miptail_status {
    let describe = |source: &miptail_source, metadata: &Metadata| {
        let own = nth(&metadata.pictures, index, "picture")?;
        Ok(miptail_picture {
            name: source.lend(&own.name),
            role: source.lend(&own.role.to_string()),
            extent: own.extent.axes(),
        })
    };
    // SAFETY: the header's contract.
    unsafe { tell(source, picture, describe) }
}

/// An axis along which a picture has several planes. The slowest is the first.
#[repr(C)]
pub struct miptail_axis {
    /// A MIPTAIL_AXIS_.
    pub kind: u32,
    pub plane_count: u32,
    /// The plane to show first.
    pub usual: u32,
    /// The plane that was chosen, or -1 if the layers run along this axis.
    pub chosen: i64,
    /// The distance between two planes in metres or seconds, or 0.
    pub step: f64,
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_source_axis(
    source: Option<&miptail_source>,
    index: u32,
    axis: *mut miptail_axis,
) -> miptail_status {
    let describe = |_: &miptail_source, metadata: &Metadata| {
        let own = nth(&metadata.axes, index, "axis")?;
        let (chosen, step) = (own.chosen.map_or(-1, i64::from), own.step.unwrap_or_default());
        Ok(miptail_axis {
            kind: number_of(&AXES, own.kind),
            plane_count: own.len,
            usual: own.usual,
            chosen,
            step,
        })
    };
    // SAFETY: the header's contract.
    unsafe { tell(source, axis, describe) }
}

/// The name of a plane along the axis at `index`, which is empty if it has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_source_plane_name(
    source: Option<&miptail_source>,
    index: u32,
    plane: u32,
    name: *mut *const c_char,
) -> miptail_status {
    let describe = |source: &miptail_source, metadata: &Metadata| {
        Ok(source.lend(
            nth(&metadata.axes, index, "axis")?
                .names
                .get(plane as usize)
                .map_or("", String::as_str),
        ))
    };
    // SAFETY: the header's contract.
    unsafe { tell(source, name, describe) }
}

/// What a scanner or a writer recorded, such as "aperio.AppMag" and "20".
#[repr(C)]
pub struct miptail_property {
    pub name: *const c_char,
    pub value: *const c_char,
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_source_property(
    source: Option<&miptail_source>,
    index: u32,
    property: *mut miptail_property,
) -> miptail_status {
    let describe = |source: &miptail_source, metadata: &Metadata| {
        let (name, value) = nth(&metadata.properties, index, "property")?;
        Ok(miptail_property { name: source.lend(name), value: source.lend(value) })
    };
    // SAFETY: the header's contract.
    unsafe { tell(source, property, describe) }
}
