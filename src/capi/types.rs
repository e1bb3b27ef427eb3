//! The ABI's plain structs, and their checked conversions.

use std::ffi::c_char;

use super::text;
use crate::error::require;
use crate::{
    Address, Alpha, ColorSpace, Config, Error, Extent, Filter, Hints, OpenOptions, Region, Result,
    Sampler, Shape, SourceInfo, TextureDesc,
};

/// A texture of one streamer. It is `miptail::TextureId` in kernels. 0 names none.
pub type miptail_texture = u32;

pub const MIPTAIL_SHAPE_FLAT: u32 = 0;
pub const MIPTAIL_SHAPE_LAYERED: u32 = 1;
pub const MIPTAIL_SHAPE_VOLUME: u32 = 2;
const SHAPES: [Shape; 3] = [Shape::Flat, Shape::Layered, Shape::Volume];

/// What a file says, or else straight.
pub const MIPTAIL_ALPHA_DEFAULT: u32 = 0;
pub const MIPTAIL_ALPHA_OPAQUE: u32 = 1;
pub const MIPTAIL_ALPHA_STRAIGHT: u32 = 2;
pub const MIPTAIL_ALPHA_PREMULTIPLIED: u32 = 3;
pub const MIPTAIL_ALPHA_DATA: u32 = 4;
pub(super) const ADDRESSES: [Address; 4] =
    [Address::Clamp, Address::Wrap, Address::Mirror, Address::Border];
const ALPHAS: [Option<Alpha>; 5] = [
    None,
    Some(Alpha::Opaque),
    Some(Alpha::Straight),
    Some(Alpha::Premultiplied),
    Some(Alpha::Data),
];

pub const MIPTAIL_COLOR_SPACE_DEFAULT: u32 = 0;
pub const MIPTAIL_COLOR_SPACE_SRGB: u32 = 1;
pub const MIPTAIL_COLOR_SPACE_LINEAR: u32 = 2;

pub const MIPTAIL_FILTER_TRILINEAR: u32 = 0;
pub const MIPTAIL_FILTER_BILINEAR: u32 = 1;
pub const MIPTAIL_FILTER_POINT: u32 = 2;
/// Either can be added to a filter, to say which way v runs: up from the bottom of each picture, or down from its
/// top. Otherwise it runs up in a UDIM set, and down in any other texture.
pub const MIPTAIL_FILTER_V_UP: u32 = 0x100;
pub const MIPTAIL_FILTER_V_DOWN: u32 = 0x200;

pub const MIPTAIL_ADDRESS_CLAMP: u32 = 0;
pub const MIPTAIL_ADDRESS_WRAP: u32 = 1;
pub const MIPTAIL_ADDRESS_MIRROR: u32 = 2;
pub const MIPTAIL_ADDRESS_BORDER: u32 = 3;

pub(super) fn choose<T: Copy>(choices: &[T], number: u32, name: &str) -> Result<T> {
    let choice = choices.get(number as usize).copied();
    choice.ok_or_else(|| Error::Invalid(format!("there is no {name} {number}")))
}

pub(super) fn check_reserved(reserved: [u64; 4]) -> Result<()> {
    require!(reserved == [0; 4], "a struct's `reserved` is not zero");
    Ok(())
}

/// # Safety
/// `names` is null, or ends in a nul.
pub(super) unsafe fn hints(names: *const c_char) -> Result<Hints> {
    // SAFETY: as the caller promises.
    let names = unsafe { text(names) }?.unwrap_or_default();
    bitflags::parser::from_str(names)
        .map_err(|_| Error::Invalid(format!("{names:?} are not hints")))
}

