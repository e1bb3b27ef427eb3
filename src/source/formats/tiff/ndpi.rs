//! Hamamatsu's NDPI. Each level is one JPEG, which can be wider than a JPEG header can say.
//!
//! Its restart markers cut it into intervals that decode on their own, and those serve as its tiles.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::catalog::{Catalog, Level, MAX_PAGES, Scene};
use super::directory::{Chain, Directory, Field};
use super::notes;
use super::tags::{self, compression, ndpi};
use crate::codec::{Samples, pictures};
use crate::source::formats::one_after_another;
use crate::source::formats::page::{Chunks, Grid};
use crate::source::{Axis, AxisKind, Prefetched, Role};
use crate::texture::{Extent, Region, TextureDesc};
use crate::{Error, Result, TileCoding};

/// A page's lens is its magnification, or this for the picture of the glass.
const MACRO_LENS: f64 = -1.0;
const MAX_HEADER_BYTES: u64 = 1 << 16;

pub(super) fn catalog(pages: &Arc<Chain>, first: &Directory) -> Result<Option<Catalog>> {
    if !first.container.is_ndpi {
        return Ok(None);
    }
    let number = |page: &Directory, tag| page.reals(tag).map(|values| values.first().copied());
    let (mut by_depth, mut associated) =
        (std::collections::BTreeMap::<i64, Vec<Level>>::new(), Vec::new());
    for page in pages.up_to(MAX_PAGES)? {
        match number(&page, ndpi::SOURCE_LENS)?.unwrap_or(1.0) {
            MACRO_LENS => associated.push(Scene::of_page(Role::Macro, page)),
            // Any other is a map of the tissue.
            ..=0.0 => {}
            _ => by_depth
                .entry(number(&page, ndpi::Z_OFFSET)?.unwrap_or(0.0) as i64)
                .or_default()
                .push(Level::new(page)),
        }
    }
    let nanometres: Vec<_> = by_depth.keys().copied().collect();
    let step = nanometres.first_chunk().map(|[a, b]| b.abs_diff(*a) as f64 * 1e-9);
    let depth = Axis {
        usual: nanometres.iter().position(|&offset| offset == 0).unwrap_or(0) as u32,
        ..Axis::new(AxisKind::Depth, nanometres.len() as u32).with_step(step)
    };
    let axes = vec![depth.named(nanometres.iter().map(|offset| format!("{offset} nm")).collect())];
    let scene = (!by_depth.is_empty())
        .then(|| Scene { axes, ..Scene::of_planes(Role::Scene, by_depth.into_values().collect()) });
    let mut properties = notes::properties("hamamatsu", first.text(ndpi::PROPERTY_MAP)?.lines());
    properties.extend(
        number(first, ndpi::SOURCE_LENS)?
            .map(|lens| ("hamamatsu.SourceLens".into(), lens.to_string())),
    );
    let catalog = Catalog::new("NDPI", scene.into_iter().chain(associated).collect());
    Ok(catalog.map(|catalog| Catalog { properties, ..catalog }))
}

/// What matters of the segments in front of a JPEG's scan.
#[derive(Default)]
struct Header {
    /// They are all here but that of the restart interval.
    bytes: Vec<u8>,
    /// Where the frame's height and width are in those.
    size_at: usize,
    size: [u32; 2],
    components: usize,
    /// The size of a minimum coded unit, and how many lie between two restart markers.
    unit: [u32; 2],
    interval: u32,
    /// Where the scan starts in the stream.
    len: u64,
}

impl Header {
    fn parse(stream: &[u8]) -> Option<Self> {
        let mut header = Self { bytes: stream.get(..2)?.into(), ..Self::default() };
        let mut rest = stream.strip_prefix(&[0xff, 0xd8])?;
        loop {
            let &[0xff, marker, high, low] = rest.first_chunk()? else { return None };
            let (segment, after) =
                rest.split_at_checked(2 + usize::from(u16::from_be_bytes([high, low])))?;
            let word =
                |at: usize| Some(u32::from(u16::from_be_bytes(*segment.get(at..)?.first_chunk()?)));
            rest = after;
            match marker {
                0xdd => {
                    header.interval = word(4)?;
                    continue;
                }
                0xc0 | 0xc1 => {
                    let sampling = segment.get(10..)?.as_chunks::<3>().0;
                    let most = |shift: u8| {
                        sampling
                            .iter()
                            .map(|own| u32::from(own[1] >> shift & 15))
                            .max()
                            .unwrap_or(1)
                    };
                    header.unit = if sampling.len() == 1 {
                        [8, 8]
                    } else {
                        [8 * most(4).max(1), 8 * most(0).max(1)]
                    };
                    (header.size, header.components) = ([word(7)?, word(5)?], sampling.len());
                    header.size_at = header.bytes.len() + 5;
                }
                _ => {}
            }
            header.bytes.extend(segment);
            if marker == 0xda {
                header.len = (stream.len() - rest.len()) as u64;
                return matches!(header.components, 1 | 3).then_some(header);
            }
        }
    }
}

