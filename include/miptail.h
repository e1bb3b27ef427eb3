// miptail for C and C++ hosts. Kernels include miptail.cuh. Made by scripts/c-header: do not edit.
//
// - A pointer must be valid or null. Null is an error unless its function allows it.
// - Texts end in a nul, and are UTF-8.
// - Zero a struct before filling it in. A field of 0 or null has its default, and `reserved` must stay 0.
// - A call that fails makes no handle, and miptail_last_error says why it failed.
// - A callback must not throw or jump out.

#ifndef MIPTAIL_H
#define MIPTAIL_H

#include <stddef.h>
#include <stdint.h>

// The version of this header. miptail_version gives that of the library.
#define MIPTAIL_VERSION_MAJOR 0

#define MIPTAIL_VERSION_MINOR 1

#define MIPTAIL_VERSION_PATCH 0

#define MIPTAIL_ENVIRONMENT_NONE 0

#define MIPTAIL_ENVIRONMENT_LAT_LONG 1

#define MIPTAIL_ENVIRONMENT_CUBE 2

#define MIPTAIL_EVENT_ERROR 0

#define MIPTAIL_EVENT_WARN 1

#define MIPTAIL_EVENT_INFO 2

#define MIPTAIL_EVENT_DEBUG 3

#define MIPTAIL_EVENT_TRACE 4

// The size of a `miptail::Textures`, for a host that is compiled without CUDA and only passes it on.
#define MIPTAIL_TEXTURES_BYTES 72

// The lookup goes by `ddx` and `ddy` instead of by `level`.
#define MIPTAIL_LOOKUP_GRADIENTS 1

// Its position is an offset from the texel `origin`, and that and its gradients are in texels.
#define MIPTAIL_LOOKUP_ORIGIN 2

// Its position is a direction in an environment map, as `TextureLookup` in miptail.cuh describes.
#define MIPTAIL_LOOKUP_DIRECTION 16

// Texels are weighted by a cubic B-spline: on every level, or only on level 0.
#define MIPTAIL_LOOKUP_BICUBIC 32

#define MIPTAIL_LOOKUP_SMART_BICUBIC 64

// What changes from one plane to the next: the stain, the focal plane, the time, or anything else.
#define MIPTAIL_AXIS_CHANNEL 0

#define MIPTAIL_AXIS_DEPTH 1

#define MIPTAIL_AXIS_TIME 2

#define MIPTAIL_AXIS_PAGE 3

// A pixel is all the file's bands as they are stored, three bytes, four bytes with straight alpha, or four linear
// floats.
#define MIPTAIL_PIXELS_NATIVE 0

#define MIPTAIL_PIXELS_RGB8 1

#define MIPTAIL_PIXELS_RGBA8 2

#define MIPTAIL_PIXELS_FLOAT 3

// The kinds of number that a sample can be.
#define MIPTAIL_NUMBER_UNSIGNED 0

#define MIPTAIL_NUMBER_SIGNED 1

#define MIPTAIL_NUMBER_FLOAT 2

// What a read returns if its failure may pass, so that it is tried again for as long as it is wanted.
#define MIPTAIL_READ_TRY_AGAIN 1297371713

#define MIPTAIL_BACKEND_CPU 0

#define MIPTAIL_BACKEND_SPARSE 1

#define MIPTAIL_BACKEND_ATLAS 2

// How a wait ended: with all resident, with no room for the rest, with a failed load, or at its limit.
#define MIPTAIL_WAITED_RESIDENT 0

#define MIPTAIL_WAITED_OVER_BUDGET 1

#define MIPTAIL_WAITED_FAILED 2

#define MIPTAIL_WAITED_TIMED_OUT 3

// How far a ticket's request has got, unless it has failed.
#define MIPTAIL_TICKET_LOADING 0

#define MIPTAIL_TICKET_RESIDENT 1

// The rest has no room, at least until another frame has ended. The request still stands.
#define MIPTAIL_TICKET_OVER_BUDGET 2

// It was cancelled, or its texture or streamer is gone.
#define MIPTAIL_TICKET_CANCELLED 3

#define MIPTAIL_SHAPE_FLAT 0

#define MIPTAIL_SHAPE_LAYERED 1

#define MIPTAIL_SHAPE_VOLUME 2

// What a file says, or else straight.
#define MIPTAIL_ALPHA_DEFAULT 0

#define MIPTAIL_ALPHA_OPAQUE 1

#define MIPTAIL_ALPHA_STRAIGHT 2

#define MIPTAIL_ALPHA_PREMULTIPLIED 3

#define MIPTAIL_ALPHA_DATA 4

#define MIPTAIL_COLOR_SPACE_DEFAULT 0

#define MIPTAIL_COLOR_SPACE_SRGB 1

#define MIPTAIL_COLOR_SPACE_LINEAR 2

#define MIPTAIL_FILTER_TRILINEAR 0

#define MIPTAIL_FILTER_BILINEAR 1

#define MIPTAIL_FILTER_POINT 2

// Either can be added to a filter, to say which way v runs: up from the bottom of each picture, or down from its
// top. Otherwise it runs up in a UDIM set, and down in any other texture.
#define MIPTAIL_FILTER_V_UP 256

