// The filters that weigh texels one by one, on both backends. Each tap reads a window of at most
// four texels each way.

namespace miptail {
namespace detail {

// How many texels a window has on each axis.
enum Kernel { NEAREST = 1, LINEAR = 2, CUBIC = 4 };

MIPTAIL_FN Kernel kernel_for(const Record& r, Interpolation interpolation, u32 level) {
    const bool is_cubic = interpolation == Interpolation::Bicubic ||
                          (interpolation == Interpolation::SmartBicubic && level == 0);
    return is_cubic ? CUBIC : r.filter() == POINT ? NEAREST : LINEAR;
}

// One axis of a window.
struct Weights {
    Kernel kernel;
    int first;
    // How far the place is past the centre of the texel before it.
    float t;

    // The place is `at` texels past the corner of the texel `base`.
    __device__ __forceinline__ Weights(Kernel kernel, int base, float at) : kernel(kernel) {
        const float from_center = kernel == NEAREST ? at : at - 0.5f, left = floorf(from_center);
        first = base + (int)left - (kernel == CUBIC), t = from_center - left;
    }

    __device__ __forceinline__ float weight(int i) const {
        if (kernel != CUBIC) return kernel == NEAREST ? 1.0f : i ? t : 1.0f - t;
        const float s = i & 1 ? t : 1.0f - t;
        return i == 0 || i == 3 ? s * s * s * (1.0f / 6) : 2.0f / 3 - s * s * (1.0f - 0.5f * s);
    }

    // How fast that changes as the place moves by a texel.
    __device__ __forceinline__ float slope(int i) const {
        if (kernel != CUBIC) return kernel == NEAREST ? 0.0f : i ? 1.0f : -1.0f;
        const float s = i & 1 ? t : 1.0f - t;
        return (i & 1 ? s : -s) * (i == 0 || i == 3 ? 0.5f * s : 1.5f * s - 2.0f);
    }

    // The place between texels `i` and `i + 1` at which a linear filter weighs them as this does,
    // from the centre of the first texel. Sets their joint weight.
    __device__ __forceinline__ float between(int i, float& joint) const {
        joint = weight(i) + weight(i + 1);
        return i + weight(i + 1) * rough_inverse(joint);
    }

    // The texel that a random number from 0 to 1 chooses.
    __device__ __forceinline__ int choose(float random) const {
        if (kernel != CUBIC) return first + (kernel == LINEAR && random >= 1.0f - t);
        const float one = weight(0), two = one + weight(1);
        return first + (random >= one) + (random >= two) + (random >= two + weight(2));
    }
};

// A resident tile that is not a tail, from the centre of one of its texels.
struct Page {
    u64 handle;
    float2 start, per_texel;
    u32 layer, level;
    bool is_layered;

    __device__ __forceinline__ Page(const Textures& t, const Record& r, u32 page, u32 own_level,
                                    u32 x, u32 y, u32 own_layer, bool by_point) {
        if (t.is_atlas) {
            handle = r.slab_handle(page, by_point), per_texel = r.per_tile;
            x = field(x, 0, r.tile_shift(0)), y = field(y, 0, r.tile_shift(1));
            layer = field(page, 0, SLAB_BITS), level = 0, is_layered = true;
        } else {
            handle = by_point                  ? r.point_handle()
                     : r.filter() == TRILINEAR ? r.one_level_handle()
                                               : r.handle;
            layer = own_layer, level = own_level, is_layered = r.shape() != FLAT;
            per_texel = {rough_inverse(r.width >> level), rough_inverse(r.height >> level)};
        }
        start = {(x + 0.5f) * per_texel.x, (y + 0.5f) * per_texel.y};
    }

    __device__ __forceinline__ void move(int x, int y) {
        start = {start.x + x * per_texel.x, start.y + y * per_texel.y};
    }

    // So many texels to the right and down.
    __device__ __forceinline__ float4 read(float x, float y) const {
        const float3 at = {start.x + x * per_texel.x, start.y + y * per_texel.y};
        return is_layered ? hardware_level<LAYERED>(handle, at, layer, level)
                          : hardware_level<FLAT>(handle, at, 0, level);
    }
};

// A texel inside a level that is not in the tail. False, with no miss reported, if its tile is not
// resident.
MIPTAIL_FN bool read_interior(const Textures& t, const Record& r, u32 level, u32 x, u32 y,
                              u32 layer, float4& texel) {
    if (!((x < r.width >> level) & (y < r.height >> level) & (level < r.tail_level())))
        return false;
    Search search(t, r.slot, level, x >> r.tile_shift(0),
                  layer * r.row_stride() + (y >> r.tile_shift(1)));
    if (!search.finish(t)) return false;
    return texel = Page(t, r, search.cell.z, level, x, y, layer, true).read(0.0f, 0.0f), true;
}

// Reads single texels for a sample that asked for levels up to `last`. It remembers the last tile,
// which most of them share.
struct TexelReader {
    u32 last;
    bool has_all = true, is_readable = false;
    u32 tile_level = ~0u, column = 0, row = 0, page = 0;