/// The restart intervals of one level.
pub(super) struct Intervals {
    directory: Directory,
    grid: Grid,
    /// The start of a JPEG that holds one interval.
    header: Vec<u8>,
    /// Where the scan is in the file.
    scan: Range<u64>,
    /// Where the JPEG starts, which the table's offsets count from.
    start: u64,
    /// The file's table of where each interval starts: the low halves, and the high ones.
    table: Option<(Field, Option<Field>)>,
    /// Where each starts in the file, from a search for the markers, if the table is missing or wrong.
    searched: OnceLock<Vec<u64>>,
}

impl Intervals {
    /// `None` if the page is not NDPI's one JPEG.
    pub fn new(directory: &Directory) -> Result<Option<Self>> {
        let is_one_strip =
            directory.field(tags::STRIP_OFFSETS).is_some_and(|offsets| offsets.count == 1);
        if !(directory.container.is_ndpi
            && is_one_strip
            && directory.value_or(tags::COMPRESSION, 1)? == compression::JPEG)
        {
            return Ok(None);
        }
        let (input, extent) = (directory.input(), directory.size()?);
        let (start, len) = (
            directory.value_or(tags::STRIP_OFFSETS, 0)?,
            directory.value_or(tags::STRIP_BYTE_COUNTS, 0)?,
        );
        input.check(start, len)?;
        let Some(mut header) = Header::parse(&input.read(start, len.min(MAX_HEADER_BYTES))?) else {
            return Ok(None);
        };
        let side = |axis: usize| {
            if header.size[axis] == 0 || extent.axes()[axis] > 0xffff {
                extent.axes()[axis]
            } else {
                header.size[axis]
            }
        };
        let (coded, [unit_width, unit_height]) = (Extent::new(side(0), side(1)), header.unit);
        TextureDesc::new(coded.width, coded.height, crate::Format::RGBA8)
            .validate()
            .map_err(|error| input.error(error))?;
        let is_cut =
            header.interval > 0 && coded.width.div_ceil(unit_width).is_multiple_of(header.interval);
        let chunk =
            if is_cut { Extent::new(header.interval * unit_width, unit_height) } else { coded };
        let (Ok(width), Ok(height)) = (u16::try_from(chunk.width), u16::try_from(chunk.height))
        else {
            return Err(input.error(format!(
                "its JPEG of {coded} has no restart markers that cut it into tiles"
            )));
        };
        input.check_expansion(4 * chunk.texels())?;
        header.bytes[header.size_at..][..4]
            .copy_from_slice([height, width].map(u16::to_be_bytes).as_flattened());
        if !is_cut && header.interval > 0 {
            let [high, low] = (header.interval as u16).to_be_bytes();
            header.bytes.splice(2..2, [0xff, 0xdd, 0, 4, high, low]);
        }
        let is_rgba = header.components == 3;
        let samples =
            Samples { count: if is_rgba { 4 } else { 1 }, bits: 8, is_planar: false, is_rgba };
        let count = coded.in_tiles(chunk).texels();
        let table = |tag| directory.field(tag).filter(|field| field.count == count);
        Ok(Some(Self {
            directory: directory.clone(),
            grid: Grid { extent: coded, chunk, samples },
            header: header.bytes,
            scan: start + header.len..start + len,
            start,
            table: table(ndpi::MCU_STARTS).map(|low| (low, table(ndpi::MCU_STARTS_HIGH))),
            searched: OnceLock::new(),
        }))
    }

    fn count(&self) -> u64 {
        self.grid.extent.in_tiles(self.grid.chunk).texels()
    }