#define MIPTAIL_FILTER_V_DOWN 512

#define MIPTAIL_ADDRESS_CLAMP 0

#define MIPTAIL_ADDRESS_WRAP 1

#define MIPTAIL_ADDRESS_MIRROR 2

#define MIPTAIL_ADDRESS_BORDER 3

// Exact lookups on the CPU, in a fixed amount of memory, with no frames. Any number of threads can use it and its
// textures at once.
typedef struct miptail_cache miptail_cache;

// A texture or a UDIM set of a cache. It can outlive the cache's handle.
typedef struct miptail_cached_texture miptail_cached_texture;

// Reads them into a GPU's memory, through its decoders. It serves any readers, from one thread at a time.
typedef struct miptail_device_reader miptail_device_reader;

// Keeps a region resident.
typedef struct miptail_pin miptail_pin;

// Reads rectangles of a source. Any number of threads can use it at once.
typedef struct miptail_reader miptail_reader;

// Where texels come from. Any number of textures, of any streamers, can share one.
typedef struct miptail_source miptail_source;

// Streams textures into a fixed amount of memory. One thread at a time may use it, except as
// miptail_sample_in_frame says.
typedef struct miptail_streamer miptail_streamer;

// Follows one request. Any number of threads can use it at once, and it can outlive its streamer.
typedef struct miptail_ticket miptail_ticket;

// What a call returns: MIPTAIL_OK, or the kind of its failure. Later versions may add kinds.
typedef int32_t miptail_status;

// Hears that `done` of `total` tiles are written, on the caller's thread. Any result but 0 cancels the bake.
typedef int32_t (*miptail_progress_fn)(void *user, uint64_t done, uint64_t total);

typedef struct miptail_bake_options {
    // "deflate", "zstd", "none" or "jpeg" for a TIFF or a .tx. "bc1", "bc3", "bc4", "bc5", "bc6h" or "bc7" for
    // a .dds or a .ktx2.
    const char *compression;
    // Of JPEG, from 1 to 100. 85 by default.
    uint32_t quality;
    // The side of a TIFF's tiles.
    uint32_t tile;
    uint32_t threads;
    // If `has_wrap` is not 0, the MIPTAIL_ADDRESS_ that a TIFF records for u and for v.
    uint32_t wrap[2];
    uint32_t has_wrap;
    // If not 0, miptail_bake_file writes even what is up to date.
    uint32_t is_forced;
    miptail_progress_fn progress;
    void *user;
    uint64_t reserved[4];
} miptail_bake_options;

// What overrides a file's own word.
typedef struct miptail_open_options {
    // A MIPTAIL_COLOR_SPACE_.
    uint32_t color_space;
    // A MIPTAIL_ALPHA_.
    uint32_t alpha;
    // One to four, with commas between: of an EXR by name, or of a TIFF by number.
    const char *channels;
    // Where a large picture without tiles or levels may be baked.
    const char *cache_folder;
    uint64_t reserved[4];
} miptail_open_options;

// Which part of a file to open, and what its values are.
typedef struct miptail_choice {
    // A picture's number, its name, or a role such as "label".
    const char *picture;
    // By MIPTAIL_AXIS_, the number or the name of one plane to keep. The planes that are left are layers.
    const char *planes[4];
    // If `has_layer` is not 0, only this one of those layers is kept.
    uint32_t layer;
    uint32_t has_layer;
    // If not 0, a stack of planes in depth is a volume.
    uint32_t is_volume;
    // If not 0, the values are labels, which are never averaged.
    uint32_t is_labels;
    // If not 0, colour is converted from the file's ICC profile.
    uint32_t applies_icc_profile;
    // If not 0, orientation, masks and conversions of colour are left out.
    uint32_t is_as_stored;
    uint64_t reserved[4];
} miptail_choice;

// A header to send with every request.
typedef struct miptail_header {
    const char *name;
    const char *value;
} miptail_header;

// How to reach http://, https:// and s3:// addresses. For S3, what is not set comes from the usual AWS_ variables.
typedef struct miptail_remote {
    const struct miptail_header *headers;
    size_t header_count;
    // The time limit of one request. 30 s by default.
    uint64_t timeout_milliseconds;
    // How often a request is sent at most. 4 by default.
    uint32_t attempts;
    // If not 0 and there are no keys, they come from the cloud's metadata or a web identity.
    uint32_t uses_cloud_credentials;
    // The address of an S3 server other than Amazon's.
    const char *endpoint;
    const char *region;
    const char *key_id;
    const char *secret;
    const char *session_token;
    uint64_t reserved[4];
} miptail_remote;

// How a texture is sampled.
typedef struct miptail_sampler {
    // A MIPTAIL_FILTER_.
    uint32_t filter;
    // 2, 4, 8 or 16 makes a trilinear sampler anisotropic.
    uint32_t anisotropy;
    // A MIPTAIL_ADDRESS_ for each axis.
    uint32_t address[3];
    float border[4];
    // The colour until the texture has loaded, if `has_fallback` is not 0. Otherwise that is mid-grey.
    float fallback[4];
    uint32_t has_fallback;
    // If not 0, sRGB values are not decoded.
    uint32_t raw;
    uint64_t reserved[4];
} miptail_sampler;

