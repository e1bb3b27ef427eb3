//! What a file says about its picture, beyond the texels. The engine uses only the name.

/// A rectangle in a plane that may reach outside the picture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The first column.
    pub x: i32,
    /// The first row.
    pub y: i32,
    /// Columns.
    pub width: u32,
    /// Rows.
    pub height: u32,
}

/// The width and height of a texel of level 0.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum PixelSize {
    /// In metres.
    Metres([f64; 2]),
    /// In the units of a GeoTIFF's coordinate system.
    MapUnits([f64; 2]),
}

/// What a file says about its picture.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Metadata {
    /// Its path or address, by which statistics and events name its texture.
    pub name: String,
    /// The kind of file, such as `"TIFF"`. Empty for other sources.
    pub container: String,
    /// Its ICC profile. Texels are not converted by it.
    pub icc_profile: Option<Vec<u8>>,
    /// How large a texel is.
    pub pixel_size: Option<PixelSize>,
    /// Where an EXR's texels lie. The texture is exactly this window.
    pub data_window: Option<Window>,
    /// The frame that an EXR is meant to be shown in.
    pub display_window: Option<Window>,
    /// The names that [`OpenOptions::channels`](crate::OpenOptions::channels) can choose from.
    pub channels: Vec<String>,
    /// What was done to the stored values on the way to texels, a sentence each.
    pub notes: Vec<String>,
}

impl Metadata {
    pub(super) fn of(container: &str) -> Self {
        Self { container: container.into(), ..Self::default() }
    }
}
