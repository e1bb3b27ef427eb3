//! Basis Universal in KTX2, transcoded to RGBA one image at a time.

use std::ops::Range;
use std::sync::Arc;

use basisu::{DecodeFlags, SourceFormat, TargetFormat, Transcoder};
use ktx2::{Header, LevelIndex};

use super::{Decoder, Opened};
use crate::Result;
use crate::source::{Input, Metadata, SourceInfo, StoredLevel, zeroed};
use crate::texture::{Alpha, Channels, ColorSpace, Encoding, Extent, Format, Region, TextureDesc};

/// The transcoder addresses a file with 32 bits.
const MAX_FILE_BYTES: u64 = u32::MAX as u64;

struct Basis {
    input: Arc<Input>,
    /// Where each level is in the file. The headers and the codebooks come before them all.
    levels: Vec<Range<u64>>,
    faces: u32,
    format: Format,
}

/// `has_two_channels` says that the file keeps red in the colour, and green in the alpha.
pub(super) fn open(
    input: &Arc<Input>,
    header: &Header,
    space: ColorSpace,
    alpha: Alpha,
    has_two_channels: bool,
) -> Result<Opened> {
    if input.len() > MAX_FILE_BYTES || header.pixel_depth > 1 {
        return Err(input.error("Basis Universal cannot be read as a volume, or past 4 GiB"));
    }
    let index = input.read(
        Header::LENGTH as u64,
        u64::from(header.level_count.clamp(1, 32)) * LevelIndex::LENGTH as u64,
    )?;
    let mut levels = Vec::new();
    for entry in index.as_chunks().0.iter().map(LevelIndex::from_bytes) {
        input.check(entry.byte_offset, entry.byte_length)?;
        input.check_expansion(entry.uncompressed_byte_length)?;
        levels.push(entry.byte_offset..entry.byte_offset + entry.byte_length);
    }
    let mut basis = Basis {
        input: input.clone(),
        levels,
        faces: header.face_count.max(1),
        format: Format::RGBA8,
    };
    let bytes = basis.read_file(0..0)?;
    let transcoder = basis.transcoder(&bytes)?;
    if transcoder.is_video() {
        return Err(input.error("a Basis Universal video cannot be read: give each frame a file"));
    }
    basis.format = match transcoder.supports(TargetFormat::Rgba32) {
        true if has_two_channels && space == ColorSpace::Linear => {
            Format::new(Channels::Rg, Encoding::Unorm8)
        }
        true => Format::RGBA8.with_color_space(space),
        false => Format::new(Channels::Rgba, Encoding::F16),
    };
    let flat = TextureDesc::new(header.pixel_width, header.pixel_height.max(1), basis.format);
    let flat = flat.with_alpha(if transcoder.has_alpha() { alpha } else { Alpha::Opaque });
    let layers = header.layer_count.max(1).saturating_mul(basis.faces);
    let desc = if layers > 1 { flat.layered(layers) } else { flat };
    desc.validate().map_err(|error| input.error(error))?;
    let level = |level| {
        StoredLevel::new(
            desc.level_extent(level),
            Some(Extent { depth: 1, ..desc.level_extent(level) }),
        )
    };
    let info =
        SourceInfo::with_levels(desc, (0..desc.levels().min(basis.levels.len() as u32)).map(level));
    let name = match transcoder.source_format() {
        SourceFormat::Etc1s => "ETC1S".into(),
        SourceFormat::UastcLdr => "UASTC".into(),
        other => format!("{other:?}"),
    };
    Ok(Opened::new(
        basis,
        info,
        Metadata {
            stored_type: name,
            compression: "Basis Universal".into(),
            ..Metadata::of("KTX2")
        },
    ))
}

impl Basis {
    /// The transcoder wants the whole file, but looks only at its front and at the level that it is asked for.
    /// The rest is left as zeros, which take no memory.
    fn read_file(&self, level: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = zeroed(self.input.len())?;
        for range in [0..self.levels.iter().map(|level| level.start).min().unwrap_or(0), level] {
            self.input
                .read_into(range.start, &mut bytes[range.start as usize..range.end as usize])?;
        }
        Ok(bytes)
    }

    fn transcoder<'a>(&self, bytes: &'a [u8]) -> Result<Transcoder<'a>> {
        Transcoder::new(bytes).map_err(|error| {
            self.input.error(format!("its Basis Universal header is damaged, or is of a kind other than ETC1S and UASTC that cannot be read ({error:?})"))
        })
    }
}

impl Decoder for Basis {
    fn read(&self, level: usize, region: Region, out: &mut [u8]) -> Result<()> {
        let bytes = self.read_file(self.levels[level].clone())?;
        let is_half = self.format.encoding() == Encoding::F16;
        let (target, size) =
            if is_half { (TargetFormat::RgbaHalf, 8) } else { (TargetFormat::Rgba32, 4) };
        let (layer, face) = (region.z / self.faces, region.z % self.faces);
        let texels = self.transcoder(&bytes)?.transcode_image(
            level as u32,
            layer,
            face,
            target,
            DecodeFlags::default(),
        );
        let texels =
            texels.ok().filter(|texels| texels.len() as u64 == size * region.extent().texels());
        let texels =
            texels.ok_or_else(|| self.input.error(format!("stored level {level} is damaged")))?;
        if self.format.channels() == Channels::Rg {
            out.as_chunks_mut()
                .0
                .iter_mut()
                .zip(texels.as_chunks().0)
                .for_each(|(out, &[r, _, _, g])| *out = [r, g]);
        } else {
            out.copy_from_slice(&texels);
        }
        Ok(())
    }
}