// A source, and the whole parts of the coordinates that it covers in a UDIM set.
typedef struct miptail_member {
    uint32_t u;
    uint32_t v;
    const struct miptail_source *source;
} miptail_member;

// Where to sample, and how finely.
typedef struct miptail_lookup {
    float position[3];
    float level;
    float ddx[3];
    float ddy[3];
    int32_t origin[2];
    uint32_t layer;
    // Any of MIPTAIL_LOOKUP_.
    uint32_t flags;
} miptail_lookup;

// The change of each channel for a unit of u and of v, or for a texel if the lookup has an origin.
typedef struct miptail_derivatives {
    float color[4];
    float du[4];
    float dv[4];
    uint32_t exact;
} miptail_derivatives;

// Four numbers from 0 to 1, which choose one texel of a filter's in proportion to its weight. A lookup by
// direction ignores them, and is filtered in full.
typedef struct miptail_random {
    float column;
    float row;
    float level;
    // Along an anisotropic footprint.
    float place;
} miptail_random;

// The tiles that a cache has read, dropped and failed to read, and the bytes that it takes.
typedef struct miptail_cache_stats {
    uint64_t loads;
    uint64_t evictions;
    uint64_t failures;
    uint64_t bytes;
    uint64_t peak_bytes;
    uint64_t reserved[8];
} miptail_cache_stats;

// What a file says about its picture. Its texts, like those of the next few structs, are never null, and last as
// long as the source's handle.
typedef struct miptail_metadata {
    // Such as "TIFF", "Aperio", "uint16" and "deflate".
    const char *container;
    const char *dialect;
    const char *stored_type;
    const char *compression;
    // How many of each the functions below can give.
    uint32_t level_count;
    uint32_t picture_count;
    uint32_t axis_count;
    uint32_t property_count;
    // The picture that is open.
    uint32_t picture;
    // A MIPTAIL_ENVIRONMENT_.
    uint32_t environment;
    // If `has_wrap` is not 0, the MIPTAIL_ADDRESS_ that the file asks for in u and in v.
    uint32_t wrap[2];
    uint32_t has_wrap;
    // Whether the next two hold anything.
    uint32_t has_nodata;
    uint32_t has_transform;
    double nodata;
    // From the corners of level 0's texels to the map, in GDAL's order, and the map's coordinate system.
    double transform[6];
    const char *crs;
    // The width and height of a texel in metres, or zeros.
    double texel_metres[2];
    const void *icc_profile;
    size_t icc_profile_size;
    uint64_t reserved[8];
} miptail_metadata;

// The size of a level as the file stores it, and of its tiles, which is zeros if it has none.
typedef struct miptail_level {
    uint32_t extent[3];
    uint32_t tile[3];
} miptail_level;

// One of the pictures in a file.
typedef struct miptail_picture {
    const char *name;
    // "scene", "part", "label", "macro" or "thumbnail".
    const char *role;
    // The last counts all its planes.
    uint32_t extent[3];
} miptail_picture;

// An axis along which a picture has several planes. The slowest is the first.
typedef struct miptail_axis {
    // A MIPTAIL_AXIS_.
    uint32_t kind;
    uint32_t plane_count;
    // The plane to show first.
    uint32_t usual;
    // The plane that was chosen, or -1 if the layers run along this axis.
    int64_t chosen;
    // The distance between two planes in metres or seconds, or 0.
    double step;
} miptail_axis;

// What a scanner or a writer recorded, such as "aperio.AppMag" and "20".
typedef struct miptail_property {
    const char *name;
    const char *value;
} miptail_property;

// Hears of an event: a MIPTAIL_EVENT_, and one line of text that lasts for the call. It is called from any thread,
// while streaming waits for it, and must not call miptail.
typedef void (*miptail_event_fn)(void *user, uint32_t level, const char *text);

// A texture of one streamer. It is `miptail::TextureId` in kernels. 0 names none.
typedef uint32_t miptail_texture;

// A linear colour, and 1 if it came from the level asked for.
typedef struct miptail_sample {
    float color[4];
    uint32_t exact;
} miptail_sample;

// What miptail_draw shows of a texture, and how brightly.
typedef struct miptail_viewport {
    // In pixels.
    uint32_t width;
    uint32_t height;
    // The top left corner, in texels of level 0. It can be outside the texture.
    double corner[2];
    // 0 means 1.
    double texels_per_pixel;
    // A layer, or a slice of a volume.
    uint32_t layer;
    // Colours are doubled this many times.
    float exposure;
    // If these differ, they are the values that show as black and as white.
    float range[2];
    // The linear colour around the texture, and behind it where it is transparent.
    float background[3];
    uint64_t reserved[4];
} miptail_viewport;

// A box of texels within one level. A depth of 0 means 1.
typedef struct miptail_region {
    uint32_t x;
    uint32_t y;
    uint32_t width;
    uint32_t height;
    uint32_t z;
    uint32_t depth;
} miptail_region;

// Runs one frame over `count` items, and keeps the results of those whose samples were all exact. It
// writes the others to `missed`, which has room for all, and returns how many, or less than 0 to stop.
typedef int64_t (*miptail_pass_fn)(void *user, const uint32_t *items, size_t count, uint32_t *missed);