    __device__ __forceinline__ void visit(const Textures& t, const Record& r, u32 level, u32 x,
                                          u32 y, u32 layer) {
        const bool is_tail = level >= r.tail_level();
        const u32 own_column = is_tail ? t.is_atlas * LOT_COLUMN : x >> r.tile_shift(0),
                  own_row =
                      is_tail ? r.tail_row(layer) : layer * r.row_stride() + (y >> r.tile_shift(1));
        if ((level == tile_level) & (own_column == column) & (own_row == row)) return;
        tile_level = level, column = own_column, row = own_row;
        Search search(t, r.slot, is_tail ? TAIL : level, column, row);
        is_readable = search.visit(t, why_read(level, last));
        if (!is_readable) {
            has_all = false, search = patched_tail<LAYERED>(t, r, layer);
            is_readable = is_tail && search.find(t);
        }
        page = search.cell.z;
    }

    // The stored channels of a texel. One outside the level is the border.
    __device__ __forceinline__ float4 read(const Textures& t, const Record& r, u32 level, int x,
                                           int y, u32 layer) {
        const int width = max(r.width >> level, 1u), height = max(r.height >> level, 1u);
        const int inside_x = min(max(x, 0), width - 1), inside_y = min(max(y, 0), height - 1);
        visit(t, r, level, inside_x, inside_y, layer);
        if (!is_readable) return {};
        const bool is_border = (x != inside_x) | (y != inside_y);
        if (!t.is_atlas) {
            // Only the filtering objects have the border, which they give alone far enough out.
            const auto center = [](int i, int size) {
                return i < 0 ? -1.0f : i >= size ? 2.0f : __fdividef(i + 0.5f, size);
            };
            const float3 at = {center(x, width), center(y, height)};
            const u64 handle = !is_border                ? r.point_handle()
                               : r.filter() == TRILINEAR ? r.one_level_handle()
                                                         : r.handle;
            return r.shape() == FLAT ? hardware_level<FLAT>(handle, at, 0, level)
                                     : hardware_level<LAYERED>(handle, at, layer, level);
        }
        if (is_border) return r.border();
        Spot<FLAT> spot = {level, 0, 0, (field(x, 0, r.tile_shift(0)) + 0.5f) * r.per_tile.x,
                           (field(y, 0, r.tile_shift(1)) + 0.5f) * r.per_tile.y};
        const u32 whole_page = spot.move_into(r, page);
        return read_page(r.slab_handle(whole_page, true), whole_page, spot.x, spot.y);
    }
};

// The remainder from 0 up, of a number that is within two periods of that.
MIPTAIL_FN int wrap(int i, int period) {
    if ((u32)i < period) return i;
    return period == 1 ? 0 : i < 0 ? i + period : i - period;
}

// The texel that an index near a level means. For the border, it stays outside.
MIPTAIL_FN int addressed(int i, int size, u32 address) {
    if (((u32)i < size) | (address == BORDER)) return i;
    if (address == WRAP) return wrap(i, size);
    return min(max(address == CLAMP ? i : i < 0 ? -1 - i : 2 * size - 1 - i, 0), size - 1);
}

// A colour, and its derivatives in u and v.
struct Sums {
    float4 color, du, dv;
};

// Sums the taps of the levels asked for or, if one of those is missing, one tap of the finest level
// that is not. `add_tap(level, offset, share, reader, sums)` adds the tap that is `offset` steps
// from the middle.
template <class AddTap>
MIPTAIL_FN Sums sum_taps(const Textures& t, const Record& r, u32 layer, u32 first, float blend,
                         u32 taps, AddTap add_tap, bool* exact) {
    const u32 last = first + (blend > 0.0f);
#pragma unroll 1
    for (bool is_exact = true;; first += !is_exact, is_exact = false, blend = 0.0f, taps = 1) {
        TexelReader reader = {last};
        Sums sums = {};
#pragma unroll 1
        for (u32 i = 0; i < (blend > 0.0f ? 2 * taps : taps); i++) {
            const bool is_next = i >= taps;
            const float offset = (is_next ? i - taps : i) + 0.5f - 0.5f * taps;
            add_tap(first + is_next, offset, __fdividef(is_next ? blend : 1.0f - blend, taps),
                    reader, sums);
        }
        if (!reader.has_all) {
            if (first < r.tail_level()) continue;
            // The tail is missing too. If there is a patched one, the sums were taken from that.
            if (!patched_tail<LAYERED>(t, r, layer).find(t))
                return {answer(r.fallback(), false, exact)};
        }
        // A channel that is not stored does not change.
        const auto slope = [&](float4 c) {
            c = expand(r, c);
            return float4{c.x, c.y, c.z, r.channels() == GREY || r.channels() == RGB ? 0.0f : c.w};
        };
        return {answer(expand(r, sums.color), is_exact && reader.has_all, exact), slope(sums.du),
                slope(sums.dv)};
    }
}

// The finer level that a level of detail reads, and the weight of the next.
MIPTAIL_FN u32 split_level(const Record& r, float level, float& blend) {
    level = fminf(fmaxf(level, 0.0f), r.last_level());
    const u32 first = whole(r.filter() == TRILINEAR ? level : level + 0.5f);
    blend = r.filter() == TRILINEAR ? level - first : 0.0f;
    return first;
}

// The window around a place on one level. `heading` is how the place moves with u and v, in
// textures' widths and heights.
struct Window {
    int width, height;
    float2 heading;
    Weights across, down;

