//! OpenEXR, read chunk by chunk from any number of threads.

mod choice;
mod chroma;
mod subsampled;

use std::fmt::Display;
use std::io::Seek;
use std::ops::Range;
use std::sync::Arc;

use exr::block::UncompressedBlock;
use exr::block::chunk::Chunk;
use exr::compression::Compression;
use exr::math::Vec2;
use exr::meta::attribute::{AttributeValue, IntegerBounds, LevelMode, SampleType, Text};
use exr::meta::header::Header;
use exr::meta::{BlockDescription, MetaData, mip_map_levels, rip_map_levels};
use half::f16;

use choice::{Choice, names};

use super::{Decoder, Opened};
use crate::codec::ExrChannels;
use crate::source::contents::choose_picture;
use crate::source::metadata::wrap_modes;
use crate::source::{
    Bands, Environment, Input, Metadata, OpenOptions, Picture, Prefetched, Role, SourceInfo,
    StoredLevel, Window,
};
use crate::texture::{Alpha, Channels, Encoding, Extent, Format, Region, TextureDesc};
use crate::{Error, Result, TileCoding};

const MAX_CHUNK_BYTES: u64 = 1 << 30;

struct Exr {
    input: Arc<Input>,
    meta: MetaData,
    part: usize,
    /// The file's channel for each of ours. A fourth may be missing.
    picks: Vec<usize>,
    /// The file's channel for each band: those that are picked, and then the others unless the caller chose.
    bands: Vec<usize>,
    format: Format,
    tile: Extent,
    levels: Vec<Level>,
    /// Where the part's table of offsets ends.
    table_end: u64,
}

struct Level {
    index: Vec2<usize>,
    extent: Extent,
    /// Where its offsets start.
    table: u64,
}