// The beam of rays that one ray stands for where it meets a surface.
typedef struct miptail_ray_hit {
    // The beam's diameter there, and the ray's direction.
    float width;
    float direction[3];
    // How far the surface moves for a unit of u and of v.
    float dpdu[3];
    float dpdv[3];
} miptail_ray_hit;

// The same where a ray meets a triangle.
typedef struct miptail_triangle_hit {
    // The beam's diameter there, and the ray's direction.
    float width;
    float direction[3];
    // The triangle's corners, and the u and v of each.
    float corners[3][3];
    float uvs[3][2];
} miptail_triangle_hit;

// Fills `size` bytes from `offset` on, and returns what a miptail_read_fn does. It is called from several threads at once.
typedef int32_t (*miptail_read_bytes_fn)(void *user, uint64_t offset, void *bytes, size_t size);

// It can be called from any thread.
typedef void (*miptail_notify_fn)(void *user);

// A file that only the host can read, such as one in an archive.
typedef struct miptail_byte_source {
    uint64_t size;
    miptail_read_bytes_fn read;
    // It can be null. It is called once, after the last read, even if the file does not open.
    miptail_notify_fn release;
    void *user;
    // If not 0, each read costs a round trip, so neighbouring ones are merged.
    uint32_t is_distant;
    uint64_t reserved[4];
} miptail_byte_source;

typedef struct miptail_reader_options {
    // The most bytes that decoded tiles are kept in. 64 MiB by default, and at least 16.
    uint64_t cache_budget;
    // If not 0, no stored tile is kept.
    uint32_t is_uncached;
    // How many threads work on one call. One a core by default.
    uint32_t threads;
    // If not 0, one crop will be read once, in windows from top to bottom.
    uint32_t is_top_down;
    uint64_t reserved[4];
} miptail_reader_options;

// The samples of one pixel.
typedef struct miptail_bands {
    uint32_t count;
    // A MIPTAIL_NUMBER_, and its size.
    uint32_t number;
    uint32_t sample_bytes;
} miptail_bands;

// A rectangle of one level, in that level's texels. It can reach past the picture's edges.
typedef struct miptail_crop {
    int64_t x;
    int64_t y;
    uint32_t width;
    uint32_t height;
    // As a streamer counts levels or, if `is_stored_level` is not 0, as miptail_source_level does.
    uint32_t level;
    uint32_t is_stored_level;
    uint32_t layer;
    // If not zeros, it is resampled to this width and height.
    uint32_t resized[2];
    // If not zeros, only this part of the result is kept: x, y, width and height.
    uint32_t window[4];
    // If `has_fill` is not 0, the pixel that stands where the picture has none. White is 255 in bytes.
    uint32_t has_fill;
    double fill[4];
    uint64_t reserved[4];
} miptail_crop;

// What a source holds.
typedef struct miptail_desc {
    uint32_t width;
    uint32_t height;
    // Layers or slices. 0 means 1.
    uint32_t depth;
    // A MIPTAIL_SHAPE_.
    uint32_t shape;
    // A MIPTAIL_ALPHA_.
    uint32_t alpha;
    // As `miptail info` names it: "grey", "grey-alpha", "rg" or "rgba", and then "8", "16", "16f" or
    // "32f", or but for "rg", "8-srgb". Or "bc1" to "bc7-srgb".
    char format[24];
    // How many levels it stores, of max(1, size >> level). 0 means 1. The rest are made.
    uint32_t levels;
    // If not 0, it is read only in tiles of this size.
    uint32_t tile_width;
    uint32_t tile_height;
    uint64_t reserved[4];
} miptail_desc;

// Writes `region` of a stored level to all `size` bytes of `texels`, tightly packed, and returns 0.
// Any other result but MIPTAIL_READ_TRY_AGAIN says that the region cannot be read.
// It is called from several threads at once, unless its texture has the hint SINGLE_THREADED.
typedef int32_t (*miptail_read_fn)(void *user,
                                   uint32_t level,
                                   struct miptail_region region,
                                   void *texels,
                                   size_t size);

// The tallies of a streamer.
typedef struct miptail_stats {
    uint64_t misses;
    uint64_t loads;
    uint64_t reloads;
    uint64_t evictions;
    uint64_t failures;
    uint64_t bytes_loaded;
    uint64_t device_bytes;
    uint64_t peak_device_bytes;
    uint64_t host_cache_bytes;
    // 1 if recent frames have wanted more than fits.
    uint64_t over_budget;
    uint64_t reserved[8];
} miptail_stats;

// What has happened to the tiles of one texture.
typedef struct miptail_texture_stats {
    uint64_t hits;
    uint64_t misses;
    uint64_t loads;
    // Of the loads: those that the GPU decoded, those that needed no page of their own, and those of tiles that
    // had just been evicted.
    uint64_t decoded_on_gpu;
    uint64_t shared;
    uint64_t reloads;
    uint64_t evictions;
    uint64_t failures;
    uint64_t bytes_loaded;
    uint64_t resident_bytes;
    // In seconds, from a tile's first request to its becoming resident.
    double mean_latency;
    double max_latency;
    // 1 if a quarter or more of its loads were reloads.
    uint32_t is_thrashing;
    // Its name, and the first of its loads that was given up, if any. Each is cut to fit.
    char name[256];
    char error[512];
    uint64_t reserved[8];
} miptail_texture_stats;

