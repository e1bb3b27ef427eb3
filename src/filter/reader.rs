//! Reads texels from pages, and filters them as a texture unit would: by point, bilinear, trilinear and
//! anisotropic, each of which builds on the one before.

use super::{Pages, Plan, Texel, Texture, Words, floor, mix, texels};
use crate::texture::{Address, Channels, Filter, Interpolation, Layout, Shape};

/// One sample's reads.
pub(crate) struct Reader<'a, P> {
    pub(super) texture: &'a Texture,
    pub pages: P,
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

impl<P: Pages> Reader<'_, P> {
    /// The filtered colour.
    #[inline(always)]
    pub fn color(&mut self, plan: &Plan) -> [f32; 4] {
        let stored = if plan.interpolation == Interpolation::Plain
            && plan.random.is_none()
            && !plan.is_direction
        {
            let fine = self.along(plan.level, plan);
            let sum @ [red, green, blue, alpha] = match plan.blend > 0.0 {
                true => mix(fine, self.along(plan.level + 1, plan), plan.blend),
                false => fine,
            };
            let taps = plan.taps as f32;
            if plan.taps == 1 { sum } else { [red / taps, green / taps, blue / taps, alpha / taps] }
        } else {
            self.by_windows::<1>(plan)[0]
        };
        self.texture.format.channels().expand(stored)
    }

    /// The filtered colour, and its derivatives in u and v.
    pub fn derivatives(&mut self, plan: &Plan) -> [[f32; 4]; 3] {
        let [color, du, dv] = self.by_windows(plan);
        let (channels, [u, v]) = (self.texture.format.channels(), plan.scale);
        // A channel that is not stored does not change.
        let slope = |stored: Texel, scale: f32| {
            let (own, constant) = (channels.expand(stored), channels.expand([0.0; 4]));
            std::array::from_fn(|c| (own[c] - constant[c]) * scale)
        };
        [channels.expand(color), slope(du, u), slope(dv, v)]
    }

    /// The page of a texel, its index there, and the texels in a row of that page.
    #[inline(always)]
    pub(super) fn locate(
        &mut self,
        level: u32,
        [x, y, z]: [u32; 3],
    ) -> Option<(&Words, usize, usize)> {
        let Texture { slot, layout, tile_bits: [bx, by, bz], .. } = self.texture;
        let tile = layout.tile_at(*slot, level, [x >> bx, y >> by, z >> bz]);
        let page = self.pages.page(tile)?;
        if let Some(tail) = layout.tail.filter(|_| tile.is_tail()) {
            let (extent, z) = (layout.desc.level_extent(level), if tail.per_layer { 0 } else { z });
            let start: u64 = (tail.first_level..level).map(|finer| layout.tail_texels(finer)).sum();
            let index = (z * extent.height + y) * extent.width + x;
            return Some((page, start as usize + index as usize, extent.width as usize));
        }
        let within = |value: u32, bits: u32| value & ((1 << bits) - 1);
        let index = (within(z, *bz) << by | within(y, *by)) << bx | within(x, *bx);
        Some((page, index as usize, 1 << bx))
    }

    /// The stored channels of a texel inside a level.
    pub fn texel(&mut self, level: u32, position: [u32; 3]) -> Texel {
        let texels = &self.texture.texels;
        self.locate(level, position).map_or([0.0; 4], |(page, index, _)| texels.get(page, index))
    }

    /// The texel at a position that may be outside the level.
    pub(super) fn addressed(
        &mut self,
        level: u32,
        size: [u32; 3],
        [x, y]: [i64; 2],
        z: Option<u32>,
    ) -> Texel {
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
    ) -> Option<(&Words, usize, usize)> {
        let Layout { desc, tile, .. } = &self.texture.layout;
        let extent = desc.level_extent(level);
        let inside = |at: i64, size| u32::try_from(at).ok().filter(|&at| at < size);
        let (x, y) = (inside(x, extent.width)?, inside(y, extent.height)?);
        let (page, index, _) = self.locate(level, [x, y, layer])?;
        Some((page, index, (tile.width - x % tile.width).min(extent.width - x) as usize))
    }

    /// Reads the colours of texels along a row, which may run outside the level.
    pub fn read_row(&mut self, level: u32, start: [i64; 2], layer: u32, out: &mut [Texel]) {
        self.read_stored_row(level, start, layer, out);
        let channels = self.texture.format.channels();
        if channels != Channels::Rgba {
            out.iter_mut().for_each(|texel| *texel = channels.expand(*texel));
        }
    }

    /// The same, as their stored channels.
    pub(super) fn read_stored_row(
        &mut self,
        level: u32,
        [mut x, y]: [i64; 2],
        layer: u32,
        mut rest: &mut [Texel],
    ) {
        let Texture { layout, texels, .. } = self.texture;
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
        run.map(|(page, index, _)| texels::copy_opaque(page, index, out)).is_some()
    }

    fn bilinear(&mut self, level: u32, size: [u32; 3], at: [f64; 3], z: Option<u32>) -> Texel {
        let (x, y) = (floor(at[0] - 0.5), floor(at[1] - 0.5));
        let (fx, fy) = ((at[0] - 0.5 - x as f64) as f32, (at[1] - 0.5 - y as f64) as f32);
        let corners = [[x, y], [x + 1, y], [x, y + 1], [x + 1, y + 1]];
        let [a, b, c, d] = corners.map(|at| self.addressed(level, size, at, z));
        mix(mix(a, b, fx), mix(c, d, fx), fy)
    }

    #[inline(never)]
    pub(super) fn filter_anywhere(&mut self, level: u32, position: [f64; 3], layer: u32) -> Texel {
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
}
