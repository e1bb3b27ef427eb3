// The engine's own kernels. `src/cuda/tables.rs` launches them and mirrors their arguments.

#include "miptail.cuh"

using namespace miptail;

// Table changes travel as kernel arguments, so they need no buffer and no fence of their own.
struct Writes {
    unsigned int index[192];
    unsigned int value[192][4];
};

extern "C" __global__ void write_tables(uint4* tables, const __grid_constant__ Writes writes) {
    const unsigned int* value = writes.value[threadIdx.x];
    tables[writes.index[threadIdx.x]] = make_uint4(value[0], value[1], value[2], value[3]);
    // The next kernel may be launched with programmatic serialisation, which would not flush this.
    __threadfence();
}

// Runs after every launch of a frame. The host polls `done`, which takes no driver call.
extern "C" __global__ void end_frame(Textures textures, volatile unsigned long long* end,
                                     volatile unsigned long long* done, unsigned long long frame) {
    *end = *textures.count << 8 | textures.period;
    __threadfence_system();
    *done = frame;
}

struct Lookup {
    float3 position, ddx, ddy;
    float level;
    unsigned int layer, has_gradients;
};

struct Sample {
    float color[4];
    unsigned int exact;
};

static __device__ unsigned int shape_of(const Textures& textures, TextureId id) {
    detail::Record record;
    detail::find_record(textures, id, record);
    return record.shape();
}

extern "C" __global__ void sample_lookups(Textures textures, TextureId id, const Lookup* lookups, Sample* samples,
                                  unsigned int count) {
    const unsigned int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    const Lookup l = lookups[i];
    const float2 uv = {l.position.x, l.position.y}, ddx = {l.ddx.x, l.ddx.y}, ddy = {l.ddy.x, l.ddy.y};
    bool exact;
    float4 c;
    switch (shape_of(textures, id)) {
    case detail::LAYERED:
        c = l.has_gradients ? sample_layer_grad(textures, id, uv, l.layer, ddx, ddy, &exact)
                            : sample_layer_level(textures, id, uv, l.layer, l.level, &exact);
        break;
    case detail::VOLUME:
        c = l.has_gradients ? sample_volume_grad(textures, id, l.position, l.ddx, l.ddy, &exact)
                            : sample_volume_level(textures, id, l.position, l.level, &exact);
        break;
    default:
        c = l.has_gradients ? sample_grad(textures, id, uv, ddx, ddy, &exact)
                            : sample_level(textures, id, uv, l.level, &exact);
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