// A resident tile, or one level of a resident tail.
typedef struct miptail_resident {
    uint32_t level;
    struct miptail_region region;
} miptail_resident;

// A streamer's limits. Sizes are in bytes.
typedef struct miptail_config {
    uint64_t device_budget;
    uint64_t staging_budget;
    uint64_t host_cache;
    uint32_t workers;
    uint32_t open_files;
    // Such as "SEQUENTIAL | LOW_MEMORY".
    const char *hints;
    uint64_t reserved[4];
} miptail_config;

// How a streamer reads.
typedef struct miptail_reading {
    // How long one call of a source may take. 30 s by default, and UINT64_MAX for no limit.
    uint64_t timeout_milliseconds;
    // If not 0, no tile is decoded on the GPU.
    uint32_t decodes_on_host;
    uint64_t reserved[4];
} miptail_reading;

#define MIPTAIL_OK 0

// An argument is null, out of range, or contradicts another.
#define MIPTAIL_INVALID 1

// This backend or device cannot do it.
#define MIPTAIL_UNSUPPORTED 2

#define MIPTAIL_NO_GPU 3

// A file could not be read or written, or is damaged.
#define MIPTAIL_FILE 4

#define MIPTAIL_DRIVER 5

#define MIPTAIL_BUDGET 6

#define MIPTAIL_UNKNOWN_TEXTURE 7

// A tile could not be loaded.
#define MIPTAIL_LOAD 8

#define MIPTAIL_TIMED_OUT 9

// Anything else, such as a callback's failure.
#define MIPTAIL_OTHER 10

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.1.0".
const char *miptail_version(void);

// The text of miptail.cuh with all its parts, to put in front of a kernel's source for NVRTC.
const char *miptail_device_header(void);

// The text of this thread's last failure, good until its next. Never null.
const char *miptail_last_error(void);

// Writes a source with all its levels, as the ending of `path` says: .tx, .dds, .ktx2, or else a tiled TIFF.
// `options` can be null. The path is replaced only by a complete file. An event tells of each thing that it lacks.
miptail_status miptail_bake(const struct miptail_source *source,
                            const char *path,
                            const struct miptail_bake_options *options);

// Opens `input` as miptail_source_open_with does and bakes it, unless `output` is up to date. `written`, which can be
// null like the settings, gets 1 if it wrote anything.
miptail_status miptail_bake_file(const char *input,
                                 const struct miptail_open_options *reading,
                                 const struct miptail_choice *choice,
                                 const struct miptail_remote *remote,
                                 const char *output,
                                 const struct miptail_bake_options *options,
                                 uint32_t *written);

// `budget` is in bytes. If it or `open_files` is 0, they are 1 GiB and 128.
miptail_status miptail_cache_new(uint64_t budget, uint32_t open_files, struct miptail_cache **cache);

// It can be null.
void miptail_cache_free(struct miptail_cache *cache);

// Adds a texture. `sampler` can be null.
miptail_status miptail_cache_add(const struct miptail_cache *cache,
                                 const struct miptail_source *source,
                                 const struct miptail_sampler *sampler,
                                 struct miptail_cached_texture **texture);

// Adds the files that a pattern such as "skin.<UDIM>.tx" names, as one texture.
miptail_status miptail_cache_add_udim(const struct miptail_cache *cache,
                                      const char *pattern,
                                      const struct miptail_open_options *options,
                                      const struct miptail_sampler *sampler,
                                      struct miptail_cached_texture **texture);

// Adds any flat sources as a UDIM set.
miptail_status miptail_cache_add_members(const struct miptail_cache *cache,
                                         const struct miptail_member *members,
                                         size_t count,
                                         const struct miptail_sampler *sampler,
                                         struct miptail_cached_texture **texture);

// Makes a texture that reads the same tiles as another, through another sampler.
miptail_status miptail_cached_with_sampler(const struct miptail_cached_texture *original,
                                           const struct miptail_sampler *sampler,
                                           struct miptail_cached_texture **texture);

// It can be null.
void miptail_cached_free(struct miptail_cached_texture *texture);

// Writes the four floats of a filtered linear colour. It waits for any tile that must be read.
miptail_status miptail_cached_sample(const struct miptail_cached_texture *texture,
                                     const struct miptail_lookup *lookup,
                                     float *color);

// The same, with derivatives.
miptail_status miptail_cached_derivatives(const struct miptail_cached_texture *texture,
                                          const struct miptail_lookup *lookup,
                                          struct miptail_derivatives *result);

// The same, with the one texel that `random` chooses.
miptail_status miptail_cached_stochastic(const struct miptail_cached_texture *texture,
                                         const struct miptail_lookup *lookup,
                                         struct miptail_random random,
                                         float *color);

// Has later lookups read its tiles again, those that have failed included.
miptail_status miptail_cached_invalidate(const struct miptail_cached_texture *texture);

miptail_status miptail_cache_get_stats(const struct miptail_cache *cache, struct miptail_cache_stats *stats);

miptail_status miptail_source_metadata(const struct miptail_source *source,
                                       struct miptail_metadata *metadata);

