// The textures' records, the table of resident tiles, and the reports of uses and misses.

namespace miptail {
namespace detail {

typedef unsigned int u32;
typedef unsigned long long u64;

// The library defines these numbers in `record.rs`, and a test holds this file to them.
enum Shape { FLAT = 0, LAYERED = 1, VOLUME = 2, UDIM_SET = 3 };
enum Filter { POINT = 0, BILINEAR = 1, TRILINEAR = 2 };
enum Address { WRAP = 0, CLAMP = 1, MIRROR = 2, BORDER = 3 };
enum Channels { GREY = 0, GREY_ALPHA = 1, RGB = 2, RGBA = 3 };
enum Why { ASKED = 0, PARENT = 1, ANCESTOR = 2, USED = 3 };
enum { RECORD_VERSION = 1, RECORD_UNITS = 5, SLOT_BITS = 20, TEXTURES_BYTES = 72 };
// The level numbers that name a mip tail, and a tail that was made around unreadable tiles.
enum { TAIL = 31, PATCHED_TAIL = 30 };
// On `atlas`, a tail that may be in a lot is named by this column. Kernels that know no lots look
// in column 0.
enum { LOT_COLUMN = 1 };
// From this bit up, a page names a lot of itself: 4^n, plus its index among that many.
enum { LOT_AT = 25 };
// The lowest bit and the width of each field of `Record::bits`, and then of `Record::rows`.
enum { TILE_SHIFT_AT = 0, TILE_SHIFT_BITS = 4 };
enum { TAIL_LEVEL_AT = 12, TAIL_LEVEL_BITS = 5 };
enum { FILTER_AT = 17, FILTER_BITS = 2 };
enum { ANISOTROPY_AT = 19, ANISOTROPY_BITS = 3 };
enum { ADDRESS_AT = 22, ADDRESS_BITS = 2 };
enum { CHANNELS_AT = 28, CHANNELS_BITS = 2 };
enum { SHAPE_AT = 30, SHAPE_BITS = 2 };
enum { TAIL_PER_LAYER_AT = 0, TAIL_PER_LAYER_BITS = 1 };
enum { ROW_STRIDE_AT = 1, ROW_STRIDE_BITS = 19 };
enum { FLIPS_V_AT = 20, FLIPS_V_BITS = 1 };
enum { EDGE_LEVELS_AT = 21, EDGE_LEVELS_BITS = 5 };
enum { LAST_LEVEL_AT = 27, LAST_LEVEL_BITS = 5 };

// A slab of the atlas has 2^SLAB_BITS pages, and the set of misses 2^SEEN_BITS entries.
enum { SLAB_BITS = 11, SEEN_BITS = 16, SEEN_PROBES = 16 };

static_assert(sizeof(Textures) == TEXTURES_BYTES, "the library passes this many bytes");

MIPTAIL_FN u32 field(u32 word, u32 at, u32 bits) { return word >> at & ((1u << bits) - 1); }

// The host's description of one texture.
struct Record {
    const uint4* cells;
    u64 handle;
    u32 slot, bits, width, height, depth, rows;
    float2 size, per_tile;  // the width and height again, and 1 over a tile's