pub(super) fn open(input: &Arc<Input>, options: &OpenOptions) -> Result<Opened> {
    let mut reader = input.reader(0);
    let meta = MetaData::read_from_buffered(&mut reader, false)
        .map_err(|error| unknown_compression(input).unwrap_or_else(|| input.error(error)))?;
    let pictures = pictures(&meta.headers);
    let chosen = options
        .picture
        .as_ref()
        .map(|_| choose_picture(&pictures, 0, options, input))
        .transpose()?;
    let parts = meta.headers.iter().enumerate();
    let parts: Vec<_> = parts
        .filter(|(part, header)| !header.deep && chosen.is_none_or(|chosen| chosen == *part))
        .collect();
    if parts.is_empty() {
        return Err(input.error(
            "deep EXR cannot be read: flatten it, as `oiiotool IN --flatten -o OUT.exr` does",
        ));
    }
    let Choice { part, picks, has_alpha, is_chroma } =
        choice::choose(input, &parts, &options.channels)?;
    let header = &meta.headers[part];
    let is_subsampled = header.channels.list.iter().any(|channel| channel.sampling != Vec2(1, 1));
    // The crate takes subsampling for damage.
    let mut whole = header.clone();
    whole.channels.list.iter_mut().for_each(|channel| channel.sampling = Vec2(1, 1));
    whole.validate(false, &mut false, false).map_err(|error| input.error(error))?;
    if matches!(header.compression, Compression::HTJ2K32 | Compression::HTJ2K256) {
        return Err(refuse_compression(input, "HTJ2K"));
    }

    let extent = |Vec2(width, height): Vec2<usize>| Extent::new(width as u32, height as u32);
    let size = header.layer_size;
    let (tile, sizes): (_, Vec<_>) = match header.blocks {
        BlockDescription::ScanLines => {
            (Vec2(size.0, header.compression.scan_lines_per_block()), vec![(Vec2(0, 0), size)])
        }
        BlockDescription::Tiles(tiles) => (
            tiles.tile_size,
            match tiles.level_mode {
                LevelMode::Singular => vec![(Vec2(0, 0), size)],
                LevelMode::MipMap => mip_map_levels(tiles.rounding_mode, size)
                    .map(|(i, size)| (Vec2(i, i), size))
                    .collect(),
                LevelMode::RipMap => rip_map_levels(tiles.rounding_mode, size).collect(),
            },
        ),
    };
    let tile = extent(tile);
    if !(1..=MAX_CHUNK_BYTES)
        .contains(&tile.texels().saturating_mul(header.channels.bytes_per_pixel as u64))
    {
        return Err(input.error(format!("its chunks of {tile} are empty or over 1 GiB")));
    }
    input.check_expansion(header.max_block_byte_size() as u64)?;
    let before = meta.headers[..part]
        .iter()
        .fold(0u64, |sum, header| sum.saturating_add(header.chunk_count as u64));
    let (mut table, mut levels) =
        (reader.stream_position()?.saturating_add(before.saturating_mul(8)), Vec::new());
    for (index, size) in sizes {
        // Of a rip map, the levels that are reduced alike both ways.
        levels.extend((index.0 == index.1).then_some(Level { index, extent: extent(size), table }));
        table = table.saturating_add(extent(size).in_tiles(tile).texels().saturating_mul(8));
    }
    input.check(table, 0)?;

    let channels = match picks.len() {
        1 => Channels::Grey,
        2 if has_alpha => Channels::GreyAlpha,
        2 => Channels::Rg,
        _ => Channels::Rgba,
    };
    let is_half =
        picks.iter().all(|&pick| header.channels.list[pick].sample_type == SampleType::F16);
    let format = Format::new(channels, if is_half { Encoding::F16 } else { Encoding::F32 });
    let desc = TextureDesc::new(levels[0].extent.width, levels[0].extent.height, format)
        .with_alpha(if has_alpha { Alpha::Premultiplied } else { Alpha::Opaque });
    let info = SourceInfo::with_levels(
        desc,
        levels.iter().map(|level| StoredLevel::new(level.extent, Some(tile))),
    );
    let mut metadata =
        Metadata { pictures, picture: part, ..metadata(&meta.headers, part, &picks, is_chroma) };
    metadata.origin.colors = picks.len() - usize::from(has_alpha);
    metadata.origin.alpha_band = has_alpha.then_some(metadata.origin.colors);
    let others = (0..header.channels.list.len())
        .filter(|channel| options.channels.is_empty() && !picks.contains(channel));
    let bands = picks.iter().copied().chain(others).collect();
    let exr = Exr {
        input: input.clone(),
        meta,
        part,
        picks,
        bands,
        format,
        tile,
        levels,
        table_end: table,
    };
    if !(is_subsampled || is_chroma) {
        return Ok(Opened::new(exr, info, metadata));
    }
    let planes = subsampled::Subsampled::new(exr, is_chroma)?;
    let info = SourceInfo::new(desc).tiled(planes.band());
    Ok(Opened::new(planes, info, metadata))
}

fn refuse_compression(input: &Input, name: &str) -> Error {
    input.error(format!(
        "{name} compression cannot be read: convert it, as `exrmetrics IN -z zip -o OUT.exr` does"
    ))
}

/// The error for a method that is newer than the crate, which then fails to read the header at all.
fn unknown_compression(input: &Input) -> Option<Error> {
    const ATTRIBUTE: &[u8] = b"compression\0compression\0\x01\0\0\0";
    let start = input.read(0, input.len().min(1 << 20)).ok()?;
    let mut methods = memchr::memmem::find_iter(&start, ATTRIBUTE)
        .filter_map(|at| start.get(at + ATTRIBUTE.len()));
    Some(match methods.find(|&&method| method > 11)? {
        12 => refuse_compression(input, "LJ2K"),
        13 => refuse_compression(input, "zstd"),
        other => refuse_compression(input, &format!("number {other}")),
    })
}

fn pictures(headers: &[Header]) -> Vec<Picture> {
    let picture = |(index, header): (usize, &Header)| Picture {
        name: header
            .own_attributes
            .layer_name
            .as_ref()
            .map_or_else(|| format!("part {index}"), ToString::to_string),
        role: Role::Part,
        extent: Extent::new(header.layer_size.0 as u32, header.layer_size.1 as u32),
    };
    headers.iter().enumerate().map(picture).collect()
}