miptail_status miptail_source_level(const struct miptail_source *source,
                                    uint32_t index,
                                    struct miptail_level *level);

miptail_status miptail_source_picture(const struct miptail_source *source,
                                      uint32_t index,
                                      struct miptail_picture *picture);

miptail_status miptail_source_axis(const struct miptail_source *source,
                                   uint32_t index,
                                   struct miptail_axis *axis);

// The name of a plane along the axis at `index`, which is empty if it has none.
miptail_status miptail_source_plane_name(const struct miptail_source *source,
                                         uint32_t index,
                                         uint32_t plane,
                                         const char **name);

miptail_status miptail_source_property(const struct miptail_source *source,
                                       uint32_t index,
                                       struct miptail_property *property);

// Has `hear` called with the events of all streamers in the process, from errors down to `level`. Null stops the
// calls. Once this returns, the last function is not being called, and never is again.
miptail_status miptail_set_event_handler(uint32_t level,
                                         miptail_event_fn hear,
                                         void *user);

// Begins a frame. On a GPU it runs on `stream`, and `textures` points to a `miptail::Textures` of
// `size` bytes, which is the kernels' argument until the frame is finished. The CPU ignores those three.
// Until then, calls that change the streamer or wait for it fail.
miptail_status miptail_begin_frame(struct miptail_streamer *streamer,
                                   void *stream,
                                   void *textures,
                                   size_t size);

// Lets another stream take part in the frame.
miptail_status miptail_join_frame(struct miptail_streamer *streamer, void *stream);

// Samples within a frame on the CPU. Any number of threads can call this at once.
miptail_status miptail_sample_in_frame(const struct miptail_streamer *streamer,
                                       miptail_texture texture,
                                       const struct miptail_lookup *lookups,
                                       size_t count,
                                       struct miptail_sample *samples);

// The same, with derivatives.
miptail_status miptail_derivatives_in_frame(const struct miptail_streamer *streamer,
                                            miptail_texture texture,
                                            const struct miptail_lookup *lookups,
                                            size_t count,
                                            struct miptail_derivatives *samples);

// The same, with the one texel that each of `count` randoms chooses for its lookup.
miptail_status miptail_stochastic_in_frame(const struct miptail_streamer *streamer,
                                           miptail_texture texture,
                                           const struct miptail_lookup *lookups,
                                           const struct miptail_random *randoms,
                                           size_t count,
                                           struct miptail_sample *samples);

// Says that every launch of the frame has been queued. It does not wait for them.
miptail_status miptail_finish_frame(struct miptail_streamer *streamer);

// On any backend, runs a frame of its own that makes these lookups, and waits for its results.
miptail_status miptail_sample_all(struct miptail_streamer *streamer,
                                  miptail_texture texture,
                                  const struct miptail_lookup *lookups,
                                  size_t count,
                                  struct miptail_sample *samples);

// The same, with derivatives.
miptail_status miptail_derivatives_all(struct miptail_streamer *streamer,
                                       miptail_texture texture,
                                       const struct miptail_lookup *lookups,
                                       size_t count,
                                       struct miptail_derivatives *samples);

// The same, with the one texel that each of `count` randoms chooses for its lookup.
miptail_status miptail_stochastic_all(struct miptail_streamer *streamer,
                                      miptail_texture texture,
                                      const struct miptail_lookup *lookups,
                                      const struct miptail_random *randoms,
                                      size_t count,
                                      struct miptail_sample *samples);

// Runs a frame of its own that draws a view into `size` bytes, row by row, as opaque sRGB red, green, blue and
// alpha. `exact`, which can be null, gets 1 if no pixel had to come from a coarser level.
miptail_status miptail_draw(struct miptail_streamer *streamer,
                            miptail_texture texture,
                            const struct miptail_viewport *viewport,
                            uint8_t *pixels,
                            size_t size,
                            uint32_t *exact);

// On MIPTAIL_BACKEND_SPARSE, lends a texture's plain cudaTextureObject_t for the open frame, or 0 if nothing of it
// has been asked for. It may be read only in regions that were requested or pinned, and had loaded when the frame
// began. Reading elsewhere can fault the context.
miptail_status miptail_get_texture_object(struct miptail_streamer *streamer,
                                          miptail_texture texture,
                                          uint64_t *object);

// Waits for a region of a level, and writes four floats for each of its texels, `count` floats in all.
miptail_status miptail_read(struct miptail_streamer *streamer,
                            miptail_texture texture,
                            uint32_t level,
                            struct miptail_region region,
                            float *colors,
                            size_t count);

// Calls `pass` until each of `items` pixels has had only exact samples, with fewer at a time if their
// tiles do not fit. It fails with MIPTAIL_BUDGET if one item's do not.
miptail_status miptail_until_exact(struct miptail_streamer *streamer,
                                   uint32_t items,
                                   miptail_pass_fn pass,
                                   void *user);

// A lookup by the gradients of the ellipse that a ray cone leaves at `u`, `v`.
struct miptail_lookup miptail_lookup_in_cone(float u, float v, struct miptail_ray_hit hit);

// A lookup by the gradients of the ellipse that a ray cone leaves at `u`, `v` on a triangle.
struct miptail_lookup miptail_lookup_on_triangle(float u, float v, struct miptail_triangle_hit hit);

