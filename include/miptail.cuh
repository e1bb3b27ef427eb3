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
// Coordinates run from 0 to 1. A NaN coordinate or level counts as 0, and a NaN or infinite gradient
// asks for the coarsest level. A removed texture, or one of another shape than the function's, gives
// transparent black, not exact.
//
// Compile against the header of the library that you run with. `detail` is not for callers.

#ifndef MIPTAIL_CUH
#define MIPTAIL_CUH

namespace miptail {

// A texture, as `TextureId::to_bits` gives it. 0 names none.
typedef unsigned int TextureId;

// One frame's view of all textures, from `Frame::textures`. Good until that frame is finished.
struct Textures {
    const uint4* records;
    uint4* cells;                   // the tile (x, y), its page (z), when it last reported (w)
    unsigned long long* seen;       // the misses already reported in this frame
    unsigned long long* count;      // of all reports ever
    unsigned long long* reports;    // a ring in host memory
    unsigned int record_count, cell_shift, cell_mask, report_mask, frame, period;
};

namespace detail {

#define MIPTAIL_FN static __device__ __forceinline__

typedef unsigned int u32;
typedef unsigned long long u64;

enum Shape { FLAT, LAYERED, VOLUME };
enum Filter { POINT, BILINEAR, TRILINEAR };
enum Address { WRAP, CLAMP, MIRROR, BORDER };
enum Channels { GREY, GREY_ALPHA, RG, RGBA };
enum Why { ASKED, PARENT, ANCESTOR, USED };
enum { TAIL = 31, SLOT_MASK = (1 << 20) - 1, RECORD_CELLS = 4, SEEN_BITS = 16, SEEN_PROBES = 16 };

// The host's description of one texture.
struct Record {
    const uint4* cells;
    u64 handle;
    u32 slot, bits, width, height, depth, rows;

