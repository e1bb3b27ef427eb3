//! Test textures, and a textbook sampler of dense ones that shares no code with the library.

use miptail::{
    Address, Block, Channels, Encoding, Extent, Filter, Format, Lookup, Region, Result, Sampler,
    Shape, SourceInfo, TextureDesc, TileSource,
};

/// Every channel of every texel of every level is a hash of its own address.
#[derive(Clone, Copy)]
pub struct Coded {
    pub desc: TextureDesc,
    pub seed: u32,
}

impl Coded {
    pub fn new(desc: TextureDesc) -> Self {
        Self { desc, seed: 0 }
    }

    /// A byte, which each encoding holds exactly.
    fn code(&self, level: u32, [x, y, z]: [u32; 3], channel: usize) -> u8 {
        let mix = |hash: u32, word: u32| ((hash ^ word).wrapping_mul(0x9e37_79b1)).rotate_left(15);
        ([level, x, y, z, channel as u32, 0].into_iter().fold(self.seed, mix) >> 7) as u8
    }

    /// Noise, but for BC6H, whose colours would then be huge.
    fn block(&self, block: Block, level: u32, index: [u32; 3]) -> Vec<u8> {
        let mut bits =
            u128::from_le_bytes(std::array::from_fn(|byte| self.code(level, index, byte)));
        if matches!(block, Block::Bc6h | Block::Bc6hSigned) {
            // The mode with two plain 10-bit endpoints, which are kept between about 0.4 and 0.75.
            let (least, spread) = if block == Block::Bc6h { (448, 31) } else { (224, 15) };
            let endpoint = |i: u32| (least | bits >> (5 + 10 * i) & spread) << (5 + 10 * i);
            bits = bits >> 65 << 65 | (0..6).map(endpoint).sum::<u128>() | 3;
        }
        // BC7 has no mode without a bit in its first byte.
        bits |= u128::from(block == Block::Bc7) << 7;
        bits.to_le_bytes()[..self.desc.format().bytes_for(Extent::new(4, 4)) as usize].into()
    }

    /// By a decoder that the library does not use for blocks.
    fn decoded(&self, block: Block, level: u32, [x, y, z]: [u32; 3]) -> [f32; 4] {
        use dds::Format::*;
        let formats = [
            BC1_UNORM, BC1_UNORM, BC2_UNORM, BC3_UNORM, BC4_UNORM, BC4_SNORM, BC5_UNORM, BC5_SNORM,
            BC6H_UF16, BC6H_SF16, BC7_UNORM,
        ];
        let (bytes, mut texels) = (self.block(block, level, [x / 4, y / 4, z]), [[0f32; 4]; 16]);
        let view = dds::ImageViewMut::new(
            bytemuck::cast_slice_mut(&mut texels),
            dds::Size::new(4, 4),
            dds::ColorFormat::RGBA_F32,
        );
        dds::decode(&mut &bytes[..], view.unwrap(), formats[block as usize], &Default::default())
            .unwrap();
        let mut texel = texels[(y % 4 * 4 + x % 4) as usize];
        if block == Block::Bc3 {
            // That decoder lets BC3 have BC1's three-colour mode, which the format and the hardware do not.
            texel[..3].copy_from_slice(&self.decoded(Block::Bc2, level, [x, y, z])[..3]);
        }

        if matches!(block, Block::Bc4Signed | Block::Bc5Signed) {
            texel = texel.map(|value| 2.0 * value - 1.0);
        } else if self.desc.format().encoding() == Encoding::Srgb8 {
            texel[..3].iter_mut().for_each(|value| *value = srgb_to_linear(*value));
        }
        expand(self.desc.format(), texel)
    }

    pub fn color(&self, level: u32, texel: [u32; 3]) -> [f32; 4] {
        let format = self.desc.format();
        if let Some(block) = format.block() {
            return self.decoded(block, level, texel);
        }
        let count = format.channels().count();
        expand(
            format,
            std::array::from_fn(|channel| {
                let code = f32::from(self.code(level, texel, channel));
                match format.encoding() {
                    Encoding::F16 | Encoding::F32 => code / 256.0,
                    Encoding::Srgb8 if count == 1 || channel < count - 1 => {
                        srgb_to_linear(code / 255.0)
                    }
                    _ => code / 255.0,
                }
            }),
        )
    }
}

impl TileSource for Coded {
    fn info(&self) -> SourceInfo {
        SourceInfo::mipmapped(self.desc)
    }

