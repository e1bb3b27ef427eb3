// Sampling for the host. `src/cuda/lookups.rs` launches these and mirrors their arguments.

#include "miptail.cuh"

using namespace miptail;

struct Lookup {
    float3 position, ddx, ddy;
    int origin[2];
    float level;
    unsigned int layer;
    unsigned short has_gradients, has_origin;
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

extern "C" __global__ void sample_lookups(Textures textures, TextureId id, const Lookup* lookups, Sample* samples,
                                  unsigned int count) {
    const unsigned int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    const Lookup l = lookups[i];
    const float2 uv = {l.position.x, l.position.y}, ddx = {l.ddx.x, l.ddx.y}, ddy = {l.ddy.x, l.ddy.y};
    const int2 origin = {l.origin[0], l.origin[1]};
    const unsigned int shape = shape_of(textures, id);
    bool exact = false;
    float4 c = {};
    if (shape == detail::FLAT && l.has_origin) {
        c = l.has_gradients ? sample_grad_at(textures, id, origin, uv, ddx, ddy, &exact)
                            : sample_level_at(textures, id, origin, uv, l.level, &exact);
    } else if (shape == detail::FLAT) {
        c = l.has_gradients ? sample_grad(textures, id, uv, ddx, ddy, &exact)
                            : sample_level(textures, id, uv, l.level, &exact);
    } else if (shape == detail::LAYERED && l.has_origin) {
        c = l.has_gradients ? sample_layer_grad_at(textures, id, origin, uv, l.layer, ddx, ddy, &exact)
                            : sample_layer_level_at(textures, id, origin, uv, l.layer, l.level, &exact);
    } else if (shape == detail::LAYERED) {
        c = l.has_gradients ? sample_layer_grad(textures, id, uv, l.layer, ddx, ddy, &exact)
                            : sample_layer_level(textures, id, uv, l.layer, l.level, &exact);
    } else if (!l.has_origin) {
        c = l.has_gradients ? sample_volume_grad(textures, id, l.position, l.ddx, l.ddy, &exact)
                            : sample_volume_level(textures, id, l.position, l.level, &exact);
    }
    samples[i] = {{c.x, c.y, c.z, c.w}, exact};
}

extern "C" __global__ void read_region(Textures textures, TextureId id, unsigned int level, uint3 start, uint3 extent,
                                Sample* samples, unsigned int count) {
    const unsigned int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    const int x = start.x + i % extent.x, y = start.y + i / extent.x % extent.y, z = start.z + i / extent.x / extent.y;
    const unsigned int shape = shape_of(textures, id);
    bool exact;
    const float4 c = shape == detail::LAYERED  ? fetch_layer(textures, id, {x, y}, z, level, &exact)
                     : shape == detail::VOLUME ? fetch_volume(textures, id, {x, y, z}, level, &exact)
                                               : fetch(textures, id, {x, y}, level, &exact);
    samples[i] = {{c.x, c.y, c.z, c.w}, exact};
}
