//! The flags that say how an output is compressed.

use clap::{Args, ValueEnum};
use miptail::{Block, Compression};

use crate::Result;

const DEFAULT_QUALITY: u8 = 85;

#[derive(Args)]
pub struct Encoding {
    /// Of a TIFF's tiles [default: deflate], or the blocks of a DDS or KTX2
    #[arg(long, value_enum)]
    pub compression: Option<Method>,
    /// JPEG quality, from 1 to 100 [default: 85]
    #[arg(long, value_name = "Q")]
    pub quality: Option<u8>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Method {
    None,
    Deflate,
    Zstd,
    Jpeg,
    Bc1,
    Bc3,
    Bc4,
    Bc5,
    Bc6h,
    Bc7,
}

impl Encoding {
    pub fn jpeg_quality(&self) -> Result<u8> {
        match self.quality.unwrap_or(DEFAULT_QUALITY) {
            quality @ 1..=100 => Ok(quality),
            quality => Err(format!("JPEG quality is 1 to 100, not {quality}").into()),
        }
    }

    pub fn compression(&self) -> Result<Compression> {
        Ok(match self.compression.unwrap_or(Method::Deflate) {
            Method::Jpeg => Compression::Jpeg(self.jpeg_quality()?),
            _ if self.quality.is_some() => return Err("--quality needs --compression jpeg".into()),
            Method::None => Compression::None,
            Method::Deflate => Compression::Deflate,
            Method::Zstd => Compression::Zstd,
            Method::Bc1 => Compression::Blocks(Block::Bc1),
            Method::Bc3 => Compression::Blocks(Block::Bc3),
            Method::Bc4 => Compression::Blocks(Block::Bc4),
            Method::Bc5 => Compression::Blocks(Block::Bc5),
            Method::Bc6h => Compression::Blocks(Block::Bc6h),
            Method::Bc7 => Compression::Blocks(Block::Bc7),
        })
    }

    pub fn of_tiff(&self) -> Result<Compression> {
        match self.compression()? {
            Compression::Blocks(_) => Err("only `miptail bake` writes BC blocks".into()),
            compression => Ok(compression),
        }
    }
}