// A lookup in an environment map, toward `x`, `y`, `z` and over a cone that is `spread` radians across.
struct miptail_lookup miptail_lookup_toward(float x, float y, float z, float spread);

// Like miptail_source_open, with more settings. Each of the three can be null.
miptail_status miptail_source_open_with(const char *path,
                                        const struct miptail_open_options *options,
                                        const struct miptail_choice *choice,
                                        const struct miptail_remote *remote,
                                        struct miptail_source **source);

// Opens a copy of a file's `size` bytes. `name` is for messages.
miptail_status miptail_source_open_bytes(const char *name,
                                         const void *bytes,
                                         size_t size,
                                         const struct miptail_open_options *options,
                                         const struct miptail_choice *choice,
                                         struct miptail_source **source);

// Opens a file whose bytes come from a function. `name` is for messages.
miptail_status miptail_source_open_byte_source(const char *name,
                                               const struct miptail_byte_source *bytes,
                                               const struct miptail_open_options *options,
                                               const struct miptail_choice *choice,
                                               struct miptail_source **source);

// `options` can be null. The reader keeps its source for as long as it needs it.
miptail_status miptail_reader_new(const struct miptail_source *source,
                                  const struct miptail_reader_options *options,
                                  struct miptail_reader **reader);

// It can be null.
void miptail_reader_free(struct miptail_reader *reader);

// Describes a pixel of a MIPTAIL_PIXELS_ type.
miptail_status miptail_reader_bands(const struct miptail_reader *reader,
                                    uint32_t pixels,
                                    struct miptail_bands *bands);

// Fills all `size` bytes of `out` with some crops, one after another and tightly packed. They are read in parallel,
// and a stored tile that several of them overlap is decoded once.
miptail_status miptail_reader_read(const struct miptail_reader *reader,
                                   const struct miptail_crop *crops,
                                   size_t count,
                                   uint32_t pixels,
                                   void *out,
                                   size_t size);

// It works in the context of `stream`, which must outlive it, and holds 192 MiB of device memory.
miptail_status miptail_device_reader_new(void *stream, struct miptail_device_reader **device);

// It can be null.
void miptail_device_reader_free(struct miptail_device_reader *device);

// Like miptail_reader_read, into device memory. It follows what is on `stream`, and is done when this returns.
miptail_status miptail_device_reader_read(struct miptail_device_reader *device,
                                          const struct miptail_reader *reader,
                                          const struct miptail_crop *crops,
                                          size_t count,
                                          uint32_t pixels,
                                          void *stream,
                                          void *out,
                                          size_t size);

// Opens a file or an address, whose format is found from its bytes. `options` can be null.
miptail_status miptail_source_open(const char *path,
                                   const struct miptail_open_options *options,
                                   struct miptail_source **source);

// Copies `size` bytes: level 0, tightly packed, and after it as many of the next levels as there
// are. It ignores the levels and tiles of `desc`.
miptail_status miptail_source_from_memory(const struct miptail_desc *desc,
                                          const void *texels,
                                          size_t size,
                                          struct miptail_source **source);

// Makes a source of a function. If this succeeds, `release` (which can be null) is called once, after
// the last read. For a read that is stuck, that can be after the streamer is freed.
miptail_status miptail_source_from_callbacks(const struct miptail_desc *desc,
                                             miptail_read_fn read,
                                             miptail_notify_fn release,
                                             void *user,
                                             struct miptail_source **source);

miptail_status miptail_source_desc(const struct miptail_source *source, struct miptail_desc *desc);

// Frees the handle, which can be null. Textures keep their source for as long as they need it.
void miptail_source_free(struct miptail_source *source);

miptail_status miptail_get_stats(struct miptail_streamer *streamer, struct miptail_stats *stats);

// Writes the statistics as a table that names the textures which fail or thrash. It is cut to fit
// `size` bytes with its nul.
miptail_status miptail_get_summary(struct miptail_streamer *streamer, char *table, size_t size);

miptail_status miptail_get_texture_stats(struct miptail_streamer *streamer,
                                         miptail_texture texture,
                                         struct miptail_texture_stats *stats);

// A texture's shape, size, format and levels. A UDIM set is described as the mosaic that miptail_draw shows.
miptail_status miptail_get_desc(struct miptail_streamer *streamer,
                                miptail_texture texture,
                                struct miptail_desc *desc);

// Lists up to `capacity` textures, those that fail or thrash first. `count` gets the number of all of them.
miptail_status miptail_get_textures(struct miptail_streamer *streamer,
                                    miptail_texture *textures,
                                    size_t capacity,
                                    size_t *count);

// Likewise lists what is resident of a texture.
miptail_status miptail_get_resident(struct miptail_streamer *streamer,
                                    miptail_texture texture,
                                    struct miptail_resident *tiles,
                                    size_t capacity,
                                    size_t *count);

// `backend` is a MIPTAIL_BACKEND_, and `config` can be null. On a GPU, the streamer works in the
// context of `stream`, a cudaStream_t or CUstream, and both must outlive it and its sources.
// A null stream means the default one of the thread's current context.
miptail_status miptail_streamer_new(uint32_t backend,
                                    void *stream,
                                    const struct miptail_config *config,
                                    struct miptail_streamer **streamer);

