// The `sparse` backend: the hardware filters, once all that it may read is known to be resident.
//
// Nothing may be fetched before it is checked, even to be thrown away: reading a tile while the
// driver maps or unmaps it is an illegal address, which ends the whole context.

namespace miptail {
namespace detail {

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
// It reports no miss, and false only means that `covers` must decide. It calls `in_tail` for the
// few samples that reach the tail.
//
// Integer instructions run at half the rate of float ones, so this works in fractions of a tile.
template <int S, class InTail>
MIPTAIL_FN bool covers_interior(const Textures& t, const Record& r, const Footprint& f, u32 first,
                                u32 last, InTail in_tail) {
    if (last == r.tail_level()) {
        in_tail();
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
    // Wild gradients ask for the coarsest level, and the hardware gets tame ones that do too.
    const auto tame = [&] {
        if (GRADIENTS && level > 24.0f) dx = {64.0f, 64.0f, 64.0f}, dy = {64.0f, -64.0f, 0.0f};
    };
    if (S == VOLUME) tame();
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
    const float middle = blends ? level : level + 0.5f;
    const u32 first = min(whole(fmaxf(middle - margin, 0.0f)), r.tail_level());
    const u32 last =
        min(whole(fmaxf(middle + (blends ? 0.999f + margin : margin), 0.0f)), r.tail_level());
    const u64 handle =
        blends && first == last && first < r.tail_level() ? r.one_level_handle() : r.handle;
    // One way out, so that the threads of a warp come together again before they fetch.
    bool is_exact = S != VOLUME && covers_interior<S>(t, r, f, first, last, tame);
    float4 color;
    if (!is_exact) is_exact = covers_or_falls_back<S>(t, r, f, p, first, level, last, color);
    if (is_exact)
        color = expand(r, GRADIENTS ? hardware_grad<S>(handle, p, layer, dx, dy)
                                    : hardware_level<S>(handle, p, layer, level));
    return answer(color, is_exact, exact);
}

}  // namespace detail
}  // namespace miptail