fn metadata(headers: &[Header], part: usize, picks: &[usize], is_chroma: bool) -> Metadata {
    let (header, all) = (&headers[part], headers.iter().flat_map(names).collect::<Vec<_>>());
    let window = |IntegerBounds { position: Vec2(x, y), size }| Window {
        x,
        y,
        width: size.0 as u32,
        height: size.1 as u32,
    };
    let picked: Vec<_> = picks.iter().map(|&pick| names(header).swap_remove(pick)).collect();
    let notes = [
        (picked.len() < all.len()).then(|| format!("Its channels {} are read.", picked.join(", "))),
        is_chroma.then(|| "Its luminance and chroma are converted to RGB.".into()),
    ];
    let has = |wanted| picks.iter().any(|&pick| header.channels.list[pick].sample_type == wanted);
    let types =
        [(SampleType::F16, "float16"), (SampleType::F32, "float32"), (SampleType::U32, "uint32")];
    let text = |(name, value): (&Text, &AttributeValue)| {
        Some((format!("exr.{name}"), value.to_text().ok()?.to_string()))
    };
    let mut properties: Vec<_> = header
        .own_attributes
        .other
        .iter()
        .chain(&header.shared_attributes.other)
        .filter_map(text)
        .collect();
    properties.sort();
    let mut metadata = Metadata {
        stored_type: types
            .iter()
            .filter(|kind| has(kind.0))
            .map(|kind| kind.1)
            .collect::<Vec<_>>()
            .join(" and "),
        compression: header
            .compression
            .to_string()
            .trim_end_matches(" compression")
            .replace("no", "none"),
        primaries: header
            .shared_attributes
            .chromaticities
            .map(|c| [c.red, c.green, c.blue, c.white].map(|Vec2(x, y)| [x, y])),
        wrap: header
            .own_attributes
            .wrap_mode_name
            .as_ref()
            .and_then(|modes| wrap_modes(&modes.to_string())),
        environment: header.own_attributes.environment_map.map(|kind| match kind {
            exr::meta::attribute::EnvironmentMap::LatitudeLongitude => Environment::LatLong,
            exr::meta::attribute::EnvironmentMap::Cube => Environment::Cube,
        }),
        data_window: Some(window(header.data_window())),
        display_window: Some(window(header.shared_attributes.display_window)),
        notes: notes.into_iter().flatten().collect(),
        properties,
        ..Metadata::of("OpenEXR")
    };
    // Format version 1 chose among layers by another rule.
    if picked.iter().any(|name| name.contains('.')) || is_chroma {
        metadata.origin.variant = format!("channels {};", picked.join(","));
    }
    Metadata { channels: all, ..metadata }
}

impl Exr {
    /// Where a tile's offset is in the file.
    fn entry(&self, level: usize, region: Region) -> u64 {
        let Level { extent, table, .. } = self.levels[level];
        let grid = Region::from(extent.in_tiles(self.tile));
        table + 8 * grid.index_of(region.in_tiles(self.tile).start()) as u64
    }

    /// Bytes that hold each of `count` chunks, from this entry on. Only a chunk knows its length, but it
    /// cannot overlap the next.
    fn ranges_from(&self, entry: u64, count: usize) -> Result<Vec<Range<u64>>> {
        let mut offsets = vec![0_u64; count + 1];
        let listed = count + usize::from(entry + 8 * (count as u64) < self.table_end);
        self.input.read_into(entry, bytemuck::cast_slice_mut(&mut offsets[..listed]))?;
        let longest = self.meta.headers[self.part].max_block_byte_size() as u64 + 24;
        let range = |&[start, next]: &[u64; 2]| {
            let most = start.saturating_add(longest).min(self.input.len());
            start..if next > start { next.min(most) } else { most }
        };
        Ok(offsets.array_windows().map(range).collect())
    }

    fn range(&self, level: usize, region: Region) -> Result<Range<u64>> {
        Ok(self.ranges_from(self.entry(level, region), 1)?.remove(0))
    }

    fn damaged(&self, level: usize, region: Region, reason: &dyn Display) -> Error {
        let [column, row, _] = region.in_tiles(self.tile).start();
        self.input
            .error(format!("tile {column},{row} of stored level {level} is damaged: {reason}"))
    }

