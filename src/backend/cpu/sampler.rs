//! Sampling within a frame: the filters read the frame's tables, and what is missing gets a coarser stand-in.

use super::view::View;
use crate::filter::{Pages, Plan, Reader, Texture, Words, enter_set};
use crate::texture::{Derivatives, Lookup, Sample, TextureId, Tile, Why};

/// One sample's way to its pages. It remembers the last, which most of its reads share.
pub(super) struct Visitor<'a> {
    view: &'a View,
    why: Why,
    tile: Tile,
    page: Option<&'a Words>,
    pub has_missed: bool,
}

impl Pages for Visitor<'_> {
    #[inline(always)]
    fn page(&mut self, tile: Tile) -> Option<&Words> {
        if tile != self.tile {
            (self.tile, self.page) = (tile, self.view.visit(tile, self.why));
            self.has_missed |= self.page.is_none();
        }
        self.page
    }
}

pub(super) type FrameReader<'a> = Reader<'a, Visitor<'a>>;

impl View {
    #[inline(always)]
    pub(super) fn reader<'a>(&'a self, texture: &'a Texture, why: Why) -> FrameReader<'a> {
        texture.reader(Visitor { view: self, why, tile: Tile(0), page: None, has_missed: false })
    }

    pub fn sample(&self, id: TextureId, lookup: &Lookup) -> Sample {
        let (color, exact) = self.filter(
            id,
            lookup,
            false,
            #[inline(always)]
            |reader, plan| reader.color(plan),
            |color| color,
        );
        Sample { color, exact }
    }

    pub fn derivatives(&self, id: TextureId, lookup: &Lookup) -> Derivatives {
        let flat = |color| [color, [0.0; 4], [0.0; 4]];
        let ([color, du, dv], exact) =
            self.filter(id, lookup, true, |reader, plan| reader.derivatives(plan), flat);
        Derivatives { color, du, dv, exact }
    }

    /// The result of `read`, and whether it is exact. `flat` makes a result of a colour that is from no texel.
    #[inline(always)]
    fn filter<T>(
        &self,
        id: TextureId,
        lookup: &Lookup,
        has_derivatives: bool,
        read: impl Fn(&mut FrameReader, &Plan) -> T,
        flat: impl Fn([f32; 4]) -> T,
    ) -> (T, bool) {
        let nothing = || (flat([0.0; 4]), false);
        let Some(mut entry) = self.entry(id) else { return nothing() };
        let (mut lookup, flips_v) = (lookup, entry.texture.sampler.flips_v(entry.is_set));
        let in_member;
        if entry.is_set {
            if lookup.origin.is_some() || lookup.is_direction {
                return nothing();
            }
            let found =
                enter_set(lookup).and_then(|(place, own)| Some((self.member(id, place)?, own)));
            let Some((member, own)) = found else {
                return (flat(entry.texture.sampler.fallback), true);
            };
            let Some(member) = self.entry(member) else { return nothing() };
            in_member = own;
            (entry, lookup) = (member, &in_member);
        }
        let texture = &entry.texture;
        let Some(plan) = texture.plan(lookup, flips_v, has_derivatives) else { return nothing() };
        let mut reader = self.reader(texture, Why::Asked);
        let result = read(&mut reader, &plan);
        if !reader.pages.has_missed {
            return (result, true);
        }
        let read = &read;
        let stand_in = move |reader: &mut FrameReader, level| read(reader, &plan.stand_in(level));
        let coarser = self.fall_back(texture, plan.level, plan.last_level(), stand_in);
        (coarser.unwrap_or_else(|| flat(texture.sampler.fallback)), false)
    }

    pub fn fetch(&self, id: TextureId, level: u32, texel: [u32; 3]) -> Sample {
        let Some(texture) = self.texture(id) else { return Sample::default() };
        let (desc, level) = (&texture.layout.desc, level.min(texture.last_level));
        let (size, channels) = (desc.level_extent(level).axes(), texture.format.channels());
        let texel: [u32; 3] = std::array::from_fn(|i| texel[i].min(size[i] - 1));
        let mut reader = self.reader(texture, Why::Asked);
        let color = channels.expand(reader.texel(level, texel));
        if !reader.pages.has_missed {
            return Sample { color, exact: true };
        }
        let coarser = self.fall_back(texture, level, level, |reader, coarser| {
            let to = desc.level_extent(coarser).axes();
            let scale = |i: usize| {
                (2 * u64::from(texel[i]) + 1) * u64::from(to[i]) / (2 * u64::from(size[i]))
            };
            channels.expand(reader.texel(coarser, std::array::from_fn(|i| scale(i) as u32)))
        });
        Sample { color: coarser.unwrap_or(texture.sampler.fallback), exact: false }
    }

    /// Reads the finest resident level from `first` on. Levels up to `last` were asked for.
    #[cold]
    fn fall_back<T>(
        &self,
        texture: &Texture,
        first: u32,
        last: u32,
        read: impl Fn(&mut FrameReader, u32) -> T,
    ) -> Option<T> {
        for level in first..=texture.last_level {
            let (mut reader, is_tail) =
                (self.reader(texture, Why::for_level(level, last)), texture.layout.in_tail(level));
            let mut result = read(&mut reader, level);
            if reader.pages.has_missed
                && is_tail
                && let Some(page) = self.patched_tail(reader.pages.tile)
            {
                // The reader takes the page that it remembers for the tail's.
                (reader.pages.page, reader.pages.has_missed) = (Some(page), false);
                result = read(&mut reader, level);
            }
            if !reader.pages.has_missed {
                return Some(result);
            } else if is_tail {
                break;
            }
        }
        None
    }
}
