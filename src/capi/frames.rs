//! Frames, sampling, and the offline loop.

use std::ffi::c_void;
use std::mem::{ManuallyDrop, forget};

use super::lookups::{
    answer_all, answer_each, miptail_derivatives, miptail_lookup, miptail_random, miptail_sample,
};
use super::streamers::{any_time, between_frames, miptail_streamer};
use super::types::{check_reserved, miptail_region, miptail_texture};
use super::{Out, given, guard, miptail_status, room, slice};
use crate::cuda::{HostStream, Textures};
use crate::error::require;
use crate::streamer::Passes;
use crate::{AnyFrame, Error, Region, TextureId, Viewport};

/// The size of a `miptail::Textures`, for a host that is compiled without CUDA and only passes it on.
pub const MIPTAIL_TEXTURES_BYTES: usize = 72;
const _: () = assert!(MIPTAIL_TEXTURES_BYTES == size_of::<Textures>());

/// Begins a frame. On a GPU it runs on `stream`, and `textures` points to a `miptail::Textures` of
/// `size` bytes, which is the kernels' argument until the frame is finished. The CPU ignores those three.
/// Until then, calls that change the streamer or wait for it fail.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_begin_frame(
    streamer: Option<&mut miptail_streamer>,
    stream: *mut c_void,
    textures: *mut c_void,
    size: usize,
) -> miptail_status {
    guard(|| {
        let streamer = between_frames(streamer)?;
        if !streamer.has_streams() {
            return streamer.begin_frame().map(forget);
        }
        require!(
            size == size_of::<Textures>(),
            "`textures` has {size} bytes: compile against this library's miptail.cuh"
        );
        // SAFETY: the header's contract.
        let (stream, out) =
            unsafe { (HostStream::from_raw(stream), Out::new(textures.cast(), "textures")?) };
        let frame = ManuallyDrop::new(streamer.begin_frame_on(stream)?);
        out.set(frame.textures());
        Ok(())
    })
}

/// Lets another stream take part in the frame.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_join_frame(
    streamer: Option<&mut miptail_streamer>,
    stream: *mut c_void,
) -> miptail_status {
    guard(|| {
        let streamer = any_time(streamer)?;
        if streamer.has_streams()
            && let AnyFrame::Cuda(frame) = &mut *streamer.open_frame()?
        {
            // SAFETY: the header's contract.
            return frame.join(unsafe { HostStream::from_raw(stream) });
        }
        Err(Error::Unsupported("the cpu backend has no streams".into()))
    })
}

/// Samples within a frame on the CPU. Any number of threads can call this at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_sample_in_frame(
    streamer: Option<&miptail_streamer>,
    texture: miptail_texture,
    lookups: *const miptail_lookup,
    count: usize,
    samples: *mut miptail_sample,
) -> miptail_status {
    guard(|| {
        let (view, id) =
            (given(streamer, "streamer")?.inner.open_frame_view()?, TextureId::from_bits(texture));
        // SAFETY: the header's contract.
        unsafe { answer_each((lookups, count, samples), |_, lookup| view.sample(id, lookup)) }
    })
}

/// The same, with derivatives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_derivatives_in_frame(
    streamer: Option<&miptail_streamer>,
    texture: miptail_texture,
    lookups: *const miptail_lookup,
    count: usize,
    samples: *mut miptail_derivatives,
) -> miptail_status {
    guard(|| {
        let (view, id) =
            (given(streamer, "streamer")?.inner.open_frame_view()?, TextureId::from_bits(texture));
        // SAFETY: the header's contract.
        unsafe { answer_each((lookups, count, samples), |_, lookup| view.derivatives(id, lookup)) }
    })
}