    template <class Place>
    static __device__ __forceinline__ Window around(const Record& r, const Place& place, u32 level,
                                                    Kernel kernel, float2 heading) {
        // From the very edge, a cubic window would reach texels that it does not from outside.
        const Place p = place.folded(r.with_borders_for_clamps(), heading);
        const int width = max(r.width >> level, 1u), height = max(r.height >> level, 1u);
        int left, top;
        const float x = p.on_grid(r, 0, level, width, 0, 1.0f, 0.0f, left),
                    y = p.on_grid(r, 1, level, height, 0, 1.0f, 0.0f, top);
        return {width, height, heading, Weights(kernel, left, x), Weights(kernel, top, y)};
    }

    __device__ __forceinline__ float4 read(const Textures& t, const Record& r, TexelReader& reader,
                                           u32 level, int x, int y, u32 layer) const {
        return reader.read(t, r, level, addressed(x, width, r.address(0)),
                           addressed(y, height, r.address(1)), layer);
    }

    // Nearly all windows are inside their level, and short of the tail. Their fetches overlap, and
    // for a colour alone the hardware weighs each square of four texels.
    template <bool DERIVATIVES, Kernel KERNEL>
    __device__ __forceinline__ void add_from_page(Sums& sums, const Page& page, float share) const {
        Weights x = across, y = down;
        x.kernel = y.kernel = KERNEL;
#pragma unroll
        for (int j = 0; j < KERNEL; j += DERIVATIVES ? 1 : 2) {
            float4 row = {}, slope = {};
            float row_weight = y.weight(j);
            const float below = DERIVATIVES ? j : y.between(j, row_weight);
#pragma unroll
            for (int i = 0; i < KERNEL; i += DERIVATIVES ? 1 : 2) {
                float weight = x.weight(i);
                const float4 texel = page.read(DERIVATIVES ? i : x.between(i, weight), below);
                // An infinite texel that has no weight must not make the sum NaN.
                if (!DERIVATIVES || weight > 0.0f) add(row, texel, weight);
                if (DERIVATIVES) add(slope, texel, x.slope(i));
            }
            if (!DERIVATIVES || row_weight > 0.0f) add(sums.color, row, row_weight * share);
            if (!DERIVATIVES) continue;
            add(sums.du, slope, row_weight * share * width * heading.x);
            add(sums.dv, row, y.slope(j) * share * height * heading.y);
        }
    }

    template <bool DERIVATIVES>
    __device__ __forceinline__ void add_to(Sums& sums, const Textures& t, const Record& r,
                                           TexelReader& reader, u32 level, u32 layer,
                                           float share) const {
        // A linear window gets a margin, since rounding may take the hardware just past it.
        const u32 margin = across.kernel == LINEAR, left = across.first - margin, right = left + 3,
                  top = down.first - margin, bottom = top + 3;
        if ((max(left, right) < width) & (max(top, bottom) < height) & (level < r.tail_level()) &
            (r.filter() != POINT)) {
            const u32 parts = ((left ^ right) >> r.tile_shift(0) != 0) |
                              ((top ^ bottom) >> r.tile_shift(1) != 0) << 1;
            bool has_all = true;
            u32 k = 0;
            // Across an edge, each page of the atlas adds its own texels, and black for the rest. A
            // sparse array is read once, when all its tiles are known to be there.
#pragma unroll 1
            do {
                const u32 x = k & 1 ? right : left, y = k & 2 ? bottom : top;
                reader.visit(t, r, level, x, y, layer);
                has_all &= reader.is_readable, k = k - parts & parts;
                if (!has_all || (k && !t.is_atlas)) continue;
                Page page(t, r, reader.page, level, x, y, layer, DERIVATIVES);
                page.move(across.first - x, down.first - y);
                if (across.kernel == CUBIC) add_from_page<DERIVATIVES, CUBIC>(sums, page, share);
                else add_from_page<DERIVATIVES, LINEAR>(sums, page, share);
            } while (k);
            return;
        }
#pragma unroll 1
        for (int j = 0; j < down.kernel; j++) {
            const float row = down.weight(j) * share,
                        row_slope = down.slope(j) * share * height * heading.y;
#pragma unroll 1
            for (int i = 0; i < across.kernel; i++) {
                const float4 texel =
                    read(t, r, reader, level, across.first + i, down.first + j, layer);
                // An infinite texel that has no weight must not make the sum NaN.
                if (across.weight(i) * row > 0.0f) add(sums.color, texel, across.weight(i) * row);
                if (!DERIVATIVES) continue;
                add(sums.du, texel, across.slope(i) * row * width * heading.x);
                add(sums.dv, texel, across.weight(i) * row_slope);
            }
        }
    }
};

}  // namespace detail
}  // namespace miptail
