//! An EXR in which some channels have fewer samples than texels, as luminance and chroma do.
//!
//! Chroma is interpolated from far above and below, so it is read in bands of many chunks.

use exr::block::chunk::CompressedBlock;
use exr::compression::Compression;
use exr::math::Vec2;
use exr::meta::BlockDescription;
use exr::meta::attribute::{ChannelDescription, ChannelList, IntegerBounds, SampleType};
use exr::meta::header::Header;

use super::chroma::{self, Plane};
use super::{Decoder, Exr};
use crate::Result;
use crate::texture::{Extent, Region};

const BAND_ROWS: u32 = 256;

pub(super) struct Subsampled {
    exr: Exr,
    is_chroma: bool,
}

impl Subsampled {
    pub fn new(exr: Exr, is_chroma: bool) -> Result<Self> {
        let header = &exr.meta.headers[exr.part];
        let (Vec2(width, height), Vec2(x, y)) =
            (header.layer_size, header.own_attributes.layer_position);
        let is_sound = |channel: &ChannelDescription| match channel.sampling {
            Vec2(1, 1) => true,
            Vec2(2, 2) => width % 2 == 0 && height % 2 == 0 && x % 2 == 0 && y % 2 == 0,
            _ => false,
        };
        if header.blocks != BlockDescription::ScanLines
            || !header.channels.list.iter().all(is_sound)
        {
            return Err(exr.input.error("chroma can be read only from scan lines, and subsampled only 2 by 2: convert it to RGB"));
        }
        Ok(Self { exr, is_chroma })
    }

    pub fn band(&self) -> Extent {
        Extent::new(self.exr.tile.width, BAND_ROWS)
    }

    fn header(&self) -> &Header {
        &self.exr.meta.headers[self.exr.part]
    }

    /// Appends the rows of one chunk to the plane of each channel.
    fn read_chunk(&self, rows: Region, planes: &mut [Vec<u8>]) -> Result<()> {
        let (header, damaged) =
            (self.header(), |reason: &dyn std::fmt::Display| self.exr.damaged(0, rows, reason));
        let data = match self.exr.chunk(0, rows)?.compressed_block {
            CompressedBlock::ScanLine(block)
                if i64::from(block.y_coordinate)
                    == i64::from(header.own_attributes.layer_position.1) + i64::from(rows.y) =>
            {
                block.compressed_pixels_le
            }
            _ => return Err(damaged(&"another is in its place")),
        };
        let row_bytes = |channel: &ChannelDescription| {
            rows.width as usize / channel.sampling.0 * channel.sample_type.bytes_per_sample()
        };
        let in_row = |y: u32| {
            header
                .channels
                .list
                .iter()
                .enumerate()
                .filter(move |(_, channel)| (y as usize).is_multiple_of(channel.sampling.1))
        };
        let lines = (rows.y..rows.y + rows.height)
            .flat_map(in_row)
            .map(|(index, channel)| (index, row_bytes(channel)));
        let (len, texels) =
            (lines.clone().map(|line| line.1).sum::<usize>(), rows.extent().texels() as usize);
        let plain = match header.compression {
            _ if data.len() == len => data,
            Compression::B44 | Compression::B44A => {
                return b44(header, &data, rows.extent(), planes)
                    .ok_or_else(|| damaged(&"its B44 blocks are wrong"));
            }
            // The crate expects this many bytes for each texel, though its codecs follow the channels' sampling.
            method => {
                let mut header = header.clone();
                header.channels.bytes_per_pixel = len / texels;
                let section = IntegerBounds::new(
                    Vec2(0, rows.y as i32),
                    Vec2(rows.width as usize, rows.height as usize),
                );
                method
                    .decompress_image_section_from_le(&header, data, section, false)
                    .map_err(|error| damaged(&error))?
            }
        };
        let mut rest = Some(&plain[..])
            .filter(|plain| plain.len() == len)
            .ok_or_else(|| damaged(&"it has the wrong length"))?;
        lines.for_each(|(index, len)| {
            planes[index].extend(rest.split_off(..len).unwrap_or_default())
        });
        Ok(())
    }
}

/// B44 keeps each channel apart. The crate mixes up subsampled ones, so it is given one at a time.
fn b44(header: &Header, mut data: &[u8], size: Extent, planes: &mut [Vec<u8>]) -> Option<()> {
    for (channel, plane) in header.channels.list.iter().zip(planes) {
        let Vec2(width, height) =
            Vec2(size.width as usize, size.height as usize) / channel.sampling;
        if channel.sample_type != SampleType::F16 {
            plane.extend(data.split_off(..4 * width * height)?);
            continue;
        }
        // A block of 4 by 4 takes 14 bytes, or 3 if it is flat. One more block keeps the whole from having the
        // length of plain samples, which the crate would take it for.
        let block_end =
            |start: usize| Some(start + if *data.get(start + 2)? >= 13 << 2 { 3 } else { 14 });
        let len =
            (0..width.div_ceil(4) * height.div_ceil(4)).try_fold(0, |start, _| block_end(start))?;
        let mut blocks = data.split_off(..len)?.to_vec();
        blocks.extend((len == 2 * width * height).then_some([0, 0, 0xfc]).into_iter().flatten());
        let alone = ChannelDescription { sampling: Vec2(1, 1), ..channel.clone() };
        let header =
            Header { channels: ChannelList::new([alone].into_iter().collect()), ..header.clone() };
        let section = IntegerBounds::from_dimensions(Vec2(width, height));
        plane.extend(
            header
                .compression
                .decompress_image_section_from_le(&header, blocks, section, false)
                .ok()?,
        );
    }
    Some(())
}

impl Decoder for Subsampled {
    fn read(&self, _: usize, region: Region, out: &mut [u8]) -> Result<()> {
        let (Exr { tile, levels, picks, format, .. }, channels) =
            (&self.exr, &self.header().channels.list);
        let top = region.y.saturating_sub(chroma::REACH);
        let needed =
            Region { y: top, height: region.y - top + region.height + chroma::REACH, ..region };
        let chunks = needed.intersect(levels[0].extent.into()).in_tiles(*tile);
        let chunks: Vec<_> = chunks
            .positions()
            .map(|index| Region::of_tile(index, *tile, levels[0].extent))
            .collect();
        let (mut stored, _held) = (vec![Vec::new(); channels.len()], self.exr.prefetch(0, &chunks));
        chunks.iter().try_for_each(|&rows| self.read_chunk(rows, &mut stored))?;

        let plane = |&pick: &usize| {
            let kind = self.exr.type_of(pick);
            let values =
                stored[pick].chunks(kind.bytes()).map(|sample| kind.value(sample) as f32).collect();
            let plane = Plane { width: region.width as usize / channels[pick].sampling.0, values };
            if channels[pick].sampling == Vec2(1, 1) { plane } else { plane.doubled() }
        };
        let mut planes: Vec<_> = picks.iter().map(plane).collect();
        if let ([luminance, red, blue, ..], true) = (&mut planes[..], self.is_chroma) {
            chroma::to_rgb([luminance, red, blue], self.header().shared_attributes.chromaticities);
        }
        let first = (region.y - chunks[0].y) as usize * region.width as usize;
        for (index, out) in (first..).zip(out.chunks_mut(format.unit_bytes())) {
            let texel: [f32; 4] = std::array::from_fn(|channel| {
                planes.get(channel).map_or(1.0, |plane| plane.values[index])
            });
            format.encode(&texel[..format.channels().count()], out);
        }
        Ok(())
    }
}
