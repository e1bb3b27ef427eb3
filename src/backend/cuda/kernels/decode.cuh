// What the decoding kernels share. A block of threads decodes one stored tile at a time, in scratch
// memory of its own, and writes its texels to the pages of its load that it overlaps.
//
// `codec/batch.rs` writes the directory and the records, and `decode/launch.rs` the launch. Those
// are trusted. A tile's own bytes are not: whatever they hold, a kernel stays within its scratch
// memory, ends in a time that their length bounds, and either gives the host's texels or refuses
// the load.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define DEVICE static __device__ __forceinline__

enum { THREADS = 256, WARPS = THREADS / 32, MAX_TARGETS = 16, MAX_LOADS = 60, LAYER_BITS = 11 };
// A decoder may read this many bytes past the end of a tile's.
enum { OVERRUN = 256 };

struct Target {
    u32 x, y, width, height, offset, pitch;
};

struct alignas(16) Directory {
    u32 target_count, texel_bytes, padding[2];
    Target targets[MAX_TARGETS];
};

enum Differences { ALONG_ROWS = 1, THROUGH_TILE = 2 };

struct alignas(16) TileRecord {
    u32 offset, len, x, y, width, height;
    u32 frame, spans, span_count;
    u32 plain_len, is_deflated, differences, lanes, sample_bytes, is_big_endian;
    u32 row_step, texel_step, is_remultiplied, padding[2];
    int bytes[16];
};

struct Load {
    // A batch, in host memory.
    const u8* buffer;
    // Where its texels go, unless the launch writes to surfaces.
    u8* linear;
    u32 directory;
    // How many tiles this and the earlier loads of the launch have.
    u32 end_tile;
    // Its word among the refusals.
    u32 status, padding;
    // For each target, its surface's place in the launch, above its layer.
    u16 pages[MAX_TARGETS];
};

struct Launch {
    u8* scratch;
    // In host memory. A load's word is set if any of its tiles cannot be decoded here.
    u64* refusals;
    u32 first_slot, slot_bytes, tiles, has_surfaces;
    u32 surfaces[32];
    Load loads[MAX_LOADS];
};

// One tile's work, in shared memory.
struct Job {
    Directory directory;
    TileRecord tile;
};

DEVICE u32 round_up(u32 bytes) { return (bytes + 15) & ~15u; }

// Copies whole units of 16 bytes from the host. Each thread has four reads in flight, since one
// takes microseconds.
DEVICE void fetch(void* to, const void* from, u32 bytes) {
    const u32 count = round_up(bytes) / 16;
    for (u32 first = threadIdx.x; first < count; first += 4 * THREADS) {
        uint4 units[4];
#pragma unroll
        for (u32 n = 0, i = first; n < 4; n++, i += THREADS)
            if (i < count) units[n] = __ldcv(static_cast<const uint4*>(from) + i);
#pragma unroll
        for (u32 n = 0, i = first; n < 4; n++, i += THREADS)
            if (i < count) static_cast<uint4*>(to)[i] = units[n];
    }
}

// The sum of `value` over this thread and those before it in its warp.
DEVICE u32 warp_sum_through(u32 value) {
#pragma unroll
    for (u32 distance = 1; distance < 32; distance *= 2) {
        const u32 earlier = __shfl_up_sync(~0u, value, distance);
        if (threadIdx.x % 32 >= distance) value += earlier;
    }
    return value;
}

// Returns `total` plus the sum of `value` over the earlier threads, and adds that of all to
// `total`.
DEVICE u32 block_sum_before(u32 value, u32& total) {
    __shared__ u32 of_warps[WARPS];
    const u32 in_warp = warp_sum_through(value);
    __syncthreads();
    if (threadIdx.x % 32 == 31) of_warps[threadIdx.x / 32] = in_warp;
    __syncthreads();
    u32 before = total + in_warp - value;
#pragma unroll
    for (u32 warp = 0; warp < WARPS; warp++) {
        total += of_warps[warp];
        if (warp < threadIdx.x / 32) before += of_warps[warp];
    }
    return before;
}

// Whether any thread of the warp has more to do. A loop on this keeps the warp together, which the
// compiler does not always see to.
DEVICE bool any_in_warp(bool has_more) { return __any_sync(~0u, has_more); }

template <class Texel>
struct Quad {
    Texel texels[4];
};

// Where one page's texels go.
struct Destination {
    bool is_surface;
    u32 surface, layer, pitch;
    u8* linear;

