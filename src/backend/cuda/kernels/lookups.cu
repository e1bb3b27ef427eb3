// Sampling for the host. `lookups.rs` launches these and mirrors their arguments.

#include "miptail.cuh"

using namespace miptail;

struct Lookup {
    float3 position, ddx, ddy;
    int origin[2];
    float level;
    unsigned int layer;
    unsigned short has_gradients, has_origin, is_stochastic, is_direction;
    Interpolation interpolation;
    float random[4];
};

struct Sample {
    float color[4];
    unsigned int exact;
};

static __device__ unsigned int shape_of(const Textures& textures, TextureId id) {
    detail::Record record;
    detail::find_record(textures, id, record);
    return record.shape() == detail::UDIM_SET ? detail::FLAT : record.shape();
}

static __device__ TextureLookup as_kernels_have_it(const Lookup& l, unsigned int shape) {
    return {l.position,
            l.ddx,
            l.ddy,
            l.level,
            {l.origin[0], l.origin[1]},
            l.layer,
            l.has_gradients != 0,
            l.has_origin != 0,
            shape == detail::LAYERED,
            l.is_direction != 0};
}

static __device__ __noinline__ Sample look_up(const Textures textures, TextureId id,
                                              const Lookup l) {
    const unsigned int shape = shape_of(textures, id);
    const bool is_plain =
        l.interpolation == Interpolation::Plain && !l.is_stochastic && !l.is_direction;
    TextureLookup lookup = as_kernels_have_it(l, shape);
    bool exact = false;
    float4 c = {};
    if (shape == detail::VOLUME) {
        if (!is_plain || l.has_origin) return {};
        c = l.has_gradients ? sample_volume_grad(textures, id, l.position, l.ddx, l.ddy, &exact)
                            : sample_volume_level(textures, id, l.position, l.level, &exact);
    } else if (l.is_stochastic && !l.is_direction) {
        // The compiler then leaves a second copy of the filter by direction out.
        lookup.is_direction = false;
        const float4 random = {l.random[0], l.random[1], l.random[2], l.random[3]};
        c = sample_stochastic(textures, id, lookup, l.interpolation, random, &exact);
    } else {
        c = sample_filtered(textures, id, lookup, l.interpolation, &exact);
    }
    return {{c.x, c.y, c.z, c.w}, exact};
}

struct Derivatives {
    float channels[3][4];
    unsigned int exact;
};

extern "C" __global__ void derive_lookups(Textures textures, TextureId id, const Lookup* lookups,
                                          Derivatives* results, unsigned int count) {
    const unsigned int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    bool exact;
    float4 du, dv;
    const TextureLookup lookup = as_kernels_have_it(lookups[i], shape_of(textures, id));
    const float4 c =
        sample_derivatives(textures, id, lookup, lookups[i].interpolation, &du, &dv, &exact);
    results[i] = {{{c.x, c.y, c.z, c.w}, {du.x, du.y, du.z, du.w}, {dv.x, dv.y, dv.z, dv.w}},
                  exact};
}

extern "C" __global__ void sample_lookups(Textures textures, TextureId id, const Lookup* lookups,
                                          Sample* samples, unsigned int count) {
    const unsigned int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) samples[i] = look_up(textures, id, lookups[i]);
}

struct Raster {
    Lookup first;
    float step[2];
    unsigned int left, right, top, bottom, width;
    float black, scale, gain, background[3];
    unsigned int is_straight, is_coverage;
};

extern "C" __global__ void draw_raster(Textures textures, TextureId id, Raster raster,
                                       uchar4* pixels, bool* missed, unsigned int count) {
    const unsigned int i = blockIdx.x * blockDim.x + threadIdx.x, x = i % raster.width,
                       y = i / raster.width;
    if (i >= count) return;
    Sample sample = {{}, true};
    float own = 0.0f, behind = 1.0f;
    if (x >= raster.left && x < raster.right && y >= raster.top && y < raster.bottom) {
        Lookup lookup = raster.first;
        lookup.position.x += (x - raster.left) * raster.step[0];
        lookup.position.y += (y - raster.top) * raster.step[1];
        sample = look_up(textures, id, lookup);
        own = raster.is_straight ? sample.color[3] : 1.0f;
        behind = raster.is_coverage ? 1.0f - sample.color[3] : 0.0f;
    }
    const auto encode = [&](int c) {
        float value = sample.color[c];
        if (raster.scale != 0.0f) {
            const float code = __saturatef((value - raster.black) * raster.scale);
            value = code <= 0.04045f ? code / 12.92f : __powf((code + 0.055f) / 1.055f, 2.4f);
        }
        const float v = __saturatef(value * raster.gain * own + raster.background[c] * behind);
        return (unsigned char)(0.5f + 255 * (v <= 0.0031308f
                                                 ? 12.92f * v
                                                 : 1.055f * __powf(v, 1 / 2.4f) - 0.055f));
    };
    pixels[i] = {encode(0), encode(1), encode(2), 255};
    if (!sample.exact) *missed = true;
}

extern "C" __global__ void read_region(Textures textures, TextureId id, unsigned int level,
                                       uint3 start, uint3 extent, Sample* samples,
                                       unsigned int count) {
    const unsigned int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    const int x = start.x + i % extent.x, y = start.y + i / extent.x % extent.y,
              z = start.z + i / extent.x / extent.y;
    const unsigned int shape = shape_of(textures, id);
    bool exact;
    const float4 c = shape == detail::LAYERED ? fetch_layer(textures, id, {x, y}, z, level, &exact)
                     : shape == detail::VOLUME
                         ? fetch_volume(textures, id, {x, y, z}, level, &exact)
                         : fetch(textures, id, {x, y}, level, &exact);
    samples[i] = {{c.x, c.y, c.z, c.w}, exact};
}