    fn chunk(&self, level: usize, region: Region) -> Result<Chunk> {
        let range = self.range(level, region)?;
        if range.start < self.table_end || range.is_empty() {
            return Err(self.damaged(level, region, &"the file does not hold it"));
        }
        let bytes = self.input.read(range.start, range.end - range.start)?;
        Chunk::read(&mut &bytes[..], &self.meta)
            .map_err(|error| self.damaged(level, region, &error))
    }

    fn block(&self, level: usize, region: Region) -> Result<UncompressedBlock> {
        let damaged = |reason: &dyn Display| self.damaged(level, region, reason);
        let chunk = self.chunk(level, region)?;
        let block = UncompressedBlock::decompress_chunk(chunk, &self.meta, false)
            .map_err(|error| damaged(&error))?;
        let channels = &self.meta.headers[self.part].channels;
        let place =
            (self.part, self.levels[level].index, Vec2(region.x as usize, region.y as usize));
        if (block.index.layer, block.index.level, block.index.pixel_position) != place
            || block.data.len() as u64 != region.extent().texels() * channels.bytes_per_pixel as u64
        {
            return Err(damaged(&"another is in its place"));
        }
        Ok(block)
    }

    fn type_of(&self, channel: usize) -> crate::SampleType {
        match self.meta.headers[self.part].channels.list[channel].sample_type {
            SampleType::F16 => crate::SampleType::F16,
            SampleType::F32 => crate::SampleType::F32,
            SampleType::U32 => crate::SampleType::U32,
        }
    }

    /// The narrowest type that holds every band exactly.
    fn band_type(&self) -> crate::SampleType {
        let wider = |a: crate::SampleType, b: crate::SampleType| match () {
            () if a == b => a,
            () if a.is_float() && b.is_float() && a.bytes().max(b.bytes()) == 4 => {
                crate::SampleType::F32
            }
            () => crate::SampleType::F64,
        };
        self.bands
            .iter()
            .map(|&channel| self.type_of(channel))
            .reduce(wider)
            .unwrap_or(crate::SampleType::F32)
    }

    /// The bytes of one texel of the channels before this one.
    fn bytes_before(&self, channel: usize) -> usize {
        let before = &self.meta.headers[self.part].channels.list[..channel];
        before.iter().map(|other| other.sample_type.bytes_per_sample()).sum()
    }

    /// Where a chunk's data is within its bytes, if its header is that of this tile.
    fn data_of(&self, level: usize, region: Region, chunk: &[u8]) -> Option<Range<usize>> {
        let header = &self.meta.headers[self.part];
        let mut words = chunk.as_chunks().0.iter().map(|&word| i64::from(i32::from_le_bytes(word)));
        let ([column, row, _], Vec2(across, down)) =
            (region.in_tiles(self.tile).start(), self.levels[level].index);
        let part = self.meta.requirements.is_multilayer().then_some(self.part as i64);
        let place: &[i64] = match header.blocks {
            BlockDescription::Tiles(_) => &[column.into(), row.into(), across as i64, down as i64],
            BlockDescription::ScanLines => {
                &[i64::from(header.own_attributes.layer_position.1) + i64::from(region.y)]
            }
        };
        let is_own = part.iter().chain(place).all(|&expected| words.next() == Some(expected));
        let (start, len) =
            (4 * (part.iter().len() + place.len() + 1), usize::try_from(words.next()?).ok()?);
        let plain = region.extent().texels() as usize * header.channels.bytes_per_pixel;
        let is_sound =
            len == plain || (len < plain && header.compression != Compression::Uncompressed);
        (is_own && is_sound && start + len <= chunk.len()).then_some(start..start + len)
    }
}

