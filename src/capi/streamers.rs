//! Streamers, their textures, and what they tell of themselves.

use std::ffi::{c_char, c_void};
use std::time::Duration;

use super::sources::{miptail_notify_fn, miptail_source};
use super::types::{
    self, miptail_config, miptail_open_options, miptail_region, miptail_sampler, miptail_texture,
};
use super::{Out, User, given, guard, miptail_status, slice, text};
use crate::cuda::HostStream;
use crate::error::require;
use crate::{
    AnyBackend, Cpu, Cuda, Error, Pinned, Result, Streamer, TextureId, UdimMember, Waited,
};

pub const MIPTAIL_BACKEND_CPU: u32 = 0;
pub const MIPTAIL_BACKEND_SPARSE: u32 = 1;
pub const MIPTAIL_BACKEND_ATLAS: u32 = 2;

/// How a wait ended: with all resident, with no room for the rest, with a failed load, or at its limit.
pub const MIPTAIL_WAITED_RESIDENT: u32 = 0;
pub const MIPTAIL_WAITED_OVER_BUDGET: u32 = 1;
pub const MIPTAIL_WAITED_FAILED: u32 = 2;
pub const MIPTAIL_WAITED_TIMED_OUT: u32 = 3;

/// Streams textures into a fixed amount of memory. One thread at a time may use it, except as
/// miptail_sample_in_frame says.
pub struct miptail_streamer {
    pub(super) inner: Streamer,
    errors: std::collections::VecDeque<Error>,
}

/// Keeps a region resident.
pub struct miptail_pin(Pinned);

/// The streamer of a handle, at any time.
pub(super) fn any_time(handle: Option<&mut miptail_streamer>) -> Result<&mut Streamer> {
    Ok(&mut given(handle, "streamer")?.inner)
}

/// The streamer of a handle, for a call that cannot be made while a frame is open.
pub(super) fn between_frames(handle: Option<&mut miptail_streamer>) -> Result<&mut Streamer> {
    let streamer = any_time(handle)?;
    require!(!streamer.has_open_frame(), "this must wait until the frame is finished");
    Ok(streamer)
}

/// `backend` is a MIPTAIL_BACKEND_, and `config` can be null. On a GPU, the streamer works in the
/// context of `stream`, a cudaStream_t or CUstream, and both must outlive it and its sources.
/// A null stream means the default one of the thread's current context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_streamer_new(
    backend: u32,
    stream: *mut c_void,
    config: Option<&miptail_config>,
    streamer: *mut *mut miptail_streamer,
) -> miptail_status {
    // SAFETY: the header's contract.
    unsafe { miptail_streamer_new_with(backend, stream, config, None, streamer) }
}

/// How a streamer reads.
#[repr(C)]
pub struct miptail_reading {
    /// How long one call of a source may take. 30 s by default, and UINT64_MAX for no limit.
    pub timeout_milliseconds: u64,
    /// If not 0, no tile is decoded on the GPU.
    pub decodes_on_host: u32,
    pub reserved: [u64; 4],
}

/// The same, with more settings, which can be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_streamer_new_with(
    backend: u32,
    stream: *mut c_void,
    config: Option<&miptail_config>,
    reading: Option<&miptail_reading>,
    streamer: *mut *mut miptail_streamer,
) -> miptail_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (stream, mut config, out) = unsafe {
            (HostStream::from_raw(stream), types::config(config)?, Out::new(streamer, "streamer")?)
        };
        if let Some(reading) = reading {
            types::check_reserved(reading.reserved)?;
            config = config.gpu_decoding(reading.decodes_on_host == 0);
            config = match reading.timeout_milliseconds {
                0 => config,
                u64::MAX => config.read_timeout(Duration::MAX),
                limit => config.read_timeout(Duration::from_millis(limit)),
            };
        }
        let backend = match backend {
            MIPTAIL_BACKEND_CPU => AnyBackend::from(Cpu::new()),
            MIPTAIL_BACKEND_SPARSE => Cuda::sparse(stream)?.into(),
            MIPTAIL_BACKEND_ATLAS => Cuda::atlas(stream)?.into(),
            _ => return Err(Error::Invalid(format!("there is no backend {backend}"))),
        };
        let inner = Streamer::new(backend, config)?;
        out.set(Box::into_raw(Box::new(miptail_streamer { inner, errors: Default::default() })));
        Ok(())
    })
}

/// Waits for its last frame, and frees it. It can be null.
#[unsafe(no_mangle)]
pub extern "C" fn miptail_streamer_free(streamer: Option<Box<miptail_streamer>>) {
    super::free(streamer);
}

