//! Filtering in software. Texel, bilinear, trilinear and anisotropic filters build on each other.

use std::sync::atomic::AtomicU64;

use super::pages::tail_offset;
use super::texels::{Texel, Texels, mix};
use super::view::View;
use crate::backend::Record;
use crate::texture::{
    Address, Channels, Detail, Filter, Format, Layout, Lookup, Sample, Sampler, Shape, TextureId,
    Tile, Why,
};

pub(super) struct Texture {
    pub id: TextureId,
    /// If it is a UDIM set, the colour of its holes.
    pub missing: Option<[f32; 4]>,
    pub layout: Layout,
    pub sampler: Sampler,
    pub format: Format,
    border: Texel,
    last_level: u32,
    tile_bits: [u32; 3],
    /// Linear within a level, on two axes.
    is_bilinear: bool,
    texels: Texels,
}

/// A place in a texture. `f64` keeps the fraction of a texel in the widest.
#[derive(Clone, Copy)]
struct Point {
    position: [f64; 3],
    layer: u32,
}

/// One sample's reads. It remembers its last page, which most of them share.
pub(super) struct Reader<'a> {
    texture: &'a Texture,
    view: &'a View,
    why: Why,
    tile: Tile,
    page: Option<&'a [AtomicU64]>,
    pub has_missed: bool,
}

/// `floor` is a library call on plain x86-64.
#[inline(always)]
fn floor(x: f64) -> i64 {
    let truncated = x as i64;
    truncated - i64::from(truncated as f64 > x)
}

/// Brings a coordinate into a range that is safe to scale, without changing the texels that it means.
#[inline(always)]
fn reduce_coordinate(u: f32, address: Address) -> f64 {
    f64::from(match address {
        _ if u.abs() <= 65536.0 => u,
        Address::Clamp | Address::Border if !u.is_nan() => u.clamp(-65536.0, 65536.0),
        _ if u.is_finite() => u % 2.0,
        _ => 0.0,
    })
}

/// The texel that an index means, or `None` for the border.
#[inline(always)]
fn address(index: i64, size: u32, mode: Address) -> Option<u32> {
    let size = i64::from(size);
    let inside = match mode {
        _ if (0..size).contains(&index) => index,
        Address::Wrap => index.rem_euclid(size),
        Address::Clamp => index.clamp(0, size - 1),
        Address::Mirror => index.rem_euclid(2 * size).min((-1 - index).rem_euclid(2 * size)),
        Address::Border => return None,
    };
    Some(inside as u32)
}

impl Texture {
    pub fn new(Record { id, layout, sampler, is_set, .. }: Record) -> Self {
        Self {
            id,
            layout,
            sampler,
            missing: is_set.then_some(sampler.fallback),
            format: sampler.view(layout.desc.format),
            border: sampler.border_texel(layout.desc.format),
            last_level: layout.desc.levels() - 1,
            tile_bits: layout.tile.axes().map(u32::trailing_zeros),
            is_bilinear: sampler.filter != Filter::Point && layout.desc.shape != Shape::Volume,
            texels: Texels::new(sampler.view(layout.desc.format)),
        }
    }

    #[inline(always)]
    pub fn reader<'a>(&'a self, view: &'a View, why: Why) -> Reader<'a> {
        Reader { texture: self, view, why, tile: Tile(0), page: None, has_missed: false }
    }

    /// The finer level that a level of detail reads, and the weight of the next.
    #[inline(always)]
    pub fn levels_for(&self, level: f32) -> (u32, f32) {
        let level = if level > 0.0 { level.min(self.last_level as f32) } else { 0.0 };
        match self.sampler.filter {
            Filter::Trilinear => (level as u32, level - (level as u32) as f32),
            _ => ((level + 0.5) as u32, 0.0),
        }
    }

