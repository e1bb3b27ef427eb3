// Places in a texture, the levels that gradients ask for, and colours.

namespace miptail {
namespace detail {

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

MIPTAIL_FN float rough_inverse(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

MIPTAIL_FN float rough_inverse_sqrt(float x) {
    asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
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
        return {{u[0] + x * rough_inverse(r.size.x), u[1] + y * rough_inverse(r.size.y)}};
    }

    // Makes a place whose v runs up one whose v runs down. Returns whether it is such a place.
    __device__ bool turn_v() { return u[1] = 1.0f - u[1], true; }

    // The same texels, from a place inside the texture or, for a border, near it: far enough out
    // for a cubic window to miss a level of one texel. A mirror turns `heading` round.
    __device__ __forceinline__ Normalized folded(const Record& r, float2& heading) const {
        Normalized p = *this;
        if ((__saturatef(u[0]) == u[0]) & (__saturatef(u[1]) == u[1])) return p;
        if ((r.address(0) == WRAP) & (r.address(1) == WRAP))
            return {{__saturatef(u[0] - floorf(u[0])), __saturatef(u[1] - floorf(u[1]))}};
        for (int axis = 0; axis < 2; axis++) {
            const float inside = reduce_coordinate(p.u[axis], r.address(axis));
            if (r.address(axis) == MIRROR && (p.u[axis] < 0.0f) != (fabsf(p.u[axis]) > 1.0f))
                (axis ? heading.y : heading.x) *= -1.0f;
            p.u[axis] = r.address(axis) == BORDER ? fminf(fmaxf(p.u[axis], -2.0f), 3.0f) : inside;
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

    __device__ bool turn_v() { return false; }

    __device__ __forceinline__ Anchored folded(const Record& r, float2& heading) const {
        Anchored p;
        for (int axis = 0; axis < 2; axis++) {
            const int side = r.side(axis), mode = r.address(axis);
            const float bounded =
                offset[axis] == offset[axis] ? fminf(fmaxf(offset[axis], -5e8f), 5e8f) : 0.0f;
            const int steps = __float2int_rd(bounded);
            int i = min(max(origin[axis], -(1 << 30)), 1 << 30) + steps;
            float rest = bounded - steps;
            if ((u32)i >= side) {
                if (mode == BORDER) i = min(max(i, -2 * side - 1), 3 * side);
                else if (mode == CLAMP) rest = i >= side, i = i < 0 ? 0 : side - 1;
                else {
                    i = (origin[axis] % (2 * side) + steps) % (2 * side);
                    if (i < 0) i += 2 * side;
                    if (i >= side && mode == MIRROR) (axis ? heading.y : heading.x) *= -1.0f;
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

template <class Place>
MIPTAIL_FN Place folded(const Record& r, const Place& p) {
    float2 heading = {};
    return p.folded(r, heading);
}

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

// How many taps cover an ellipse, and the step between them.
template <bool IS_3D>
MIPTAIL_FN u32 spread_taps(const Record& r, const Ellipse& e, float3& step) {
    const float major = e.length(), minor = fmaxf(e.width(r), 1.0f);
    if (!e.is_sane() || major < 1.1f * minor) return 1;
    // The major axis, as whichever of two equivalent mixes of the gradients is better conditioned.
    const float per_major = rough_inverse(major),
                m = (e.aa > e.bb ? major - e.bb : e.ab) * per_major,
                n = (e.aa > e.bb ? e.ab : major - e.aa) * per_major;
    const float3 axis = {e.a.x * m + e.b.x * n, e.a.y * m + e.b.y * n,
                         IS_3D ? e.a.z * m + e.b.z * n : 0.0f};
    const float length = rough_sqrt(major), width = rough_sqrt(minor);
    const u32 taps =
        min(max(whole(length * rough_inverse(width) + 0.95f), 2u), 1u << r.anisotropy_log2());
    // The taps' own widths make up the rest of the length, so nothing jumps as a tap is added.
    const float spacing =
        (length - width) * rough_inverse(taps - 1) *
        rough_inverse_sqrt(axis.x * axis.x + axis.y * axis.y + (IS_3D ? axis.z * axis.z : 0.0f));
    step = {axis.x * spacing, axis.y * spacing, axis.z * spacing};
    return taps;
}

MIPTAIL_FN void add(float4& sum, float4 c, float weight) {
    sum = {sum.x + c.x * weight, sum.y + c.y * weight, sum.z + c.z * weight, sum.w + c.w * weight};
}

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

}  // namespace detail
}  // namespace miptail
