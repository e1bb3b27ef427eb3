//! The settings with which files are opened.

use std::path::PathBuf;

use crate::texture::{Alpha, ColorSpace, TextureDesc};

/// Settings that override what a file says about itself, and say how to reach it.
#[derive(Clone, Debug, Default)]
pub struct OpenOptions {
    pub(crate) color_space: Option<ColorSpace>,
    pub(crate) alpha: Option<Alpha>,
    pub(crate) channels: Vec<String>,
    pub(crate) is_as_stored: bool,
    pub(crate) cache_folder: Option<PathBuf>,
    #[cfg(feature = "remote")]
    pub(crate) remote: super::Remote,
}

impl OpenOptions {
    /// No overrides.
    pub fn new() -> Self {
        Self::default()
    }

    /// Says what the values mean. Without this, 8-bit colour is sRGB unless its file says otherwise,
    /// and deeper values are taken as they are. If those are sRGB, they are decoded to floats.
    pub fn color_space(self, space: ColorSpace) -> Self {
        Self { color_space: Some(space), ..self }
    }

    /// Says what the alpha channel means, if there is one.
    pub fn alpha(self, alpha: Alpha) -> Self {
        Self { alpha: Some(alpha), ..self }
    }

    /// Chooses one to four channels: of an EXR by name, or of a TIFF by number from 0.
    ///
    /// One is grey, two are data, three are colour, and four are colour and alpha.
    pub fn channels<S: Into<String>>(self, names: impl IntoIterator<Item = S>) -> Self {
        Self { channels: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Leaves out orientation, and keeps masks and nodata out of alpha.
    pub fn as_stored(self) -> Self {
        Self { is_as_stored: true, ..self }
    }

    /// Lets opening bake a local picture of over 16 MiB into this folder, if it lacks tiles or levels.
    /// That takes a pass over the file the first time, and nothing after. The folder is never tidied.
    pub fn cache_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache_folder: Some(folder.into()), ..self }
    }

    /// Says how to reach `http://`, `https://` and `s3://` addresses.
    #[cfg(feature = "remote")]
    pub fn remote(self, remote: super::Remote) -> Self {
        Self { remote, ..self }
    }

    pub(super) fn apply(&self, mut desc: TextureDesc) -> TextureDesc {
        if let Some(space) = self.color_space {
            desc.format = desc.format.with_color_space(space);
        }
        self.alpha.map_or(desc, |alpha| desc.with_alpha(alpha))
    }
}