    pub fn sample(&self, view: &View, lookup: &Lookup) -> Sample {
        let (extent, mut unit) = (self.layout.desc.extent.axes(), self.layout.desc.extent.axes());
        let position = match lookup.origin {
            None => std::array::from_fn(|i| {
                reduce_coordinate(lookup.position[i], self.sampler.address[i])
            }),
            Some(_) if self.layout.desc.shape == Shape::Volume => return Sample::default(),
            Some(origin) => {
                unit = [1; 3];
                let offset = |i: usize| {
                    if lookup.position[i].is_nan() {
                        0.0
                    } else {
                        lookup.position[i].clamp(-5e8, 5e8)
                    }
                };
                let along =
                    |i: usize| (f64::from(origin[i]) + f64::from(offset(i))) / f64::from(extent[i]);
                [along(0), along(1), 0.0]
            }
        };
        let point = Point { position, layer: lookup.layer.min(self.layout.desc.extent.depth - 1) };
        let (level, taps, step) = match lookup.detail {
            Detail::Level(level) => (level, 1, [0.0; 2]),
            Detail::Gradients(ddx, ddy) => self.footprint(ddx, ddy, unit),
        };
        let (first, blend) = self.levels_for(level);
        let mut reader = self.reader(view, Why::Asked);
        let mut texel = reader.along(first, &point, taps, step);
        if blend > 0.0 {
            texel = mix(texel, reader.along(first + 1, &point, taps, step), blend);
        }
        if !reader.has_missed {
            return Sample { color: self.format.channels().expand(texel), exact: true };
        }
        self.fall_back(view, first, first + u32::from(blend > 0.0), |reader, level| {
            reader.filter_anywhere(level, point)
        })
    }

    pub fn fetch(&self, view: &View, level: u32, texel: [u32; 3]) -> Sample {
        let (desc, level) = (&self.layout.desc, level.min(self.last_level));
        let size = desc.level_extent(level).axes();
        let texel: [u32; 3] = std::array::from_fn(|i| texel[i].min(size[i] - 1));
        let mut reader = self.reader(view, Why::Asked);
        let color = self.format.channels().expand(reader.texel(level, texel));
        if !reader.has_missed {
            return Sample { color, exact: true };
        }
        self.fall_back(view, level, level, |reader, coarser| {
            let to = desc.level_extent(coarser).axes();
            let scale = |i: usize| {
                (2 * u64::from(texel[i]) + 1) * u64::from(to[i]) / (2 * u64::from(size[i]))
            };
            reader.texel(coarser, std::array::from_fn(|i| scale(i) as u32))
        })
    }

    /// Reads the finest resident level from `first` on. Levels up to `last` were asked for.
    #[cold]
    fn fall_back(
        &self,
        view: &View,
        first: u32,
        last: u32,
        read: impl Fn(&mut Reader, u32) -> Texel,
    ) -> Sample {
        for level in first..=self.last_level {
            let mut reader = self.reader(view, Why::for_level(level, last));
            let mut texel = read(&mut reader, level);
            if reader.has_missed
                && self.layout.in_tail(level)
                && let Some(page) = view.patched_tail(reader.tile)
            {
                // The reader takes the page that it remembers for the tail's.
                (reader.page, reader.has_missed) = (Some(page), false);
                texel = read(&mut reader, level);
            }
            if !reader.has_missed {
                return Sample { color: self.format.channels().expand(texel), exact: false };
            } else if self.layout.in_tail(level) {
                break;
            }
        }
        Sample { color: self.sampler.fallback, exact: false }
    }

    /// The level, and the number and spacing of taps, for the ellipse that two gradients span.
    /// They are in units of this many texels.
    #[inline(always)]
    fn footprint(&self, ddx: [f32; 3], ddy: [f32; 3], unit: [u32; 3]) -> (f32, u32, [f64; 2]) {
        let desc = &self.layout.desc;
        let mut size = unit.map(|side| side as f32);
        if desc.shape != Shape::Volume {
            size[2] = 0.0;
        }
        let [a, b] = [ddx, ddy].map(|d| [d[0] * size[0], d[1] * size[1], d[2] * size[2]]);
        let dot = |p: [f32; 3], q: [f32; 3]| p[0] * q[0] + p[1] * q[1] + p[2] * q[2];
        let (aa, bb, ab) = (dot(a, a), dot(b, b), dot(a, b));
        if !(0.0..1e18).contains(&(aa + bb)) {
            return (f32::MAX, 1, [0.0; 2]);
        }
        let root = ((aa - bb) * (aa - bb) + 4.0 * ab * ab).sqrt();
        let (major, minor) = (0.5 * (aa + bb + root), 0.5 * (aa + bb - root));
        let ratio = self.sampler.anisotropy as f32;
        let width = minor.max(major / (ratio * ratio)).max(1.0);
        let level = if width > 1.0 { 0.5 * width.log2() } else { 0.0 };
        if major < 1.1 * width {
            return (level, 1, [0.0; 2]);
        }
        // The major axis, as whichever of two equivalent mixes of the gradients is better conditioned.
        let (p, q) = if aa > bb { (major - bb, ab) } else { (ab, major - aa) };
        let axis = [0, 1].map(|i| f64::from(a[i]) * f64::from(p) + f64::from(b[i]) * f64::from(q));
        let (length, width) = (major.sqrt(), width.sqrt());
        let taps = ((length / width + 0.95) as u32).clamp(2, self.sampler.anisotropy.max(2));
        // The taps' own widths make up the rest of the length, so nothing jumps as a tap is added.
        let spacing = f64::from(length - width)
            / f64::from(taps - 1)
            / (axis[0] * axis[0] + axis[1] * axis[1]).sqrt();
        (level, taps, [0, 1].map(|i| axis[i] * spacing / f64::from(desc.extent.axes()[i])))
    }
}