    __device__ u32 tile_shift(int axis) const { return bits >> 4 * axis & 15; }
    __device__ u32 tail_level() const { return bits >> 12 & 31; }
    __device__ u32 filter() const { return bits >> 17 & 3; }
    __device__ u32 anisotropy_log2() const { return bits >> 19 & 7; }
    __device__ u32 address(int axis) const { return bits >> (22 + 2 * axis) & 3; }
    __device__ u32 channels() const { return bits >> 28 & 3; }
    __device__ u32 shape() const { return bits >> 30; }
    __device__ u32 row_stride() const { return rows >> 1; }
    __device__ u32 tail_row(u32 layer) const { return rows & 1 ? layer : 0; }
    __device__ u64 point_handle() const { return __ldg(reinterpret_cast<const u64*>(cells + 2)); }
    // Filters like `handle`, but never blends levels. With `handle`, a thread at a whole level also reads
    // the next one, with no weight, if a neighbouring thread blends.
    __device__ u64 one_level_handle() const { return __ldg(reinterpret_cast<const u64*>(cells + 2) + 1); }
    __device__ float4 fallback() const { return __ldg(reinterpret_cast<const float4*>(cells + 3)); }
};

MIPTAIL_FN bool find_record(const Textures& t, TextureId id, Record& r) {
    r.slot = id & SLOT_MASK;
    r.cells = t.records + min(r.slot, t.record_count - 1) * RECORD_CELLS;
    const uint4 a = __ldg(r.cells), b = __ldg(r.cells + 1);
    r.handle = (u64)a.y << 32 | a.x;
    r.bits = a.w;
    r.width = b.x, r.height = b.y, r.depth = b.z, r.rows = b.w;
    // An empty record has no width. Testing that also keeps the two loads together.
    return (a.z == id) & (b.x != 0);
}

// True for one of the threads of a warp that have the same value.
MIPTAIL_FN bool elect(u64 value) {
#if __CUDA_ARCH__ >= 700
    u32 lower_lanes;
    asm("mov.u32 %0, %%lanemask_lt;" : "=r"(lower_lanes));
    return (__match_any_sync(__activemask(), value) & lower_lanes) == 0;
#else
    return true;
#endif
}

MIPTAIL_FN void append(const Textures& t, u64 report) {
    t.reports[(u32)atomicAdd(t.count, 1ull) & t.report_mask] = report;
}

// Reports a miss once a frame. Entries carry their frame, so the set is never cleared.
MIPTAIL_FN void report_miss(const Textures& t, u64 report) {
    if (!elect(report)) return;
    u64 mixed = (report + t.frame * 0x632be59bd9b4e019ull) * 0x9e3779b97f4a7c15ull;
    mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93ull;
    const u32 stamp = t.frame << 8 | 1;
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
    __device__ __forceinline__ bool is_due(const Textures& t) const { return t.frame - cell.w >= t.period; }
    __device__ __forceinline__ u64 report(u32 why) const { return (u64)(high | why << 30) << 32 | low; }

    // Whether the tile is resident. If so, and its use is due to be heard of, reports it.
    __device__ __forceinline__ bool finish(const Textures& t) {
        if (is_here() && !is_due(t)) return true;
        while (!is_here()) {
            if (cell.y == 0) return false;
            index = (index + 1) & t.cell_mask;
            cell = __ldca(t.cells + index);
        }
        u32* stamp = &t.cells[index].w;
        if (is_due(t) && __ldcg(stamp) != t.frame && elect(index) && atomicExch(stamp, t.frame) != t.frame) {
            append(t, report(USED));
        }
        return true;
    }
};

MIPTAIL_FN bool visit(const Textures& t, u32 slot, u32 level, u32 column, u32 row, u32 why) {
    Search search(t, slot, level, column, row);
    if (search.finish(t)) return true;
    report_miss(t, search.report(why));
    return false;
}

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
    const float middle = f.center[axis] * size, half = axis < 2 ? f.reach[axis] * size + f.pad : f.pad;
    const int low = __float2int_rd(middle - half), high = __float2int_rd(middle + half);
    Span s = {min(max(low, 0), size - 1) >> shift, min(high, size - 1) >> shift, ((size - 1) >> shift) + 1};
    if ((low < 0 || high >= size) && r.address(axis) == WRAP) {
        if (low < 0) s.first = (max(low + size, 0) >> shift) - s.count;
        if (high >= size) s.last = (min(high - size, size - 1) >> shift) + s.count;
    }
    return s;
}

template <int S>
MIPTAIL_FN bool covers(const Textures& t, const Record& r, const Footprint& f, u32 level, u32 why) {
    const int layer = S == LAYERED ? f.layer : 0;
    Span x = {0, 0, 1}, y = x, z = {layer, layer, layer + 1};
    u32 stride = r.row_stride();
    if (level >= r.tail_level()) {
        level = TAIL, why = ASKED, stride = r.tail_row(1);
    } else {
        x = span(r, 0, r.width, level, f);
        y = span(r, 1, r.height, level, f);
        if (S == VOLUME) z = span(r, 2, r.depth, level, f);
    }
    bool all = true;
#pragma unroll 1
    for (int i = x.first, j = y.first, k = z.first;;) {
        all &= visit(t, r.slot, level, x.at(i), (S == FLAT ? 0 : z.at(k) * stride) + y.at(j), why);
        if (i++ < x.last) continue;
        i = x.first;
        if (j++ < y.last) continue;
        j = y.first;
        if (S != VOLUME || k++ == z.last) return all;
    }
}

// Rounds a positive number down, on the multiplier rather than on the far slower converter: the bits
// of a subnormal float are an integer.
MIPTAIL_FN u32 whole(float x) {
    asm("mul.rm.f32 %0, %0, 0f00000001;" : "+f"(x));
    return __float_as_uint(x);
}

MIPTAIL_FN float power_of_half(u32 exponent) { return __uint_as_float(0x3f800000u - exponent * 0x800000u); }

// `covers` for levels `first` to `last`, and nearly all samples: those away from the level's edges and
// the corners of tiles. It reports no miss, and false only means that `covers` must decide.
//
// Integer instructions run at half the rate of float ones, so this works in fractions of a tile.
template <int S>
MIPTAIL_FN bool plainly_covers(const Textures& t, const Record& r, const Footprint& f, u32 first, u32 last) {
    if (last == r.tail_level()) {
        if (!Search(t, r.slot, TAIL, 0, S == LAYERED ? r.tail_row(f.layer) : 0).finish(t)) return false;
        if (first == last--) return true;
    }
    // One texel more, since a level's size is rounded down and here it is not.
    const float width = r.width, height = r.height, pad = f.pad + 1.0f, coarsest = power_of_half(last);
    const float room_x = (0.5f - f.reach[0] - fabsf(f.center[0] - 0.5f)) * width;
    const float room_y = (0.5f - f.reach[1] - fabsf(f.center[1] - 0.5f)) * height;
    if (!(fminf(room_x, room_y) * coarsest > pad)) return false;

    const float per_column = power_of_half(r.tile_shift(0)), per_row = power_of_half(r.tile_shift(1));
    const float pad_x = pad * per_column, pad_y = pad * per_row, scale = power_of_half(first);
    const float columns = width * per_column * scale, rows = height * per_row * scale;
    const float x0 = (f.center[0] - f.reach[0]) * columns, x1 = (f.center[0] + f.reach[0]) * columns;
    const float y0 = (f.center[1] - f.reach[1]) * rows, y1 = (f.center[1] + f.reach[1]) * rows;
    const u32 row = S == LAYERED ? f.layer * r.row_stride() : 0;
    // A footprint that crosses at most one edge lies in the tiles of its first and last corner.
    const auto is_covered = [&](u32 level, float scale, bool may_search) {
        const u32 left = whole(x0 * scale - pad_x), top = whole(y0 * scale - pad_y);
        const u32 right = whole(x1 * scale + pad_x), bottom = whole(y1 * scale + pad_y);
        Search a(t, r.slot, level, left, row + top), b(t, r.slot, level, right, row + bottom);
        const bool is_no_corner = right + bottom - left - top < 2;
        if (may_search) return is_no_corner && a.finish(t) && b.finish(t);
        return bool(is_no_corner & a.is_here() & !a.is_due(t) & b.is_here() & !b.is_due(t));
    };
    // First without a branch, so that the loads overlap: most tiles are in their first cell, and not due.
    bool all = is_covered(first, 1.0f, false);
    if (last > first) all &= is_covered(first + 1, 0.5f, false);
    // No sample spans more than three levels.
    if (last > first + 1) all &= is_covered(first + 2, 0.25f, false);
    if (all) return true;
#pragma unroll 1
    for (u32 level = first; level <= last; level++) {
        if (!is_covered(level, power_of_half(level - first), true)) return false;
    }
    return true;
}

// Brings a coordinate to a size at which we and the hardware round alike, without changing the
// texels that it means. Returns where it lands between 0 and 1.
MIPTAIL_FN float tame(float& u, u32 address) {
    if (u >= 0.0f && u <= 1.0f) return u;
    if (address == CLAMP || address == BORDER) {
        u = u != u ? 0.0f : fminf(fmaxf(u, -65536.0f), 65536.0f);
        return __saturatef(u);
    }
    u = fabsf(u) < 16777216.0f ? u - 2.0f * truncf(0.5f * u) : 0.0f;
    return address == WRAP ? u - floorf(u) : 1.0f - fabsf(1.0f - fabsf(u));
}

template <int S>
MIPTAIL_FN Footprint footprint(const Record& r, float3& p, u32 layer) {
    Footprint f = {{p.x, p.y, p.z}};
    if ((__saturatef(p.x) != p.x) | (__saturatef(p.y) != p.y) | (S == VOLUME && __saturatef(p.z) != p.z)) {
        f.center[0] = tame(p.x, r.address(0));
        f.center[1] = tame(p.y, r.address(1));
        if (S == VOLUME) f.center[2] = tame(p.z, r.address(2));
    }
    // A sixteenth of a texel is far more than either side's rounding.
    f.pad = r.filter() == POINT ? 0.0625f : 0.5625f;
    if (S == LAYERED) f.layer = min(layer, r.depth - 1);
    return f;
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
    return tex3DGrad<float4>(handle, p.x, p.y, p.z, make_float4(dx.x, dx.y, dx.z, 0), make_float4(dy.x, dy.y, dy.z, 0));
}

MIPTAIL_FN float rough_sqrt(float x) {
    asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

MIPTAIL_FN float rough_log2(float x) {
    asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

MIPTAIL_FN float4 expand(const Record& r, float4 c) {
    if (r.channels() == RGBA) return c;
    if (r.channels() == RG) return make_float4(c.x, c.y, 0.0f, 1.0f);
    return make_float4(c.x, c.x, c.x, r.channels() == GREY ? 1.0f : c.y);
}

MIPTAIL_FN float4 answer(float4 color, bool is_exact, bool* exact) {
    if (exact) *exact = is_exact;
    return color;
}

MIPTAIL_FN float4 nothing(bool* exact) { return answer(make_float4(0, 0, 0, 0), false, exact); }

// Calls `fetch`, which has the hardware read from a level between `low` and `high`, if all that it may
// read is resident. Otherwise samples the finest resident level from `level` up.
//
// Nothing may be fetched before it is checked, even to be thrown away: reading a tile while the driver
// maps or unmaps it is an illegal address, which ends the whole context.
template <int S, class Fetch>
MIPTAIL_FN float4 settle(const Textures& t, const Record& r, Footprint f, float3 p, Fetch fetch,
                         float low, float level, float high, bool* exact) {
    const bool blends = r.filter() == TRILINEAR;
    // The hardware blends in steps of 1/256, so a smaller fraction does not reach the next level.
    const u32 first = min(__float2uint_rd(low + (blends ? 0.0f : 0.5f)), r.tail_level());
    const u32 last = min(__float2uint_rd(high + (blends ? 0.999f : 0.5f)), r.tail_level());
    bool all = S != VOLUME && plainly_covers<S>(t, r, f, first, last);
    if (!all) {
        all = true;
#pragma unroll 1
        for (u32 l = first; l <= last; l++) all &= covers<S>(t, r, f, l, ASKED);
    }
    if (all && blends && first == last && first < r.tail_level()) return answer(expand(r, fetch(r.one_level_handle())), true, exact);
    if (all) return answer(expand(r, fetch(r.handle)), true, exact);

    f.reach[0] = f.reach[1] = 0.0f;
#pragma unroll 1
    for (u32 l = min(__float2uint_rd(level + (blends ? 0.0f : 0.5f)), r.tail_level()); l <= r.tail_level(); l++) {
        if (covers<S>(t, r, f, l, l <= last ? ASKED : l == last + 1 ? PARENT : ANCESTOR)) {
            const bool is_tail = l == r.tail_level();
            const u64 handle = blends && !is_tail ? r.one_level_handle() : r.handle;
            return answer(expand(r, hardware_level<S>(handle, p, f.layer, is_tail ? fmaxf(level, l) : l)), false, exact);
        }
    }
    return answer(r.fallback(), false, exact);
}

template <int S, bool GRADIENTS>
MIPTAIL_FN float4 sample(const Textures& t, TextureId id, float3 p, u32 layer, float level, float3 dx,
                         float3 dy, bool* exact) {
    Record r;
    if (!find_record(t, id, r) || r.shape() != S) return nothing(exact);
    Footprint f = footprint<S>(r, p, layer);
    if (GRADIENTS) {
        // The axes of the ellipse that the two gradients span, squared, in texels.
        const float w = r.width, h = r.height, d = S == VOLUME ? r.depth : 0;
        const float3 a = {dx.x * w, dx.y * h, dx.z * d}, b = {dy.x * w, dy.y * h, dy.z * d};
        float aa = a.x * a.x + a.y * a.y, bb = b.x * b.x + b.y * b.y, ab = a.x * b.x + a.y * b.y;
        if (S == VOLUME) aa += a.z * a.z, bb += b.z * b.z, ab += a.z * b.z;
        if (!(aa + bb < 1e17f)) {
            // Far past the coarsest level of any texture.
            dx = {64.0f, 64.0f, 64.0f}, dy = {64.0f, -64.0f, 0.0f};
            aa = bb = 1e17f, ab = 0.0f;
        }
        const float root = rough_sqrt((aa - bb) * (aa - bb) + 4.0f * ab * ab);
        float width = aa + bb + root;
        if (r.anisotropy_log2()) {
            width = fmaxf(aa + bb - root, width * __int_as_float((127 - 2 * r.anisotropy_log2()) << 23));
            // Measured: the hardware reads up to 0.75 texels past 0.6 of the ellipse's extent.
            f.reach[0] = 0.6f * rough_sqrt(dx.x * dx.x + dy.x * dy.x);
            f.reach[1] = 0.6f * rough_sqrt(dx.y * dx.y + dy.y * dy.y);
            f.pad = 1.5f;
        }
        level = 0.5f * rough_log2(width) - 0.5f;
    } else {
        level = fminf(fmaxf(level, 0.0f), 31.0f);
        // Rounded here, so that a tie cannot send the hardware to a level that was not checked.
        if (r.filter() != TRILINEAR) level = floorf(level + 0.5f);
    }
    // Measured: by gradients, the hardware's level is from 0.23 below ours to 0.18 above it.
    const float margin = GRADIENTS ? 0.25f : 0.0f;
    const auto fetch = [&](u64 handle) {
        return GRADIENTS ? hardware_grad<S>(handle, p, f.layer, dx, dy) : hardware_level<S>(handle, p, f.layer, level);
    };
    return settle<S>(t, r, f, p, fetch, level - margin, level, level + margin, exact);
}

template <int S>
MIPTAIL_FN float4 fetch(const Textures& t, TextureId id, int3 texel, u32 level, bool* exact) {
    Record r;
    if (!find_record(t, id, r) || r.shape() != S) return nothing(exact);
    level = min(level, 31u);
    const int w = max(r.width >> level, 1u), h = max(r.height >> level, 1u);
    const int d = S == VOLUME ? max(r.depth >> level, 1u) : r.depth;
    const int x = min(max(texel.x, 0), w - 1), y = min(max(texel.y, 0), h - 1), z = min(max(texel.z, 0), d - 1);
    const float3 p = {(x + 0.5f) / w, (y + 0.5f) / h, (z + 0.5f) / d};
    const Footprint f = {{p.x, p.y, p.z}, {0.0f, 0.0f}, 0.0625f, (u32)z};
    r.handle = r.point_handle();
    r.bits &= ~(3u << 17);  // The filter is POINT.
    return settle<S>(t, r, f, p, [&](u64 handle) { return hardware_level<S>(handle, p, z, level); }, level, level, level, exact);
}

MIPTAIL_FN float3 flat(float2 v) { return make_float3(v.x, v.y, 0.0f); }

}  // namespace detail

// Samples at a level, which a trilinear sampler blends if it has a fraction.
MIPTAIL_FN float4 sample_level(const Textures& textures, TextureId id, float2 uv, float level, bool* exact = nullptr) {
    return detail::sample<detail::FLAT, false>(textures, id, detail::flat(uv), 0, level, {}, {}, exact);
}

// Samples by the change of `uv` from one pixel to the next, across and down.
MIPTAIL_FN float4 sample_grad(const Textures& textures, TextureId id, float2 uv, float2 ddx, float2 ddy,
                              bool* exact = nullptr) {
    using detail::flat;
    return detail::sample<detail::FLAT, true>(textures, id, flat(uv), 0, 0.0f, flat(ddx), flat(ddy), exact);
}

// One texel of a level, unfiltered. A position outside the level means the nearest texel inside.
MIPTAIL_FN float4 fetch(const Textures& textures, TextureId id, int2 texel, unsigned int level, bool* exact = nullptr) {
    return detail::fetch<detail::FLAT>(textures, id, make_int3(texel.x, texel.y, 0), level, exact);
}

// The same three for layered textures. A layer past the end means the last.
MIPTAIL_FN float4 sample_layer_level(const Textures& textures, TextureId id, float2 uv, unsigned int layer,
                                     float level, bool* exact = nullptr) {
    return detail::sample<detail::LAYERED, false>(textures, id, detail::flat(uv), layer, level, {}, {}, exact);
}

MIPTAIL_FN float4 sample_layer_grad(const Textures& textures, TextureId id, float2 uv, unsigned int layer,
                                    float2 ddx, float2 ddy, bool* exact = nullptr) {
    using detail::flat;
    return detail::sample<detail::LAYERED, true>(textures, id, flat(uv), layer, 0.0f, flat(ddx), flat(ddy), exact);
}

MIPTAIL_FN float4 fetch_layer(const Textures& textures, TextureId id, int2 texel, unsigned int layer,
                              unsigned int level, bool* exact = nullptr) {
    const int3 at = make_int3(texel.x, texel.y, min(layer, 0x7fffffffu));
    return detail::fetch<detail::LAYERED>(textures, id, at, level, exact);
}

// The same three for volumes.
MIPTAIL_FN float4 sample_volume_level(const Textures& textures, TextureId id, float3 uvw, float level,
                                      bool* exact = nullptr) {
    return detail::sample<detail::VOLUME, false>(textures, id, uvw, 0, level, {}, {}, exact);
}

MIPTAIL_FN float4 sample_volume_grad(const Textures& textures, TextureId id, float3 uvw, float3 ddx, float3 ddy,
                                     bool* exact = nullptr) {
    return detail::sample<detail::VOLUME, true>(textures, id, uvw, 0, 0.0f, ddx, ddy, exact);
}

MIPTAIL_FN float4 fetch_volume(const Textures& textures, TextureId id, int3 texel, unsigned int level,
                               bool* exact = nullptr) {
    return detail::fetch<detail::VOLUME>(textures, id, texel, level, exact);
}

// The width, height, and layers or slices of level 0. All 0 for a removed texture.
MIPTAIL_FN uint3 size(const Textures& textures, TextureId id) {
    detail::Record r;
    return detail::find_record(textures, id, r) ? make_uint3(r.width, r.height, r.depth) : make_uint3(0, 0, 0);
}

#undef MIPTAIL_FN

}  // namespace miptail

#endif