/// Adds a texture. `sampler` and `hints`, such as "SEQUENTIAL | LARGE", can be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_add(
    streamer: Option<&mut miptail_streamer>,
    source: Option<&miptail_source>,
    sampler: Option<&miptail_sampler>,
    hints: *const c_char,
    texture: *mut miptail_texture,
) -> miptail_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (hints, out) = unsafe { (types::hints(hints)?, Out::new(texture, "texture")?) };
        let (source, sampler) = (given(source, "source")?.0.clone(), types::sampler(sampler)?);
        between_frames(streamer)?.add_with(source, sampler, hints).map(|id| out.set(id.to_bits()))
    })
}

/// Likewise adds the files that a pattern such as "skin.<UDIM>.tx" names, as one texture.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_add_udim(
    streamer: Option<&mut miptail_streamer>,
    pattern: *const c_char,
    options: Option<&miptail_open_options>,
    sampler: Option<&miptail_sampler>,
    hints: *const c_char,
    texture: *mut miptail_texture,
) -> miptail_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (pattern, options, hints, out) = unsafe {
            (
                text(pattern)?,
                types::open_options(options)?,
                types::hints(hints)?,
                Out::new(texture, "texture")?,
            )
        };
        let (members, sampler) =
            (options.open_udim(given(pattern, "pattern")?)?, types::sampler(sampler)?);
        between_frames(streamer)?.add_udim(members, sampler, hints).map(|id| out.set(id.to_bits()))
    })
}

/// A source, and the whole parts of the coordinates that it covers in a UDIM set.
#[repr(C)]
pub struct miptail_member<'a> {
    pub u: u32,
    pub v: u32,
    pub source: Option<&'a miptail_source>,
}

/// # Safety
/// `members` is null, or points to `count` of them.
pub(super) unsafe fn sources_of(
    members: *const miptail_member,
    count: usize,
) -> Result<Vec<UdimMember>> {
    // SAFETY: as the caller promises.
    let members = unsafe { slice(members, count, "members") }?;
    members.iter().map(|own| Ok(([own.u, own.v], given(own.source, "source")?.0.clone()))).collect()
}

/// Adds any flat sources as a UDIM set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_add_members(
    streamer: Option<&mut miptail_streamer>,
    members: *const miptail_member,
    count: usize,
    sampler: Option<&miptail_sampler>,
    hints: *const c_char,
    texture: *mut miptail_texture,
) -> miptail_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (members, hints, out) = unsafe {
            (sources_of(members, count)?, types::hints(hints)?, Out::new(texture, "texture")?)
        };
        between_frames(streamer)?
            .add_udim(members, types::sampler(sampler)?, hints)
            .map(|id| out.set(id.to_bits()))
    })
}

/// The member of a UDIM set at `u`, `v`, from 0. Replacing, invalidating, requesting and reading take members.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_get_member(
    streamer: Option<&mut miptail_streamer>,
    set: miptail_texture,
    u: u32,
    v: u32,
    member: *mut miptail_texture,
) -> miptail_status {
    guard(|| {
        // SAFETY: the header's contract.
        let out = unsafe { Out::new(member, "member") }?;
        let members = between_frames(streamer)?.members(TextureId::from_bits(set))?;
        let found = members.iter().find(|member| member.0 == [u, v]);
        let hole = || crate::Error::Invalid(format!("the set has no member at {u},{v}"));
        found.map(|member| out.set(member.1.to_bits())).ok_or_else(hole)
    })
}

