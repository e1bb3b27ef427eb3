// Environment maps: from a direction to texels, across the edges of a cube and over the poles of a
// sphere.

namespace miptail {
namespace detail {

MIPTAIL_FN float dot_product(float3 a, float3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
MIPTAIL_FN float3 scaled(float3 a, float by) { return {a.x * by, a.y * by, a.z * by}; }

MIPTAIL_FN float3 plus_scaled(float3 a, float3 b, float by) {
    return {a.x + b.x * by, a.y + b.y * by, a.z + b.z * by};
}

MIPTAIL_FN float3 cross_product(float3 a, float3 b) {
    return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

MIPTAIL_FN float3 with_length(float3 a, float length) {
    return scaled(a, length * rsqrtf(dot_product(a, a)));
}

// Returns the face of a cube that a direction meets, and makes the direction that face's right,
// down and outward.
MIPTAIL_FN u32 onto_face(float3& d) {
    const float x = fabsf(d.x), y = fabsf(d.y), z = fabsf(d.z);
    const u32 axis = x >= y && x >= z ? 0 : y >= z ? 1 : 2;
    const bool is_negative = (axis == 0 ? d.x : axis == 1 ? d.y : d.z) < 0.0f;
    const float sign = is_negative ? -1.0f : 1.0f;
    d = axis == 0   ? float3{-sign * d.z, -d.y, x}
        : axis == 1 ? float3{d.x, sign * d.z, y}
                    : float3{sign * d.x, -d.y, z};
    return 2 * axis + is_negative;
}

// The inverse of that.
MIPTAIL_FN float3 off_face(u32 face, float3 d) {
    const float sign = face & 1 ? -1.0f : 1.0f;
    return face < 2   ? float3{sign * d.z, -d.y, -sign * d.x}
           : face < 4 ? float3{d.x, sign * d.z, sign * d.y}
                      : float3{sign * d.x, -d.y, sign * d.z};
}

// Folds a texel that is beyond an edge of its face over that edge. There is none beyond a corner.
// A face has `side` texels, and is `span` texels from edge to edge.
MIPTAIL_FN bool fold(u32& face, int& x, int& y, int side, float span) {
    // In half texels from the middle of the face, so that the cube reaches `span` each way.
    const float right = 2 * x + 1 - side, down = 2 * y + 1 - side;
    const float beyond = fmaxf(fabsf(right), fabsf(down)) - span;
    if (beyond <= 0.0f) return true;
    float3 d = off_face(face, {fminf(fmaxf(right, -span), span), fminf(fmaxf(down, -span), span),
                               fmaxf(span - beyond, 1 - side)});
    face = onto_face(d), x = (int)d.x + side - 1 >> 1, y = (int)d.y + side - 1 >> 1;
    return fminf(fabsf(right), fabsf(down)) <= span;
}

// The filtered channels of one level in a direction.
MIPTAIL_FN float4 toward(const Textures& t, const Record& r, bool is_cube, TexelReader& reader,
                         u32 level, float3 d, u32 layer, Kernel kernel) {
    const int width = max(r.width >> level, 1u), height = max(r.height >> level, 1u);
    // Texels that lie on the edges leave one fewer from edge to edge.
    const int lost = level < r.edge_levels() && min(width, height) > 1;
    u32 face = 0;
    float u, v;
    if (is_cube) {
        // A cubic window would reach right across the next face.
        if (width == 1 && kernel == CUBIC) kernel = LINEAR;
        face = onto_face(d);
        // A hair inside, so that the nearest texel at an edge is the face's own.
        u = __saturatef(0.5f + 0.5f * d.x / d.z) * 0.9999999f,
        v = __saturatef(0.5f + 0.5f * d.y / d.z) * 0.9999999f;
    } else {
        u = 0.5f + atan2f(-d.x, d.z) * 0.15915494f;
        v = 0.5f - atan2f(d.y, sqrtf(d.x * d.x + d.z * d.z)) * 0.31830989f;
    }
    const int period = width - lost;
    const Weights across(kernel, 0, 0.5f * lost + u * period),
        down(kernel, 0, 0.5f * lost + v * (height - lost));
    // Within half a texel of a pole, it fades to a colour that does not depend on the longitude:
    // the mean of four more texels.
    const float fade = is_cube || kernel == NEAREST
                           ? 0.0f
                           : __saturatef(1.0f - 2.0f * fminf(v, 1.0f - v) * (height - lost));
    const int shift = kernel >> 1, count = 1 << 2 * shift;
    float4 sum = {};
    float total = 0.0f;
#pragma unroll 1
    for (int k = 0; k < (fade > 0.0f ? count + 4 : count); k++) {
        const int i = k & kernel - 1, j = k >> shift;
        int x = across.first + i, y = down.first + j;
        float weight = across.weight(i) * down.weight(j) * (1.0f - fade);
        if (k >= count)
            x = (2 * (k - count) + 1) * period / 8, y = v < 0.5f ? 0 : height - 1,
            weight = 0.25f * fade;
        u32 own_face = face;
        if (!(weight > 0.0f) || (is_cube && !fold(own_face, x, y, width, period))) continue;
        if (!is_cube) x = wrap(x, period), y = min(max(y, 0), height - 1);
        add(sum, reader.read(t, r, level, x, y, layer + own_face), weight), total += weight;
    }
    return {sum.x / total, sum.y / total, sum.z / total, sum.w / total};
}

// The taps are spread on the sphere, so that a footprint is as sharp at a pole as anywhere.
MIPTAIL_FN float4 sample_direction(const Textures& t, TextureId id, float3 given, u32 layer,
                                   bool has_gradients, float level, float3 dx, float3 dy,
                                   Interpolation interpolation, bool* exact) {
    Record r;
    if (!find_record(t, id, r) || r.shape() > LAYERED) return nothing(exact);
    // Dividing by the largest part first keeps the squares within a float's range.
    float length = fmaxf(fmaxf(fabsf(given.x), fabsf(given.y)), fabsf(given.z));
    float3 d = {given.x / length, given.y / length, given.z / length};
    if (!(dot_product(d, d) < 4.0f)) d = {0.0f, 0.0f, 1.0f}, length = 1.0f;
    const float outward = rsqrtf(dot_product(d, d));
    d = scaled(d, outward), length /= outward;

    const bool is_cube = r.shape() == LAYERED && r.width == r.height && r.depth % 6 == 0;
    layer = is_cube ? 6 * min(layer, r.depth / 6 - 1) : min(layer, r.depth - 1);
    // How finely level 0 resolves this direction. It varies smoothly, so no level jumps at an edge.
    const float per_radian = is_cube ? 0.5f * r.size.x / (outward * sqrtf(outward))
                                     : fmaxf(r.size.x * 0.15915494f, r.size.y * 0.31830989f);
    u32 taps = 1;
    float3 step = {};
    if (has_gradients) {
        const auto in_texels = [&](float3 g) {
            return scaled(plus_scaled(g, d, -dot_product(g, d)), per_radian / length);
        };
        const Ellipse ellipse(in_texels(dx), in_texels(dy), true);
        level = ellipse.level(r);
        if (r.anisotropy_log2()) taps = spread_taps<true>(r, ellipse, step);
    }
    float blend;
    const u32 first = split_level(r, level, blend);
    const auto add_tap = [&](u32 level, float offset, float share, TexelReader& reader,
                             Sums& sums) {
        const float3 tap = plus_scaled(d, step, offset / per_radian);
        add(sums.color,
            toward(t, r, is_cube, reader, level, tap, layer, kernel_for(r, interpolation, level)),
            share);
    };
    // The face that it meets is the one whose tail must be there.
    float3 on_face = d;
    return sum_taps(t, r, layer + (is_cube ? onto_face(on_face) : 0), first, blend, taps, add_tap,
                    exact)
        .color;
}

}  // namespace detail
}  // namespace miptail
