//! The numbers of the TIFF specification that the reader and the writer share.

pub const SUBFILE_TYPE: u16 = 254;
pub const WIDTH: u16 = 256;
pub const HEIGHT: u16 = 257;
pub const BITS_PER_SAMPLE: u16 = 258;
pub const COMPRESSION: u16 = 259;
pub const PHOTOMETRIC: u16 = 262;
pub const FILL_ORDER: u16 = 266;
pub const DESCRIPTION: u16 = 270;
pub const MAKE: u16 = 271;
pub const MODEL: u16 = 272;
pub const STRIP_OFFSETS: u16 = 273;
pub const ORIENTATION: u16 = 274;
pub const SAMPLES_PER_PIXEL: u16 = 277;
pub const ROWS_PER_STRIP: u16 = 278;
pub const STRIP_BYTE_COUNTS: u16 = 279;
pub const X_RESOLUTION: u16 = 282;
pub const Y_RESOLUTION: u16 = 283;
pub const PLANAR: u16 = 284;
pub const PAGE_NAME: u16 = 285;
pub const RESOLUTION_UNIT: u16 = 296;
pub const SOFTWARE: u16 = 305;
pub const DATE_TIME: u16 = 306;
pub const ARTIST: u16 = 315;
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
pub const XMP: u16 = 700;
pub const IMAGE_DEPTH: u16 = 32997;
pub const PIXAR_FULL_WIDTH: u16 = 33300;
pub const PIXAR_TEXTURE_FORMAT: u16 = 33302;
pub const PIXAR_WRAP_MODES: u16 = 33303;
pub const COPYRIGHT: u16 = 33432;
pub const MODEL_PIXEL_SCALE: u16 = 33550;
pub const MODEL_TIEPOINT: u16 = 33922;
pub const MODEL_TRANSFORMATION: u16 = 34264;
pub const ICC_PROFILE: u16 = 34675;
pub const GEO_KEY_DIRECTORY: u16 = 34735;
pub const GEO_DOUBLE_PARAMS: u16 = 34736;
pub const GEO_ASCII_PARAMS: u16 = 34737;
pub const GDAL_METADATA: u16 = 42112;
pub const GDAL_NODATA: u16 = 42113;
pub const RPC_COEFFICIENTS: u16 = 50844;
pub const LERC_PARAMETERS: u16 = 50674;

/// Hamamatsu's own tags.
pub mod ndpi {
    pub const FORMAT_FLAG: u16 = 65420;
    pub const SOURCE_LENS: u16 = 65421;
    pub const Z_OFFSET: u16 = 65424;
    pub const MCU_STARTS: u16 = 65426;
    pub const MCU_STARTS_HIGH: u16 = 65432;
    pub const PROPERTY_MAP: u16 = 65449;
}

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
    pub const LERC: u64 = 34887;
    pub const LZMA: u64 = 34925;
    pub const JPEG_XL: u64 = 50002;
    pub const DNG_JPEG_XL: u64 = 52546;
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
/// A baked file says this if it multiplies colour by alpha after encoding it, as other TIFF writers do.
/// Without it, a baked file's colour is multiplied in linear light.
pub const ENCODED_ALPHA_NOTE: &str = "alpha=encoded";
pub const SRGB_NOTE: &str = "colorspace=srgb";
pub const NEAREST_NOTE: &str = "levels=nearest";
/// What Pixar's texture format is for an environment map by latitude and longitude.
pub const LAT_LONG_FORMAT: &str = "LatLong Environment";
/// The `Software` of a baked file.
pub const OWN_SOFTWARE: &str = "miptail";
