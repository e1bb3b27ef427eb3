//! The numbers of the TIFF specification that the reader and the writer share.

pub const SUBFILE_TYPE: u16 = 254;
pub const WIDTH: u16 = 256;
pub const HEIGHT: u16 = 257;
pub const BITS_PER_SAMPLE: u16 = 258;
pub const COMPRESSION: u16 = 259;
pub const PHOTOMETRIC: u16 = 262;
pub const DESCRIPTION: u16 = 270;
pub const SAMPLES_PER_PIXEL: u16 = 277;
pub const PLANAR: u16 = 284;
pub const SOFTWARE: u16 = 305;
pub const PREDICTOR: u16 = 317;
pub const TILE_WIDTH: u16 = 322;
pub const TILE_HEIGHT: u16 = 323;
pub const TILE_OFFSETS: u16 = 324;
pub const TILE_BYTE_COUNTS: u16 = 325;
pub const SUB_IFDS: u16 = 330;
pub const EXTRA_SAMPLES: u16 = 338;
pub const SAMPLE_FORMAT: u16 = 339;
pub const JPEG_TABLES: u16 = 347;
pub const YCBCR_SUBSAMPLING: u16 = 530;

pub mod compression {
    pub const NONE: u64 = 1;
    pub const LZW: u64 = 5;
    pub const JPEG: u64 = 7;
    pub const DEFLATE: u64 = 8;
    pub const OLD_DEFLATE: u64 = 32946;
    pub const PACKBITS: u64 = 32773;
    pub const ZSTD: u64 = 50000;
}

pub mod photometric {
    pub const GREY: u64 = 1;
    pub const RGB: u64 = 2;
    pub const YCBCR: u64 = 6;
}

pub mod extra_sample {
    pub const DATA: u64 = 0;
    pub const PREMULTIPLIED: u64 = 1;
    pub const STRAIGHT: u64 = 2;
}

pub mod sample_format {
    pub const UNSIGNED: u64 = 1;
    pub const FLOAT: u64 = 3;
}

pub mod subfile {
    pub const REDUCED: u64 = 1;
    pub const PAGE: u64 = 2;
    pub const MASK: u64 = 4;
}

/// TIFF has no tags for linear 8-bit values or for two channels of data, so a baked file says these
/// in its description.
pub const LINEAR_NOTE: &str = "colorspace=linear";
pub const RG_NOTE: &str = "colorspace=linear channels=rg";
