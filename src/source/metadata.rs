//! What a file says about its picture, beyond the texels. The engine uses only the name, and where an
//! environment map's edges are.

use super::{Axis, Georeference, Picture};
use crate::codec::color::{Meaning, Model};
use crate::texture::{Address, ColorSpace, Sampler};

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

impl PixelSize {
    /// `None` unless both sizes are positive.
    pub(super) fn metres(size: [f64; 2]) -> Option<Self> {
        size.iter().all(|side| side.is_finite() && *side > 0.0).then_some(Self::Metres(size))
    }
}

/// How many metres a unit of length is, or how many seconds a unit of time, by the names that OME and
/// ImageJ use.
pub(super) fn in_si_units(unit: &str) -> Option<f64> {
    Some(match unit.trim() {
        "pm" | "picometer" => 1e-12,
        "Å" | "angstrom" => 1e-10,
        "nm" | "nanometer" | "ns" | "nanosecond" => 1e-9,
        "µm" | "μm" | "um" | "\\u00B5m" | "micron" | "microns" | "micrometer" => 1e-6,
        "µs" | "us" | "microsecond" => 1e-6,
        "mm" | "millimeter" | "ms" | "millisecond" => 1e-3,
        "cm" | "centimeter" => 1e-2,
        "in" | "inch" => 0.0254,
        "m" | "meter" | "s" | "sec" | "second" => 1.0,
        "km" | "kilometer" => 1e3,
        "min" | "minute" => 60.0,
        "h" | "hour" => 3600.0,
        _ => return None,
    })
}

/// How a picture covers all directions. See [`Lookup::direction_level`](crate::Lookup::direction_level).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Environment {
    /// Longitude runs across, and latitude down.
    LatLong,
    /// Its layers are the faces of a cube, or of several.
    Cube,
}

/// What a file says about its picture.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Metadata {
    /// Its path or address, by which statistics and events name its texture.
    pub name: String,
    /// The kind of file, such as `"TIFF"`. Empty for other sources.
    pub container: String,
    /// The convention that the file follows within its container, such as `"Aperio"` or `"OME"`, if any.
    pub dialect: String,
    /// All the pictures in the file, if it can hold several.
    /// [`OpenOptions::picture`](crate::OpenOptions::picture) chooses among them.
    pub pictures: Vec<Picture>,
    /// The index of the one that is open.
    pub picture: usize,
    /// The axes along which this picture has several planes, the slowest first.
    pub axes: Vec<Axis>,
    /// The type of a sample in the file, such as `"int16"`, `"uint12"` or `"BC7"`.
    pub stored_type: String,
    /// How the file compresses its texels, such as `"deflate"`.
    pub compression: String,
    /// The colour space that the file states, if it states one.
    pub color_space: Option<ColorSpace>,
    /// Its ICC profile, unless that has been [applied](crate::OpenOptions::apply_icc_profile).
    pub icc_profile: Option<Vec<u8>>,
    /// What that profile calls itself.
    pub icc_profile_name: Option<String>,
    /// The CIE x and y of red, green, blue and white, if the file gives them. Texels are not converted.
    pub primaries: Option<[[f32; 2]; 4]>,
    /// How the file asks to be sampled beyond its edges, in u and v. See [`sampler`](Self::sampler).
    pub wrap: Option<[Address; 2]>,
    /// Whether the file calls it an environment map, and of which kind.
    pub environment: Option<Environment>,
    /// Where a map lies on the Earth.
    pub georeference: Option<Georeference>,
    /// The stored value that stands for no data.
    pub nodata: Option<f64>,
    /// What the scanner or the writer recorded, such as `("aperio.AppMag", "20")`.
    pub properties: Vec<(String, String)>,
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
    pub(crate) origin: Origin,
}