/// What a source holds.
#[repr(C)]
pub struct miptail_desc {
    pub width: u32,
    pub height: u32,
    /// Layers or slices. 0 means 1.
    pub depth: u32,
    /// A MIPTAIL_SHAPE_.
    pub shape: u32,
    /// A MIPTAIL_ALPHA_.
    pub alpha: u32,
    /// As `miptail info` names it: "grey", "grey-alpha", "rg" or "rgba", and then "8", "16", "16f" or
    /// "32f", or but for "rg", "8-srgb". Or "bc1" to "bc7-srgb".
    pub format: [c_char; 24],
    /// How many levels it stores, of max(1, size >> level). 0 means 1. The rest are made.
    pub levels: u32,
    /// If not 0, it is read only in tiles of this size.
    pub tile_width: u32,
    pub tile_height: u32,
    pub reserved: [u64; 4],
}

impl miptail_desc {
    pub(super) fn of(info: &SourceInfo) -> Self {
        let (desc, mut format) = (info.desc(), [0; 24]);
        format
            .iter_mut()
            .zip(desc.format.to_string().bytes())
            .for_each(|(c, byte)| *c = byte as c_char);
        let tile =
            info.stored_levels().first().and_then(|level| level.tile).unwrap_or(Extent::new(0, 0));
        Self {
            width: desc.extent.width,
            height: desc.extent.height,
            depth: desc.extent.depth,
            shape: desc.shape as u32,
            alpha: desc.alpha as u32 + 1,
            format,
            levels: info.stored_levels().len() as u32,
            tile_width: tile.width,
            tile_height: tile.height,
            reserved: [0; 4],
        }
    }

    pub(super) fn info(&self) -> Result<SourceInfo> {
        check_reserved(self.reserved)?;
        let name: String =
            self.format.iter().take_while(|&&c| c != 0).map(|&c| char::from(c as u8)).collect();
        let (flat, depth) =
            (TextureDesc::new(self.width, self.height, name.parse()?), self.depth.max(1));
        let desc = match choose(&SHAPES, self.shape, "shape")? {
            Shape::Flat => flat,
            Shape::Layered => flat.layered(depth),
            Shape::Volume => flat.volume(depth),
        };
        require!(depth == desc.extent.depth, "a flat texture cannot have a depth of {depth}");
        require!(
            self.levels <= desc.levels(),
            "a texture of {} has only {} levels",
            desc.extent,
            desc.levels()
        );
        let desc =
            choose(&ALPHAS, self.alpha, "alpha")?.map_or(desc, |alpha| desc.with_alpha(alpha));
        let all = SourceInfo::mipmapped(desc);
        let info = SourceInfo::with_levels(
            desc,
            all.stored_levels()[..self.levels.max(1) as usize].iter().copied(),
        );
        let info = match (self.tile_width, self.tile_height) {
            (0, 0) => info,
            (width, height) => info.tiled(Extent::new(width, height)),
        };
        info.validate().map(|()| info)
    }
}

/// What overrides a file's own word.
#[repr(C)]
pub struct miptail_open_options {
    /// A MIPTAIL_COLOR_SPACE_.
    pub color_space: u32,
    /// A MIPTAIL_ALPHA_.
    pub alpha: u32,
    /// One to four, with commas between: of an EXR by name, or of a TIFF by number.
    pub channels: *const c_char,
    /// Where a large picture without tiles or levels may be baked.
    pub cache_folder: *const c_char,
    pub reserved: [u64; 4],
}

/// # Safety
/// Its texts are null, or end in a nul.
pub(super) unsafe fn open_options(given: Option<&miptail_open_options>) -> Result<OpenOptions> {
    let Some(given) = given else { return Ok(OpenOptions::new()) };
    check_reserved(given.reserved)?;
    // SAFETY: as the caller promises.
    let (channels, folder) = unsafe { (text(given.channels)?, text(given.cache_folder)?) };
    let mut options =
        OpenOptions::new().channels(channels.iter().flat_map(|names| names.split(',')));
    options.color_space = choose(
        &[None, Some(ColorSpace::Srgb), Some(ColorSpace::Linear)],
        given.color_space,
        "colour space",
    )?;
    options.alpha = choose(&ALPHAS, given.alpha, "alpha")?;
    options.cache_folder = folder.map(Into::into);
    Ok(options)
}

