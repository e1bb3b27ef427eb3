//! From a name to a source: finding the bytes, and baking what cannot be streamed well.

mod cache_folder;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::source::{Input, Place, formats, udim};
use crate::{ByteSource, Error, OpenOptions, Result, TileSource};

/// Opens a file or an address, whose format is found from its bytes. Only headers are read now.
///
/// `docs/formats.md` lists the formats.
pub fn open(path: impl AsRef<Path>) -> Result<Arc<dyn TileSource>> {
    OpenOptions::new().open(path)
}

/// A source, and the whole parts of the coordinates that it covers.
pub type UdimMember = ([u32; 2], Arc<dyn TileSource>);

/// Opens the files that a pattern such as `skin.<UDIM>.tx` names, for
/// [`Streamer::add_udim`](crate::Streamer::add_udim).
pub fn open_udim(pattern: impl AsRef<Path>) -> Result<Vec<UdimMember>> {
    OpenOptions::new().open_udim(pattern)
}

/// The files that such a pattern names, each with its place, in order of their places.
pub fn udim_files(pattern: impl AsRef<Path>) -> Result<Vec<([u32; 2], PathBuf)>> {
    udim::files(pattern.as_ref())
}

/// The name that such a pattern gives the member at a place.
pub fn udim_name(pattern: impl AsRef<Path>, place: [u32; 2]) -> Result<PathBuf> {
    udim::name_of(pattern.as_ref(), place)
}

/// Whether a name is a pattern for [`open_udim`], rather than that of a file.
pub fn is_udim(name: impl AsRef<Path>) -> bool {
    udim::is_pattern(name.as_ref()) && !name.as_ref().exists()
}

impl OpenOptions {
    /// Like [`open`], with these settings.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Arc<dyn TileSource>> {
        let path = path.as_ref();
        let (place, name) = Place::new(path, self)?;
        if place.is_local() && is_udim(path) {
            return Err(Error::file(
                path,
                "this names a UDIM set, where one of its files is needed",
            ));
        }
        let source = formats::open_place(&place, &name, self)?;
        match &self.cache_folder {
            Some(folder) if place.is_local() => cache_folder::through(source, path, folder, self),
            _ => Ok(source),
        }
    }

    /// Opens bytes from anywhere. `name` is for messages.
    pub fn open_bytes(
        &self,
        name: impl AsRef<Path>,
        bytes: impl ByteSource + 'static,
    ) -> Result<Arc<dyn TileSource>> {
        let name = name.as_ref();
        formats::open(&Input::new(name, Place::Nowhere(name.into()), bytes), self)
    }

    /// Like [`open_udim`], with these settings.
    pub fn open_udim(&self, pattern: impl AsRef<Path>) -> Result<Vec<UdimMember>> {
        let open = |(place, path): (_, PathBuf)| Ok((place, self.open(path)?));
        udim::files(pattern.as_ref())?.into_iter().map(open).collect()
    }
}