impl<'a> Reader<'a> {
    /// The page of a texel, its index there, and the texels in a row of that page.
    #[inline(always)]
    fn locate(
        &mut self,
        level: u32,
        [x, y, z]: [u32; 3],
    ) -> Option<(&'a [AtomicU64], usize, usize)> {
        let Texture { id, layout, tile_bits: [bx, by, bz], .. } = self.texture;
        let tile = layout.tile_at(id.slot(), level, [x >> bx, y >> by, z >> bz]);
        if tile != self.tile {
            (self.tile, self.page) = (tile, self.view.visit(tile, self.why));
            self.has_missed |= self.page.is_none();
        }
        let page = self.page?;
        if let Some(tail) = layout.tail.filter(|_| tile.is_tail()) {
            let (extent, z) = (layout.desc.level_extent(level), if tail.per_layer { 0 } else { z });
            let index = ((z * extent.height + y) * extent.width + x) as usize;
            return Some((
                page,
                tail_offset(layout, tail.first_level, level) + index,
                extent.width as usize,
            ));
        }
        let within = |value: u32, bits: u32| value & ((1 << bits) - 1);
        Some((
            page,
            ((within(z, *bz) << by | within(y, *by)) << bx | within(x, *bx)) as usize,
            1 << bx,
        ))
    }

    fn texel(&mut self, level: u32, position: [u32; 3]) -> Texel {
        self.locate(level, position)
            .map_or([0.0; 4], |(page, index, _)| self.texture.texels.get(page, index))
    }

    /// The texel at a position that may be outside the level.
    fn addressed(&mut self, level: u32, size: [u32; 3], [x, y]: [i64; 2], z: Option<u32>) -> Texel {
        let modes = self.texture.sampler.address;
        match (address(x, size[0], modes[0]), address(y, size[1], modes[1]), z) {
            (Some(x), Some(y), Some(z)) => self.texel(level, [x, y, z]),
            _ => self.texture.border,
        }
    }

    /// The page and index of a texel within a level, and how many texels of its row follow on that page.
    #[inline(always)]
    fn locate_run(
        &mut self,
        level: u32,
        [x, y]: [i64; 2],
        layer: u32,
    ) -> Option<(&'a [AtomicU64], usize, usize)> {
        let Layout { desc, tile, .. } = &self.texture.layout;
        let extent = desc.level_extent(level);
        let inside = |at: i64, size| u32::try_from(at).ok().filter(|&at| at < size);
        let (x, y) = (inside(x, extent.width)?, inside(y, extent.height)?);
        let (page, index, _) = self.locate(level, [x, y, layer])?;
        Some((page, index, (tile.width - x % tile.width).min(extent.width - x) as usize))
    }

    /// Reads the colours of texels along a row, which may run outside the level.
    pub fn read_row(&mut self, level: u32, [mut x, y]: [i64; 2], layer: u32, out: &mut [Texel]) {
        let Texture { layout, texels, format, .. } = self.texture;
        let mut rest = &mut *out;
        while !rest.is_empty() {
            let len = match self.locate_run(level, [x, y], layer) {
                Some((page, index, len)) => {
                    let len = len.min(rest.len());
                    texels.read_run(page, index, &mut rest[..len]);
                    len
                }
                None => {
                    rest[0] = self.addressed(
                        level,
                        layout.desc.level_extent(level).axes(),
                        [x, y],
                        Some(layer),
                    );
                    1
                }
            };
            (x, rest) = (x + len as i64, &mut rest[len..]);
        }
        if format.channels() != Channels::Rgba {
            out.iter_mut().for_each(|texel| *texel = format.channels().expand(*texel));
        }
    }