/// What the writers and the cache folder need to know about where texels came from.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Origin {
    /// Whether the picture is read from more than one file.
    pub has_companions: bool,
    /// Names whatever makes the texels differ from those that format version 1 cached for this file and
    /// these settings. It is part of a cached file's name, so the words must never change.
    pub variant: String,
    /// How many of an environment map's finest levels have their outer texels on the very edges, as in an EXR.
    pub edge_levels: u32,
    /// If the faces of a cube lie in one picture with padding between them, the side of each.
    pub face_side: Option<u32>,
    /// If `bake_file` wrote the file, the hash of its input and settings.
    pub stamp: Option<u64>,
    /// Whether the file multiplies colour by alpha after encoding it as sRGB, as TIFF does.
    pub multiplies_encoded: bool,
    /// Whether the texels have then been multiplied in linear light instead, which the bands have not.
    pub is_remultiplied: bool,
    /// Whether the values as they are stored are sRGB, by the file's word or by the caller's.
    pub is_srgb: bool,
    /// Whether the stored levels take the nearest texel, as those of a label image must.
    pub has_nearest_levels: bool,
    /// Whether the file says that it is a label image.
    pub is_labels: bool,
    /// Whether it has a satellite's rational polynomial coefficients, which no output keeps.
    pub has_rpcs: bool,
    /// Whether the bands are grey, colour or data as they stand. Palette indices and inks are not.
    pub is_plain: bool,
    /// How many of the bands, from the first, make the colour, and which is the texels' alpha.
    pub colors: usize,
    pub alpha_band: Option<usize>,
    /// Whether the texels' alpha also comes from a mask, or from gaps between tiles.
    pub is_masked: bool,
    /// Whether the texels have been decoded from sRGB to floats, which the bands have not.
    pub is_linearised: bool,
    /// TIFF's tags that say what the bands are, as the file has them.
    pub photometric: Option<u64>,
    pub color_map: Vec<u64>,
    pub gdal_metadata: String,
}

impl Origin {
    pub(super) fn describe_bands(&mut self, meaning: &Meaning, are_chosen: bool) {
        let alpha = meaning.picks.get(meaning.colors).copied();
        self.alpha_band = if are_chosen { alpha.map(|_| meaning.colors) } else { alpha };
        (self.is_plain, self.colors, self.is_masked) =
            (meaning.model == Model::Plain, meaning.colors, meaning.is_masked);
    }
}

impl Metadata {
    pub(super) fn of(container: &str) -> Self {
        Self { container: container.into(), ..Self::default() }
    }

    /// The metadata of a picture that is cut and scaled from this one, to be written to a file. Its corner is
    /// at `corner` in level 0, and each of its texels spans `scale` of this one's.
    pub(crate) fn of_region(&self, corner: [f64; 2], scale: [f64; 2]) -> Self {
        let scaled = |[across, down]: [f64; 2]| [across * scale[0], down * scale[1]];
        Self {
            pixel_size: self.pixel_size.map(|size| match size {
                PixelSize::Metres(size) => PixelSize::Metres(scaled(size)),
                PixelSize::MapUnits(size) => PixelSize::MapUnits(scaled(size)),
            }),
            georeference: self
                .georeference
                .as_ref()
                .map(|map| map.moved(corner, [scale[0], 0.0], [0.0, scale[1]])),
            pictures: Vec::new(),
            picture: 0,
            axes: Vec::new(),
            wrap: None,
            environment: None,
            origin: Origin { edge_levels: 0, ..self.origin.clone() },
            data_window: None,
            display_window: None,
            ..self.clone()
        }
    }

    /// `base`, with the wrap modes that the file asks for, if it asks for any.
    ///
    /// ```no_run
    /// # use miptail::{Config, Cpu, Sampler, Streamer};
    /// # let mut streamer = Streamer::new(Cpu::new(), Config::default())?;
    /// let source = miptail::open("bark.tx")?;
    /// let sampler = source.metadata().sampler(Sampler::trilinear());
    /// streamer.add(source, sampler)?;
    /// # miptail::Result::<()>::Ok(())
    /// ```
    pub fn sampler(&self, base: Sampler) -> Sampler {
        self.wrap.map_or(base, |[u, v]| base.address_axes([u, v, base.address[2]]))
    }
}

/// A baked file's stamp is this, and 16 hexadecimal digits.
const STAMP_NOTE: &str = "miptail-stamp=";

pub(crate) fn stamp_note(stamp: u64) -> String {
    format!("{STAMP_NOTE}{stamp:016x}")
}

/// Finds a stamp among other text.
pub(super) fn find_stamp(notes: &[u8]) -> Option<u64> {
    let start = memchr::memmem::find(notes, STAMP_NOTE.as_bytes())? + STAMP_NOTE.len();
    u64::from_str_radix(str::from_utf8(notes.get(start..start + 16)?).ok()?, 16).ok()
}

/// Reads wrap modes as RenderMan, OpenImageIO and OpenEXR write them: one name, or one for each axis.
pub(super) fn wrap_modes(text: &str) -> Option<[Address; 2]> {
    let mode = |name: &str| match name.trim() {
        "black" => Some(Address::Border),
        "clamp" => Some(Address::Clamp),
        "mirror" => Some(Address::Mirror),
        name => name.starts_with("periodic").then_some(Address::Wrap),
    };
    let (u, v) = text.split_once(',').unwrap_or((text, text));
    Some([mode(u)?, mode(v)?])
}
