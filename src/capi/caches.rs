//! Blocking lookups on the CPU.

use super::lookups::{miptail_derivatives, miptail_lookup, miptail_random};
use super::sources::miptail_source;
use super::streamers::{miptail_member, sources_of};
use super::types::{self, miptail_sampler};
use super::{Out, given, guard, handle, miptail_status};
use crate::{CacheOptions, CachedTexture, Result, TextureCache};

/// Exact lookups on the CPU, in a fixed amount of memory, with no frames. Any number of threads can use it and its
/// textures at once.
pub struct miptail_cache(TextureCache);

/// A texture or a UDIM set of a cache. It can outlive the cache's handle.
pub struct miptail_cached_texture(CachedTexture);

/// `budget` is in bytes. If it or `open_files` is 0, they are 1 GiB and 128.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_cache_new(
    budget: u64,
    open_files: u32,
    cache: *mut *mut miptail_cache,
) -> miptail_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (out, options) = (unsafe { Out::new(cache, "cache") }?, CacheOptions::new());
        let options = if budget > 0 { options.budget(budget) } else { options };
        let options =
            if open_files > 0 { options.open_files(open_files as usize) } else { options };
        TextureCache::new(options).map(|made| out.set(handle(miptail_cache(made))))
    })
}

/// It can be null.
#[unsafe(no_mangle)]
pub extern "C" fn miptail_cache_free(cache: Option<Box<miptail_cache>>) {
    super::free(cache);
}

/// # Safety
/// `texture` is null, or can be written.
unsafe fn give(
    texture: *mut *mut miptail_cached_texture,
    make: impl FnOnce() -> Result<CachedTexture>,
) -> miptail_status {
    guard(|| {
        // SAFETY: as the caller promises.
        let out = unsafe { Out::new(texture, "texture") }?;
        make().map(|made| out.set(handle(miptail_cached_texture(made))))
    })
}

/// Adds a texture. `sampler` can be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_cache_add(
    cache: Option<&miptail_cache>,
    source: Option<&miptail_source>,
    sampler: Option<&miptail_sampler>,
    texture: *mut *mut miptail_cached_texture,
) -> miptail_status {
    let add = || {
        given(cache, "cache")?.0.add(given(source, "source")?.0.clone(), types::sampler(sampler)?)
    };
    // SAFETY: the header's contract.
    unsafe { give(texture, add) }
}

/// Adds the files that a pattern such as "skin.<UDIM>.tx" names, as one texture.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_cache_add_udim(
    cache: Option<&miptail_cache>,
    pattern: *const std::ffi::c_char,
    options: Option<&types::miptail_open_options>,
    sampler: Option<&miptail_sampler>,
    texture: *mut *mut miptail_cached_texture,
) -> miptail_status {
    // SAFETY: the header's contract.
    unsafe {
        give(texture, || {
            let members = types::open_options(options)?
                .open_udim(given(super::text(pattern)?, "pattern")?)?;
            given(cache, "cache")?.0.add_udim(members, types::sampler(sampler)?)
        })
    }
}

/// Adds any flat sources as a UDIM set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_cache_add_members(
    cache: Option<&miptail_cache>,
    members: *const miptail_member,
    count: usize,
    sampler: Option<&miptail_sampler>,
    texture: *mut *mut miptail_cached_texture,
) -> miptail_status {
    // SAFETY: the header's contract.
    unsafe {
        give(texture, || {
            given(cache, "cache")?.0.add_udim(sources_of(members, count)?, types::sampler(sampler)?)
        })
    }
}

/// Makes a texture that reads the same tiles as another, through another sampler.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_cached_with_sampler(
    original: Option<&miptail_cached_texture>,
    sampler: Option<&miptail_sampler>,
    texture: *mut *mut miptail_cached_texture,
) -> miptail_status {
    // SAFETY: the header's contract.
    unsafe {
        give(texture, || given(original, "original")?.0.with_sampler(types::sampler(sampler)?))
    }
}

/// It can be null.
#[unsafe(no_mangle)]
pub extern "C" fn miptail_cached_free(texture: Option<Box<miptail_cached_texture>>) {
    super::free(texture);
}

/// Writes the four floats of a filtered linear colour. It waits for any tile that must be read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_cached_sample(
    texture: Option<&miptail_cached_texture>,
    lookup: Option<&miptail_lookup>,
    color: *mut f32,
) -> miptail_status {
    guard(|| {
        // SAFETY: the header's contract.
        let out = unsafe { Out::new(color.cast(), "color") }?;
        given(texture, "texture")?
            .0
            .sample(given(lookup, "lookup")?.checked()?)
            .map(|color| out.set(color))
    })
}

/// The same, with derivatives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_cached_derivatives(
    texture: Option<&miptail_cached_texture>,
    lookup: Option<&miptail_lookup>,
    result: *mut miptail_derivatives,
) -> miptail_status {
    guard(|| {
        // SAFETY: the header's contract.
        let out = unsafe { Out::new(result, "result") }?;
        given(texture, "texture")?
            .0
            .derivatives(given(lookup, "lookup")?.checked()?)
            .map(|own| out.set(own.into()))
    })
}

/// The same, with the one texel that `random` chooses.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_cached_stochastic(
    texture: Option<&miptail_cached_texture>,
    lookup: Option<&miptail_lookup>,
    random: miptail_random,
    color: *mut f32,
) -> miptail_status {
    guard(|| {
        // SAFETY: the header's contract.
        let out = unsafe { Out::new(color.cast(), "color") }?;
        let lookup = random.choosing(given(lookup, "lookup")?.checked()?);
        given(texture, "texture")?.0.sample(lookup).map(|color| out.set(color))
    })
}

/// Has later lookups read its tiles again, those that have failed included.
#[unsafe(no_mangle)]
pub extern "C" fn miptail_cached_invalidate(
    texture: Option<&miptail_cached_texture>,
) -> miptail_status {
    guard(|| given(texture, "texture").map(|texture| texture.0.invalidate()))
}

/// The tiles that a cache has read, dropped and failed to read, and the bytes that it takes.
#[repr(C)]
pub struct miptail_cache_stats {
    pub loads: u64,
    pub evictions: u64,
    pub failures: u64,
    pub bytes: u64,
    pub peak_bytes: u64,
    pub reserved: [u64; 8],
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_cache_get_stats(
    cache: Option<&miptail_cache>,
    stats: *mut miptail_cache_stats,
) -> miptail_status {
    guard(|| {
        let crate::CacheStats { loads, evictions, failures, bytes, peak_bytes } =
            given(cache, "cache")?.0.stats();
        let own =
            miptail_cache_stats { loads, evictions, failures, bytes, peak_bytes, reserved: [0; 8] };
        // SAFETY: the header's contract.
        unsafe { Out::new(stats, "stats") }.map(|out| out.set(own))
    })
}
