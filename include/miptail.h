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

#define MIPTAIL_ADDRESS_CLAMP 0

#define MIPTAIL_ADDRESS_WRAP 1

#define MIPTAIL_ADDRESS_MIRROR 2

#define MIPTAIL_ADDRESS_BORDER 3

// The lookup goes by `ddx` and `ddy` instead of by `level`.
#define MIPTAIL_LOOKUP_GRADIENTS 1

// Its position is an offset from the texel `origin`, and that and its gradients are in texels.
#define MIPTAIL_LOOKUP_ORIGIN 2

// Keeps a region resident.
typedef struct miptail_pin miptail_pin;

// Where texels come from. Any number of textures, of any streamers, can share one.
typedef struct miptail_source miptail_source;

// Streams textures into a fixed amount of memory. One thread at a time may use it, except as
// miptail_sample_in_frame says.
typedef struct miptail_streamer miptail_streamer;

// Follows one request. Any number of threads can use it at once, and it can outlive its streamer.
typedef struct miptail_ticket miptail_ticket;

// What a call returns: MIPTAIL_OK, or the kind of its failure. Later versions may add kinds.
typedef int32_t miptail_status;

// A texture of one streamer. It is `miptail::TextureId` in kernels. 0 names none.
typedef uint32_t miptail_texture;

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

// A linear colour, and 1 if it came from the level asked for.
typedef struct miptail_sample {
    float color[4];
    uint32_t exact;
} miptail_sample;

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

// It can be called from any thread.
typedef void (*miptail_notify_fn)(void *user);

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

// The text of this thread's last failure, good until its next. Never null.
const char *miptail_last_error(void);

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

// Says that every launch of the frame has been queued. It does not wait for them.
miptail_status miptail_finish_frame(struct miptail_streamer *streamer);

// On any backend, runs a frame of its own that makes these lookups, and waits for its results.
miptail_status miptail_sample_all(struct miptail_streamer *streamer,
                                  miptail_texture texture,
                                  const struct miptail_lookup *lookups,
                                  size_t count,
                                  struct miptail_sample *samples);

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

// `backend` is a MIPTAIL_BACKEND_, and `config` can be null. On a GPU, the streamer works in the
// context of `stream`, a cudaStream_t or CUstream, and both must outlive it and its sources.
// A null stream means the default one of the thread's current context.
miptail_status miptail_streamer_new(uint32_t backend,
                                    void *stream,
                                    const struct miptail_config *config,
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

miptail_status miptail_get_stats(struct miptail_streamer *streamer, struct miptail_stats *stats);

// Writes the statistics as a table that names the textures which fail or thrash. It is cut to fit
// `size` bytes with its nul.
miptail_status miptail_get_summary(struct miptail_streamer *streamer, char *table, size_t size);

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
