//! Compresses texels of any format into BC blocks that sample as the same colours.

use block_compression::{BC6HSettings, CompressionVariant};
use half::f16;

use crate::bake::Plan;
use crate::texture::{
    Alpha, Block, Channels, ColorSpace, Encoding, Extent, Format, Shape, TextureDesc,
};
use crate::{Error, Result};

pub(super) struct Encoder {
    /// The texels as they are read. For blocks that hold data, sRGB codes are taken as they stand.
    pub from: TextureDesc,
    pub to: TextureDesc,
    /// The format of the four channels that the compressor is given.
    given: Format,
    method: dds::Format,
}

impl Encoder {
    pub fn new(mut from: TextureDesc, block: Block) -> Result<Self> {
        let method = match block {
            Block::Bc1 | Block::Bc1Opaque => dds::Format::BC1_UNORM,
            Block::Bc3 => dds::Format::BC3_UNORM,
            Block::Bc4 => dds::Format::BC4_UNORM,
            Block::Bc5 => dds::Format::BC5_UNORM,
            Block::Bc6h => dds::Format::BC6H_UF16,
            Block::Bc7 => dds::Format::BC7_UNORM,
            Block::Bc2 | Block::Bc4Signed | Block::Bc5Signed | Block::Bc6hSigned => {
                return Err(Error::Unsupported(format!(
                    "{} cannot be written: choose bc1, bc3, bc4, bc5, bc6h or bc7",
                    Format::compressed(block)
                )));
            }
        };
        if matches!(block, Block::Bc4 | Block::Bc5) {
            from.format = from.format.with_color_space(ColorSpace::Linear);
        }
        // Floats are light, of which the sRGB curve loses least.
        let space = match from.format.encoding() {
            Encoding::Unorm8 | Encoding::Unorm16 => ColorSpace::Linear,
            Encoding::Srgb8 | Encoding::F16 | Encoding::F32 => ColorSpace::Srgb,
        };
        // BC1 makes a texel black where its alpha is under a half, which would ruin colour beside data.
        let has_coverage = matches!(from.alpha, Alpha::Straight | Alpha::Premultiplied);
        let block = if block == Block::Bc1 && !has_coverage { Block::Bc1Opaque } else { block };
        let format = Format::compressed(block).with_color_space(space);
        let keeps_alpha = format.has_alpha() && !block.is_rgb();
        let alpha = if keeps_alpha { from.alpha } else { Alpha::Opaque };
        let given = Format::new(Channels::Rgba, format.encoding());
        Ok(Self { from, to: TextureDesc { format, alpha, ..from }, given, method })
    }

    /// A sentence on each thing that the blocks lack, beyond their own loss.
    pub fn losses(&self, plan: &Plan) -> Vec<String> {
        let (from, to) = (self.from.format, self.to.format);
        let colors = |format: Format| match format.channels() {
            Channels::Grey | Channels::GreyAlpha => 1,
            Channels::Rg => 2,
            Channels::Rgba => 3,
        };
        let (metadata, is_hdr) = (&plan.metadata, to.encoding() == Encoding::F16);
        let is_float = matches!(from.encoding(), Encoding::F16 | Encoding::F32);
        let losses = [
            (colors(to) == 1 && colors(from) > 1, "Only its red channel is kept."),
            (colors(to) == 2 && colors(from) > 2, "Only its red and green channels are kept."),
            (
                from != plan.desc.format,
                "Its sRGB values are kept as stored, and will be sampled as data.",
            ),
            (self.from.alpha != self.to.alpha, "Its alpha is dropped."),
            (to.block() == Some(Block::Bc1), "Its alpha is rounded to 0 or 1."),
            (is_float && !is_hdr, "Its values are clamped to between 0 and 1."),
            (is_float && is_hdr, "Any values below 0 or above 65504 are clamped."),
            (self.from.shape == Shape::Volume, "Its slices become the layers of an array."),
            (metadata.georeference.is_some(), "Its georeference is dropped."),
            (metadata.icc_profile.is_some(), "Its ICC profile is dropped."),
            (metadata.wrap.is_some(), "Its wrap modes are dropped."),
        ];
        losses.into_iter().filter(|loss| loss.0).map(|loss| loss.1.into()).collect()
    }

    pub fn encode(&self, extent: Extent, texels: &[u8]) -> Result<Vec<u8>> {
        let [width, height] = [extent.width, extent.height].map(|side| side.next_multiple_of(4));
        let (given, len) =
            (self.convert(extent, texels), self.to.format.bytes_for(extent) as usize);
        if self.method == dds::Format::BC6H_UF16 {
            let (halves, mut blocks) =
                (bytemuck::pod_collect_to_vec::<u8, f16>(&given), vec![0; len]);
            let variant = CompressionVariant::BC6H(BC6HSettings::fast());
            block_compression::encode::compress_rgba16(
                variant,
                &halves,
                &mut blocks,
                width,
                height,
                4 * width,
            );
            return Ok(blocks);
        }
        let mut options = dds::EncodeOptions::default();
        if self.method == dds::Format::BC7_UNORM {
            // On a photograph this costs 0.9 dB, and is 2.5 times as fast.
            options.quality = dds::CompressionQuality::Fast;
        }
        let view =
            dds::ImageView::new(&given, dds::Size::new(width, height), dds::ColorFormat::RGBA_U8);
        let view =
            view.ok_or_else(|| Error::other("a tile does not have the size that it claims"))?;
        let mut blocks = Vec::with_capacity(len);
        dds::encode(&mut blocks, view, self.method, None, &options).map_err(Error::other)?;
        Ok(blocks)
    }

    /// The texels as the compressor takes them, with their edges repeated to fill whole blocks.
    fn convert(&self, extent: Extent, texels: &[u8]) -> Vec<u8> {
        let (from, width) = (self.from.format, extent.width as usize);
        let (count, padded) = (from.channels().count(), width.next_multiple_of(4));
        let most = if self.given.encoding() == Encoding::F16 { f16::MAX.to_f32() } else { 1.0 };
        let (mut values, mut colors) = (vec![0.0; width * count], vec![[0.0; 4]; padded]);
        let row_bytes = padded * self.given.unit_bytes();
        let mut given = vec![0; row_bytes * extent.height.next_multiple_of(4) as usize];
        for (y, out) in given.chunks_mut(row_bytes).enumerate() {
            let start = y.min(extent.height as usize - 1) * width * from.unit_bytes();
            from.decode(&texels[start..][..width * from.unit_bytes()], &mut values);
            for (x, color) in colors.iter_mut().enumerate() {
                let stored = &values[x.min(width - 1) * count..][..count];
                let own = from.channels().expand(std::array::from_fn(|c| stored[c % count]));
                *color = own.map(|value| if value > 0.0 { value.min(most) } else { 0.0 });
                if self.to.alpha == Alpha::Opaque {
                    color[3] = 1.0;
                }
            }
            self.given.encode(colors.as_flattened(), out);
        }
        given
    }
}