// The same, with more settings, which can be null.
miptail_status miptail_streamer_new_with(uint32_t backend,
                                         void *stream,
                                         const struct miptail_config *config,
                                         const struct miptail_reading *reading,
                                         struct miptail_streamer **streamer);

// Waits for its last frame, and frees it. It can be null.
void miptail_streamer_free(struct miptail_streamer *streamer);

// Adds a texture. `sampler` and `hints`, such as "SEQUENTIAL | LARGE", can be null.
miptail_status miptail_add(struct miptail_streamer *streamer,
                           const struct miptail_source *source,
                           const struct miptail_sampler *sampler,
                           const char *hints,
                           miptail_texture *texture);

// Likewise adds the files that a pattern such as "skin.<UDIM>.tx" names, as one texture.
miptail_status miptail_add_udim(struct miptail_streamer *streamer,
                                const char *pattern,
                                const struct miptail_open_options *options,
                                const struct miptail_sampler *sampler,
                                const char *hints,
                                miptail_texture *texture);

// Adds any flat sources as a UDIM set.
miptail_status miptail_add_members(struct miptail_streamer *streamer,
                                   const struct miptail_member *members,
                                   size_t count,
                                   const struct miptail_sampler *sampler,
                                   const char *hints,
                                   miptail_texture *texture);

// The member of a UDIM set at `u`, `v`, from 0. Replacing, invalidating, requesting and reading take members.
miptail_status miptail_get_member(struct miptail_streamer *streamer,
                                  miptail_texture set,
                                  uint32_t u,
                                  uint32_t v,
                                  miptail_texture *member);

// Gives a texture another source. It keeps its id and sampler.
miptail_status miptail_replace(struct miptail_streamer *streamer,
                               miptail_texture texture,
                               const struct miptail_source *source);

miptail_status miptail_remove(struct miptail_streamer *streamer, miptail_texture texture);

miptail_status miptail_set_sampler(struct miptail_streamer *streamer,
                                   miptail_texture texture,
                                   const struct miptail_sampler *sampler);

// Gives a texture the name that miptail_get_summary shows.
miptail_status miptail_set_name(struct miptail_streamer *streamer, miptail_texture texture, const char *name);

// Says that the source now gives other texels for `region` of level 0.
miptail_status miptail_invalidate(struct miptail_streamer *streamer,
                                  miptail_texture texture,
                                  struct miptail_region region);

// Starts to load a region ahead of others. If `pin` is not null, the region stays until that is freed.
miptail_status miptail_request(struct miptail_streamer *streamer,
                               miptail_texture texture,
                               uint32_t level,
                               struct miptail_region region,
                               struct miptail_pin **pin);

// It can be null, and can outlive its streamer.
void miptail_pin_free(struct miptail_pin *pin);

// Has a texture's failed tiles tried again, as when its file has been mended.
miptail_status miptail_retry_failed(struct miptail_streamer *streamer, miptail_texture texture);

// Drops what the frames so far have missed, as when the camera jumps.
miptail_status miptail_drop_misses(struct miptail_streamer *streamer);

// Waits until what has been asked for is resident, or cannot be. `waited` gets a MIPTAIL_WAITED_.
miptail_status miptail_wait(struct miptail_streamer *streamer, uint64_t milliseconds, uint32_t *waited);

// Has `wake` called when another frame would show more than the last, a texture has been changed, or
// there is an error to take. Once called, it need not be called again until after the next frame. It should
// only signal. One that is set after a fault has stopped the streamer is never called.
// Null stops the calls. One can still be on its way, so `user` must last until the streamer is freed.
miptail_status miptail_set_waker(struct miptail_streamer *streamer, miptail_notify_fn wake, void *user);

miptail_status miptail_set_device_budget(struct miptail_streamer *streamer, uint64_t bytes);

// Fails with the oldest error of the background that has not been taken, if there is one.
miptail_status miptail_take_error(struct miptail_streamer *streamer);

// Starts to load a region ahead of others, and gives a ticket for that.
miptail_status miptail_request_with_ticket(struct miptail_streamer *streamer,
                                           miptail_texture texture,
                                           uint32_t level,
                                           struct miptail_region region,
                                           struct miptail_ticket **ticket);

// Waits until the request is no longer loading, or the time has passed. With 0, it only polls. `state`
// gets a MIPTAIL_TICKET_. If a tile has failed, this returns MIPTAIL_LOAD instead.
miptail_status miptail_ticket_wait(const struct miptail_ticket *ticket,
                                   uint64_t milliseconds,
                                   uint32_t *state);

// Withdraws the request, and stops the loads that nothing else wants.
miptail_status miptail_ticket_cancel(const struct miptail_ticket *ticket);

// Frees the ticket, which can be null. Its request goes on.
void miptail_ticket_free(struct miptail_ticket *ticket);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* MIPTAIL_H */

// The version as one number that grows: 0.1.0 is 100, and 1.2.3 is 10203.
#define MIPTAIL_VERSION (10000 * MIPTAIL_VERSION_MAJOR + 100 * MIPTAIL_VERSION_MINOR + MIPTAIL_VERSION_PATCH)