    __device__ u32 tile_shift(int axis) const {
        return field(bits, TILE_SHIFT_AT + TILE_SHIFT_BITS * axis, TILE_SHIFT_BITS);
    }
    __device__ u32 tail_level() const { return field(bits, TAIL_LEVEL_AT, TAIL_LEVEL_BITS); }
    __device__ u32 filter() const { return field(bits, FILTER_AT, FILTER_BITS); }
    __device__ u32 anisotropy_log2() const { return field(bits, ANISOTROPY_AT, ANISOTROPY_BITS); }
    __device__ u32 address(int axis) const {
        return field(bits, ADDRESS_AT + ADDRESS_BITS * axis, ADDRESS_BITS);
    }
    __device__ u32 channels() const { return field(bits, CHANNELS_AT, CHANNELS_BITS); }
    __device__ u32 shape() const { return field(bits, SHAPE_AT, SHAPE_BITS); }
    __device__ u32 side(int axis) const { return axis ? height : width; }
    __device__ u32 row_stride() const { return field(rows, ROW_STRIDE_AT, ROW_STRIDE_BITS); }
    __device__ bool flips_v() const { return field(rows, FLIPS_V_AT, FLIPS_V_BITS); }
    // How many of an environment map's finest levels have their outer texels on the very edges.
    __device__ u32 edge_levels() const { return field(rows, EDGE_LEVELS_AT, EDGE_LEVELS_BITS); }
    __device__ u32 last_level() const { return field(rows, LAST_LEVEL_AT, LAST_LEVEL_BITS); }
    __device__ u32 tail_row(u32 layer) const {
        return field(rows, TAIL_PER_LAYER_AT, TAIL_PER_LAYER_BITS) ? layer : 0;
    }
    __device__ float4 fallback() const { return __ldg(reinterpret_cast<const float4*>(cells + 4)); }
    __device__ void filter_by_point() {
        bits &= ~(((1u << (FILTER_BITS + ANISOTROPY_BITS)) - 1) << FILTER_AT);
    }

    __device__ Record with_borders_for_clamps() const {
        static_assert(BORDER == (CLAMP | CLAMP << 1) && !((WRAP | MIRROR) & CLAMP), "");
        Record r = *this;
        r.bits |= (bits & (CLAMP | CLAMP << ADDRESS_BITS) << ADDRESS_AT) << 1;
        return r;
    }

    // On `sparse` only.
    __device__ u64 point_handle() const { return __ldg(reinterpret_cast<const u64*>(cells + 3)); }
    // Filters like `handle`, but never blends levels. With `handle`, a thread at a whole level also
    // reads the next one, with no weight, if a neighbouring thread blends.
    __device__ u64 one_level_handle() const {
        return __ldg(reinterpret_cast<const u64*>(cells + 3) + 1);
    }

    // On `atlas` only, where `handle` points to a linear and a point texture object for each slab.
    __device__ u64 slab_handle(u32 page, bool is_point) const {
        return __ldg(reinterpret_cast<const u32*>(handle) + 2 * (page >> SLAB_BITS) + is_point);
    }
    __device__ float4 border() const { return __ldg(reinterpret_cast<const float4*>(cells + 3)); }
};

MIPTAIL_FN bool find_record(const Textures& t, TextureId id, Record& r) {
    r.slot = field(id, 0, SLOT_BITS);
    r.cells = t.records + min(r.slot, t.record_count - 1) * RECORD_UNITS;
    const uint4 a = __ldg(r.cells), b = __ldg(r.cells + 1);
    const float4 c = __ldg(reinterpret_cast<const float4*>(r.cells + 2));
    r.handle = (u64)a.y << 32 | a.x, r.bits = a.w;
    r.width = b.x, r.height = b.y, r.depth = b.z, r.rows = b.w;
    r.size = {c.x, c.y}, r.per_tile = {c.z, c.w};
    // An empty record has no width. Testing that also keeps the loads together.
    return (a.z == id) & (b.x != 0) & (c.x != 0.0f);
}

// Hides where a value came from. Otherwise the compiler works out what follows from it ahead of
// rare paths and their loops, and holds that in registers, which costs every sample occupancy.
MIPTAIL_FN u32 opaque(u32 value) {
    asm volatile("" : "+r"(value));
    return value;
}

MIPTAIL_FN float opaque(float value) {
    asm volatile("" : "+f"(value));
    return value;
}

// Reads a record from memory again, so that rare paths need not keep it in registers.
MIPTAIL_FN Record reload(const Textures& t, const Record& r) {
    Record fresh;
    find_record(t, opaque(r.slot), fresh);
    fresh.bits = opaque(r.bits);
    return fresh;
}

// True for one of the threads of a warp that have the same value.
MIPTAIL_FN bool elect(u64 value) {
#if __CUDA_ARCH__ >= 700
    u32 lower_lanes;
    asm volatile("mov.u32 %0, %%lanemask_lt;" : "=r"(lower_lanes));
    return (__match_any_sync(__activemask(), value) & lower_lanes) == 0;
#else
    return true;
#endif
}

MIPTAIL_FN void append(const Textures& t, u64 report) {
    // Not `atomicAdd`, which the compiler would surround with a reduction that `elect` has made
    // pointless.
    t.reports[atomicInc(t.count, ~0u) & t.report_mask] = report;
}

// Reports a miss once a frame. Entries carry their frame, so the set is never cleared.
MIPTAIL_FN void report_miss(const Textures& t, u64 report) {
    if (!elect(report)) return;
    const u32 stamp = opaque(t.frame) << 8 | 1;
    u64 mixed = (report + stamp * 0x632be59bd9b4e019ull) * 0x9e3779b97f4a7c15ull;
    mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93ull;
    const u64 mine = (u64)stamp << 32 | (u32)(mixed >> 16);
#pragma unroll 1
    for (u32 probe = 0; probe < SEEN_PROBES; probe++) {
        u64* entry = t.seen + (((u32)(mixed >> (64 - SEEN_BITS)) + probe) & ((1 << SEEN_BITS) - 1));
        u64 found = *(volatile u64*)entry;
        if (found >> 32 != stamp) {
            const u64 stale = found;
            found = atomicCAS(entry, stale, mine);
            if (found == stale) return append(t, report);
        }
        if (found == mine) return;
    }
    // So much is missing that this can wait for a later frame.
}

// The search for a tile in the table.
struct Search {
    u32 low, high, index;
    uint4 cell;