/// Gives a texture another source. It keeps its id and sampler.
#[unsafe(no_mangle)]
pub extern "C" fn miptail_replace(
    streamer: Option<&mut miptail_streamer>,
    texture: miptail_texture,
    source: Option<&miptail_source>,
) -> miptail_status {
    guard(|| {
        between_frames(streamer)?
            .replace(TextureId::from_bits(texture), given(source, "source")?.0.clone())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn miptail_remove(
    streamer: Option<&mut miptail_streamer>,
    texture: miptail_texture,
) -> miptail_status {
    guard(|| between_frames(streamer)?.remove(TextureId::from_bits(texture)))
}

#[unsafe(no_mangle)]
pub extern "C" fn miptail_set_sampler(
    streamer: Option<&mut miptail_streamer>,
    texture: miptail_texture,
    sampler: Option<&miptail_sampler>,
) -> miptail_status {
    guard(|| {
        between_frames(streamer)?
            .set_sampler(TextureId::from_bits(texture), types::sampler(sampler)?)
    })
}

/// Gives a texture the name that miptail_get_summary shows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_set_name(
    streamer: Option<&mut miptail_streamer>,
    texture: miptail_texture,
    name: *const c_char,
) -> miptail_status {
    guard(|| {
        // SAFETY: the header's contract.
        let name = given(unsafe { text(name) }?, "name")?;
        between_frames(streamer)?.set_name(TextureId::from_bits(texture), name)
    })
}

/// Says that the source now gives other texels for `region` of level 0.
#[unsafe(no_mangle)]
pub extern "C" fn miptail_invalidate(
    streamer: Option<&mut miptail_streamer>,
    texture: miptail_texture,
    region: miptail_region,
) -> miptail_status {
    guard(|| between_frames(streamer)?.invalidate(TextureId::from_bits(texture), region.into()))
}

/// Starts to load a region ahead of others. If `pin` is not null, the region stays until that is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_request(
    streamer: Option<&mut miptail_streamer>,
    texture: miptail_texture,
    level: u32,
    region: miptail_region,
    pin: *mut *mut miptail_pin,
) -> miptail_status {
    let (id, region) = (TextureId::from_bits(texture), region.into());
    // SAFETY: the header's contract.
    guard(|| match unsafe { Out::new(pin, "pin") } {
        Ok(out) => between_frames(streamer)?
            .pin(id, level, region)
            .map(|pinned| out.set(Box::into_raw(Box::new(miptail_pin(pinned))))),
        Err(_) => between_frames(streamer)?.request(id, level, region),
    })
}

/// It can be null, and can outlive its streamer.
#[unsafe(no_mangle)]
pub extern "C" fn miptail_pin_free(pin: Option<Box<miptail_pin>>) {
    super::free(pin);
}

/// Has a texture's failed tiles tried again, as when its file has been mended.
#[unsafe(no_mangle)]
pub extern "C" fn miptail_retry_failed(
    streamer: Option<&mut miptail_streamer>,
    texture: miptail_texture,
) -> miptail_status {
    guard(|| between_frames(streamer)?.retry_failed(TextureId::from_bits(texture)))
}

/// Drops what the frames so far have missed, as when the camera jumps.
#[unsafe(no_mangle)]
pub extern "C" fn miptail_drop_misses(streamer: Option<&mut miptail_streamer>) -> miptail_status {
    guard(|| between_frames(streamer)?.drop_misses())
}

/// Waits until what has been asked for is resident, or cannot be. `waited` gets a MIPTAIL_WAITED_.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_wait(
    streamer: Option<&mut miptail_streamer>,
    milliseconds: u64,
    waited: *mut u32,
) -> miptail_status {
    guard(|| {
        // SAFETY: the header's contract.
        let out = unsafe { Out::new(waited, "waited") }?;
        out.set(match between_frames(streamer)?.wait(Duration::from_millis(milliseconds))? {
            Waited::Resident => MIPTAIL_WAITED_RESIDENT,
            Waited::OverBudget => MIPTAIL_WAITED_OVER_BUDGET,
            Waited::Failed => MIPTAIL_WAITED_FAILED,
            Waited::TimedOut => MIPTAIL_WAITED_TIMED_OUT,
        });
        Ok(())
    })
}

/// Has `wake` called when another frame would show more than the last, a texture has been changed, or
/// there is an error to take. Once called, it need not be called again until after the next frame. It should
/// only signal. One that is set after a fault has stopped the streamer is never called.
/// Null stops the calls. One can still be on its way, so `user` must last until the streamer is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_set_waker(
    streamer: Option<&mut miptail_streamer>,
    wake: miptail_notify_fn,
    user: *mut c_void,
) -> miptail_status {
    guard(|| {
        let user = User(user);
        // SAFETY: the caller's function, with its own pointer.
        match wake.map(|wake| move || unsafe { wake(user.get()) }) {
            Some(wake) => between_frames(streamer)?.set_waker(wake),
            None => between_frames(streamer)?.clear_waker(),
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn miptail_set_device_budget(
    streamer: Option<&mut miptail_streamer>,
    bytes: u64,
) -> miptail_status {
    guard(|| between_frames(streamer)?.set_device_budget(bytes))
}

/// Fails with the oldest error of the background that has not been taken, if there is one.
#[unsafe(no_mangle)]
pub extern "C" fn miptail_take_error(streamer: Option<&mut miptail_streamer>) -> miptail_status {
    guard(|| {
        let handle = given(streamer, "streamer")?;
        if handle.errors.is_empty() {
            let streamer = Some(&mut *handle);
            handle.errors = any_time(streamer)?.take_errors().into();
        }
        handle.errors.pop_front().map_or(Ok(()), Err)
    })
}
