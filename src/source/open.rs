//! Chooses the reader for a file, from its bytes.

use std::path::Path;
use std::sync::Arc;

use super::TileSource;
use super::file::LazyFile;
use super::picture::Picture;
use super::tiff::Tiff;
use crate::Result;
use crate::texture::{ColorSpace, TextureDesc};

/// Opens a picture with its own settings. Only its header is read now.
///
/// A tiled TIFF is read tile by tile. Anything else that the `image` crate reads is decoded whole
/// when it is first sampled.
pub fn open(path: impl AsRef<Path>) -> Result<Arc<dyn TileSource>> {
    OpenOptions::new().open(path)
}

/// Settings that override what a file says about itself.
#[derive(Clone, Debug, Default)]
pub struct OpenOptions {
    color_space: Option<ColorSpace>,
}

impl OpenOptions {
    /// No overrides.
    pub fn new() -> Self {
        Self::default()
    }

    /// Says what 8-bit values mean. Without this they are sRGB, unless baked as linear.
    pub fn color_space(mut self, space: ColorSpace) -> Self {
        self.color_space = Some(space);
        self
    }

    /// Like [`open`], with these settings.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Arc<dyn TileSource>> {
        let file = Arc::new(LazyFile::new(path.as_ref())?);
        let source: Arc<dyn TileSource> = match Tiff::open(&file, self)? {
            Some(tiff) => tiff,
            None => Arc::new(Picture::open(file.clone(), self, None)?),
        };
        source.info().validate().map_err(|error| file.error(error))?;
        file.release();
        Ok(source)
    }

    pub(super) fn apply(&self, mut desc: TextureDesc) -> TextureDesc {
        if let Some(space) = self.color_space {
            desc.format = desc.format.with_color_space(space);
        }
        desc
    }
}
