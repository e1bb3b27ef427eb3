//! The numbers of the TIFF specification that the reader and the writer share.

pub const SUBFILE_TYPE: u16 = 254;
pub const WIDTH: u16 = 256;
pub const HEIGHT: u16 = 257;
pub const BITS_PER_SAMPLE: u16 = 258;
pub const COMPRESSION: u16 = 259;
pub const PHOTOMETRIC: u16 = 262;
pub const FILL_ORDER: u16 = 266;
pub const DESCRIPTION: u16 = 270;
pub const STRIP_OFFSETS: u16 = 273;
pub const ORIENTATION: u16 = 274;
pub const SAMPLES_PER_PIXEL: u16 = 277;
pub const ROWS_PER_STRIP: u16 = 278;
pub const STRIP_BYTE_COUNTS: u16 = 279;
pub const X_RESOLUTION: u16 = 282;
pub const Y_RESOLUTION: u16 = 283;
pub const PLANAR: u16 = 284;
pub const RESOLUTION_UNIT: u16 = 296;
pub const SOFTWARE: u16 = 305;
pub const PREDICTOR: u16 = 317;
pub const COLOR_MAP: u16 = 320;
pub const TILE_WIDTH: u16 = 322;
pub const TILE_HEIGHT: u16 = 323;
pub const TILE_OFFSETS: u16 = 324;
pub const TILE_BYTE_COUNTS: u16 = 325;
pub const SUB_IFDS: u16 = 330;
pub const INK_SET: u16 = 332;
pub const EXTRA_SAMPLES: u16 = 338;
pub const SAMPLE_FORMAT: u16 = 339;
pub const JPEG_TABLES: u16 = 347;
pub const YCBCR_COEFFICIENTS: u16 = 529;
pub const YCBCR_SUBSAMPLING: u16 = 530;
pub const REFERENCE_BLACK_WHITE: u16 = 532;
pub const IMAGE_DEPTH: u16 = 32997;
pub const MODEL_PIXEL_SCALE: u16 = 33550;
pub const PIXAR_TEXTURE_FORMAT: u16 = 33302;
pub const ICC_PROFILE: u16 = 34675;
pub const GDAL_NODATA: u16 = 42113;

pub mod compression {
    pub const NONE: u64 = 1;
    pub const FAX_4: u64 = 4;
    pub const LZW: u64 = 5;
    pub const JPEG: u64 = 7;
    pub const DEFLATE: u64 = 8;
    pub const OLD_DEFLATE: u64 = 32946;
    pub const PACKBITS: u64 = 32773;
    pub const APERIO_YCBCR: u64 = 33003;
    pub const LOSSY_JPEG_2000: u64 = 33004;
    pub const APERIO_RGB: u64 = 33005;
    pub const JPEG_2000: u64 = 34712;
    pub const ZSTD: u64 = 50000;
    pub const WEBP: u64 = 50001;
}

pub mod photometric {
    pub const INVERTED: u64 = 0;
    pub const GREY: u64 = 1;
    pub const RGB: u64 = 2;
    pub const PALETTE: u64 = 3;
    pub const MASK: u64 = 4;
    pub const INKS: u64 = 5;
    pub const YCBCR: u64 = 6;
}

pub mod extra_sample {
    pub const DATA: u64 = 0;
    pub const PREMULTIPLIED: u64 = 1;
    pub const STRAIGHT: u64 = 2;
}

pub mod sample_format {
    pub const UNSIGNED: u64 = 1;
    pub const SIGNED: u64 = 2;
    pub const FLOAT: u64 = 3;
    pub const UNDEFINED: u64 = 4;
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
