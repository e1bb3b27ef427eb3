// Kernels of the benchmarks.

#include "miptail.cuh"

struct Probe {
    miptail::TextureId id;
    float u, v;
};

static __device__ unsigned int pack(float4 c) {
    return __float2uint_rn(c.x * 255) | __float2uint_rn(c.y * 255) << 8 |
           __float2uint_rn(c.z * 255) << 16 | 255u << 24;
}

// Samples level 0, then stays busy for `nanoseconds`. A sample that is not exact gives 0.
extern "C" __global__ void touch(miptail::Textures textures, const Probe* probes,
                                 unsigned int* colors, unsigned int count,
                                 unsigned int nanoseconds) {
    const unsigned int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    bool exact;
    const float4 color =
        miptail::sample_level(textures, probes[i].id, {probes[i].u, probes[i].v}, 0.0f, &exact);
    colors[i] = exact ? pack(color) : 0;
    do {
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    } while (now - start < nanoseconds);
}

template <class Sample>
static __device__ void shade(float step, unsigned int* pixels, Sample sample) {
    const int x = blockIdx.x * 16 + threadIdx.x, y = blockIdx.y * 16 + threadIdx.y;
    // The gradients differ from thread to thread as far as the compiler knows, as a renderer's do.
    const float2 uv = {0.01f + x * step, 0.01f + y * step};
    const float tiny = uv.x * 1e-12f;
    pixels[y * 3840 + x] = pack(sample(uv, float2{step + tiny, tiny}, float2{tiny, step + tiny}));
}

extern "C" __global__ void shade_dense(cudaTextureObject_t texture, float step,
                                       unsigned int* pixels) {
    shade(step, pixels, [&](float2 uv, float2 ddx, float2 ddy) {
        return tex2DGrad<float4>(texture, uv.x, uv.y, ddx, ddy);
    });
}

extern "C" __global__ void shade_streamed(miptail::Textures textures, miptail::TextureId id,
                                          float step, unsigned int* pixels) {
    shade(step, pixels, [&](float2 uv, float2 ddx, float2 ddy) {
        return miptail::sample_grad(textures, id, uv, ddx, ddy);
    });
}
