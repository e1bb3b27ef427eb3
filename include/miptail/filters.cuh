// A renderer's filters: bicubic, stochastic, with derivatives, and by direction.
//
//     auto lookup = miptail::TextureLookup::by_grad(uv, ddx, ddy);
//     float4 color = miptail::sample_filtered(textures, id, lookup,
//     miptail::Interpolation::SmartBicubic);
//
// They take flat textures, UDIM sets, and layered textures if the lookup names a layer.

namespace miptail {

// Where to sample, and how finely. Make one with the functions below, in the kernel that uses it,
// so that the compiler drops the other kinds.
struct TextureLookup {
    float3 position, ddx, ddy;
    float level;
    int2 origin;
    unsigned int layer;
    bool has_gradients, has_origin, has_layer, is_direction;

    // As `sample_level` and `sample_grad` take them.
    MIPTAIL_FN TextureLookup by_level(float2 uv, float level) {
        return {{uv.x, uv.y}, {}, {}, level};
    }

    MIPTAIL_FN TextureLookup by_grad(float2 uv, float2 ddx, float2 ddy) {
        return {{uv.x, uv.y}, {ddx.x, ddx.y}, {ddy.x, ddy.y}, 0.0f, {}, 0, true};
    }

    // As `sample_level_at` and `sample_grad_at` take them.
    MIPTAIL_FN TextureLookup by_level_at(int2 origin, float2 offset, float level) {
        return {{offset.x, offset.y}, {}, {}, level, origin, 0, false, true};
    }

    MIPTAIL_FN TextureLookup by_grad_at(int2 origin, float2 offset, float2 ddx, float2 ddy) {
        return {{offset.x, offset.y}, {ddx.x, ddx.y}, {ddy.x, ddy.y}, 0.0f, origin, 0, true, true};
    }

    // In an environment map. The direction can have any length.
    //
    // A texture with six square layers is a cube, in the order +x, -x, +y, -y, +z, -z. With several
    // sixes, the layer chooses the cube. Any other holds latitude and longitude, with +y at the
    // top, +z in the middle and +x to the left of that.
    MIPTAIL_FN TextureLookup by_direction_level(float3 direction, float level) {
        return {direction, {}, {}, level, {}, 0, false, false, false, true};
    }

    MIPTAIL_FN TextureLookup by_direction_grad(float3 direction, float3 ddx, float3 ddy) {
        return {direction, ddx, ddy, 0.0f, {}, 0, true, false, false, true};
    }

    // Over a cone that is `spread` radians across.
    MIPTAIL_FN TextureLookup by_direction_cone(float3 d, float spread) {
        const float3 first =
            fabsf(d.x) > fabsf(d.z) ? float3{-d.y, d.x, 0.0f} : float3{0.0f, -d.z, d.y};
        const float length = spread * sqrtf(detail::dot_product(d, d));
        return by_direction_grad(d, detail::with_length(first, length),
                                 detail::with_length(detail::cross_product(d, first), length));
    }