    fn read(&self, level: u32, region: Region, mut out: &mut [u8]) -> Result<()> {
        use std::io::Write;
        let format = self.desc.format();
        if let Some(block) = format.block() {
            let blocks = Region {
                x: region.x / 4,
                y: region.y / 4,
                width: region.width.div_ceil(4),
                height: region.height.div_ceil(4),
                ..region
            };
            return Ok(blocks
                .positions()
                .try_for_each(|index| out.write_all(&self.block(block, level, index)))?);
        }
        for texel in region.positions() {
            for code in
                (0..format.channels().count()).map(|channel| self.code(level, texel, channel))
            {
                let value = f32::from(code) / 256.0;
                match format.encoding() {
                    Encoding::Unorm16 => out.write_all(&[code, code]),
                    Encoding::F16 => out.write_all(&half::f16::from_f32(value).to_ne_bytes()),
                    Encoding::F32 => out.write_all(&value.to_ne_bytes()),
                    _ => out.write_all(&[code]),
                }?;
            }
        }
        assert!(out.is_empty());
        Ok(())
    }
}

pub fn srgb_to_linear(value: f32) -> f32 {
    if value <= 0.04045 { value / 12.92 } else { ((value + 0.055) / 1.055).powf(2.4) }
}

pub fn expand(format: Format, [a, b, c, d]: [f32; 4]) -> [f32; 4] {
    match format.channels() {
        _ if matches!(format.block(), Some(Block::Bc1Opaque | Block::Bc6h | Block::Bc6hSigned)) => {
            [a, b, c, 1.0]
        }
        Channels::Grey => [a, a, a, 1.0],
        Channels::GreyAlpha => [a, a, a, b],
        Channels::Rg => [a, b, 0.0, 1.0],
        _ => [a, b, c, d],
    }
}

/// Exact in every format.
const BORDER: [f32; 4] = [1.0, 0.0, 1.0, 0.0];

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub filter: Filter,
    pub address: [Address; 3],
    pub anisotropy: u32,
}

impl Settings {
    pub fn new(filter: Filter, address: Address) -> Self {
        Self { filter, address: [address; 3], anisotropy: 1 }
    }

    pub fn sampler(&self) -> Sampler {
        let sampler = if self.anisotropy > 1 {
            Sampler::anisotropic(self.anisotropy)
        } else {
            Sampler::new(self.filter)
        };
        sampler.address_axes(self.address).border(BORDER)
    }
}

/// Laid out as in `kernels.cu`.
#[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Query {
    pub position: [f32; 3],
    pub gradients: [[f32; 3]; 2],
    pub level: f32,
    pub layer: u32,
    pub has_gradients: u32,
}

impl Query {
    pub fn lookup(&self) -> Lookup {
        let lookup = match self.has_gradients {
            0 => Lookup::volume_level(self.position, self.level),
            _ => Lookup::volume_grad(self.position, self.gradients[0], self.gradients[1]),
        };
        lookup.layer(self.layer)
    }
}

pub fn sides(desc: &TextureDesc, level: u32) -> [u32; 3] {
    let extent = desc.level_extent(level);
    [extent.width, extent.height, extent.depth]
}

fn add(sum: &mut [f64; 4], color: [f64; 4], weight: f64) {
    sum.iter_mut().zip(color).for_each(|(sum, value)| *sum += weight * value);
}

/// The texel that an index means on an axis of `n` texels, or `None` for the border.
fn addressed(address: Address, i: i64, n: i64) -> Option<u32> {
    match address {
        Address::Wrap => Some(i.rem_euclid(n) as u32),
        Address::Mirror if i.div_euclid(n) % 2 == 0 => Some(i.rem_euclid(n) as u32),
        Address::Mirror => Some((n - 1 - i.rem_euclid(n)) as u32),
        Address::Clamp => Some(i.clamp(0, n - 1) as u32),
        _ => (0..n).contains(&i).then_some(i as u32),
    }
}

/// The cubic B-spline, as a sum of truncated powers.
fn b_spline(distance: f64) -> f64 {
    let cube = |reach: f64| (reach - distance.abs()).max(0.0).powi(3);
    (cube(2.0) - 4.0 * cube(1.0)) / 6.0
}

pub fn bicubic(
    source: &Coded,
    settings: &Settings,
    level: u32,
    position: [f64; 3],
    layer: u32,
) -> [f64; 4] {
    let (size, mut sum) = (sides(&source.desc, level), [0.0; 4]);
    let texels = |axis: usize| {
        let at = position[axis] * f64::from(size[axis]) - 0.5;
        let texel = move |i| addressed(settings.address[axis], i, size[axis].into());
        (at.floor() as i64 - 1..).take(4).map(move |i| (texel(i), b_spline(at - i as f64)))
    };
    for (x, y) in texels(0).flat_map(|x| texels(1).map(move |y| (x, y))) {
        let color = x.0.zip(y.0).map(|(x, y)| source.color(level, [x, y, layer]));
        let color = color.unwrap_or(expand(source.desc.format(), BORDER));
        add(&mut sum, color.map(f64::from), x.1 * y.1);
    }
    sum
}