    /// Copies texels of four bytes along a row, with their alpha set. Returns false, having done nothing,
    /// unless they are all on one page.
    pub fn copy_opaque(
        &mut self,
        level: u32,
        start: [i64; 2],
        layer: u32,
        out: &mut [[u8; 4]],
    ) -> bool {
        let run = self.locate_run(level, start, layer).filter(|run| run.2 >= out.len());
        run.map(|(page, index, _)| super::texels::copy_opaque(page, index, out)).is_some()
    }

    fn bilinear(&mut self, level: u32, size: [u32; 3], at: [f64; 3], z: Option<u32>) -> Texel {
        let (x, y) = (floor(at[0] - 0.5), floor(at[1] - 0.5));
        let (fx, fy) = ((at[0] - 0.5 - x as f64) as f32, (at[1] - 0.5 - y as f64) as f32);
        let corners = [[x, y], [x + 1, y], [x, y + 1], [x + 1, y + 1]];
        let [a, b, c, d] = corners.map(|at| self.addressed(level, size, at, z));
        mix(mix(a, b, fx), mix(c, d, fx), fy)
    }

    /// Filters within one level. Nearly all samples are bilinear, with four texels in one page.
    #[inline(always)]
    fn filter(&mut self, level: u32, point: &Point) -> Texel {
        let Texture { layout, tile_bits, is_bilinear, texels, .. } = self.texture;
        // The first texel, the fraction, and whether the next texel is in the same page.
        let axis = |i: usize| {
            let size = (layout.desc.extent.axes()[i] >> level).max(1);
            let fixed = (point.position[i] * f64::from(size) * 65536.0) as i64 - 32768;
            let first = fixed >> 16;
            let has_next =
                (first as u64) < u64::from(size - 1) && (first + 1).trailing_zeros() < tile_bits[i];
            (first as u32, f32::from(fixed as u16) / 65536.0, has_next)
        };
        let ((x, fx, has_right), (y, fy, has_below)) = (axis(0), axis(1));
        if !(*is_bilinear && has_right && has_below) {
            return self.filter_anywhere(level, *point);
        }
        match self.locate(level, [x, y, point.layer]) {
            Some((page, index, pitch)) => texels.blend(page, index, pitch, [fx, fy]),
            None => [0.0; 4],
        }
    }

    #[inline(never)]
    fn filter_anywhere(&mut self, level: u32, Point { position, layer }: Point) -> Texel {
        let Texture { layout, sampler, .. } = self.texture;
        let size = layout.desc.level_extent(level).axes();
        let at: [f64; 3] = std::array::from_fn(|i| position[i] * f64::from(size[i]));
        let is_volume = layout.desc.shape == Shape::Volume;
        let slice =
            |z| if is_volume { address(z, size[2], sampler.address[2]) } else { Some(layer) };
        if sampler.filter == Filter::Point {
            return self.addressed(level, size, [floor(at[0]), floor(at[1])], slice(floor(at[2])));
        }
        let z = floor(at[2] - 0.5);
        let near = self.bilinear(level, size, at, slice(z));
        if !is_volume {
            return near;
        }
        mix(near, self.bilinear(level, size, at, slice(z + 1)), (at[2] - 0.5 - z as f64) as f32)
    }

    /// The mean of `taps` filtered points, `step` apart.
    #[inline(always)]
    fn along(&mut self, level: u32, point: &Point, taps: u32, step: [f64; 2]) -> Texel {
        if taps == 1 {
            return self.filter(level, point);
        }
        let mut sum = [0.0; 4];
        for tap in 0..taps {
            let ([u, v, w], t) = (point.position, f64::from(tap) - 0.5 * f64::from(taps - 1));
            let texel = self.filter(
                level,
                &Point { position: [u + t * step[0], v + t * step[1], w], ..*point },
            );
            sum = std::array::from_fn(|c| sum[c] + texel[c]);
        }
        sum.map(|channel| channel / taps as f32)
    }
}