/// A streamer's limits. Sizes are in bytes.
#[repr(C)]
pub struct miptail_config {
    pub device_budget: u64,
    pub staging_budget: u64,
    pub host_cache: u64,
    pub workers: u32,
    pub open_files: u32,
    /// Such as "SEQUENTIAL | LOW_MEMORY".
    pub hints: *const c_char,
    pub reserved: [u64; 4],
}

/// # Safety
/// Its hints are null, or end in a nul.
pub(super) unsafe fn config(given: Option<&miptail_config>) -> Result<Config> {
    let Some(given) = given else { return Ok(Config::default()) };
    check_reserved(given.reserved)?;
    type Setter = fn(Config, u64) -> Config;
    let settings: [(u64, Setter); 5] = [
        (given.device_budget, Config::device_budget),
        (given.staging_budget, Config::staging_budget),
        (given.host_cache, Config::host_cache),
        (given.workers.into(), |config, count| config.workers(count as usize)),
        (given.open_files.into(), |config, count| config.open_files(count as usize)),
    ];
    // SAFETY: as the caller promises.
    let config = Config::default().hints(unsafe { hints(given.hints) }?);
    Ok(settings
        .into_iter()
        .filter(|setting| setting.0 != 0)
        .fold(config, |config, (value, set)| set(config, value)))
}

/// How a texture is sampled.
#[repr(C)]
pub struct miptail_sampler {
    /// A MIPTAIL_FILTER_.
    pub filter: u32,
    /// 2, 4, 8 or 16 makes a trilinear sampler anisotropic.
    pub anisotropy: u32,
    /// A MIPTAIL_ADDRESS_ for each axis.
    pub address: [u32; 3],
    pub border: [f32; 4],
    /// The colour until the texture has loaded, if `has_fallback` is not 0. Otherwise that is mid-grey.
    pub fallback: [f32; 4],
    pub has_fallback: u32,
    /// If not 0, sRGB values are not decoded.
    pub raw: u32,
    pub reserved: [u64; 4],
}

pub(super) fn sampler(given: Option<&miptail_sampler>) -> Result<Sampler> {
    let Some(given) = given else { return Ok(Sampler::trilinear()) };
    check_reserved(given.reserved)?;
    let filter = choose(
        &[Filter::Trilinear, Filter::Bilinear, Filter::Point],
        given.filter & 0xff,
        "filter",
    )?;
    let is_v_up = choose(&[None, Some(true), Some(false)], given.filter >> 8, "direction of v")?;
    require!(
        given.anisotropy <= 1 || filter == Filter::Trilinear,
        "only a trilinear sampler can be anisotropic"
    );
    let [u, v, w] = given.address.map(|mode| choose(&ADDRESSES, mode, "address mode"));
    let plain = Sampler::new(filter).address_axes([u?, v?, w?]).border(given.border);
    let fallback = if given.has_fallback != 0 { given.fallback } else { plain.fallback };
    Ok(Sampler {
        anisotropy: given.anisotropy.max(1),
        raw: given.raw != 0,
        fallback,
        is_v_up,
        ..plain
    })
}

/// A box of texels within one level. A depth of 0 means 1.
#[derive(Clone, Copy, Debug, bytemuck::Zeroable)]
#[repr(C)]
pub struct miptail_region {
    pub x: u32,
    pub y: u32,
    pub width: u32,
    pub height: u32,
    pub z: u32,
    pub depth: u32,
}

impl From<miptail_region> for Region {
    fn from(miptail_region { x, y, width, height, z, depth }: miptail_region) -> Self {
        Self { x, y, z, width, height, depth: depth.max(1) }
    }
}

impl From<Region> for miptail_region {
    fn from(Region { x, y, z, width, height, depth }: Region) -> Self {
        Self { x, y, width, height, z, depth }
    }
}
