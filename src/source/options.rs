//! The settings with which files are opened.

use std::hash::{Hash, Hasher};
use std::path::PathBuf;

use super::AxisKind;
use crate::texture::{Alpha, ColorSpace, TextureDesc};

/// Settings that override what a file says about itself, and say how to reach it.
#[derive(Clone, Debug, Default)]
pub struct OpenOptions {
    pub(crate) color_space: Option<ColorSpace>,
    pub(crate) alpha: Option<Alpha>,
    pub(crate) channels: Vec<String>,
    pub(crate) picture: Option<String>,
    pub(crate) planes: Vec<(AxisKind, String)>,
    pub(crate) layer: Option<u32>,
    pub(crate) is_volume: bool,
    pub(crate) is_labels: bool,
    pub(crate) applies_icc_profile: bool,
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

    /// Says what the values mean. Without this they mean what their file says. If it says nothing, 8-bit
    /// colour is sRGB, and deeper values are taken as they are. Deeper sRGB values are decoded to floats.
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

    /// Chooses one of [`Metadata::pictures`](crate::Metadata::pictures): by its number, by its name, or by
    /// a role such as `"label"`. Without this, the file's main picture opens.
    pub fn picture(self, picture: impl ToString) -> Self {
        Self { picture: Some(picture.to_string()), ..self }
    }

    /// Keeps one plane along one of [`Metadata::axes`](crate::Metadata::axes), by its number or its name.
    /// The planes that are left are the texture's layers.
    ///
    /// ```no_run
    /// use miptail::{AxisKind, OpenOptions};
    ///
    /// let options = OpenOptions::new().plane(AxisKind::Channel, "DAPI").plane(AxisKind::Time, 0);
    /// let nuclei = options.volume().open("embryo.ome.tif")?;
    /// # miptail::Result::<()>::Ok(())
    /// ```
    pub fn plane(mut self, axis: AxisKind, plane: impl ToString) -> Self {
        self.planes.push((axis, plane.to_string()));
        self
    }

    /// Keeps one of the layers, or one slice of a volume, as a flat texture.
    pub fn layer(self, layer: u32) -> Self {
        Self { layer: Some(layer), ..self }
    }

    /// Makes a stack of planes in depth a volume, which is filtered between them. Each other axis needs a
    /// [`plane`](Self::plane).
    pub fn volume(self) -> Self {
        Self { is_volume: true, ..self }
    }

    /// Says that the values are labels, such as classes or object numbers, which must never be averaged.
    /// They are then linear, and each level takes the nearest texel of the one before. The file's own
    /// levels are used only if it says that they were made so.
    pub fn labels(self) -> Self {
        Self { is_labels: true, ..self }
    }

    /// Converts colour from the file's ICC profile, if it has one: 8-bit values to sRGB, and deeper ones to
    /// linear floats with sRGB's primaries. A [`color_space`](Self::color_space) overrides the profile.
    pub fn apply_icc_profile(self) -> Self {
        Self { applies_icc_profile: true, ..self }
    }

    /// Gives the stored values: it leaves out orientation and any conversion of colour that the file asks
    /// for, and keeps masks and nodata out of alpha.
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

    /// Hashes the settings that decide the texels.
    pub(crate) fn hash_meaning(&self, hasher: &mut impl Hasher) {
        (self.color_space, self.alpha, &self.channels, &self.picture, &self.planes).hash(hasher);
        (self.layer, self.is_volume, self.is_labels, self.applies_icc_profile, self.is_as_stored)
            .hash(hasher);
    }

    pub(super) fn apply(&self, mut desc: TextureDesc) -> TextureDesc {
        if let Some(space) = self.chosen_color_space() {
            desc.format = desc.format.with_color_space(space);
        }
        self.alpha.map_or(desc, |alpha| desc.with_alpha(alpha))
    }

    pub(super) fn chosen_color_space(&self) -> Option<ColorSpace> {
        self.color_space.or(self.is_labels.then_some(ColorSpace::Linear))
    }
}
