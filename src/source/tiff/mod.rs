//! Tiled TIFF and BigTIFF pyramids, read tile by tile from any number of threads.

mod codec;
mod directory;
pub(crate) mod predictor;
pub(crate) mod tags;

use std::sync::Arc;

use codec::Components;
use directory::{Container, Directory, Field};
use predictor::Samples;
use tags::{compression, extra_sample, photometric, sample_format, subfile};

use super::file::LazyFile;
use super::picture::{Picture, add_alpha};
use super::{OpenOptions, SourceInfo, StoredLevel, TileSource, zeroed};
use crate::Result;
use crate::texture::{
    Alpha, Channels, ColorSpace, Encoding, Extent, Format, Hints, Region, TextureDesc, blit,
};

/// Far above any real tile, and low enough that a damaged header cannot exhaust memory.
const MAX_TILE_BYTES: u64 = 1 << 30;

pub(super) struct Tiff {
    container: Container,
    info: SourceInfo,
    levels: Vec<Level>,
}

/// One tiled directory.
struct Level {
    desc: TextureDesc,
    tile: Extent,
    samples: Samples,
    compression: u64,
    predictor: u64,
    components: Components,
    jpeg_tables: Vec<u8>,
    offsets: Field,
    byte_counts: Field,
}

impl Tiff {
    /// `None` if the file is no TIFF. One that is not read tile by tile here is decoded whole.
    pub fn open(
        file: &Arc<LazyFile>,
        options: &OpenOptions,
    ) -> Result<Option<Arc<dyn TileSource>>> {
        let Some(container) = Container::new(file)? else { return Ok(None) };
        let directories = container.directories()?;
        let Some(first) = Level::parse(file, &directories[0])? else {
            return Ok(Some(Arc::new(whole(file, &directories[0], options)?)));
        };
        let mut desc = first.desc;
        let mut levels = vec![first];
        for directory in &directories[1..] {
            let finer = levels[levels.len() - 1].desc.extent;
            let kind = directory.value_or(tags::SUBFILE_TYPE, 0)?;
            levels.extend(
                Level::parse(file, directory)?.filter(|level| level.reduces(kind, &desc, finer)),
            );
        }
        if directories[0].bytes(tags::DESCRIPTION)?.starts_with(tags::LINEAR_NOTE.as_bytes()) {
            desc.format = desc.format.with_color_space(ColorSpace::Linear);
        }
        let stored =
            levels.iter().map(|level| StoredLevel::new(level.desc.extent, Some(level.tile)));
        let info = SourceInfo::with_levels(options.apply(desc), stored);
        Ok(Some(Arc::new(Self { container, info, levels })))
    }
}

/// Hands a TIFF to the `image` crate, unless that is known to fail only after reading it all.
fn whole(file: &Arc<LazyFile>, directory: &Directory, options: &OpenOptions) -> Result<Picture> {
    const WAY_OUT: &str = "convert it to a chunky TIFF with deflate, LZW, zstd or JPEG";
    if directory.field(tags::TILE_WIDTH).is_some() {
        let method = directory.value_or(tags::COMPRESSION, compression::NONE)?;
        if !codec::is_supported(method) && method != compression::PACKBITS {
            return Err(file.error(format!("TIFF compression {method} cannot be read: {WAY_OUT}")));
        } else if directory.value_or(tags::PLANAR, 1)? != 1
            && directory.value_or(tags::SAMPLES_PER_PIXEL, 1)? > 1
        {
            return Err(file.error(format!("tiles in separate planes cannot be read: {WAY_OUT}")));
        }
    }
    Picture::open(file.clone(), options, Some(alpha(directory)?))
}

/// What a last, extra sample means.
fn alpha(directory: &Directory) -> Result<Alpha> {
    Ok(match directory.value_or(tags::EXTRA_SAMPLES, extra_sample::STRAIGHT)? {
        extra_sample::DATA => Alpha::Data,
        extra_sample::PREMULTIPLIED => Alpha::Premultiplied,
        _ => Alpha::Straight,
    })
}

