//! Choosing among a file's pictures and planes, and reaching files on servers.

use std::ffi::{c_char, c_void};

use super::sources::{Owned, handle, miptail_notify_fn, miptail_source, outcome};
use super::types::{check_reserved, miptail_open_options, open_options};
use super::{Out, User, given, guard, miptail_status, slice, text};
use crate::{AxisKind, ByteSource, OpenOptions, Result};

/// What changes from one plane to the next: the stain, the focal plane, the time, or anything else.
pub const MIPTAIL_AXIS_CHANNEL: u32 = 0;
pub const MIPTAIL_AXIS_DEPTH: u32 = 1;
pub const MIPTAIL_AXIS_TIME: u32 = 2;
pub const MIPTAIL_AXIS_PAGE: u32 = 3;
pub(super) const AXES: [AxisKind; 4] =
    [AxisKind::Channel, AxisKind::Depth, AxisKind::Time, AxisKind::Page];

/// Which part of a file to open, and what its values are.
#[repr(C)]
pub struct miptail_choice {
    /// A picture's number, its name, or a role such as "label".
    pub picture: *const c_char,
    /// By MIPTAIL_AXIS_, the number or the name of one plane to keep. The planes that are left are layers.
    pub planes: [*const c_char; 4],
    /// If `has_layer` is not 0, only this one of those layers is kept.
    pub layer: u32,
    pub has_layer: u32,
    /// If not 0, a stack of planes in depth is a volume.
    pub is_volume: u32,
    /// If not 0, the values are labels, which are never averaged.
    pub is_labels: u32,
    /// If not 0, colour is converted from the file's ICC profile.
    pub applies_icc_profile: u32,
    /// If not 0, orientation, masks and conversions of colour are left out.
    pub is_as_stored: u32,
    pub reserved: [u64; 4],
}

/// A header to send with every request.
#[repr(C)]
pub struct miptail_header {
    pub name: *const c_char,
    pub value: *const c_char,
}

/// How to reach http://, https:// and s3:// addresses. For S3, what is not set comes from the usual AWS_ variables.
#[repr(C)]
pub struct miptail_remote {
    pub headers: *const miptail_header,
    pub header_count: usize,
    /// The time limit of one request. 30 s by default.
    pub timeout_milliseconds: u64,
    /// How often a request is sent at most. 4 by default.
    pub attempts: u32,
    /// If not 0 and there are no keys, they come from the cloud's metadata or a web identity.
    pub uses_cloud_credentials: u32,
    /// The address of an S3 server other than Amazon's.
    pub endpoint: *const c_char,
    pub region: *const c_char,
    pub key_id: *const c_char,
    pub secret: *const c_char,
    pub session_token: *const c_char,
    pub reserved: [u64; 4],
}

impl miptail_choice {
    /// # Safety
    /// Its texts are null, or end in a nul.
    unsafe fn applied_to(&self, mut options: OpenOptions) -> Result<OpenOptions> {
        check_reserved(self.reserved)?;
        // SAFETY: as the caller promises.
        let text = |pointer| unsafe { text(pointer) };
        options.picture = text(self.picture)?.map(Into::into);
        for (axis, plane) in AXES.into_iter().zip(self.planes) {
            options.planes.extend(text(plane)?.map(|plane| (axis, plane.into())));
        }
        options.layer = (self.has_layer != 0).then_some(self.layer);
        (options.is_volume, options.is_labels) = (self.is_volume != 0, self.is_labels != 0);
        (options.applies_icc_profile, options.is_as_stored) =
            (self.applies_icc_profile != 0, self.is_as_stored != 0);
        Ok(options)
    }
}

impl miptail_remote {
    /// # Safety
    /// Its texts are null or end in a nul, and it has as many headers as it says.
    #[cfg(feature = "remote")]
    unsafe fn applied_to(&self, options: OpenOptions) -> Result<OpenOptions> {
        check_reserved(self.reserved)?;
        // SAFETY: as the caller promises.
        let (text, headers) = (|pointer| unsafe { text(pointer) }, unsafe {
            slice(self.headers, self.header_count, "headers")
        }?);
        let mut remote = crate::Remote::new();
        for header in headers {
            remote = remote
                .header(given(text(header.name)?, "name")?, given(text(header.value)?, "value")?);
        }
        if self.timeout_milliseconds > 0 {
            remote = remote.timeout(std::time::Duration::from_millis(self.timeout_milliseconds));
        }
        if self.attempts > 0 {
            remote = remote.retries(self.attempts as usize - 1);
        }
        if self.uses_cloud_credentials != 0 {
            remote = remote.cloud_credentials();
        }
        if let Some(key_id) = text(self.key_id)? {
            let token = text(self.session_token)?.map(Into::into);
            remote = remote.credentials(key_id, given(text(self.secret)?, "secret")?, token);
        }
        remote = text(self.endpoint)?.into_iter().fold(remote, crate::Remote::endpoint);
        Ok(options.remote(text(self.region)?.into_iter().fold(remote, crate::Remote::region)))
    }

