//! ImageJ's stacks and hyperstacks. The first page's description counts the channels, slices and frames.

use std::sync::Arc;

use super::catalog::{Catalog, Content, Level, Scene};
use super::directory::{Chain, Directory};
use super::tags::{self, compression};
use super::{notes, plain};
use crate::Result;
use crate::source::contents::count_planes;
use crate::source::metadata::in_si_units;
use crate::source::{Axis, AxisKind, PixelSize, Role};

pub(super) fn catalog(pages: &Arc<Chain>, first: &Directory) -> Result<Option<Catalog>> {
    let description = first.text(tags::DESCRIPTION)?;
    if !description.starts_with("ImageJ=") {
        return Ok(None);
    }
    let text = |name: &str| {
        description.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
    };
    let number = |name: &str| text(name).and_then(|value| value.trim().parse::<f64>().ok());
    let (count, unit) = (
        |name| number(name).map_or(1, |count| count as u32).max(1),
        text("unit").and_then(in_si_units),
    );
    let seconds = number("finterval").zip(text("tunit").map_or(Some(1.0), in_si_units));
    let mut axes = vec![
        Axis::new(AxisKind::Time, count("frames"))
            .with_step(seconds.map(|(step, unit)| step * unit)),
        Axis::new(AxisKind::Depth, count("slices"))
            .with_step(number("spacing").zip(unit).map(|(step, unit)| step * unit)),
        Axis::new(AxisKind::Channel, count("channels")),
    ];
    let images = if number("images").is_some() { count("images") } else { 1 };
    if count_planes(&axes) != images
        && first.value_or(tags::SAMPLES_PER_PIXEL, 1)? == u64::from(count("channels"))
    {
        axes.pop();
    }
    if count_planes(&axes) != images {
        axes = vec![Axis::new(AxisKind::Page, images)];
    }
    let mut catalog = match stack(pages, first, images)? {
        Some(content) => {
            let scene = Scene { axes, ..Scene::new(Role::Scene, first.size()?, content) };
            Catalog::new("ImageJ", vec![scene]).unwrap_or_default()
        }
        None => plain::catalog(pages)?,
    };
    // The resolution tags count texels in the unit that the description names.
    let size =
        notes::resolution(first)?.zip(unit).map(|(counts, unit)| counts.map(|count| unit / count));
    catalog.scenes[catalog.usual].pixel_size = size.and_then(PixelSize::metres);
    Ok(Some(Catalog { properties: notes::properties("imagej", description.lines()), ..catalog }))
}

/// `None` if it is no stack, or if another program has kept the description and written other pages.
fn stack(pages: &Arc<Chain>, first: &Directory, images: u32) -> Result<Option<Content>> {
    let (pages, model) = (pages.clone(), first.clone());
    if images < 2 {
        return Ok(None);
    } else if !first.is_last() {
        let is_stack = pages.page(1)?.size()? == first.size()?;
        let levels = Box::new(move |plane| Ok(vec![Level::new(pages.page(plane)?)]));
        return Ok(is_stack.then_some(Content::Found { levels, acquired: 0 }));
    }
    // Past 4 GiB it writes one directory, and the planes one after another.
    let bytes = first.values(tags::STRIP_BYTE_COUNTS)?.into_iter().fold(0, u64::saturating_add);
    let end =
        bytes.saturating_mul(images.into()).saturating_add(first.value_or(tags::STRIP_OFFSETS, 0)?);
    let is_there = first.value_or(tags::COMPRESSION, 1)? == compression::NONE
        && bytes > 0
        && end <= first.input().len();
    let levels = Box::new(move |plane| {
        Ok(vec![Level { shift: plane * bytes, ..Level::new(model.clone()) }])
    });
    Ok(is_there.then_some(Content::Found { levels, acquired: 0 }))
}