/// The same, with the one texel that each of `count` randoms chooses for its lookup.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_stochastic_in_frame(
    streamer: Option<&miptail_streamer>,
    texture: miptail_texture,
    lookups: *const miptail_lookup,
    randoms: *const miptail_random,
    count: usize,
    samples: *mut miptail_sample,
) -> miptail_status {
    guard(|| {
        let (view, id) =
            (given(streamer, "streamer")?.inner.open_frame_view()?, TextureId::from_bits(texture));
        // SAFETY: the header's contract.
        unsafe {
            let randoms = slice(randoms, count, "randoms")?;
            answer_each((lookups, count, samples), |index, &lookup| {
                view.sample(id, &randoms[index].choosing(lookup))
            })
        }
    })
}

/// Says that every launch of the frame has been queued. It does not wait for them.
#[unsafe(no_mangle)]
pub extern "C" fn miptail_finish_frame(streamer: Option<&mut miptail_streamer>) -> miptail_status {
    guard(|| ManuallyDrop::into_inner(any_time(streamer)?.open_frame()?).finish().map(drop))
}

/// On any backend, runs a frame of its own that makes these lookups, and waits for its results.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_sample_all(
    streamer: Option<&mut miptail_streamer>,
    texture: miptail_texture,
    lookups: *const miptail_lookup,
    count: usize,
    samples: *mut miptail_sample,
) -> miptail_status {
    let sample =
        |lookups: &[_]| between_frames(streamer)?.sample(TextureId::from_bits(texture), lookups);
    // SAFETY: the header's contract.
    guard(|| unsafe { answer_all((lookups, count, samples), sample) })
}

/// The same, with derivatives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_derivatives_all(
    streamer: Option<&mut miptail_streamer>,
    texture: miptail_texture,
    lookups: *const miptail_lookup,
    count: usize,
    samples: *mut miptail_derivatives,
) -> miptail_status {
    let sample = |lookups: &[_]| {
        between_frames(streamer)?.derivatives(TextureId::from_bits(texture), lookups)
    };
    // SAFETY: the header's contract.
    guard(|| unsafe { answer_all((lookups, count, samples), sample) })
}

/// The same, with the one texel that each of `count` randoms chooses for its lookup.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_stochastic_all(
    streamer: Option<&mut miptail_streamer>,
    texture: miptail_texture,
    lookups: *const miptail_lookup,
    randoms: *const miptail_random,
    count: usize,
    samples: *mut miptail_sample,
) -> miptail_status {
    guard(|| {
        // SAFETY: the header's contract.
        let randoms = unsafe { slice(randoms, count, "randoms") }?;
        let sample = |lookups: &[_]| {
            let chosen =
                randoms.iter().zip(lookups).map(|(random, &lookup)| random.choosing(lookup));
            between_frames(streamer)?
                .sample(TextureId::from_bits(texture), &chosen.collect::<Vec<_>>())
        };
        // SAFETY: the header's contract.
        unsafe { answer_all((lookups, count, samples), sample) }
    })
}

/// What miptail_draw shows of a texture, and how brightly.
#[repr(C)]
pub struct miptail_viewport {
    /// In pixels.
    pub width: u32,
    pub height: u32,
    /// The top left corner, in texels of level 0. It can be outside the texture.
    pub corner: [f64; 2],
    /// 0 means 1.
    pub texels_per_pixel: f64,
    /// A layer, or a slice of a volume.
    pub layer: u32,
    /// Colours are doubled this many times.
    pub exposure: f32,
    /// If these differ, they are the values that show as black and as white.
    pub range: [f32; 2],
    /// The linear colour around the texture, and behind it where it is transparent.
    pub background: [f32; 3],
    pub reserved: [u64; 4],
}

