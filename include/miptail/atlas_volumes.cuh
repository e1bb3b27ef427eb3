// Volumes on the `atlas` backend.
//
// A volume's page holds a brick, whose slices lie side by side in rows. Its tail is one brick too,
// in which each level starts halfway between the last one's start and the brick's right side.

namespace miptail {
namespace detail {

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

}  // namespace detail
}  // namespace miptail