impl Level {
    fn parse(file: &LazyFile, directory: &Directory) -> Result<Option<Self>> {
        let get = |tag, default| directory.value_or(tag, default);
        let side = |tag| get(tag, 0).map(|value| u32::try_from(value).unwrap_or(u32::MAX));
        let (Some(offsets), Some(byte_counts)) =
            (directory.field(tags::TILE_OFFSETS), directory.field(tags::TILE_BYTE_COUNTS))
        else {
            return Ok(None);
        };
        let (method, per_texel) = (get(tags::COMPRESSION, 1)?, get(tags::SAMPLES_PER_PIXEL, 1)?);
        let is_jpeg = method == compression::JPEG;
        let encoding = match (get(tags::SAMPLE_FORMAT, 1)?, get(tags::BITS_PER_SAMPLE, 1)?) {
            (sample_format::UNSIGNED, 8) => Encoding::Unorm8,
            _ if is_jpeg => return Ok(None),
            (sample_format::UNSIGNED, 16) => Encoding::Unorm16,
            (sample_format::FLOAT, 16) => Encoding::F16,
            (sample_format::FLOAT, 32) => Encoding::F32,
            _ => return Ok(None),
        };
        let alpha = if per_texel % 2 == 1 { Alpha::Opaque } else { alpha(directory)? };
        let (channels, components) = match (get(tags::PHOTOMETRIC, photometric::GREY)?, per_texel) {
            (photometric::GREY, 1) => (Channels::Grey, Components::Grey),
            (photometric::GREY, 2)
                if directory.bytes(tags::DESCRIPTION)?.starts_with(tags::RG_NOTE.as_bytes()) =>
            {
                (Channels::Rg, Components::Grey)
            }
            (photometric::GREY, 2) => (Channels::GreyAlpha, Components::Grey),
            (photometric::RGB, 3 | 4) => (Channels::Rgba, Components::Rgb),
            (photometric::YCBCR, 3) if is_jpeg => (Channels::Rgba, Components::YCbCr),
            _ => return Ok(None),
        };
        let predictor = if is_jpeg { predictor::NONE } else { get(tags::PREDICTOR, 1)? };
        let is_planar = per_texel > 1 && get(tags::PLANAR, 1)? != 1;
        if is_planar || !codec::is_supported(method) || !(1..=predictor::FLOAT).contains(&predictor)
        {
            return Ok(None);
        }
        let format = Format::new(channels, encoding).with_color_space(ColorSpace::Srgb);
        let desc =
            TextureDesc::new(side(tags::WIDTH)?, side(tags::HEIGHT)?, format).with_alpha(alpha);
        desc.validate().map_err(|error| file.error(error))?;
        let tile = Extent::new(side(tags::TILE_WIDTH)?, side(tags::TILE_HEIGHT)?);
        if !(1..=MAX_TILE_BYTES).contains(&format.bytes_for(tile)) {
            return Err(file.error(format!("its tiles of {tile} are empty or over 1 GiB")));
        }
        let (needed, listed) =
            (desc.extent.in_tiles(tile).texels(), offsets.count.min(byte_counts.count));
        if listed < needed {
            return Err(file.error(format!("a level of {needed} tiles lists only {listed}")));
        }
        Ok(Some(Self {
            desc,
            tile,
            samples: Samples { per_texel: per_texel as usize, bytes: encoding.bytes() },
            compression: method,
            predictor: if method == compression::NONE { predictor::NONE } else { predictor },
            components,
            jpeg_tables: directory.bytes(tags::JPEG_TABLES)?,
            offsets,
            byte_counts,
        }))
    }

    /// Whether this is a smaller copy of the picture `full`, rather than some other page.
    fn reduces(&self, kind: u64, full: &TextureDesc, finer: Extent) -> bool {
        let extent = self.desc.extent;
        let [width, height, full_width, full_height] =
            [extent.width, extent.height, full.extent.width, full.extent.height].map(u64::from);
        // Slides leave their levels unmarked, but those are whole fractions of the picture.
        let (long, full_long) = (width.max(height), full_width.max(full_height));
        let factor = (full_long + long / 2) / long;
        let is_fraction = factor >= 2 && (full_long / factor).abs_diff(long) <= 1;
        kind & subfile::MASK == 0 && (kind & subfile::REDUCED != 0 || kind & subfile::PAGE == 0 && is_fraction) &&
self.desc.format == full.format
            && extent != finer
            && Region::from(extent).is_within(finer)
            // The same proportions, to within a texel on each side.
            && (width * full_height).abs_diff(height * full_width) <= full_width + full_height
    }

    /// Decodes a whole tile, padding included.
    fn decode(&self, data: &[u8], big_endian: bool, out: &mut [u8]) -> Result<(), String> {
        let Samples { per_texel, bytes } = self.samples;
        let lacks_alpha = per_texel == 3 && self.components != Components::YCbCr;
        let len = if lacks_alpha { out.len() / 4 * 3 } else { out.len() };
        let stored = &mut out[..len];
        if self.compression == compression::JPEG {
            codec::jpeg(&self.jpeg_tables, data, self.components, self.tile, stored)?;
        } else {
            codec::decompress(self.compression, data, stored)?;
            if big_endian && self.predictor != predictor::FLOAT {
                stored.chunks_mut(bytes).for_each(<[u8]>::reverse);
            }
            for row in stored.chunks_mut(len / self.tile.height as usize) {
                self.samples.restore(self.predictor, row);
            }
        }
        if lacks_alpha {
            add_alpha(self.desc.format.encoding(), out);
        }
        Ok(())
    }
}

impl TileSource for Tiff {
    fn info(&self) -> SourceInfo {
        self.info.clone()
    }

    fn read(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
        self.info.check_read(level, region, out)?;
        let (Container { file, big_endian, .. }, stored) =
            (&self.container, &self.levels[level as usize]);
        let (format, tile) = (stored.desc.format, stored.tile);
        let [column, row, _] = region.in_tiles(tile).start();
        let index =
            Region::from(stored.desc.extent.in_tiles(tile)).index_of([column, row, 0]) as u64;
        let len = self.container.value(stored.byte_counts, index)?;
        if len == 0 {
            out.fill(0);
            if stored.samples.per_texel == 3 {
                add_alpha(format.encoding(), out);
            }
            return Ok(());
        }
        let damaged = |reason| {
            file.error(format!("tile {column},{row} of stored level {level} is damaged: {reason}"))
        };
        if len > 4 * format.bytes_for(tile) + (1 << 20) {
            return Err(damaged(format!("it claims {len} bytes")));
        }
        let data = file.read(self.container.value(stored.offsets, index)?, len)?;
        if region.extent() == tile {
            return stored.decode(&data, *big_endian, out).map_err(damaged);
        }
        let mut padded = zeroed(format.bytes_for(tile))?;
        stored.decode(&data, *big_endian, &mut padded).map_err(damaged)?;
        let whole = Region::new(region.x, region.y, tile.width, tile.height);
        blit(format.texel_bytes(), whole, &padded, region, out);
        Ok(())
    }

    fn advise(&self, hints: Hints) {
        self.container.file.advise(hints);
    }

    fn release(&self) {
        self.container.file.release();
    }
}
