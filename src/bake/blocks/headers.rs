//! The header of a DDS or a KTX2, and where each level of each layer lies behind it.

use dds::header::{AlphaMode, Dx10Header, DxgiFormat, Header};
use ktx2::{Format as Vk, LevelIndex, dfd};

use crate::bake::{Container, Plan};
use crate::source::{Environment, stamp_note};
use crate::texture::{Alpha, Block, Encoding, TextureDesc};
use crate::{Error, Result};

/// Where the 44 bytes are in which a DDS's writer can leave a mark.
const DDS_RESERVED: usize = 32;

pub(super) struct Layout {
    pub header: Vec<u8>,
    /// Where each level's first layer is, and how far it is from that to the next.
    levels: Vec<(u64, u64)>,
}

impl Layout {
    /// `desc` has the format of the blocks.
    pub fn new(plan: &Plan, desc: TextureDesc) -> Result<Self> {
        let sizes: Vec<_> =
            plan.extents().iter().map(|&size| desc.format.bytes_for(size)).collect();
        let stamp = plan.stamp.map(stamp_note);
        let is_cube = plan.metadata.environment == Some(Environment::Cube) && desc.is_cube();
        let faces = if is_cube { 6 } else { 1 };
        match plan.container {
            Container::Dds => Self::dds(desc, faces, &sizes, stamp.unwrap_or_default()),
            _ => Self::ktx2(desc, faces, &sizes, stamp),
        }
    }

    pub fn offset(&self, level: usize, layer: u32) -> u64 {
        let (first, stride) = self.levels[level];
        first + stride * u64::from(layer)
    }

    /// Each layer has its levels together.
    fn dds(desc: TextureDesc, faces: u32, sizes: &[u64], stamp: String) -> Result<Self> {
        let alpha = match desc.alpha {
            Alpha::Opaque => AlphaMode::Opaque,
            Alpha::Straight => AlphaMode::Straight,
            Alpha::Premultiplied => AlphaMode::Premultiplied,
            Alpha::Data => AlphaMode::Custom,
        };
        let new = if faces == 6 { Dx10Header::new_cube_map } else { Dx10Header::new_image };
        let fields = new(desc.extent.width, desc.extent.height, formats(desc).0)
            .with_array_size(desc.extent.depth / faces)
            .with_alpha_mode(alpha);
        let mut header = Vec::new();
        Header::Dx10(fields).with_mipmap_count(sizes.len() as u32).write(&mut header)?;
        header[DDS_RESERVED..][..stamp.len()].copy_from_slice(stamp.as_bytes());
        let place = |level| {
            (header.len() as u64 + sizes[..level].iter().sum::<u64>(), sizes.iter().sum::<u64>())
        };
        Ok(Self { levels: (0..sizes.len()).map(place).collect(), header })
    }

    /// Each level has its layers together, and the coarsest comes first.
    fn ktx2(desc: TextureDesc, faces: u32, sizes: &[u64], stamp: Option<String>) -> Result<Self> {
        let (format, layers) = (formats(desc).1, desc.extent.depth);
        let is_premultiplied = desc.alpha == Alpha::Premultiplied;
        let (basic, type_size) =
            dfd::Basic::from_format_with(format, is_premultiplied, None, None, None)
                .map_err(|error| Error::other(error.to_string()))?;
        let descriptor = dfd::Block::Basic(basic).to_vec();
        let descriptor = [&(4 + descriptor.len() as u32).to_le_bytes()[..], &descriptor].concat();

        // In the order of their keys, as the format asks.
        let entries = [
            (desc.format.block() == Some(Block::Bc4)).then(|| "KTXswizzle\0rrr1\0".into()),
            Some(format!("KTXwriter\0miptail {}\0", env!("CARGO_PKG_VERSION"))),
            stamp.map(|stamp| format!("miptail\0{stamp}\0")),
        ];
        let mut keys = Vec::new();
        for entry in entries.into_iter().flatten() {
            keys.extend((entry.len() as u32).to_le_bytes().into_iter().chain(entry.bytes()));
            keys.resize(keys.len().next_multiple_of(4), 0);
        }

        let descriptor_at = ktx2::Header::LENGTH + sizes.len() * LevelIndex::LENGTH;
        let keys_at = descriptor_at + descriptor.len();
        let blocks_at = (keys_at + keys.len()).next_multiple_of(desc.format.unit_bytes()) as u64;
        let place = |level: usize| {
            (blocks_at + u64::from(layers) * sizes[level + 1..].iter().sum::<u64>(), sizes[level])
        };
        let levels: Vec<_> = (0..sizes.len()).map(place).collect();
        let fields = ktx2::Header {
            format: Some(format),
            type_size,
            pixel_width: desc.extent.width,
            pixel_height: desc.extent.height,
            pixel_depth: 0,
            layer_count: if layers > faces { layers / faces } else { 0 },
            face_count: faces,
            level_count: sizes.len() as u32,
            supercompression_scheme: None,
            index: ktx2::Index {
                dfd_byte_offset: descriptor_at as u32,
                dfd_byte_length: descriptor.len() as u32,
                kvd_byte_offset: keys_at as u32,
                kvd_byte_length: keys.len() as u32,
                sgd_byte_offset: 0,
                sgd_byte_length: 0,
            },
        };
        let index = levels.iter().flat_map(|&(byte_offset, size)| {
            let byte_length = size * u64::from(layers);
            LevelIndex { byte_offset, byte_length, uncompressed_byte_length: byte_length }
                .as_bytes()
        });
        let header = fields.as_bytes().into_iter().chain(index).chain(descriptor).chain(keys);
        Ok(Self { header: header.collect(), levels })
    }
}

/// Direct3D's and Vulkan's names for blocks of a kind that is written.
fn formats(desc: TextureDesc) -> (DxgiFormat, Vk) {
    let (dxgi, linear, srgb) = match desc.format.block() {
        Some(Block::Bc1) => {
            (DxgiFormat::BC1_UNORM, Vk::BC1_RGBA_UNORM_BLOCK, Vk::BC1_RGBA_SRGB_BLOCK)
        }
        Some(Block::Bc1Opaque) => {
            (DxgiFormat::BC1_UNORM, Vk::BC1_RGB_UNORM_BLOCK, Vk::BC1_RGB_SRGB_BLOCK)
        }
        Some(Block::Bc3) => (DxgiFormat::BC3_UNORM, Vk::BC3_UNORM_BLOCK, Vk::BC3_SRGB_BLOCK),
        Some(Block::Bc4) => return (DxgiFormat::BC4_UNORM, Vk::BC4_UNORM_BLOCK),
        Some(Block::Bc5) => return (DxgiFormat::BC5_UNORM, Vk::BC5_UNORM_BLOCK),
        Some(Block::Bc6h) => return (DxgiFormat::BC6H_UF16, Vk::BC6H_UFLOAT_BLOCK),
        _ => (DxgiFormat::BC7_UNORM, Vk::BC7_UNORM_BLOCK, Vk::BC7_SRGB_BLOCK),
    };
    if desc.format.encoding() == Encoding::Srgb8 { (dxgi.to_srgb(), srgb) } else { (dxgi, linear) }
}
