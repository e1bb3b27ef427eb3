//! The value under the pointer.

use miptail::{Alpha, Channels, Encoding, Lookup, Shape};

use super::viewer::Viewer;
use crate::range::{stored_white, to_srgb};
use crate::text::number;

impl Viewer {
    /// The stored values of the texel under the pointer, in the level that is in view, and where it is.
    pub fn under_pointer(&mut self) -> miptail::Result<Option<String>> {
        let (desc, camera) = (self.streamer.desc(self.id)?, self.camera);
        let Some(place) = self.pointer.and_then(|pointer| camera.texel_at(pointer)) else {
            return Ok(None);
        };
        let (size, share) = (desc.extent(), [0, 1].map(|i| place[i] / camera.picture[i]));
        let [x, y] = place.map(|texel| texel as u32);
        let level = (camera.scale.log2().round() as u32).min(desc.levels() - 1);
        let centre =
            |share: f64, side: u32| ((share * f64::from(side)).floor() + 0.5) / f64::from(side);
        let [u, v] = [
            centre(share[0], desc.level_extent(level).width),
            centre(share[1], desc.level_extent(level).height),
        ];
        let lookup = if let Ok(members) = self.streamer.members(self.id) {
            let [columns, rows] = [0, 1].map(|i| {
                f64::from(members.iter().map(|member| member.0[i] + 1).max().unwrap_or(1))
            });
            Lookup::level([u * columns, (1.0 - v) * rows].map(|at| at as f32), level as f32)
        } else if desc.shape() == Shape::Volume {
            Lookup::volume_level(
                [u as f32, v as f32, (self.subject.slice() as f32 + 0.5) / size.depth as f32],
                level as f32,
            )
        } else {
            let texel = [u * f64::from(size.width), v * f64::from(size.height)];
            Lookup::level_at(
                texel.map(|at| at as i32),
                texel.map(|at| at.fract() as f32),
                level as f32,
            )
        };
        let sample = self.streamer.sample(self.id, &[lookup])?[0];
        let (format, source) =
            (self.subject.source().info().desc().format(), self.subject.source());
        let is_decoded = format.encoding() == Encoding::Srgb8 && self.subject.range.is_none();
        let is_linearised = format.encoding() == Encoding::F16 && stored_white(&**source).1;
        let (white, is_whole) = stored_white(&**source);
        let count = match format.channels() {
            Channels::Rgba => 3,
            Channels::Rg => 2,
            _ => 1,
        };
        let stored = |&value: &f32| {
            let value =
                f64::from(if is_decoded || is_linearised { to_srgb(value) } else { value }) * white;
            number(if is_whole { value.round() } else { value })
        };
        let values = match sample.color[3] == 0.0 && desc.alpha() == Alpha::Straight {
            true => "nothing".into(),
            false => sample.color[..count].iter().map(stored).collect::<Vec<_>>().join(" "),
        };
        Ok(Some(format!(
            " ({}{values} at {x},{y})",
            if level == 0 && sample.exact { "" } else { "about " }
        )))
    }
}
