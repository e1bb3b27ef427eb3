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

struct Footprint {
    float2 uv, ddx, ddy;
};

static __device__ unsigned int hash(unsigned int word) {
    word = (word ^ word >> 16) * 0x7feb352du;
    word = (word ^ word >> 15) * 0x846ca68bu;
    return word ^ word >> 16;
}

// `step` is 1.5 texels. The gradients differ from thread to thread as far as the compiler knows, as
// a renderer's do.
static __device__ Footprint face_on(int x, int y, float step) {
    const float2 uv = {0.01f + x * step, 0.01f + y * step};
    const float tiny = uv.x * 1e-12f;
    return {uv, {step + tiny, tiny}, {tiny, step + tiny}};
}

// A view of 60 degrees, with the horizon at its top and a texel to a pixel along its bottom.
static __device__ Footprint on_floor(int x, int y, float step) {
    const float per_row = __fdividef(1.0f, y + 0.5f), width = step * (2160 / 1.5f) * per_row;
    const float2 uv = {(x - 1919.5f) * width, 3326 * width};
    return {uv, {width, 0.0f}, {-uv.x * per_row, -uv.y * per_row}};
}

// Anywhere, on one of the first four levels.
static __device__ Footprint scattered(int x, int y, float step) {
    const unsigned int bits = hash(y * 3840 + x);
    const float width = step * (1 << (hash(bits) & 3));
    return {{(bits & 0xffff) / 65536.0f, (bits >> 16) / 65536.0f}, {width, 0.0f}, {0.0f, width}};
}

template <class Scene, class Sample>
static __device__ void shade(Scene scene, float step, unsigned int* pixels, Sample sample) {
    const int x = blockIdx.x * 16 + threadIdx.x, y = blockIdx.y * 16 + threadIdx.y;
    pixels[y * 3840 + x] = pack(sample(scene(x, y, step), y * 3840 + x));
}

#define KERNELS(name, scene)                                                                      \
    extern "C" __global__ void name##_dense(cudaTextureObject_t texture, float step,              \
                                            unsigned int* pixels) {                               \
        shade(scene, step, pixels, [&](Footprint f, int) {                                        \
            return tex2DGrad<float4>(texture, f.uv.x, f.uv.y, f.ddx, f.ddy);                      \
        });                                                                                       \
    }                                                                                             \
    extern "C" __global__ void name##_streamed(miptail::Textures textures, miptail::TextureId id, \
                                               float step, unsigned int* pixels) {                \
        shade(scene, step, pixels, [&](Footprint f, int) {                                        \
            return miptail::sample_grad(textures, id, f.uv, f.ddx, f.ddy);                        \
        });                                                                                       \
    }

KERNELS(shade, face_on)
KERNELS(floor, on_floor)
KERNELS(scattered, scattered)

extern "C" __global__ void floor_stochastic(miptail::Textures textures, miptail::TextureId id,
                                            float step, unsigned int* pixels) {
    shade(on_floor, step, pixels, [&](Footprint f, int pixel) {
        const unsigned int bits = hash(pixel);
        const auto random = [&](int byte) {
            return __uint_as_float(0x3f804000u | (bits >> 8 * byte & 255) << 15) - 1.0f;
        };
        return miptail::sample_stochastic(
            textures, id, miptail::TextureLookup::by_grad(f.uv, f.ddx, f.ddy),
            miptail::Interpolation::Plain, {random(0), random(1), random(2), random(3)});
    });
}

extern "C" __global__ void floor_bicubic(miptail::Textures textures, miptail::TextureId id,
                                         float step, unsigned int* pixels) {
    shade(on_floor, step, pixels, [&](Footprint f, int) {
        return miptail::sample_filtered(textures, id,
                                        miptail::TextureLookup::by_grad(f.uv, f.ddx, f.ddy),
                                        miptail::Interpolation::SmartBicubic);
    });
}
