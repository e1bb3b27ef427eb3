//! The samples of a picture as its file stores them, before they are made into texels.

use std::fmt;

use crate::codec::color::Number;
use crate::texture::{Alpha, Encoding, TextureDesc};

/// The type of one stored sample. One of fewer bits, such as 1 or 12, is held unscaled in the next size up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names are Rust's own")]
pub enum SampleType {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    F32,
    F64,
}

impl SampleType {
    /// The smallest that holds such a number.
    pub(crate) fn holding(number: Number, bits: usize) -> Self {
        match (number, bits) {
            (Number::Unsigned, ..=8) => Self::U8,
            (Number::Unsigned, ..=16) => Self::U16,
            (Number::Unsigned, ..=32) => Self::U32,
            (Number::Unsigned, _) => Self::U64,
            (Number::Signed, ..=8) => Self::I8,
            (Number::Signed, ..=16) => Self::I16,
            (Number::Signed, ..=32) => Self::I32,
            (Number::Signed, _) => Self::I64,
            (Number::Float, ..=16) => Self::F16,
            (Number::Float, ..=32) => Self::F32,
            (Number::Float, _) => Self::F64,
        }
    }

    /// The type of one channel of a texel.
    pub(crate) fn of(encoding: Encoding) -> Self {
        match encoding {
            Encoding::Unorm8 | Encoding::Srgb8 => Self::U8,
            Encoding::Unorm16 => Self::U16,
            Encoding::F16 => Self::F16,
            Encoding::F32 => Self::F32,
        }
    }

    /// The size of one sample.
    pub const fn bytes(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    pub(crate) const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }

    pub(crate) const fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// The value of one sample, which is the first [`bytes`](Self::bytes) of `sample`.
    ///
    /// # Panics
    ///
    /// If `sample` is shorter than that.
    #[inline]
    pub fn value(self, sample: &[u8]) -> f64 {
        fn first<const N: usize>(sample: &[u8]) -> [u8; N] {
            std::array::from_fn(|i| sample[i])
        }
        match self {
            Self::U8 => sample[0].into(),
            Self::I8 => (sample[0] as i8).into(),
            Self::U16 => u16::from_ne_bytes(first(sample)).into(),
            Self::I16 => i16::from_ne_bytes(first(sample)).into(),
            Self::U32 => u32::from_ne_bytes(first(sample)).into(),
            Self::I32 => i32::from_ne_bytes(first(sample)).into(),
            Self::U64 => u64::from_ne_bytes(first(sample)) as f64,
            Self::I64 => i64::from_ne_bytes(first(sample)) as f64,
            Self::F16 => half::f16::from_ne_bytes(first(sample)).into(),
            Self::F32 => f32::from_ne_bytes(first(sample)).into(),
            Self::F64 => f64::from_ne_bytes(first(sample)),
        }
    }

    /// A file's nodata value as a sample holds it. Writers print floats with too few digits, the largest too.
    pub(crate) fn rounded(self, nodata: f64) -> f64 {
        match (self, nodata.abs() / f64::from(f32::MAX)) {
            (Self::F32, 0.99999..1.00001) => f64::from(f32::MAX).copysign(nodata),
            (Self::F32, _) => (nodata as f32).into(),
            (Self::F16, _) => half::f16::from_f64(nodata).into(),
            _ => nodata,
        }
    }

    /// The value of this type that is next to `own`, on the side of `toward`.
    pub(crate) fn beside(self, own: f64, toward: f64) -> f64 {
        let step = match self {
            Self::F16 => own.abs().max(1e-4) * f64::from(half::f16::EPSILON),
            Self::F32 | Self::F64 => own.abs().max(1e-30) * f64::from(f32::EPSILON),
            _ => 1.0,
        };
        own + step.copysign(toward - own)
    }

    /// Writes the nearest sample to `value` at the start of `out`.
    #[inline]
    pub(crate) fn store(self, value: f64, out: &mut [u8]) {
        let mut put = |bytes: &[u8]| out[..bytes.len()].copy_from_slice(bytes);
        let whole = value.round();
        match self {
            Self::U8 => put(&[whole as u8]),
            Self::I8 => put(&(whole as i8).to_ne_bytes()),
            Self::U16 => put(&(whole as u16).to_ne_bytes()),
            Self::I16 => put(&(whole as i16).to_ne_bytes()),
            Self::U32 => put(&(whole as u32).to_ne_bytes()),
            Self::I32 => put(&(whole as i32).to_ne_bytes()),
            Self::U64 => put(&(whole as u64).to_ne_bytes()),
            Self::I64 => put(&(whole as i64).to_ne_bytes()),
            Self::F16 => put(&half::f16::from_f64(value).to_ne_bytes()),
            Self::F32 => put(&(value as f32).to_ne_bytes()),
            Self::F64 => put(&value.to_ne_bytes()),
        }
    }
}

/// NumPy's name for it, such as `uint8`.
impl fmt::Display for SampleType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kind = match () {
            () if self.is_float() => "float",
            () if self.is_signed() => "int",
            () => "uint",
        };
        write!(f, "{kind}{}", 8 * self.bytes())
    }
}

/// What a file stores for each texel. See [`TileSource::bands`](crate::TileSource::bands).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Bands {
    /// How many samples a texel has.
    pub count: u32,
    /// The type of each.
    pub sample_type: SampleType,
    /// The stored value that is 1 in a texel: 255 for bytes, 4095 for 12 bits, and 1 for floats.
    pub white: f64,
}

impl Bands {
    /// Samples that use all the bits of their type.
    pub fn new(count: u32, sample_type: SampleType) -> Self {
        let bits = if sample_type.is_float() { 1 } else { 8 * sample_type.bytes() as i32 };
        Self { count, sample_type, white: 2f64.powi(bits) - 1.0 }
    }

    /// The channels of a texture's texels, less an alpha that is always 1.
    pub(crate) fn of_texels(desc: &TextureDesc) -> Self {
        let is_opaque = desc.format.has_alpha() && desc.alpha == Alpha::Opaque;
        Self::new(
            desc.format.channels().count() as u32 - u32::from(is_opaque),
            SampleType::of(desc.format.encoding()),
        )
    }

    /// The size of one texel's samples.
    pub const fn texel_bytes(&self) -> usize {
        self.count as usize * self.sample_type.bytes()
    }
}

/// Copies the first `kept` bytes of each texel of `size`.
pub(crate) fn keep_leading(texels: &[u8], size: usize, kept: usize, out: &mut [u8]) {
    match (size, kept) {
        _ if size == kept => out.copy_from_slice(texels),
        // Four texels at a time, which is several times as fast.
        (4, 3) => {
            let ((quads, rest), (triples, out_rest)) =
                (texels.as_chunks::<16>(), out.as_chunks_mut::<12>());
            for (out, quad) in triples.iter_mut().zip(quads) {
                let [a, b, c, d] =
                    bytemuck::cast::<_, [u32; 4]>(*quad).map(|texel| texel & 0xff_ffff);
                *out = bytemuck::cast([a | b << 24, b >> 8 | c << 16, c >> 16 | d << 8]);
            }
            out_rest
                .chunks_mut(3)
                .zip(rest.chunks(4))
                .for_each(|(out, texel)| out.copy_from_slice(&texel[..3]));
        }
        _ => out
            .chunks_mut(kept)
            .zip(texels.chunks(size))
            .for_each(|(out, texel)| out.copy_from_slice(&texel[..kept])),
    }
}