impl Decoder for Exr {
    fn read(&self, level: usize, region: Region, out: &mut [u8]) -> Result<()> {
        let (block, width) = (self.block(level, region)?, region.width as usize);
        let channels = &self.meta.headers[self.part].channels;
        let (size, stride) = (self.format.encoding().bytes(), self.format.unit_bytes());
        for (line, out) in
            block.data.chunks(width * channels.bytes_per_pixel).zip(out.chunks_mut(width * stride))
        {
            for channel in 0..self.format.channels().count() {
                let out =
                    out.chunks_exact_mut(stride).map(|texel| &mut texel[channel * size..][..size]);
                let Some(&pick) = self.picks.get(channel) else {
                    let (half, float) = (f16::ONE.to_ne_bytes(), 1f32.to_ne_bytes());
                    out.for_each(|out| out.copy_from_slice(if size == 2 { &half } else { &float }));
                    continue;
                };
                let samples = &line[width * self.bytes_before(pick)..];
                match (channels.list[pick].sample_type, size) {
                    (SampleType::F16, 2) => convert(samples, out, |half: [u8; 2]| half),
                    (SampleType::F16, _) => convert(samples, out, |half| {
                        f16::from_ne_bytes(half).to_f32().to_ne_bytes()
                    }),
                    (SampleType::F32, _) => convert(samples, out, |float: [u8; 4]| float),
                    (SampleType::U32, _) => convert(samples, out, |word| {
                        (u32::from_ne_bytes(word) as f32).to_ne_bytes()
                    }),
                }
            }
        }
        Ok(())
    }

    fn bands(&self) -> Option<Bands> {
        Some(Bands::new(self.bands.len() as u32, self.band_type()))
    }

    fn read_bands(&self, level: usize, region: Region, out: &mut [u8]) -> Result<()> {
        let (block, width, to) =
            (self.block(level, region)?, region.width as usize, self.band_type());
        let (lines, stride) = (
            block.data.chunks(block.data.len() / region.height as usize),
            self.bands.len() * to.bytes(),
        );
        for (line, out) in lines.zip(out.chunks_mut(width * stride)) {
            for (band, &channel) in self.bands.iter().enumerate() {
                let from = self.type_of(channel);
                for (sample, texel) in line[width * self.bytes_before(channel)..]
                    .chunks(from.bytes())
                    .zip(out.chunks_mut(stride))
                {
                    let out = &mut texel[band * to.bytes()..][..to.bytes()];
                    if from == to {
                        out.copy_from_slice(sample)
                    } else {
                        to.store(from.value(sample), out)
                    }
                }
            }
        }
        Ok(())
    }

    fn coding(&self, _: usize) -> Option<TileCoding> {
        let Header { channels, compression, .. } = &self.meta.headers[self.part];
        let own_type =
            if self.format.encoding() == Encoding::F16 { SampleType::F16 } else { SampleType::F32 };
        let needs_no_conversion =
            self.picks.iter().all(|&pick| channels.list[pick].sample_type == own_type);
        let is_zip = matches!(
            compression,
            Compression::ZIP1 | Compression::ZIP16 | Compression::Uncompressed
        );
        (needs_no_conversion && is_zip).then(|| {
            let starts = self.picks.iter().map(|&pick| self.bytes_before(pick) as u32).collect();
            TileCoding::exr(ExrChannels { texel_bytes: channels.bytes_per_pixel as u32, starts })
        })
    }

    fn read_coded(
        &self,
        level: usize,
        tiles: &[Region],
        out: &mut [u8],
    ) -> Result<Option<Vec<Range<usize>>>> {
        let entries: Vec<_> = tiles.iter().map(|&tile| self.entry(level, tile)).collect();
        let mut ranges = Vec::with_capacity(tiles.len());
        for run in entries.chunk_by(|a, b| a + 8 == *b) {
            ranges.extend(self.ranges_from(run[0], run.len())?);
        }
        if ranges.iter().any(|range| range.start < self.table_end) {
            return Ok(None);
        }
        let Some(chunks) = self.input.gather(&ranges, out)? else { return Ok(None) };
        let data = |(&tile, chunk): (&Region, Range<usize>)| {
            let data = self.data_of(level, tile, &out[chunk.clone()])?;
            Some(chunk.start + data.start..chunk.start + data.end)
        };
        Ok(tiles.iter().zip(chunks).map(data).collect())
    }

    fn prefetch(&self, level: usize, tiles: &[Region]) -> Option<Prefetched> {
        self.input.prefetch(tiles.iter().filter_map(|&tile| self.range(level, tile).ok()))
    }
}

fn convert<'a, const FROM: usize, const TO: usize>(
    samples: &[u8],
    out: impl Iterator<Item = &'a mut [u8]>,
    each: impl Fn([u8; FROM]) -> [u8; TO],
) {
    out.zip(samples.as_chunks().0)
        .for_each(|(out, &sample)| out[..TO].copy_from_slice(&each(sample)));
}