    #[cfg(not(feature = "remote"))]
    unsafe fn applied_to(&self, _: OpenOptions) -> Result<OpenOptions> {
        Err(crate::Error::Unsupported("addresses need miptail's feature `remote`".into()))
    }
}

/// # Safety
/// The pointers within each are null or valid.
pub(super) unsafe fn all_options(
    options: Option<&miptail_open_options>,
    choice: Option<&miptail_choice>,
    remote: Option<&miptail_remote>,
) -> Result<OpenOptions> {
    // SAFETY: as the caller promises.
    unsafe {
        let options = choice
            .into_iter()
            .try_fold(open_options(options)?, |options, own| own.applied_to(options))?;
        remote.into_iter().try_fold(options, |options, own| own.applied_to(options))
    }
}

/// Like miptail_source_open, with more settings. Each of the three can be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_source_open_with(
    path: *const c_char,
    options: Option<&miptail_open_options>,
    choice: Option<&miptail_choice>,
    remote: Option<&miptail_remote>,
    source: *mut *mut miptail_source,
) -> miptail_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (path, options, out) = unsafe {
            (text(path)?, all_options(options, choice, remote)?, Out::new(source, "source")?)
        };
        options.open(given(path, "path")?).map(|opened| out.set(handle(opened)))
    })
}

/// Opens a copy of a file's `size` bytes. `name` is for messages.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_source_open_bytes(
    name: *const c_char,
    bytes: *const c_void,
    size: usize,
    options: Option<&miptail_open_options>,
    choice: Option<&miptail_choice>,
    source: *mut *mut miptail_source,
) -> miptail_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (name, bytes, options, out) = unsafe {
            (
                text(name)?,
                slice(bytes.cast::<u8>(), size, "bytes")?,
                all_options(options, choice, None)?,
                Out::new(source, "source")?,
            )
        };
        let mut copy = crate::source::zeroed(size as u64)?;
        copy.copy_from_slice(bytes);
        options.open_bytes(given(name, "name")?, copy).map(|opened| out.set(handle(opened)))
    })
}

/// Fills `size` bytes from `offset` on, and returns what a miptail_read_fn does. It is called from several threads at once.
pub type miptail_read_bytes_fn = Option<
    unsafe extern "C" fn(user: *mut c_void, offset: u64, bytes: *mut c_void, size: usize) -> i32,
>;

/// A file that only the host can read, such as one in an archive.
#[repr(C)]
pub struct miptail_byte_source {
    pub size: u64,
    pub read: miptail_read_bytes_fn,
    /// It can be null. It is called once, after the last read, even if the file does not open.
    pub release: miptail_notify_fn,
    pub user: *mut c_void,
    /// If not 0, each read costs a round trip, so neighbouring ones are merged.
    pub is_distant: u32,
    pub reserved: [u64; 4],
}

struct HostFile {
    size: u64,
    read: miptail_read_bytes_fn,
    is_distant: bool,
    owned: Owned,
}

impl ByteSource for HostFile {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let read = given(self.read, "read")?;
        // SAFETY: the caller's function, with the arguments that it is documented to get.
        outcome(unsafe { read(self.owned.user.get(), offset, out.as_mut_ptr().cast(), out.len()) })
    }

    fn is_distant(&self) -> bool {
        self.is_distant
    }
}

/// Opens a file whose bytes come from a function. `name` is for messages.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_source_open_byte_source(
    name: *const c_char,
    bytes: Option<&miptail_byte_source>,
    options: Option<&miptail_open_options>,
    choice: Option<&miptail_choice>,
    source: *mut *mut miptail_source,
) -> miptail_status {
    guard(|| {
        let &miptail_byte_source { size, read, release, user, is_distant, reserved } =
            given(bytes, "bytes")?;
        let file = HostFile {
            size,
            read,
            is_distant: is_distant != 0,
            owned: Owned { user: User(user), release },
        };
        check_reserved(reserved)?;
        // SAFETY: the header's contract.
        let (name, options, out) = unsafe {
            (text(name)?, all_options(options, choice, None)?, Out::new(source, "source")?)
        };
        options.open_bytes(given(name, "name")?, file).map(|opened| out.set(handle(opened)))
    })
}