    __device__ __forceinline__ Search(const Textures& t, u32 slot, u32 level, u32 column, u32 row) {
        const u32 plane = (1u << 25) + (slot << 5) + level;
        low = (row << 18) + column, high = (plane << 4) + (row >> 14);
        index = (column * 0xc13fa9a9u + row * 0x91e10da5u + plane * 0x9e3779b1u) >> t.cell_shift;
        cell = __ldca(t.cells + index);
    }

    __device__ __forceinline__ bool is_here() const { return cell.x == low && cell.y == high; }
    __device__ __forceinline__ bool is_due(const Textures& t) const {
        return t.frame - cell.w >= t.period;
    }
    __device__ __forceinline__ bool is_settled(const Textures& t) const {
        return is_here() & !is_due(t);
    }
    __device__ __forceinline__ u64 report(u32 why) const {
        return (u64)(high | why << 30) << 32 | low;
    }

    __device__ __forceinline__ bool find(const Textures& t) {
        while (!is_here()) {
            if (cell.y == 0) return false;
            index = (index + 1) & t.cell_mask;
            cell = __ldca(t.cells + index);
        }
        return true;
    }

    // Whether the tile is resident. If so, and its use is due to be heard of, reports it.
    __device__ __forceinline__ bool finish(const Textures& t) {
        if (is_settled(t)) return true;
        if (!find(t)) return false;
        u32* stamp = &t.cells[index].w;
        if (is_due(t) && __ldcg(stamp) != t.frame && elect(index) &&
            atomicExch(stamp, t.frame) != t.frame) {
            append(t, report(USED));
        }
        return true;
    }

    // Like `finish`, and reports a miss too.
    __device__ __forceinline__ bool visit(const Textures& t, u32 why) {
        if (finish(t)) return true;
        report_miss(t, report(why));
        return false;
    }
};

// The search for a tail that was made around unreadable tiles. It stands in, but is never exact.
template <int S>
MIPTAIL_FN Search patched_tail(const Textures& t, const Record& r, u32 layer) {
    return Search(t, r.slot, PATCHED_TAIL, t.is_atlas ? LOT_COLUMN : 0,
                  S == LAYERED ? r.tail_row(layer) : 0);
}

// Why a sample that asked for levels up to `last` reads `level`.
MIPTAIL_FN u32 why_read(u32 level, u32 last) {
    return level <= last ? ASKED : level == last + 1 ? PARENT : ANCESTOR;
}

}  // namespace detail
}  // namespace miptail