/// Runs a frame of its own that draws a view into `size` bytes, row by row, as opaque sRGB red, green, blue and
/// alpha. `exact`, which can be null, gets 1 if no pixel had to come from a coarser level.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_draw(
    streamer: Option<&mut miptail_streamer>,
    texture: miptail_texture,
    viewport: Option<&miptail_viewport>,
    pixels: *mut u8,
    size: usize,
    exact: *mut u32,
) -> miptail_status {
    guard(|| {
        let own = given(viewport, "viewport")?;
        check_reserved(own.reserved)?;
        let (scale, [black, white]) =
            (if own.texels_per_pixel == 0.0 { 1.0 } else { own.texels_per_pixel }, own.range);
        let view = Viewport::new(own.width, own.height).at(own.corner, scale).layer(own.layer);
        let view = view.exposure(own.exposure).background(own.background);
        let view = if black == white { view } else { view.range(black, white) };
        // SAFETY: the header's contract.
        let (pixels, exact) =
            unsafe { (room(pixels.cast(), size / 4, "pixels")?, Out::new(exact, "exact").ok()) };
        let is_exact =
            between_frames(streamer)?.draw(TextureId::from_bits(texture), &view, pixels)?;
        exact.into_iter().for_each(|out| out.set(is_exact.into()));
        Ok(())
    })
}

/// On MIPTAIL_BACKEND_SPARSE, lends a texture's plain cudaTextureObject_t for the open frame, or 0 if nothing of it
/// has been asked for. It may be read only in regions that were requested or pinned, and had loaded when the frame
/// began. Reading elsewhere can fault the context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_get_texture_object(
    streamer: Option<&mut miptail_streamer>,
    texture: miptail_texture,
    object: *mut u64,
) -> miptail_status {
    guard(|| {
        // SAFETY: the header's contract.
        let out = unsafe { Out::new(object, "object") }?;
        let AnyFrame::Cuda(frame) = &*any_time(streamer)?.open_frame()? else {
            return Err(Error::Unsupported("the cpu backend has no texture objects".into()));
        };
        frame
            .texture_object(TextureId::from_bits(texture))
            .map(|object| out.set(object.unwrap_or(0)))
    })
}

/// Waits for a region of a level, and writes four floats for each of its texels, `count` floats in all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_read(
    streamer: Option<&mut miptail_streamer>,
    texture: miptail_texture,
    level: u32,
    region: miptail_region,
    colors: *mut f32,
    count: usize,
) -> miptail_status {
    guard(|| {
        let region = Region::from(region);
        require!(
            region.extent().texels().checked_mul(4) == Some(count as u64),
            "{region} does not make {count} floats"
        );
        let read = between_frames(streamer)?.read(TextureId::from_bits(texture), level, region)?;
        // SAFETY: the header's contract.
        unsafe { room(colors, count, "colors") }.map(|out| out.copy_from_slice(read.as_flattened()))
    })
}

/// Runs one frame over `count` items, and keeps the results of those whose samples were all exact. It
/// writes the others to `missed`, which has room for all, and returns how many, or less than 0 to stop.
pub type miptail_pass_fn = Option<
    unsafe extern "C" fn(
        user: *mut c_void,
        items: *const u32,
        count: usize,
        missed: *mut u32,
    ) -> i64,
>;

/// Calls `pass` until each of `items` pixels has had only exact samples, with fewer at a time if their
/// tiles do not fit. It fails with MIPTAIL_BUDGET if one item's do not.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_until_exact(
    streamer: *mut miptail_streamer,
    items: u32,
    pass: miptail_pass_fn,
    user: *mut c_void,
) -> miptail_status {
    // SAFETY: the header's contract. No borrow lasts across a pass, which uses the streamer too.
    let borrow = || unsafe { streamer.as_mut() };
    let set_offline =
        |is_offline| any_time(borrow()).map(|streamer| streamer.set_offline(is_offline));
    let run = || {
        let (pass, mut passes) = (given(pass, "pass")?, Passes::new(items));
        while let Some(items) = passes.next_batch() {
            let mut missed = vec![0; items.len()];
            // SAFETY: the caller's function, with the arguments that it is documented to get.
            let count = unsafe { pass(user, items.as_ptr(), items.len(), missed.as_mut_ptr()) };
            let count = usize::try_from(count)
                .ok()
                .filter(|&count| count <= items.len())
                .ok_or_else(|| Error::other(format!("a pass returned {count}")))?;
            missed.truncate(count);
            between_frames(borrow())?.after_pass(&mut passes, missed)?;
        }
        Ok(())
    };
    guard(|| set_offline(true).and_then(|()| run().and(set_offline(false))))
}