    template <class Word>
    __device__ __forceinline__ void write(Word word, u32 byte, u32 y) const {
        if (is_surface) surf2DLayeredwrite(word, surface, byte, y, layer);
        else *reinterpret_cast<Word*>(linear + y * pitch + byte) = word;
    }

    // Writes four texels from column `x` on, as far as they are within `first` to `end`.
    template <class Texel>
    __device__ __forceinline__ void write_each(const Quad<Texel>& quad, int x, u32 y, int first,
                                               int end) const {
#pragma unroll
        for (int n = 0; n < 4; n++)
            if (x + n >= first && x + n < end) write(quad.texels[n], (x + n) * sizeof(Texel), y);
    }

    template <class Texel>
    __device__ __forceinline__ void write_quad(const Quad<Texel>& quad, int x, u32 y, int first,
                                               int end) const {
        write_each(quad, x, y, first, end);
    }

    __device__ __forceinline__ void write_quad(const Quad<u32>& quad, int x, u32 y, int first,
                                               int end) const {
        const bool is_aligned = x % 4 == 0 && (is_surface || ((u64)linear | pitch) % 16 == 0);
        const u32* const texels = quad.texels;
        if (is_aligned && x >= first && x + 4 <= end)
            write(uint4{texels[0], texels[1], texels[2], texels[3]}, 4 * x, y);
        else write_each(quad, x, y, first, end);
    }
};

// Writes the tile to each target that it overlaps. `quad_at(x, y)` gives four texels from a column
// that is a multiple of 4, in the tile's own coordinates. Those past its edge are not used.
template <class QuadAt>
DEVICE void place(const Launch& launch, const Load& load, const Job& job, QuadAt quad_at) {
    const TileRecord& tile = job.tile;
    for (u32 i = 0; i < job.directory.target_count; i++) {
        const Target target = job.directory.targets[i];
        const u32 left = max(tile.x, target.x), top = max(tile.y, target.y);
        const u32 right = min(tile.x + tile.width, target.x + target.width);
        const u32 bottom = min(tile.y + tile.height, target.y + target.height);
        if (left >= right || top >= bottom) continue;
        const Destination to = {
            launch.has_surfaces != 0, launch.surfaces[load.pages[i] >> LAYER_BITS],
            load.pages[i] % (1u << LAYER_BITS), target.pitch, load.linear + target.offset};
        // Half a warp goes along two rows at a time, so that their reads overlap.
        for (u32 y = top + threadIdx.x / 16 * 2; y < bottom; y += THREADS / 8) {
            for (u32 x = (left - tile.x) / 4 * 4 + threadIdx.x % 16 * 4; tile.x + x < right;
                 x += 64) {
                const u32 below = min(y + 1, bottom - 1);
                const auto upper = quad_at(x, y - tile.y), lower = quad_at(x, below - tile.y);
                const int column = tile.x + x - target.x, first = left - target.x,
                          end = right - target.x;
                to.write_quad(upper, column, y - target.y, first, end);
                if (below > y) to.write_quad(lower, column, below - target.y, first, end);
            }
        }
    }
}

// Calls `decode(load, job, slot)` for each of this block's tiles. It returns whether it could
// decode the tile, and all threads must agree on that.
template <class Decode>
DEVICE void for_each_tile(const Launch& launch, Decode decode) {
    __shared__ Job job;
    u8* const slot = launch.scratch + launch.first_slot + (u64)blockIdx.x * launch.slot_bytes;
    u32 index = 0, first_tile = 0;
    for (u32 tile = blockIdx.x; tile < launch.tiles; tile += gridDim.x) {
        while (tile >= launch.loads[index].end_tile) first_tile = launch.loads[index++].end_tile;
        const Load& load = launch.loads[index];
        const u32 unit = threadIdx.x, in_directory = sizeof(Directory) / 16;
        const u32 skipped = unit < in_directory ? 0 : (tile - first_tile) * sizeof(TileRecord);
        const uint4* units = reinterpret_cast<const uint4*>(load.buffer + load.directory + skipped);
        __syncthreads();
        if (unit < sizeof(Job) / 16) reinterpret_cast<uint4*>(&job)[unit] = __ldcv(units + unit);
        __syncthreads();
        if (!decode(load, job, slot) && threadIdx.x == 0) launch.refusals[load.status] = 1;
    }
}
