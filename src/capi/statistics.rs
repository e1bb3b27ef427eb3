//! What a streamer tells of itself and of its textures.

use std::ffi::c_char;

use super::streamers::{any_time, miptail_streamer};
use super::types::{miptail_desc, miptail_region, miptail_texture};
use super::{Out, copy_text, guard, miptail_status, room};
use crate::{Region, Result, SourceInfo, TextureId};

/// The tallies of a streamer.
#[repr(C)]
pub struct miptail_stats {
    pub misses: u64,
    pub loads: u64,
    pub reloads: u64,
    pub evictions: u64,
    pub failures: u64,
    pub bytes_loaded: u64,
    pub device_bytes: u64,
    pub peak_device_bytes: u64,
    pub host_cache_bytes: u64,
    /// 1 if recent frames have wanted more than fits.
    pub over_budget: u64,
    pub reserved: [u64; 8],
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_get_stats(
    streamer: Option<&mut miptail_streamer>,
    stats: *mut miptail_stats,
) -> miptail_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (all, out) = (any_time(streamer)?.stats(), unsafe { Out::new(stats, "stats") }?);
        out.set(miptail_stats {
            misses: all.tiles.misses,
            loads: all.tiles.loads,
            reloads: all.tiles.reloads,
            evictions: all.tiles.evictions,
            failures: all.tiles.failures,
            bytes_loaded: all.tiles.bytes_loaded,
            device_bytes: all.device_bytes,
            peak_device_bytes: all.peak_device_bytes,
            host_cache_bytes: all.host_cache_bytes,
            over_budget: all.over_budget.into(),
            reserved: [0; 8],
        });
        Ok(())
    })
}

/// Writes the statistics as a table that names the textures which fail or thrash. It is cut to fit
/// `size` bytes with its nul.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_get_summary(
    streamer: Option<&mut miptail_streamer>,
    table: *mut c_char,
    size: usize,
) -> miptail_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (text, out) = (any_time(streamer)?.summary().to_string(), unsafe {
            room(table.cast::<u8>(), size, "table")
        }?);
        copy_text(&text, out);
        Ok(())
    })
}

/// What has happened to the tiles of one texture.
#[repr(C)]
pub struct miptail_texture_stats {
    pub hits: u64,
    pub misses: u64,
    pub loads: u64,
    /// Of the loads: those that the GPU decoded, those that needed no page of their own, and those of tiles that
    /// had just been evicted.
    pub decoded_on_gpu: u64,
    pub shared: u64,
    pub reloads: u64,
    pub evictions: u64,
    pub failures: u64,
    pub bytes_loaded: u64,
    pub resident_bytes: u64,
    /// In seconds, from a tile's first request to its becoming resident.
    pub mean_latency: f64,
    pub max_latency: f64,
    /// 1 if a quarter or more of its loads were reloads.
    pub is_thrashing: u32,
    /// Its name, and the first of its loads that was given up, if any. Each is cut to fit.
    pub name: [c_char; 256],
    pub error: [c_char; 512],
    pub reserved: [u64; 8],
}

fn fixed_text<const N: usize>(text: &str) -> [c_char; N] {
    let mut bytes = [0; N];
    copy_text(text, &mut bytes);
    bytes.map(|byte| byte as c_char)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_get_texture_stats(
    streamer: Option<&mut miptail_streamer>,
    texture: miptail_texture,
    stats: *mut miptail_texture_stats,
) -> miptail_status {
    guard(|| {
        // SAFETY: the header's contract.
        let out = unsafe { Out::new(stats, "stats") }?;
        let own = any_time(streamer)?.texture_stats(TextureId::from_bits(texture))?;
        let tiles = own.tiles;
        out.set(miptail_texture_stats {
            hits: tiles.hits,
            misses: tiles.misses,
            loads: tiles.loads,
            decoded_on_gpu: tiles.decoded_on_gpu,
            shared: tiles.shared,
            reloads: tiles.reloads,
            evictions: tiles.evictions,
            failures: tiles.failures,
            bytes_loaded: tiles.bytes_loaded,
            resident_bytes: tiles.resident_bytes(),
            mean_latency: tiles.mean_latency().as_secs_f64(),
            max_latency: tiles.max_latency.as_secs_f64(),
            is_thrashing: own.is_thrashing().into(),
            name: fixed_text(&own.name),
            error: fixed_text(&own.error.map(|error| error.to_string()).unwrap_or_default()),
            reserved: [0; 8],
        });
        Ok(())
    })
}

/// A texture's shape, size, format and levels. A UDIM set is described as the mosaic that miptail_draw shows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_get_desc(
    streamer: Option<&mut miptail_streamer>,
    texture: miptail_texture,
    desc: *mut miptail_desc,
) -> miptail_status {
    guard(|| {
        let own = any_time(streamer)?.desc(TextureId::from_bits(texture))?;
        // SAFETY: the header's contract.
        unsafe { Out::new(desc, "desc") }
            .map(|out| out.set(miptail_desc::of(&SourceInfo::mipmapped(own))))
    })
}

/// Writes as many of `all` as fit, and how many there are.
///
/// # Safety
/// `items` is null or has room for `capacity`, and `count` is null or can be written.
unsafe fn list<T: bytemuck::Zeroable>(
    all: impl ExactSizeIterator<Item = T>,
    items: *mut T,
    capacity: usize,
    count: *mut usize,
) -> Result<()> {
    // SAFETY: as the caller promises.
    let (items, count) = unsafe { (room(items, capacity, "items")?, Out::new(count, "count")?) };
    count.set(all.len());
    items.iter_mut().zip(all).for_each(|(out, item)| *out = item);
    Ok(())
}

/// Lists up to `capacity` textures, those that fail or thrash first. `count` gets the number of all of them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_get_textures(
    streamer: Option<&mut miptail_streamer>,
    textures: *mut miptail_texture,
    capacity: usize,
    count: *mut usize,
) -> miptail_status {
    guard(|| {
        let all = any_time(streamer)?.summary().textures;
        // SAFETY: the header's contract.
        unsafe { list(all.iter().map(|texture| texture.id.to_bits()), textures, capacity, count) }
    })
}

/// A resident tile, or one level of a resident tail.
#[derive(bytemuck::Zeroable)]
#[repr(C)]
pub struct miptail_resident {
    pub level: u32,
    pub region: miptail_region,
}

/// Likewise lists what is resident of a texture.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_get_resident(
    streamer: Option<&mut miptail_streamer>,
    texture: miptail_texture,
    tiles: *mut miptail_resident,
    capacity: usize,
    count: *mut usize,
) -> miptail_status {
    guard(|| {
        let all = any_time(streamer)?.resident(TextureId::from_bits(texture))?.into_iter();
        let tile =
            |(level, region): (u32, Region)| miptail_resident { level, region: region.into() };
        // SAFETY: the header's contract.
        unsafe { list(all.map(tile), tiles, capacity, count) }
    })
}