    fn number(&self, index: [u32; 3]) -> u64 {
        Region::from(self.grid.extent.in_tiles(self.grid.chunk)).index_of(index) as u64
    }

    /// Where an interval is, with the marker before it and the one after it.
    fn range(&self, number: u64) -> Result<Range<u64>> {
        let container = &self.directory.container;
        let start = |number: u64| match (self.searched.get(), self.table) {
            _ if number == 0 => Ok(self.scan.start),
            _ if number == self.count() => Ok(self.scan.end),
            (None, Some((low, high))) => {
                let high = high.map_or(Ok(0), |high| container.value(high, number))?;
                Ok(self.start.saturating_add(container.value(low, number)? | high << 32))
            }
            (searched, _) => Ok::<_, Error>(
                searched.and_then(|starts| starts.get(number as usize).copied()).unwrap_or(0),
            ),
        };
        Ok(start(number)?.saturating_sub(2)..start(number + 1)?)
    }

    fn search(&self) -> Result<()> {
        const STEP: u64 = 4 << 20;
        let mut starts = vec![self.scan.start];
        for offset in self.scan.clone().step_by(STEP as usize) {
            let bytes =
                self.directory.input().read(offset, (STEP + 1).min(self.scan.end - offset))?;
            let markers = memchr::memchr_iter(0xff, &bytes)
                .filter(|&at| matches!(bytes.get(at + 1), Some(0xd0..0xd8)));
            starts.extend(markers.map(|at| offset + at as u64 + 2));
        }
        self.searched.get_or_init(|| starts);
        Ok(())
    }

    /// An interval as a JPEG of its own, unless it is not where it should be.
    fn jpeg(&self, number: u64) -> Result<Option<Vec<u8>>> {
        let range = self.range(number)?;
        let most = 16 * self.grid.chunk.texels() + (1 << 20);
        if range.start + 2 < self.scan.start
            || range.end > self.scan.end
            || !(4..most).contains(&range.end.saturating_sub(range.start))
        {
            return Ok(None);
        }
        let bytes = self.directory.input().read(range.start, range.end - range.start)?;
        let marker_before = |number: u64| [0xff, 0xd0 + ((number - 1) % 8) as u8];
        let scan = if number == 0 {
            Some(&bytes[2..])
        } else {
            bytes.strip_prefix(&marker_before(number))
        };
        let scan = scan.and_then(|scan| {
            if number + 1 == self.count() {
                Some(scan)
            } else {
                scan.strip_suffix(&marker_before(number + 1))
            }
        });
        Ok(scan.map(|scan| [&self.header, scan, &[0xff, 0xd9]].concat()))
    }
}

impl Chunks for Intervals {
    fn grid(&self) -> Grid {
        self.grid
    }

    fn read(
        &self,
        level: usize,
        index: [u32; 3],
        _: usize,
        _: Range<u32>,
        out: &mut [u8],
    ) -> Result<bool> {
        let mut jpeg = self.jpeg(self.number(index))?;
        if jpeg.is_none() && self.searched.get().is_none() {
            self.search()?;
            jpeg = self.jpeg(self.number(index))?;
        }
        let jpeg = jpeg.ok_or_else(|| "its restart marker is missing".into());
        let decoded = jpeg
            .and_then(|jpeg| pictures::jpeg(&jpeg, &[], self.grid.chunk, &self.grid.samples, out));
        decoded.map(|_| true).map_err(|reason| {
            let [column, row, _] = index;
            self.directory
                .input()
                .error(format!("tile {column},{row} of stored level {level} is damaged: {reason}"))
        })
    }

    fn prefetch(&self, regions: &[Region], _: &[usize]) -> Option<Prefetched> {
        self.directory.input().prefetch(
            self.grid.indices(regions).filter_map(|index| self.range(self.number(index)).ok()),
        )
    }

    fn coding(&self) -> Option<TileCoding> {
        Some(TileCoding::jpeg(self.grid.samples.jpeg_color()?, &[]))
    }

    fn read_coded(&self, tiles: &[Region], out: &mut [u8]) -> Result<Option<Vec<Range<usize>>>> {
        one_after_another(self.grid.indices(tiles).map(|index| self.jpeg(self.number(index))), out)
    }
}
