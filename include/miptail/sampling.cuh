// The calls that sample as a texture unit would: by level, by gradients, and by texel.

namespace miptail {
namespace detail {

// The member of a set that covers a place, or 0. Moves the place into it.
MIPTAIL_FN TextureId enter_set(const Textures& t, const Record& set, Normalized& p) {
    if (!((p.u[0] >= 0.0f) & (p.u[1] >= 0.0f) & (p.u[0] + p.u[1] < 262144.0f))) return 0;
    const u32 u = whole(p.u[0]), v = whole(p.u[1]);
    Search search(t, set.slot, 0, u, v);
    p = {{p.u[0] - u, p.u[1] - v}};
    return search.find(t) ? search.cell.z : 0;
}

MIPTAIL_FN TextureId enter_set(const Textures&, const Record&, Anchored&) { return ~0u; }

template <int S, bool GRADIENTS, class Place>
MIPTAIL_FN float4 sample(const Textures& t, TextureId id, Place p, u32 layer, float level,
                         float3 dx, float3 dy, bool* exact) {
    Record r;
    // As `enter` does for the filters. To return straight from here saves a fortieth of the time.
    if (!find_record(t, id, r)) return nothing(exact);
    if ((r.shape() != S) | r.flips_v()) {
        const bool flips = r.flips_v();
        if (r.shape() != S) {
            if (S != FLAT || r.shape() != UDIM_SET) return nothing(exact);
            const TextureId member = enter_set(t, r, p);
            if (member == 0) return answer(r.fallback(), true, exact);
            if (!find_record(t, member, r) || r.shape() != S) return nothing(exact);
        }
        if (flips && p.turn_v()) dx.y = -dx.y, dy.y = -dy.y;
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
    float3 step = {};
    const u32 taps = GRADIENTS && r.anisotropy_log2() ? spread_taps<false>(r, ellipse, step) : 1;
    return sample_atlas<S>(t, r, p, layer, level, taps, {step.x, step.y}, exact);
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

// These two also take a UDIM set, whose `v` runs upward unless its sampler says otherwise. Where it
// has no member, they give its fallback colour, as exact.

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

}  // namespace miptail
