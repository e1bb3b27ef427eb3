//! Sources: files, memory and callbacks.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use super::types::{miptail_desc, miptail_open_options, miptail_region};
use super::{Out, User, given, guard, miptail_status, slice};
use crate::{Error, InMemory, Region, Result, SourceInfo, TileSource};

/// Where texels come from. Any number of textures, of any streamers, can share one.
pub struct miptail_source(pub(super) Arc<dyn TileSource>, pub(super) super::contents::Contents);

/// What a read returns if its failure may pass, so that it is tried again for as long as it is wanted.
pub const MIPTAIL_READ_TRY_AGAIN: i32 = 0x4d54_5241;

/// Writes `region` of a stored level to all `size` bytes of `texels`, tightly packed, and returns 0.
/// Any other result but MIPTAIL_READ_TRY_AGAIN says that the region cannot be read.
/// It is called from several threads at once, unless its texture has the hint SINGLE_THREADED.
pub type miptail_read_fn = Option<
    unsafe extern "C" fn(
        user: *mut c_void,
        level: u32,
        region: miptail_region,
        texels: *mut c_void,
        size: usize,
    ) -> i32,
>;

/// It can be called from any thread.
pub type miptail_notify_fn = Option<unsafe extern "C" fn(user: *mut c_void)>;

struct Callbacks {
    info: SourceInfo,
    read: miptail_read_fn,
    owned: Owned,
}

impl TileSource for Callbacks {
    fn info(&self) -> SourceInfo {
        self.info.clone()
    }

    fn read(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
        let (read, region) = (given(self.read, "read")?, region.into());
        // SAFETY: the caller's function, with the arguments that it is documented to get.
        outcome(unsafe {
            read(self.owned.user.get(), level, region, out.as_mut_ptr().cast(), out.len())
        })
    }
}

/// What a read's result means.
pub(super) fn outcome(code: i32) -> Result<()> {
    match code {
        0 => Ok(()),
        MIPTAIL_READ_TRY_AGAIN => {
            Err(Error::transient("the source's callback asked to be tried again"))
        }
        code => Err(Error::other(format!("the source's callback returned {code}"))),
    }
}

/// The caller's pointer, which is released when this is dropped.
pub(super) struct Owned {
    pub user: User,
    pub release: miptail_notify_fn,
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the caller's function, after the last read.
        self.release.inspect(|release| unsafe { release(self.user.get()) });
    }
}

pub(super) fn handle(source: Arc<dyn TileSource>) -> *mut miptail_source {
    super::handle(miptail_source(source, Default::default()))
}

/// Opens a file or an address, whose format is found from its bytes. `options` can be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_source_open(
    path: *const c_char,
    options: Option<&miptail_open_options>,
    source: *mut *mut miptail_source,
) -> miptail_status {
    // SAFETY: the header's contract.
    unsafe { super::opening::miptail_source_open_with(path, options, None, None, source) }
}

/// Copies `size` bytes: level 0, tightly packed, and after it as many of the next levels as there
/// are. It ignores the levels and tiles of `desc`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_source_from_memory(
    desc: Option<&miptail_desc>,
    texels: *const c_void,
    size: usize,
    source: *mut *mut miptail_source,
) -> miptail_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (texels, out) =
            unsafe { (slice(texels.cast::<u8>(), size, "texels")?, Out::new(source, "source")?) };
        let (desc, mut copy) =
            (given(desc, "desc")?.info()?.desc(), crate::source::zeroed(size as u64)?);
        copy.copy_from_slice(texels);
        InMemory::new(desc, copy).map(|made| out.set(handle(Arc::new(made))))
    })
}

/// Makes a source of a function. If this succeeds, `release` (which can be null) is called once, after
/// the last read. For a read that is stuck, that can be after the streamer is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_source_from_callbacks(
    desc: Option<&miptail_desc>,
    read: miptail_read_fn,
    release: miptail_notify_fn,
    user: *mut c_void,
    source: *mut *mut miptail_source,
) -> miptail_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (info, out) = (given(desc, "desc")?.info()?, unsafe { Out::new(source, "source") }?);
        given(read, "read")?;
        out.set(handle(Arc::new(Callbacks {
            info,
            read,
            owned: Owned { user: User(user), release },
        })));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_source_desc(
    source: Option<&miptail_source>,
    desc: *mut miptail_desc,
) -> miptail_status {
    guard(|| {
        let info = given(source, "source")?.0.info();
        // SAFETY: the header's contract.
        unsafe { Out::new(desc, "desc") }.map(|out| out.set(miptail_desc::of(&info)))
    })
}

/// Frees the handle, which can be null. Textures keep their source for as long as they need it.
#[unsafe(no_mangle)]
pub extern "C" fn miptail_source_free(source: Option<Box<miptail_source>>) {
    super::free(source);
}