    // In a layer of a layered texture. One past the end means the last.
    __device__ __forceinline__ TextureLookup in_layer(unsigned int index) const {
        TextureLookup lookup = *this;
        lookup.layer = index, lookup.has_layer = true;
        return lookup;
    }
};

namespace detail {

enum Wanted { COLOR, DERIVATIVES, ONE_TEXEL };

template <int S, class Place>
MIPTAIL_FN float4 sample_plain(const Textures& t, TextureId id, Place p, const TextureLookup& l,
                               bool* exact) {
    return l.has_gradients ? sample<S, true>(t, id, p, l.layer, 0.0f, l.ddx, l.ddy, exact)
                           : sample<S, false>(t, id, p, l.layer, l.level, {}, {}, exact);
}

// Finds the texture of this shape that a place is in, and makes the place its own, with `v_sign`
// for the sign that v gets. If there is none, `color` is the sample.
template <class Place>
MIPTAIL_FN bool enter(const Textures& t, TextureId id, u32 shape, Place& p, Record& r,
                      float& v_sign, float4& color, bool* exact) {
    if (!find_record(t, id, r)) return color = nothing(exact), false;
    const bool flips = r.flips_v();
    if (r.shape() != shape) {
        if (shape != FLAT || r.shape() != UDIM_SET) return color = nothing(exact), false;
        const TextureId member = enter_set(t, r, p);
        if (member == 0) return color = answer(r.fallback(), true, exact), false;
        if (!find_record(t, member, r) || r.shape() != shape) return color = nothing(exact), false;
    }
    v_sign = flips && p.turn_v() ? -1.0f : 1.0f;
    return true;
}

// For a colour that needs no cubic window, it returns false and leaves that to the hardware.
template <Wanted WANTED, class Place>
MIPTAIL_FN bool filter_by_windows(const Textures& t, TextureId id, Place p, const TextureLookup& l,
                                  Interpolation interpolation, float4 random, Sums& result,
                                  bool* exact) {
    Record r;
    float v_sign;
    result = {};
    if (!enter(t, id, l.has_layer ? LAYERED : FLAT, p, r, v_sign, result.color, exact)) return true;
    const u32 layer = l.has_layer ? min(l.layer, r.depth - 1) : 0;
    float level = l.level, blend;
    u32 taps = 1;
    float3 step = {};
    if (l.has_gradients) {
        const Ellipse ellipse(Place::in_texels(r, {l.ddx.x, l.ddx.y * v_sign}),
                              Place::in_texels(r, {l.ddy.x, l.ddy.y * v_sign}), false);
        level = ellipse.level(r);
        if (r.anisotropy_log2()) taps = spread_taps<false>(r, ellipse, step);
    }
    u32 first = split_level(r, level, blend);
    if (WANTED == COLOR && kernel_for(r, interpolation, first) != CUBIC) return false;
    if (WANTED == ONE_TEXEL) {
        const float offset =
            min(whole(__saturatef(random.w) * taps), taps - 1) + 0.5f - 0.5f * taps;
        p = p.moved(r, step.x * offset, step.y * offset);
        first += __saturatef(random.z) < blend, blend = 0.0f, taps = 1;
        // Nearly all such samples end here. The loop below would choose the same texel.
        const Window w = Window::around(r, p, first, kernel_for(r, interpolation, first), {});
        if (read_interior(t, r, first, w.across.choose(random.x), w.down.choose(random.y), layer,
                          result.color))
            return result.color = answer(expand(r, result.color), true, exact), true;
        r = reload(t, r);
    }
    const float3 unit = Place::in_unit(r, {1.0f, v_sign});
    const auto add_tap = [&](u32 level, float offset, float share, TexelReader& reader,
                             Sums& sums) {
        const Place tap = WANTED == ONE_TEXEL ? p : p.moved(r, step.x * offset, step.y * offset);
        const Window w =
            Window::around(r, tap, level, kernel_for(r, interpolation, level), {unit.x, unit.y});
        if (WANTED == ONE_TEXEL)
            sums.color = w.read(t, r, reader, level, w.across.choose(random.x),
                                w.down.choose(random.y), layer);
        else w.add_to<WANTED == DERIVATIVES>(sums, t, r, reader, level, layer, share);
    };
    result = sum_taps(t, r, layer, first, blend, taps, add_tap, exact);
    return true;
}

template <Wanted WANTED, class Place>
MIPTAIL_FN Sums filter_at(const Textures& t, TextureId id, Place p, const TextureLookup& l,
                          Interpolation interpolation, float4 random, bool* exact) {
    Sums sums;
    const bool is_plain = WANTED == COLOR && interpolation == Interpolation::Plain;
    if (!is_plain && filter_by_windows<WANTED>(t, id, p, l, interpolation, random, sums, exact))
        return sums;
    if (WANTED != COLOR) return {};
    return {l.has_layer ? sample_plain<LAYERED>(t, id, p, l, exact)
                        : sample_plain<FLAT>(t, id, p, l, exact)};
}

template <Wanted WANTED>
MIPTAIL_FN Sums filter(const Textures& t, TextureId id, const TextureLookup& l,
                       Interpolation interpolation, float4 random, bool* exact) {
    if (l.is_direction)
        return {sample_direction(t, id, l.position, l.layer, l.has_gradients, l.level, l.ddx, l.ddy,
                                 interpolation, exact)};
    const float2 uv = {l.position.x, l.position.y};
    return l.has_origin
               ? filter_at<WANTED>(t, id, at(l.origin, uv), l, interpolation, random, exact)
               : filter_at<WANTED>(t, id, at(uv), l, interpolation, random, exact);
}

}  // namespace detail

// The filtered colour.
MIPTAIL_FN float4 sample_filtered(const Textures& textures, TextureId id,
                                  const TextureLookup& lookup,
                                  Interpolation interpolation = Interpolation::Plain,
                                  bool* exact = nullptr) {
    return detail::filter<detail::COLOR>(textures, id, lookup, interpolation, {}, exact).color;
}

// The same, and the change of each channel for a unit of u and of v, or for a texel if the lookup
// has an origin. Those are 0 for a point filter, and for a lookup by direction.
MIPTAIL_FN float4 sample_derivatives(const Textures& textures, TextureId id,
                                     const TextureLookup& lookup, Interpolation interpolation,
                                     float4* du, float4* dv, bool* exact = nullptr) {
    const detail::Sums sums =
        detail::filter<detail::DERIVATIVES>(textures, id, lookup, interpolation, {}, exact);
    *du = sums.du, *dv = sums.dv;
    return sums.color;
}

// One texel of the filter's, which four random numbers from 0 to 1 choose in proportion to its
// weight. So the mean over those numbers is the filtered colour, and only that texel's tile is
// needed. The numbers choose the column, the row, the level, and the place along an anisotropic
// footprint. A lookup by direction ignores them, and is filtered in full.
MIPTAIL_FN float4 sample_stochastic(const Textures& textures, TextureId id,
                                    const TextureLookup& lookup, Interpolation interpolation,
                                    float4 random, bool* exact = nullptr) {
    return detail::filter<detail::ONE_TEXEL>(textures, id, lookup, interpolation, random, exact)
        .color;
}

}  // namespace miptail
