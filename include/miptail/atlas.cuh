// The `atlas` backend: the hardware filters within a page, and we do the rest.
//
// A page is one layer of an array, with black beyond its edges. So a bilinear sample across an edge
// is simply the sum of the same sample from each page. A tail's first two levels start at the
// halves of its page's top, and the rest at the eighths of its middle. The tail of a tiny
// texture has only a lot of a page, which it uses in the same way.

namespace miptail {
namespace detail {

MIPTAIL_FN float4 read_page(u64 slab, u32 page, float x, float y) {
    return tex2DLayered<float4>(slab, x, y, page & (1 << SLAB_BITS) - 1);
}

// A tile, and a place in its page.
template <int S>
struct Spot {
    u32 level, column, row;
    float x, y;

    __device__ __forceinline__ Spot& in_layer(const Record& r, u32 layer) {
        if (S == LAYERED) row += layer * (level >= r.tail_level() ? 1 : r.row_stride());
        return *this;
    }

    // Moves a place in a level of a tail to where that lies in its page, as a cell of the table
    // names that. Returns the whole page.
    __device__ __forceinline__ u32 move_into(const Record& r, u32 page) {
        if (level < r.tail_level()) return page;
        const u32 lot = max(page >> LOT_AT, 1u), split = (31 - __clz(lot)) / 2;
        const float nth = level - r.tail_level(), share = power_of_half(split);
        x += (field(lot, 0, split) + (nth < 2.0f ? 0.5f * nth : 0.125f * nth - 0.25f)) * share;
        y += (field(lot, split, split) + (nth < 2.0f ? 0.0f : 0.5f)) * share;
        return field(page, 0, LOT_AT);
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
    const Spot<S> a = Spot<S>::of(r, p, first).in_layer(r, layer),
                  b = Spot<S>::of(r, p, last).in_layer(r, layer);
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
// `last`.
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
    spot.in_layer(r, layer);
    const bool is_tail = level >= r.tail_level();
    Search search(t, r.slot, is_tail ? TAIL : level, is_tail ? LOT_COLUMN : spot.column, spot.row);
    const bool is_resident = search.visit(t, why_read(level, last));
    const Record s = reload(t, r);
    if (!is_resident) {
        if (level < s.tail_level()) return false;
        search = patched_tail<S>(t, s, layer);
        if (!search.find(t)) return false;
    }
    const u32 page = spot.move_into(s, search.cell.z);
    if (weight > 0.0f)
        add(sum,
            is_border ? s.border() : read_page(s.slab_handle(page, by_texel), page, spot.x, spot.y),
            weight);
    return is_resident;
}

// The pages that a line of taps crosses on one axis of a level.
struct Crossing {
    u32 tiles[2];
    // The first tap in the first page, and the step to the next, as shares of a page.
    float start, step;
    bool has_second;
    // Whether pages hold all of it: it stays inside the level, or wraps at the edge of a page.
    bool is_clear;