pub fn within_level(
    source: &Coded,
    settings: &Settings,
    level: u32,
    position: [f64; 3],
    layer: u32,
) -> [f64; 4] {
    let (size, mut sum) = (sides(&source.desc, level), [0.0; 4]);
    let taps: [[(Option<u32>, f64); 2]; 3] = std::array::from_fn(|axis| {
        let (n, at) = (i64::from(size[axis]), position[axis] * f64::from(size[axis]));
        let texel = |i: f64| addressed(settings.address[axis], i as i64, n);
        let left = (at - 0.5).floor();
        match settings.filter {
            _ if axis == 2 && source.desc.shape() != Shape::Volume => {
                [(Some(layer), 1.0), (None, 0.0)]
            }
            Filter::Point => [(texel(at.floor()), 1.0), (None, 0.0)],
            _ => [(texel(left), left + 1.5 - at), (texel(left + 1.0), at - 0.5 - left)],
        }
    });
    for corner in 0..8 {
        let [x, y, z] = [0, 1, 2].map(|axis| taps[axis][corner >> axis & 1]);
        let color = match (x.0, y.0, z.0) {
            (Some(x), Some(y), Some(z)) => source.color(level, [x, y, z]),
            _ => expand(source.desc.format(), BORDER),
        };
        add(&mut sum, color.map(f64::from), x.1 * y.1 * z.1);
    }
    sum
}

/// One place on one level that a sample reads, and its weight.
pub type Tap = (u32, [f64; 3], f64);

pub fn sum_of(taps: &[Tap], read: impl Fn(u32, [f64; 3]) -> [f64; 4]) -> [f64; 4] {
    let mut sum = [0.0; 4];
    taps.iter().for_each(|&(level, position, weight)| add(&mut sum, read(level, position), weight));
    sum
}

pub fn sample(source: &Coded, settings: &Settings, query: &Query) -> [f32; 4] {
    let read = |level, position| within_level(source, settings, level, position, query.layer);
    sum_of(&taps(source, settings, query), read).map(|value| value as f32)
}

/// By gradients, this is the filter that the manual states for the CPU.
pub fn taps(source: &Coded, settings: &Settings, query: &Query) -> Vec<Tap> {
    let size = sides(&source.desc, 0).map(f64::from);
    let (mut level, mut offsets) = (f64::from(query.level), vec![[0.0; 3]]);
    if query.has_gradients != 0 {
        // The ellipse, by trying every direction on the screen.
        let axis = |step: u32| -> [f64; 3] {
            let (sin, cos) = (f64::from(step) * std::f64::consts::PI / 4096.0).sin_cos();
            let [ddx, ddy] = query.gradients.map(|gradient| gradient.map(f64::from));
            let axes = if source.desc.shape() == Shape::Volume { 3 } else { 2 };
            std::array::from_fn(|i| {
                if i < axes { (cos * ddx[i] + sin * ddy[i]) * size[i] } else { 0.0 }
            })
        };
        let length = |step| axis(step).iter().map(|v| v * v).sum::<f64>().sqrt();
        let longest = (0..4096).max_by(|&a, &b| length(a).total_cmp(&length(b))).unwrap();
        let (major, minor) = (length(longest), length(longest + 2048));
        let width = minor.max(major / f64::from(settings.anisotropy)).max(1.0);
        level = width.log2();
        if major * major >= 1.1 * width * width {
            let taps = ((major / width + 0.95) as u32).clamp(2, settings.anisotropy);
            let along =
                |tap| (f64::from(tap) / f64::from(taps - 1) - 0.5) * (major - width) / major;
            offsets = (0..taps)
                .map(|tap| std::array::from_fn(|i| axis(longest)[i] * along(tap) / size[i]))
                .collect();
        }
    }
    level = level.clamp(0.0, f64::from(source.desc.levels() - 1));
    if settings.filter != Filter::Trilinear {
        level = (level + 0.5).floor();
    }
    let on_levels = |offset: &[f64; 3]| {
        let position = std::array::from_fn(|i| f64::from(query.position[i]) + offset[i]);
        [(level.floor(), 1.0 - level.fract()), (level.ceil(), level.fract())]
            .map(|(level, weight)| (level as u32, position, weight / offsets.len() as f64))
    };
    offsets.iter().flat_map(on_levels).collect()
}
