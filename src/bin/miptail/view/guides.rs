//! What tells the user where they are: a scale bar, the pointer's position, and an overview.

use miptail::{Metadata, PixelSize};

use super::camera::Camera;
use super::overlay::Patch;
use crate::text::{escaped, length, length_unit, number};

/// These three are in pixels.
pub const MARGIN: usize = 8;
const LONGEST_BAR: f64 = 200.0;
const OVERVIEW_SIDE: f64 = 180.0;
const WHITE: [u8; 4] = [255; 4];
const BLACK: [u8; 4] = [0, 0, 0, 255];
const YELLOW: [u8; 4] = [255, 220, 0, 255];

/// The greatest of 1, 2 and 5 times a power of ten that is at most `most`, but for rounding.
fn round_length(most: f64) -> f64 {
    let most = most * (1.0 + 1e-6);
    let power = 10f64.powf(most.log10().floor());
    [5.0, 2.0].map(|step| step * power).into_iter().find(|&length| length <= most).unwrap_or(power)
}

/// The font has no Greek, so this writes `um` for `µm`.
fn label(text: &str) -> Patch {
    Patch::of_text(&escaped(text).replace('µ', "u").replace('°', "deg"))
}

fn map_unit(metadata: &Metadata) -> &str {
    metadata.georeference.as_ref().and_then(|map| map.unit.as_deref()).unwrap_or("map units")
}

/// A round length across the picture: its pixels, and its name.
fn scale_bar(camera: &Camera, metadata: &Metadata) -> (usize, String) {
    let (texel, unit) = match metadata.pixel_size {
        Some(PixelSize::Metres([across, _])) => (across, "m"),
        Some(PixelSize::MapUnits([across, _])) => (across, map_unit(metadata)),
        _ => (1.0, "px"),
    };
    let span = round_length(LONGEST_BAR * camera.scale * texel);
    let name = if unit == "m" { length(span) } else { format!("{} {unit}", number(span)) };
    ((span / texel / camera.scale).round().clamp(1.0, LONGEST_BAR) as usize, name)
}

/// A place in texels, and on the map or the specimen.
fn position(place @ [x, y]: [f64; 2], metadata: &Metadata) -> String {
    let on_map = metadata.georeference.as_ref().and_then(|map| map.to_map(place));
    // As many decimals as tell one texel from the next.
    let pair = |[x, y]: [f64; 2], texel: f64, unit: &str| {
        let decimals = (-texel.log10()).ceil().clamp(0.0, 12.0) as usize;
        format!("   {x:.decimals$}, {y:.decimals$} {unit}")
    };
    let measured = match (on_map, metadata.pixel_size) {
        (Some(on_map), Some(PixelSize::MapUnits([across, _]))) => {
            pair(on_map, across, map_unit(metadata))
        }
        (_, Some(PixelSize::Metres([across, down]))) => {
            let (unit, metres) = length_unit(across);
            pair([x * across / metres, y * down / metres], across / metres, unit)
        }
        _ => String::new(),
    };
    format!("{}, {} px{measured}", x.floor(), y.floor())
}

/// They are stacked in the window's bottom left corner.
pub fn scale_and_position(
    camera: &Camera,
    pointer: Option<[f64; 2]>,
    metadata: &Metadata,
) -> Vec<Patch> {
    let (pixels, name) = scale_bar(camera, metadata);
    let mut bar = Patch::filled([pixels + 2, 6], WHITE);
    bar.outline([0; 2], [pixels + 1, 5], BLACK);
    let place = pointer.and_then(|pointer| camera.texel_at(pointer));
    let mut top = (camera.window[1] as usize).saturating_sub(MARGIN);
    let stack = |patch: Patch| {
        top = top.saturating_sub(patch.size[1] + 2);
        patch.at([MARGIN, top])
    };
    [bar, label(&name)]
        .into_iter()
        .chain(place.map(|place| label(&position(place, metadata))))
        .map(stack)
        .collect()
}

/// What the overview shows, unless all of the picture is in view anyway.
pub fn overview_camera(camera: &Camera) -> Option<Camera> {
    let ([first, end], [width, height]) = (camera.visible(), camera.picture);
    let is_cropped = (0..2).any(|i| end[i] - first[i] < camera.picture[i] - camera.scale);
    let size =
        camera.picture.map(|side| (OVERVIEW_SIDE * side / width.max(height)).round().max(8.0));
    is_cropped.then(|| Camera::fit(camera.picture, size))
}

/// Marks what is in view on the overview, and puts that in the window's bottom right corner.
pub fn overview(mut picture: Patch, camera: &Camera) -> Patch {
    let (size, whole) =
        (picture.size, Camera::fit(camera.picture, picture.size.map(|side| side as f64)));
    let [first, last] = camera.visible().map(|texel| {
        [0, 1].map(|i| (((texel[i] - whole.corner[i]) / whole.scale) as usize).min(size[i] - 1))
    });
    picture.outline([0; 2], size.map(|side| side - 1), BLACK);
    // It is at least a few pixels wide, so that it can be found at any zoom.
    picture.outline(
        first.map(|at| at.saturating_sub(1)),
        [0, 1].map(|i| (last[i] + 1).min(size[i] - 1)),
        YELLOW,
    );
    picture.at([0, 1].map(|i| (camera.window[i] as usize).saturating_sub(size[i] + MARGIN)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_and_places_are_in_the_files_units() {
        let camera = Camera::fit([80_000.0, 60_000.0], [800.0, 600.0]);
        let mut metadata = Metadata::default();
        assert_eq!(scale_bar(&camera, &metadata), (200, "20000 px".into()));
        metadata.pixel_size = Some(PixelSize::Metres([0.3e-6; 2]));
        assert_eq!(scale_bar(&camera, &metadata), (167, "5 mm".into()));
        assert_eq!(position([1000.0, 10.0], &metadata), "1000, 10 px   300.0, 3.0 µm");
    }
}