    // `spacing` is in texels of level 0. The line is shorter than a tile.
    template <class Place>
    __device__ __forceinline__ Crossing(const Record& r, const Place& p, int axis, u32 level,
                                        float spacing, float gaps) {
        const u32 size = r.side(axis) >> level, shift = r.tile_shift(axis);
        const float per_tile = axis ? r.per_tile.y : r.per_tile.x, tiles_across = size * per_tile;
        step = spacing * tiles_across * rough_inverse(axis ? r.size.y : r.size.x);
        const float reach = 0.5f * gaps * fabsf(step);
        // The corner of its lowest texel, a tile further on so that it is positive.
        int first;
        const float low =
            p.on_grid(r, axis, level, size, shift, per_tile, 0.5f, first) + (1.0f - reach);
        const float within = low - whole(low), end = within + 2.0f * reach + per_tile;
        first += whole(low) - 1;
        start = within + 0.5f * per_tile + (step < 0.0f ? 2.0f * reach : 0.0f);
        has_second = end > 1.0f;
        const int count = size >> shift;
        const bool wraps = (r.address(axis) == WRAP) & (count > 0) & (count << shift == size);
        is_clear = wraps | (first >= 0) & (first + end <= tiles_across);
        tiles[0] = first < 0 ? count - 1 : wraps & (first == count) ? 0 : first;
        tiles[1] = wraps & (tiles[0] + 1 == count) ? 0 : tiles[0] + 1;
    }
};

enum Outcome { READ, MISSED, NOT_CLEAR };

// Nearly all samples of several taps. Each page that the line crosses is found once, and gets all
// the taps, since those that fall outside it add black. The place has been folded.
//
// If it `REPORTS`, it reads nothing and reports the misses. Doing both at once takes too many
// registers.
template <int S, bool REPORTS, class Place>
MIPTAIL_FN Outcome filter_line(const Textures& t, const Record& record, const Place& p, u32 layer,
                               u32 first, float blend, u32 taps, float2 step, float4& sum) {
    u32 level = first + (blend > 0.0f);
    if (level >= record.tail_level()) return NOT_CLEAR;
    sum = {0.0f, 0.0f, 0.0f, 0.0f};
#pragma unroll 1
    for (;; level--) {
        const Record r = reload(t, record);
        const float gaps = opaque(taps) - 1;
        const Crossing x(r, p, 0, level, step.x, gaps), y(r, p, 1, level, step.y, gaps);
        if (!(x.is_clear & y.is_clear)) return NOT_CLEAR;
        const float weight = (level == first ? 1.0f - blend : blend) * rough_inverse(gaps + 1.0f);
        const u32 parts = x.has_second | y.has_second << 1,
                  base = S == LAYERED ? layer * r.row_stride() : 0;
        u32 k = 0;
#pragma unroll 1
        do {
            Search search(t, opaque(r.slot), level, k & 1 ? x.tiles[1] : x.tiles[0],
                          base + (k & 2 ? y.tiles[1] : y.tiles[0]));
            if (REPORTS) {
                search.visit(t, ASKED);
            } else {
                if (!search.finish(t)) return MISSED;
                const u32 page = search.cell.z;
                const u64 slab = r.slab_handle(page, false);
                float u = k & 1 ? x.start - 1.0f : x.start, v = k & 2 ? y.start - 1.0f : y.start;
#pragma unroll 1
                for (u32 left = taps; left; left--, u += x.step, v += y.step)
                    add(sum, read_page(slab, page, u, v), weight);
            }
            k = k - parts & parts;
        } while (k);
        if (level == first) return REPORTS ? MISSED : READ;
    }
}

// The mean of `taps` samples, `step` texels apart.
template <int S, class Place>
MIPTAIL_FN float4 sample_atlas(const Textures& t, const Record& r, Place p, u32 layer, float level,
                               u32 taps, float2 step, bool* exact) {
    level = fmaxf(level, 0.0f);
    u32 first = whole(r.filter() == TRILINEAR ? level : level + 0.5f);
    float blend = r.filter() == TRILINEAR ? level - first : 0.0f;
    float4 sum;
    bool is_exact = true;
    if (taps == 1) {
        if (filter_interior<S>(t, r, folded(r, p), layer, first, blend, sum))
            return answer(expand(r, sum), true, exact);
        // As they were, but this way no registers hold them meanwhile.
        taps = opaque(1u), step = {0.0f, 0.0f};
    } else {
        float2 heading = step;
        const Place inside = p.folded(r, heading);
        const bool has_room = inside.room(r) > 0.0f;
        if (has_room) p = inside, step = heading;
        step = {opaque(step.x), opaque(step.y)};
        Outcome outcome = has_room
                              ? filter_line<S, false>(t, r, p, layer, first, blend, taps, step, sum)
                              : NOT_CLEAR;
        if (outcome == READ) return answer(expand(reload(t, r), sum), true, exact);
        if (outcome == MISSED)
            outcome = filter_line<S, true>(t, r, p, layer, first, blend, taps, step, sum);
        // The loop below sums in another order, so it only finds a stand-in for a line that missed.
        is_exact = outcome == NOT_CLEAR;
    }

    const u32 coarsest = reload(t, r).last_level();
    if (first >= coarsest) first = coarsest, blend = 0.0f;
    // The levels asked for, and if one fails, one tap of single levels from the first up.
    const u32 last = first + (blend > 0.0f);
    if (!is_exact) blend = 0.0f, taps = 1;
#pragma unroll 1
    for (;; first += !is_exact, is_exact = false, blend = 0.0f, taps = 1) {
        bool all = true;
        sum = {0.0f, 0.0f, 0.0f, 0.0f};
#pragma unroll 1
        for (u32 i = 0, k = 0; i < 2 * taps; i += k ? 0 : blend > 0.0f ? 1 : 2) {
            const Record s = reload(t, r);
            const float count = opaque(taps), along = (i >> 1) + 0.5f - 0.5f * count,
                        weight = __fdividef(fabsf((~i & 1) - blend), count);
            all &= add_part<S>(t, s, folded(s, p.moved(s, step.x * along, step.y * along)), layer,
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

}  // namespace detail
}  // namespace miptail
