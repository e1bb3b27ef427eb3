// miptail's device side: sampling streamed textures from CUDA kernels. For nvcc and NVRTC alike.
//
//     __global__ void shade(miptail::Textures textures, miptail::TextureId id, ...) {
//         bool exact;
//         float4 color = miptail::sample_grad(textures, id, uv, ddx, ddy, &exact);
//     }
//
// Every sample has a colour: from the level asked for if that is resident (`exact`), else from the
// finest level that is, else the sampler's fallback colour. What was missing is requested.
//
// Coordinates run from 0 to 1. A NaN coordinate or level counts as 0, and a NaN or infinite
// gradient asks for the coarsest level. A removed texture, or one of another shape than the
// function's, gives transparent black, not exact.
//
// The same kernel runs on both GPU backends. Compile against the header of the library that you run
// with. `detail` is not for callers.

#ifndef MIPTAIL_CUH
#define MIPTAIL_CUH

namespace miptail {

// A texture, as `TextureId::to_bits` gives it. 0 names none.
typedef unsigned int TextureId;

// One frame's view of all textures, from `Frame::textures`. Good until that frame is finished.
struct Textures {
    const uint4* records;
    // The hash table of resident tiles: a tile (x, y), its page (z), and when it last reported (w).
    uint4* cells;
    // The set of misses that this frame has already reported.
    unsigned long long* seen;
    // The number of reports so far, followed by the version of the records.
    unsigned int* count;
    // A ring in host memory.
    unsigned long long* reports;
    unsigned int record_count, cell_shift, cell_mask, report_mask, frame, period, is_atlas;
    // On `sparse`, how far the hardware's level of detail may be from ours.
    float level_margin;
};

namespace detail {

#define MIPTAIL_FN static __device__ __forceinline__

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
// The lowest bit and the width of each field of `Record::bits`, and then of `Record::rows`.
enum { TILE_SHIFT_AT = 0, TILE_SHIFT_BITS = 4 };
enum { TAIL_LEVEL_AT = 12, TAIL_LEVEL_BITS = 5 };
enum { FILTER_AT = 17, FILTER_BITS = 2 };
enum { ANISOTROPY_AT = 19, ANISOTROPY_BITS = 3 };
enum { ADDRESS_AT = 22, ADDRESS_BITS = 2 };
enum { CHANNELS_AT = 28, CHANNELS_BITS = 2 };
enum { SHAPE_AT = 30, SHAPE_BITS = 2 };
enum { TAIL_PER_LAYER_AT = 0, TAIL_PER_LAYER_BITS = 1 };
enum { ROW_STRIDE_AT = 1, ROW_STRIDE_BITS = 26 };
enum { LAST_LEVEL_AT = 27, LAST_LEVEL_BITS = 5 };

// A slab of the atlas has 2^SLAB_BITS pages, and the set of misses 2^SEEN_BITS entries.
enum { SLAB_BITS = 11, SEEN_BITS = 16, SEEN_PROBES = 16 };

static_assert(sizeof(Textures) == TEXTURES_BYTES, "the library passes this many bytes");

MIPTAIL_FN u32 field(u32 word, u32 at, u32 bits) { return word >> at & ((1u << bits) - 1); }

// ---- Tables and feedback ----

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
    __device__ u32 last_level() const { return field(rows, LAST_LEVEL_AT, LAST_LEVEL_BITS); }
    __device__ u32 tail_row(u32 layer) const {
        return field(rows, TAIL_PER_LAYER_AT, TAIL_PER_LAYER_BITS) ? layer : 0;
    }
    __device__ float4 fallback() const { return __ldg(reinterpret_cast<const float4*>(cells + 4)); }
    __device__ void filter_by_point() {
        bits &= ~(((1u << (FILTER_BITS + ANISOTROPY_BITS)) - 1) << FILTER_AT);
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
    return Search(t, r.slot, PATCHED_TAIL, 0, S == LAYERED ? r.tail_row(layer) : 0);
}

// Why a sample that asked for levels up to `last` reads `level`.
MIPTAIL_FN u32 why_read(u32 level, u32 last) {
    return level <= last ? ASKED : level == last + 1 ? PARENT : ANCESTOR;
}

// ---- Places, levels and colours ----

// Rounds a positive number down, on the multiplier rather than on the far slower converter: the
// bits of a subnormal float are an integer.
MIPTAIL_FN u32 whole(float x) {
    asm("mul.rm.f32 %0, %0, 0f00000001;" : "+f"(x));
    return __float_as_uint(x);
}

MIPTAIL_FN float power_of_half(u32 exponent) {
    return __uint_as_float(0x3f800000u - exponent * 0x800000u);
}

MIPTAIL_FN float rough_sqrt(float x) {
    asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

MIPTAIL_FN float rough_log2(float x) {
    asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// Brings a coordinate to a size at which we and the hardware round alike, without changing the
// texels that it means. Returns where it lands between 0 and 1.
MIPTAIL_FN float reduce_coordinate(float& u, u32 address) {
    if (u >= 0.0f && u <= 1.0f) return u;
    if (address == CLAMP || address == BORDER) {
        u = u != u ? 0.0f : fminf(fmaxf(u, -65536.0f), 65536.0f);
        return __saturatef(u);
    }
    u = fabsf(u) < 16777216.0f ? u - 2.0f * truncf(0.5f * u) : 0.0f;
    return address == WRAP ? u - floorf(u) : 1.0f - fabsf(1.0f - fabsf(u));
}

// A place in coordinates from 0 to 1, with gradients in the same.
struct Normalized {
    float u[3];

    static __device__ float3 in_texels(const Record& r, float3 d) {
        return {d.x * r.size.x, d.y * r.size.y, d.z * r.depth};
    }
    static __device__ float3 in_unit(const Record&, float3 d) { return d; }
    __device__ float3 unit(const Record&) const { return {u[0], u[1], u[2]}; }

    __device__ Normalized moved(const Record& r, float x, float y) const {
        return {{u[0] + __fdividef(x, r.size.x), u[1] + __fdividef(y, r.size.y)}};
    }

    // The same texels, from a place inside the texture or, for a border, near it.
    __device__ __forceinline__ Normalized folded(const Record& r) const {
        Normalized p = *this;
        if ((__saturatef(u[0]) == u[0]) & (__saturatef(u[1]) == u[1])) return p;
        for (int axis = 0; axis < 2; axis++) {
            const float inside = reduce_coordinate(p.u[axis], r.address(axis));
            p.u[axis] = r.address(axis) == BORDER ? fminf(fmaxf(p.u[axis], -1.0f), 2.0f) : inside;
        }
        return p;
    }

    // To the nearest edge, in texels of level 0.
    __device__ float room(const Record& r) const {
        return fminf((0.5f - fabsf(u[0] - 0.5f)) * r.size.x,
                     (0.5f - fabsf(u[1] - 0.5f)) * r.size.y);
    }

    // `bias` texels before it on a level of `size` texels, as `cell` plus the result, in cells of
    // 2^`shift` texels, of which `per_cell` is the inverse.
    __device__ float on_grid(const Record&, int axis, u32, u32 size, u32, float per_cell,
                             float bias, int& cell) const {
        cell = 0;
        return __fmaf_rd(u[axis], size * per_cell, -bias * per_cell);
    }
};

// The same for a place that is an offset from a texel of level 0. That and its gradients are in
// texels.
struct Anchored {
    int origin[2];
    float offset[2];

    static __device__ float3 in_texels(const Record&, float3 d) { return d; }
    static __device__ float3 in_unit(const Record& r, float3 d) {
        return {d.x / r.size.x, d.y / r.size.y, 0.0f};
    }

    __device__ float3 unit(const Record& r) const {
        // Whole periods are dropped first, which keeps the direction of a mirrored gradient.
        const auto along = [&](int axis) {
            const bool repeats = r.address(axis) == WRAP || r.address(axis) == MIRROR;
            return (repeats ? origin[axis] % (int)(2 * r.side(axis)) : origin[axis]) +
                   (offset[axis] == offset[axis] ? offset[axis] : 0.0f);
        };
        return in_unit(r, {along(0), along(1), 0.0f});
    }

    __device__ Anchored moved(const Record&, float x, float y) const {
        return {{origin[0], origin[1]}, {offset[0] + x, offset[1] + y}};
    }

    __device__ __forceinline__ Anchored folded(const Record& r) const {
        Anchored p;
        for (int axis = 0; axis < 2; axis++) {
            const int side = r.side(axis), mode = r.address(axis);
            const float bounded =
                offset[axis] == offset[axis] ? fminf(fmaxf(offset[axis], -5e8f), 5e8f) : 0.0f;
            const int steps = __float2int_rd(bounded);
            int i = min(max(origin[axis], -(1 << 30)), 1 << 30) + steps;
            float rest = bounded - steps;
            if ((u32)i >= side) {
                if (mode == BORDER) i = min(max(i, -side - 1), 2 * side);
                else if (mode == CLAMP) rest = i >= side, i = i < 0 ? 0 : side - 1;
                else {
                    i = (origin[axis] % (2 * side) + steps) % (2 * side);
                    if (i < 0) i += 2 * side;
                    if (i >= side)
                        i = mode == WRAP ? i - side : (rest = 1.0f - rest, 2 * side - 1 - i);
                }
            }
            p.origin[axis] = i, p.offset[axis] = rest;
        }
        return p;
    }

    __device__ float room(const Record& r) const {
        return min(min(origin[0], (int)r.width - 1 - origin[0]),
                   min(origin[1], (int)r.height - 1 - origin[1]));
    }

    __device__ float on_grid(const Record& r, int axis, u32 level, u32 size, u32 shift,
                             float per_cell, float bias, int& cell) const {
        const u32 bits = min(level + shift, 30u);
        // One cell back, so that the result is positive.
        cell = (origin[axis] >> bits) - 1;
        // A level is not exactly a power of two smaller. The difference is under a texel, so floats
        // hold it.
        const float side = r.side(axis), drift = __fdividef(origin[axis] + offset[axis], side) *
                                                 (size - side * power_of_half(level));
        const float within =
            ((origin[axis] & (1 << bits) - 1) + offset[axis]) * power_of_half(level);
        return __fmaf_rd(within + (drift - bias), per_cell, 1.0f);
    }
};

// The ellipse that two gradients span, in texels.
struct Ellipse {
    float3 a, b;
    float aa, bb, ab, root;

    __device__ __forceinline__ Ellipse(float3 a, float3 b, bool is_3d) : a(a), b(b) {
        aa = a.x * a.x + a.y * a.y, bb = b.x * b.x + b.y * b.y, ab = a.x * b.x + a.y * b.y;
        if (is_3d) aa += a.z * a.z, bb += b.z * b.z, ab += a.z * b.z;
        root = rough_sqrt((aa - bb) * (aa - bb) + 4.0f * ab * ab);
    }

    // Otherwise it is NaN, or far past the coarsest level of any texture.
    __device__ bool is_sane() const { return aa + bb < 1e17f; }
    // These are squared. `width` is the minor axis, widened to the anisotropy allowed.
    __device__ float length() const { return 0.5f * (aa + bb + root); }
    __device__ float width(const Record& r) const {
        return fmaxf(length() - root, length() * power_of_half(2 * r.anisotropy_log2()));
    }
    __device__ float level(const Record& r) const {
        return fminf(0.5f * rough_log2(width(r)), 31.0f);
    }
};

MIPTAIL_FN float4 expand(const Record& r, float4 c) {
    if (r.channels() == RGBA) return c;
    if (r.channels() == RGB) return make_float4(c.x, c.y, c.z, 1.0f);
    return make_float4(c.x, c.x, c.x, r.channels() == GREY ? 1.0f : c.y);
}

MIPTAIL_FN float4 answer(float4 color, bool is_exact, bool* exact) {
    if (exact) *exact = is_exact;
    return color;
}

MIPTAIL_FN float4 nothing(bool* exact) { return answer(make_float4(0, 0, 0, 0), false, exact); }

// ---- `sparse`: the hardware filters, once all that it may read is known to be resident ----
//
// Nothing may be fetched before it is checked, even to be thrown away: reading a tile while the
// driver maps or unmaps it is an illegal address, which ends the whole context.

// A box that holds every texel that the hardware may read for one sample.
struct Footprint {
    float center[3];  // from 0 to 1
    float reach[2];   // either way from the centre, in the same units
    float pad;        // and this many texels more
    u32 layer;
};

// The tiles that a footprint crosses on one axis. Where it wraps, they run below 0 or past `count`.
struct Span {
    int first, last, count;

    __device__ u32 at(int i) const { return i < 0 ? i + count : i >= count ? i - count : i; }
};

MIPTAIL_FN Span span(const Record& r, int axis, u32 side, u32 level, const Footprint& f) {
    const int size = max(side >> level, 1u), shift = r.tile_shift(axis);
    const float middle = f.center[axis] * size,
                half = axis < 2 ? f.reach[axis] * size + f.pad : f.pad;
    const int low = __float2int_rd(middle - half), high = __float2int_rd(middle + half);
    Span s = {min(max(low, 0), size - 1) >> shift, min(high, size - 1) >> shift,
              ((size - 1) >> shift) + 1};
    if ((low < 0 || high >= size) && r.address(axis) == WRAP) {
        if (low < 0) s.first = (max(low + size, 0) >> shift) - s.count;
        if (high >= size) s.last = (min(high - size, size - 1) >> shift) + s.count;
    }
    return s;
}

// Whether a level has all of a footprint, for a sample that asked for levels up to `last`.
template <int S>
MIPTAIL_FN bool covers(const Textures& t, const Record& record, const Footprint& f, u32 level,
                       u32 last) {
    bool all = true;
    // A byte of `step` for each axis. Most footprints take one turn, so all is worked out in each.
#pragma unroll 1
    for (u32 step = 0;;) {
        const Record r = reload(t, record);
        const bool is_tail = level >= r.tail_level();
        const int layer = S == LAYERED ? f.layer : 0;
        Span x = {0, 0, 1}, y = x, z = {layer, layer, layer + 1};
        if (!is_tail) {
            x = span(r, 0, r.width, level, f), y = span(r, 1, r.height, level, f);
            if (S == VOLUME) z = span(r, 2, r.depth, level, f);
        }
        const int i = x.first + (step & 255), j = y.first + (step >> 8 & 255),
                  k = z.first + (S == VOLUME ? step >> 16 : 0);
        step = i < x.last   ? step + 1
               : j < y.last ? (step | 255) + 1
               : k < z.last ? (step | 65535) + 1
                            : 0;
        const u32 row =
            (S == FLAT ? 0 : z.at(k) * (is_tail ? r.tail_row(1) : r.row_stride())) + y.at(j);
        all &=
            Search(t, r.slot, is_tail ? TAIL : level, x.at(i), row).visit(t, why_read(level, last));
        if (step == 0) return all;
    }
}

// `covers` for levels `first` to `last`, and nearly all samples: those away from the level's edges.
// It reports no miss, and false only means that `covers` must decide.
//
// Integer instructions run at half the rate of float ones, so this works in fractions of a tile.
template <int S>
MIPTAIL_FN bool covers_interior(const Textures& t, const Record& r, const Footprint& f, u32 first,
                                u32 last) {
    if (last == r.tail_level()) {
        const bool has_tail =
            Search(t, r.slot, TAIL, 0, S == LAYERED ? r.tail_row(f.layer) : 0).finish(t);
        if (!has_tail || first == last--) return has_tail;
    }
    const float columns = r.size.x * r.per_tile.x * power_of_half(first),
                rows = r.size.y * r.per_tile.y * power_of_half(first);
    // In the coarsest level's texels, and one more, since a level's size is rounded down and here
    // it is not.
    const float pad = (f.pad + 1.0f) * power_of_half(first - last);
    const float half_x = f.reach[0] * columns + pad * r.per_tile.x,
                half_y = f.reach[1] * rows + pad * r.per_tile.y;
    const float x0 = f.center[0] * columns - half_x, x1 = f.center[0] * columns + half_x;
    const float y0 = f.center[1] * rows - half_y, y1 = f.center[1] * rows + half_y;
    if (!((x0 > 0.0f) & (y0 > 0.0f) & (x1 < columns) & (y1 < rows))) return false;
    const u32 left = whole(x0), right = whole(x1), bottom = whole(y1),
              base = S == LAYERED ? f.layer * r.row_stride() : 0;
    bool covered = true;
#pragma unroll 1
    for (u32 x = left, y = whole(y0);;) {
        const u32 slot = opaque(r.slot);
        const auto search = [&](u32 up) {
            return Search(t, slot, first + up, x >> up, base + (y >> up));
        };
        // First without a search, so that the loads overlap: most tiles are in their first cell,
        // and not due.
        bool all = search(0).is_settled(t);
        if (last > first) all &= search(1).is_settled(t);
        // A sample can span more than two levels, because of the margin.
#pragma unroll 1
        for (u32 up = all ? 2 : 0; first + up <= last; up++) covered &= search(up).finish(t);
        if ((x == right) & (y == bottom)) return covered;
        if (x++ == right) x = left, y++;
    }
}

template <int S>
MIPTAIL_FN float4 hardware_level(u64 handle, float3 p, u32 layer, float level) {
    if (S == FLAT) return tex2DLod<float4>(handle, p.x, p.y, level);
    if (S == LAYERED) return tex2DLayeredLod<float4>(handle, p.x, p.y, layer, level);
    return tex3DLod<float4>(handle, p.x, p.y, p.z, level);
}

template <int S>
MIPTAIL_FN float4 hardware_grad(u64 handle, float3 p, u32 layer, float3 dx, float3 dy) {
    const float2 dx2 = make_float2(dx.x, dx.y), dy2 = make_float2(dy.x, dy.y);
    if (S == FLAT) return tex2DGrad<float4>(handle, p.x, p.y, dx2, dy2);
    if (S == LAYERED) return tex2DLayeredGrad<float4>(handle, p.x, p.y, layer, dx2, dy2);
    return tex3DGrad<float4>(handle, p.x, p.y, p.z, make_float4(dx.x, dx.y, dx.z, 0),
                             make_float4(dy.x, dy.y, dy.z, 0));
}

// Whether levels `first` to `last` have the footprint. If not, samples the finest that has, from
// `level` up.
template <int S>
MIPTAIL_FN bool covers_or_falls_back(const Textures& t, const Record& record, Footprint f, float3 p,
                                     u32 first, float level, u32 last, float4& color) {
    bool all = true, is_asked = true;
    u32 l = first;
#pragma unroll 1
    for (;; l++) {
        all &= covers<S>(t, record, f, l, last);
        if (is_asked && l < last) continue;
        if (all || !is_asked && l == record.tail_level()) break;
        if (is_asked)
            l = min(__float2uint_rd(level + (record.filter() == TRILINEAR ? 0.0f : 0.5f)), last) -
                1;
        f.reach[0] = f.reach[1] = 0.0f, all = true, is_asked = false;
    }
    if (!is_asked) {
        const Record r = reload(t, record);
        const bool is_tail = l == r.tail_level();
        if (!all) all = patched_tail<S>(t, r, f.layer).find(t);
        const u64 handle =
            r.filter() == TRILINEAR && !is_tail ? r.one_level_handle() : record.handle;
        color =
            all ? expand(r, hardware_level<S>(handle, p, f.layer, is_tail ? fmaxf(level, l) : l))
                : r.fallback();
    }
    return is_asked;
}

// `dx` and `dy` count only with GRADIENTS, and `level` is then ours for them.
template <int S, bool GRADIENTS>
MIPTAIL_FN float4 sample_sparse(const Textures& t, const Record& r, float3 p, u32 layer,
                                float level, float3 dx, float3 dy, bool* exact) {
    // A sixteenth of a texel is far more than either side's rounding.
    Footprint f = {{p.x, p.y, p.z}, {0.0f, 0.0f}, r.filter() == POINT ? 0.0625f : 0.5625f, layer};
    if ((__saturatef(p.x) != p.x) | (__saturatef(p.y) != p.y) |
        (S == VOLUME && __saturatef(p.z) != p.z)) {
        f.center[0] = reduce_coordinate(p.x, r.address(0));
        f.center[1] = reduce_coordinate(p.y, r.address(1));
        if (S == VOLUME) f.center[2] = reduce_coordinate(p.z, r.address(2));
    }
    if (GRADIENTS && level > 24.0f) dx = {64.0f, 64.0f, 64.0f}, dy = {64.0f, -64.0f, 0.0f};
    if (GRADIENTS && r.anisotropy_log2()) {
        // Measured: the hardware reads up to 0.75 texels past 0.6 of the ellipse's extent.
        f.reach[0] = 0.6f * rough_sqrt(dx.x * dx.x + dy.x * dy.x);
        f.reach[1] = 0.6f * rough_sqrt(dx.y * dx.y + dy.y * dy.y);
        f.pad = 1.5f;
    }
    // By gradients, the hardware's level differs from ours. The library measures that at start-up.
    // The hardware blends in steps of 1/256, so a smaller fraction does not reach the next level.
    const float margin = GRADIENTS ? t.level_margin : 0.0f;
    const bool blends = r.filter() == TRILINEAR;
    const u32 first =
        min(__float2uint_rd(level + (blends ? -margin : 0.5f - margin)), r.tail_level());
    const u32 last =
        min(__float2uint_rd(level + (blends ? 0.999f + margin : 0.5f + margin)), r.tail_level());
    const u64 handle =
        blends && first == last && first < r.tail_level() ? r.one_level_handle() : r.handle;
    // One way out, so that the threads of a warp come together again before they fetch.
    bool is_exact = S != VOLUME && covers_interior<S>(t, r, f, first, last);
    float4 color;
    if (!is_exact) is_exact = covers_or_falls_back<S>(t, r, f, p, first, level, last, color);
    if (is_exact)
        color = expand(r, GRADIENTS ? hardware_grad<S>(handle, p, layer, dx, dy)
                                    : hardware_level<S>(handle, p, layer, level));
    return answer(color, is_exact, exact);
}

// ---- `atlas`: the hardware filters within a page, and we do the rest ----
//
// A page is one layer of an array, with black beyond its edges. So a bilinear sample across an edge
// is simply the sum of the same sample from each page. A tail's first two levels start at the
// halves of its page's top, and the rest at the eighths of its middle.

MIPTAIL_FN void add(float4& sum, float4 c, float weight) {
    sum = {sum.x + c.x * weight, sum.y + c.y * weight, sum.z + c.z * weight, sum.w + c.w * weight};
}

MIPTAIL_FN float4 read_page(u64 slab, u32 page, float x, float y) {
    return tex2DLayered<float4>(slab, x, y, page & (1 << SLAB_BITS) - 1);
}

// A tile, and a place in its page.
template <int S>
struct Spot {
    u32 level, column, row;
    float x, y;

    __device__ __forceinline__ Spot& in_layer(const Record& r, u32 layer, bool may_be_tail) {
        const bool is_tail = may_be_tail && level >= r.tail_level();
        if (is_tail) {
            const float nth = level - r.tail_level();
            x += nth < 2.0f ? 0.5f * nth : 0.125f * nth - 0.25f, y += nth < 2.0f ? 0.0f : 0.5f,
                level = TAIL;
        }
        if (S == LAYERED) row += layer * (is_tail ? 1 : r.row_stride());
        return *this;
    }

    // For a bilinear sample inside the level, the tile of its first texel.
    template <class Place>
    static __device__ __forceinline__ Spot of(const Record& r, const Place& p, u32 level) {
        int column, row;
        const float x =
            p.on_grid(r, 0, level, r.width >> level, r.tile_shift(0), r.per_tile.x, 0.5f, column);
        const float y =
            p.on_grid(r, 1, level, r.height >> level, r.tile_shift(1), r.per_tile.y, 0.5f, row);
        return {level, column + whole(x), row + whole(y), x - whole(x) + 0.5f * r.per_tile.x,
                y - whole(y) + 0.5f * r.per_tile.y};
    }

    // Whether the second texel is in the next page.
    __device__ bool runs_across(const Record& r) const { return x > 1.0f - 0.5f * r.per_tile.x; }
    __device__ bool runs_down(const Record& r) const { return y > 1.0f - 0.5f * r.per_tile.y; }

    // The same place from a neighbouring page: bit 0 for right, and 1 for down.
    __device__ Spot from(u32 k) const {
        return {level, column + (k & 1), row + (k >> 1), k & 1 ? x - 1.0f : x,
                k & 2 ? y - 1.0f : y};
    }
    __device__ __forceinline__ Search search(const Textures& t, const Record& r) const {
        return Search(t, r.slot, level, column, row);
    }
};

template <class Place>
MIPTAIL_FN bool is_inside(const Record& r, const Place& p, u32 level) {
    return (r.filter() != POINT) & (p.room(r) * power_of_half(level) > 1.0f);
}

// Nearly all samples of one tap: inside their levels, short of the tail, and with no miss to
// report.
template <int S, class Place>
MIPTAIL_FN bool filter_interior(const Textures& t, const Record& r, const Place& p, u32 layer,
                                u32 first, float blend, float4& sum) {
    const u32 last = first + (blend > 0.0f);
    if (!(is_inside(r, p, last) & (last < r.tail_level()))) return false;
    const Spot<S> a = Spot<S>::of(r, p, first).in_layer(r, layer, false),
                  b = Spot<S>::of(r, p, last).in_layer(r, layer, false);
    const Search fine = a.search(t, r), coarse = b.search(t, r);
    const bool has_fine = fine.is_settled(t), has_coarse = coarse.is_settled(t) & (blend > 0.0f);
    // Both objects first, so that the fetches overlap.
    const u64 fine_slab = r.slab_handle(has_fine ? fine.cell.z : 0, false),
              coarse_slab = r.slab_handle(has_coarse ? coarse.cell.z : 0, false);
    float4 c = {}, d = {};
    if (has_fine) c = read_page(fine_slab, fine.cell.z, a.x, a.y);
    if (has_coarse) d = read_page(coarse_slab, coarse.cell.z, b.x, b.y);
    bool all = true;
    if (!has_fine | has_coarse != (blend > 0.0f) | a.runs_across(r) | a.runs_down(r) |
        b.runs_across(r) | b.runs_down(r)) {
        // A bit for each page still to be read: the first, right, below and diagonal, on each
        // level.
        const auto pages = [&](const Spot<S>& spot, bool has_first) {
            return (spot.runs_across(r) ? 3 : 1) * (spot.runs_down(r) ? 5 : 1) - has_first;
        };
#pragma unroll 1
        for (u32 left = pages(a, has_fine) | (blend > 0.0f ? pages(b, has_coarse) << 4 : 0);
             left;) {
            // First page first, as above, so that the sum does not depend on which of the two read
            // it.
            const u32 k = __ffs(left) - 1;
            left ^= 1 << k;
            const Spot<S> spot = (k & 4 ? b : a).from(k & 3);
            Search search = spot.search(t, r);
            if (!search.finish(t)) all = false;
            else {
                const float4 part =
                    read_page(r.slab_handle(search.cell.z, false), search.cell.z, spot.x, spot.y);
                if (k & 4) add(d, part, 1.0f);
                else add(c, part, 1.0f);
            }
        }
    }
    sum = {d.x * blend, d.y * blend, d.z * blend, d.w * blend};
    add(sum, c, 1.0f - blend);
    return all;
}

// Texel `k` of the four around any place, with its share of the weight. False if that is the
// border.
template <int S, class Place>
MIPTAIL_FN bool find_texel(const Record& r, const Place& p, u32 level, u32 k, Spot<S>& spot,
                           float& weight) {
    bool is_texel = true;
    const auto along = [&](int axis, float per_tile, u32& tile) {
        const int size = max(r.side(axis) >> level, 1u), is_next = k >> axis & 1;
        int i;
        const float x =
            p.on_grid(r, axis, level, size, 0, 1.0f, r.filter() == POINT ? 0.0f : 0.5f, i);
        // In steps of 1/256, as the hardware has it.
        const float fraction = floorf((x - floorf(x)) * 256.0f + 0.5f) / 256.0f;
        if (r.filter() != POINT) weight *= is_next ? fraction : 1.0f - fraction;
        i += __float2int_rd(x) + is_next;
        is_texel &= (u32)i < size || r.address(axis) != BORDER;
        i = r.address(axis) == WRAP ? (i < 0      ? size - 1
                                       : i < size ? i
                                                  : 0)
                                    : min(max(i, 0), size - 1);
        tile = i >> r.tile_shift(axis);
        return (i - (tile << r.tile_shift(axis)) + 0.5f) * per_tile;
    };
    spot.level = level, spot.x = along(0, r.per_tile.x, spot.column),
    spot.y = along(1, r.per_tile.y, spot.row);
    return is_texel;
}

// Adds part `k` of a sample of one level, anywhere: a page's share inside the level, and else a
// texel's. Sets `k` to the next part, or to 0 after the last. The sample asked for levels up to
// `last`; if that is PATCHED_TAIL, this reads the tail of that name.
template <int S, class Place>
MIPTAIL_FN bool add_part(const Textures& t, const Record& r, const Place& p, u32 layer, u32 level,
                         u32 last, u32& k, float4& sum, float weight) {
    const bool by_texel = !is_inside(r, p, level);
    bool is_border = false;
    u32 parts = r.filter() == POINT ? 0 : 3;
    Spot<S> spot;
    if (by_texel) is_border = !find_texel(r, p, level, k, spot, weight);
    else
        spot = Spot<S>::of(r, p, level), parts = spot.runs_across(r) | spot.runs_down(r) << 1,
        spot = spot.from(k);
    k = k - parts & parts;
    spot.in_layer(r, layer, true);
    Search search = spot.search(t, r);
    const bool is_resident = search.visit(t, why_read(level, last));
    const Record s = reload(t, r);
    if (!is_resident) {
        if (level < s.tail_level()) return false;
        search = patched_tail<S>(t, s, layer);
        if (!search.find(t)) return false;
    }
    if (weight > 0.0f)
        add(sum,
            is_border
                ? s.border()
                : read_page(s.slab_handle(search.cell.z, by_texel), search.cell.z, spot.x, spot.y),
            weight);
    return is_resident;
}

// How many taps cover an ellipse, and the step between them.
MIPTAIL_FN u32 spread_taps(const Record& r, const Ellipse& e, float2& step) {
    const float major = e.length(), minor = fmaxf(e.width(r), 1.0f);
    if (!e.is_sane() || major < 1.1f * minor) return 1;
    // The major axis, as whichever of two equivalent mixes of the gradients is better conditioned.
    const float m = __fdividef(e.aa > e.bb ? major - e.bb : e.ab, major),
                n = __fdividef(e.aa > e.bb ? e.ab : major - e.aa, major);
    const float2 axis = {e.a.x * m + e.b.x * n, e.a.y * m + e.b.y * n};
    const float length = rough_sqrt(major), width = rough_sqrt(minor);
    const u32 taps =
        min(max(whole(__fdividef(length, width) + 0.95f), 2u), 1u << r.anisotropy_log2());
    // The taps' own widths make up the rest of the length, so nothing jumps as a tap is added.
    const float spacing =
        __fdividef(length - width, taps - 1) * rsqrtf(axis.x * axis.x + axis.y * axis.y);
    step = {axis.x * spacing, axis.y * spacing};
    return taps;
}

// The mean of `taps` samples, `step` texels apart.
template <int S, class Place>
MIPTAIL_FN float4 sample_atlas(const Textures& t, const Record& r, const Place& p, u32 layer,
                               float level, u32 taps, float2 step, bool* exact) {
    level = fmaxf(level, 0.0f);
    u32 first = whole(r.filter() == TRILINEAR ? level : level + 0.5f);
    float blend = r.filter() == TRILINEAR ? level - first : 0.0f;
    float4 sum;
    if (taps == 1) {
        if (filter_interior<S>(t, r, p.folded(r), layer, first, blend, sum))
            return answer(expand(r, sum), true, exact);
        // As they were, but this way no registers hold them meanwhile.
        taps = opaque(1), step = {0.0f, 0.0f};
    }

    const u32 coarsest = reload(t, r).last_level();
    if (first >= coarsest) first = coarsest, blend = 0.0f;
    // The levels asked for, and if one fails, one tap of single levels from the first up.
    const u32 last = first + (blend > 0.0f);
#pragma unroll 1
    for (bool is_exact = true;; first += !is_exact, is_exact = false, blend = 0.0f, taps = 1) {
        bool all = true;
        sum = {0.0f, 0.0f, 0.0f, 0.0f};
#pragma unroll 1
        for (u32 i = 0, k = 0; i < 2 * taps; i += k ? 0 : blend > 0.0f ? 1 : 2) {
            const Record s = reload(t, r);
            const float count = opaque(taps), along = (i >> 1) + 0.5f - 0.5f * count,
                        weight = __fdividef(fabsf((~i & 1) - blend), count);
            all &= add_part<S>(t, s, p.moved(s, step.x * along, step.y * along).folded(s), layer,
                               first + (i & 1), last, k, sum, weight);
        }
        const Record s = reload(t, r);
        if (all) return answer(expand(s, sum), is_exact, exact);
        if (first < s.tail_level()) continue;
        // The tail is missing too. If there is a patched one, the sum was taken from that.
        const bool is_patched = patched_tail<S>(t, s, layer).find(t);
        return answer(is_patched ? expand(s, sum) : s.fallback(), false, exact);
    }
}

// A volume's page holds a brick, whose slices lie side by side in rows. Its tail is one brick too,
// in which each level starts halfway between the last one's start and the brick's right side.
//
// Adds a sample of one level, at a place that is inside the volume or, for a border, near it.
MIPTAIL_FN bool add_volume_level(const Textures& t, const Record& r, const float (&p)[3], u32 level,
                                 u32 last, float4& sum, float weight) {
    const bool is_point = r.filter() == POINT, is_tail = level >= r.tail_level();
    const u32 sides[3] = {r.width, r.height, r.depth};
    int size[3], first[3];
    float fraction[3];
    // The hardware can then filter within each of the two slices.
    bool is_in_one_brick = !is_point;
#pragma unroll
    for (int axis = 0; axis < 3; axis++) {
        size[axis] = max(sides[axis] >> level, 1u);
        const float x = p[axis] * size[axis] - (is_point ? 0.0f : 0.5f);
        first[axis] = __float2int_rd(x);
        fraction[axis] = is_point ? 0.0f : floorf((x - first[axis]) * 256.0f + 0.5f) / 256.0f;
        const int next = first[axis] + 1;
        if (axis < 2)
            is_in_one_brick &= next > 0 && next < size[axis] && field(next, 0, r.tile_shift(axis));
    }
    const u32 page_bits = r.tile_shift(0) + r.tile_shift(1) + r.tile_shift(2),
              across_bits = (page_bits + 1) / 2 - r.tile_shift(0);
    bool all = true;
#pragma unroll 1
    for (u32 corner = 0; corner < (is_point ? 1 : 8); corner += is_in_one_brick ? 4 : 1) {
        u32 tile[3], within[3];
        float share = weight;
        bool is_border = false;
#pragma unroll
        for (int axis = 0; axis < 3; axis++) {
            const int is_next = corner >> axis & 1, end = size[axis];
            if (axis == 2 || !is_in_one_brick)
                share *= is_next ? fraction[axis] : 1.0f - fraction[axis];
            int i = first[axis] + is_next;
            is_border |= (u32)i >= end && r.address(axis) == BORDER;
            if (r.address(axis) == WRAP) i = i < 0 ? end - 1 : i < end ? i : 0;
            i = min(max(i, 0), end - 1);
            tile[axis] = i >> r.tile_shift(axis), within[axis] = field(i, 0, r.tile_shift(axis));
        }
        Search search(t, r.slot, is_tail ? TAIL : level, tile[0],
                      tile[2] * r.row_stride() + tile[1]);
        if (!search.visit(t, why_read(level, last))) {
            all = false, search = patched_tail<VOLUME>(t, r, 0);
            if (!is_tail || !search.find(t)) continue;
        }
        if (share == 0.0f) continue;
        const u32 width = 1 << r.tile_shift(0),
                  left = is_tail ? width - (width >> (level - r.tail_level())) : 0;
        const float x = (field(within[2], 0, across_bits) << r.tile_shift(0)) + left + within[0] +
                        (is_in_one_brick ? 0.5f + fraction[0] : 0.5f),
                    y = (within[2] >> across_bits << r.tile_shift(1)) + within[1] +
                        (is_in_one_brick ? 0.5f + fraction[1] : 0.5f);
        const u32 page = search.cell.z;
        add(sum,
            is_border ? r.border()
                      : read_page(r.slab_handle(page, !is_in_one_brick), page,
                                  x * power_of_half((page_bits + 1) / 2),
                                  y * power_of_half(page_bits / 2)),
            share);
    }
    return all;
}

MIPTAIL_FN float4 sample_atlas_volume(const Textures& t, const Record& r, float3 place, float level,
                                      bool* exact) {
    float p[3] = {place.x, place.y, place.z};
#pragma unroll
    for (int axis = 0; axis < 3; axis++) {
        const float inside = reduce_coordinate(p[axis], r.address(axis));
        p[axis] = r.address(axis) == BORDER ? fminf(fmaxf(p[axis], -1.0f), 2.0f) : inside;
    }
    level = fminf(fmaxf(level, 0.0f), r.last_level());
    u32 first = whole(r.filter() == TRILINEAR ? level : level + 0.5f);
    float blend = r.filter() == TRILINEAR ? level - first : 0.0f;
    // The levels asked for, and if one fails, single levels from the first up.
    const u32 last = first + (blend > 0.0f);
#pragma unroll 1
    for (bool is_exact = true;; first += !is_exact, is_exact = false, blend = 0.0f) {
        bool all = true;
        float4 sum = {0.0f, 0.0f, 0.0f, 0.0f};
#pragma unroll 1
        for (u32 up = 0; up <= (blend > 0.0f); up++)
            all &= add_volume_level(t, r, p, first + up, last, sum, up ? blend : 1.0f - blend);
        if (all) return answer(expand(r, sum), is_exact, exact);
        if (first < r.tail_level()) continue;
        const bool is_patched = patched_tail<VOLUME>(t, r, 0).find(t);
        return answer(is_patched ? expand(r, sum) : r.fallback(), false, exact);
    }
}

// ---- Both ----

// The member of a set that covers a place, or 0. Moves the place into it: a set's v runs up, and a
// texture's down.
MIPTAIL_FN TextureId enter_set(const Textures& t, const Record& set, Normalized& p) {
    if (!((p.u[0] >= 0.0f) & (p.u[1] >= 0.0f) & (p.u[0] + p.u[1] < 262144.0f))) return 0;
    const u32 u = whole(p.u[0]), v = whole(p.u[1]);
    Search search(t, set.slot, 0, u, v);
    p = {{p.u[0] - u, 1.0f - (p.u[1] - v)}};
    return search.find(t) ? search.cell.z : 0;
}

MIPTAIL_FN TextureId enter_set(const Textures&, const Record&, Anchored&) { return ~0u; }

template <int S, bool GRADIENTS, class Place>
MIPTAIL_FN float4 sample(const Textures& t, TextureId id, Place p, u32 layer, float level,
                         float3 dx, float3 dy, bool* exact) {
    Record r;
    if (!find_record(t, id, r)) return nothing(exact);
    if (r.shape() != S) {
        if (S != FLAT || r.shape() != UDIM_SET) return nothing(exact);
        const TextureId member = enter_set(t, r, p);
        if (member == 0) return answer(r.fallback(), true, exact);
        if (!find_record(t, member, r) || r.shape() != S) return nothing(exact);
        dx.y = -dx.y, dy.y = -dy.y;
    }
    layer = S == LAYERED ? min(layer, r.depth - 1) : 0;
    const Ellipse ellipse(Place::in_texels(r, dx), Place::in_texels(r, dy), S == VOLUME);
    level = GRADIENTS ? ellipse.level(r) : fminf(fmaxf(level, 0.0f), 31.0f);
    // Rounded here, so that a tie cannot send the hardware to a level that was not checked.
    if (!GRADIENTS && r.filter() != TRILINEAR) level = floorf(level + 0.5f);
    if (S == VOLUME && t.is_atlas) return sample_atlas_volume(t, r, p.unit(r), level, exact);
    if (S == VOLUME || !t.is_atlas) {
        return sample_sparse<S, GRADIENTS>(t, r, p.unit(r), layer, level, Place::in_unit(r, dx),
                                           Place::in_unit(r, dy), exact);
    }
    float2 step = {0.0f, 0.0f};
    const u32 taps = GRADIENTS && r.anisotropy_log2() ? spread_taps(r, ellipse, step) : 1;
    return sample_atlas<S>(t, r, p, layer, level, taps, step, exact);
}

template <int S>
MIPTAIL_FN float4 fetch(const Textures& t, TextureId id, int3 texel, u32 level, bool* exact) {
    Record r;
    if (!find_record(t, id, r) || r.shape() != S) return nothing(exact);
    level = min(level, r.last_level());
    const int w = max(r.width >> level, 1u), h = max(r.height >> level, 1u);
    const int d = S == VOLUME ? max(r.depth >> level, 1u) : r.depth;
    const int x = min(max(texel.x, 0), w - 1), y = min(max(texel.y, 0), h - 1),
              z = min(max(texel.z, 0), d - 1);
    r.filter_by_point();
    if (S == VOLUME || !t.is_atlas) {
        const float3 center = {(x + 0.5f) / w, (y + 0.5f) / h, (z + 0.5f) / d};
        if (t.is_atlas) return sample_atlas_volume(t, r, center, level, exact);
        r.handle = r.point_handle();
        return sample_sparse<S, false>(t, r, center, z, level, {}, {}, exact);
    }
    const auto offset = [&](int i, int size, int side) {
        return 0.5f * (1 << level) + __fdividef(i + 0.5f, size) * (side - (size << level));
    };
    const Anchored center = {{x << level, y << level},
                             {offset(x, w, r.width), offset(y, h, r.height)}};
    return sample_atlas<S>(t, r, center, z, level, 1, {}, exact);
}

MIPTAIL_FN float3 flat(float2 v) { return make_float3(v.x, v.y, 0.0f); }
MIPTAIL_FN Normalized at(float2 uv) { return {{uv.x, uv.y, 0.0f}}; }
MIPTAIL_FN Normalized at(float3 uvw) { return {{uvw.x, uvw.y, uvw.z}}; }
MIPTAIL_FN Anchored at(int2 origin, float2 offset) {
    return {{origin.x, origin.y}, {offset.x, offset.y}};
}

}  // namespace detail

// These two also take a UDIM set, whose `v` runs upward. Where it has no member, they give its
// fallback colour, as exact.

// Samples at a level, which a trilinear sampler blends if it has a fraction.
MIPTAIL_FN float4 sample_level(const Textures& textures, TextureId id, float2 uv, float level,
                               bool* exact = nullptr) {
    return detail::sample<detail::FLAT, false>(textures, id, detail::at(uv), 0, level, {}, {},
                                               exact);
}

// Samples by the change of `uv` from one pixel to the next, across and down.
MIPTAIL_FN float4 sample_grad(const Textures& textures, TextureId id, float2 uv, float2 ddx,
                              float2 ddy, bool* exact = nullptr) {
    using detail::flat;
    return detail::sample<detail::FLAT, true>(textures, id, detail::at(uv), 0, 0.0f, flat(ddx),
                                              flat(ddy), exact);
}

// The same two at `offset` from the corner of the texel `origin` of level 0. The offset and the
// gradients are in texels of level 0. A float `uv` has steps of a sixteenth of a texel in a picture
// a million wide.
MIPTAIL_FN float4 sample_level_at(const Textures& textures, TextureId id, int2 origin,
                                  float2 offset, float level, bool* exact = nullptr) {
    return detail::sample<detail::FLAT, false>(textures, id, detail::at(origin, offset), 0, level,
                                               {}, {}, exact);
}

MIPTAIL_FN float4 sample_grad_at(const Textures& textures, TextureId id, int2 origin, float2 offset,
                                 float2 ddx, float2 ddy, bool* exact = nullptr) {
    using detail::flat;
    return detail::sample<detail::FLAT, true>(textures, id, detail::at(origin, offset), 0, 0.0f,
                                              flat(ddx), flat(ddy), exact);
}

// One texel of a level, unfiltered. A position outside the level means the nearest texel inside.
MIPTAIL_FN float4 fetch(const Textures& textures, TextureId id, int2 texel, unsigned int level,
                        bool* exact = nullptr) {
    return detail::fetch<detail::FLAT>(textures, id, make_int3(texel.x, texel.y, 0), level, exact);
}

// The same five for layered textures. A layer past the end means the last.
MIPTAIL_FN float4 sample_layer_level(const Textures& textures, TextureId id, float2 uv,
                                     unsigned int layer, float level, bool* exact = nullptr) {
    return detail::sample<detail::LAYERED, false>(textures, id, detail::at(uv), layer, level, {},
                                                  {}, exact);
}

MIPTAIL_FN float4 sample_layer_grad(const Textures& textures, TextureId id, float2 uv,
                                    unsigned int layer, float2 ddx, float2 ddy,
                                    bool* exact = nullptr) {
    using detail::flat;
    return detail::sample<detail::LAYERED, true>(textures, id, detail::at(uv), layer, 0.0f,
                                                 flat(ddx), flat(ddy), exact);
}

MIPTAIL_FN float4 sample_layer_level_at(const Textures& textures, TextureId id, int2 origin,
                                        float2 offset, unsigned int layer, float level,
                                        bool* exact = nullptr) {
    return detail::sample<detail::LAYERED, false>(textures, id, detail::at(origin, offset), layer,
                                                  level, {}, {}, exact);
}

MIPTAIL_FN float4 sample_layer_grad_at(const Textures& textures, TextureId id, int2 origin,
                                       float2 offset, unsigned int layer, float2 ddx, float2 ddy,
                                       bool* exact = nullptr) {
    using detail::flat;
    return detail::sample<detail::LAYERED, true>(textures, id, detail::at(origin, offset), layer,
                                                 0.0f, flat(ddx), flat(ddy), exact);
}

MIPTAIL_FN float4 fetch_layer(const Textures& textures, TextureId id, int2 texel,
                              unsigned int layer, unsigned int level, bool* exact = nullptr) {
    const int3 at = make_int3(texel.x, texel.y, min(layer, 0x7fffffffu));
    return detail::fetch<detail::LAYERED>(textures, id, at, level, exact);
}

// And three for volumes.
MIPTAIL_FN float4 sample_volume_level(const Textures& textures, TextureId id, float3 uvw,
                                      float level, bool* exact = nullptr) {
    return detail::sample<detail::VOLUME, false>(textures, id, detail::at(uvw), 0, level, {}, {},
                                                 exact);
}

MIPTAIL_FN float4 sample_volume_grad(const Textures& textures, TextureId id, float3 uvw, float3 ddx,
                                     float3 ddy, bool* exact = nullptr) {
    return detail::sample<detail::VOLUME, true>(textures, id, detail::at(uvw), 0, 0.0f, ddx, ddy,
                                                exact);
}

MIPTAIL_FN float4 fetch_volume(const Textures& textures, TextureId id, int3 texel,
                               unsigned int level, bool* exact = nullptr) {
    return detail::fetch<detail::VOLUME>(textures, id, texel, level, exact);
}

// The width, height, and layers or slices of level 0. All 0 for a removed texture.
MIPTAIL_FN uint3 size(const Textures& textures, TextureId id) {
    detail::Record r;
    return detail::find_record(textures, id, r) ? make_uint3(r.width, r.height, r.depth)
                                                : make_uint3(0, 0, 0);
}

// Whether the library's tables have the layout that this header reads. A kernel that is shipped
// compiled can check this once, since it may meet a later library.
MIPTAIL_FN bool is_compatible(const Textures& textures) {
    return textures.count[1] == detail::RECORD_VERSION;
}

#undef MIPTAIL_FN

}  // namespace miptail

#endif
