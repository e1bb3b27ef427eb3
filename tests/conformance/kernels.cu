// Kernels of the conformance suite.

#include "miptail.cuh"

struct Query {
    float3 position, ddx, ddy;
    float level;
    unsigned int layer, has_gradients;
};

// The reference: a plain texture object, sampled as any CUDA program would.
extern "C" __global__ void dense(cudaTextureObject_t texture, unsigned int shape,
                                 const Query* queries, float4* colors, unsigned int count) {
    const unsigned int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    const Query q = queries[i];
    const float3 p = q.position;
    const float2 dx = {q.ddx.x, q.ddx.y}, dy = {q.ddy.x, q.ddy.y};
    if (shape == 0) {
        colors[i] = q.has_gradients ? tex2DGrad<float4>(texture, p.x, p.y, dx, dy)
                                    : tex2DLod<float4>(texture, p.x, p.y, q.level);
    } else if (shape == 1) {
        colors[i] = q.has_gradients ? tex2DLayeredGrad<float4>(texture, p.x, p.y, q.layer, dx, dy)
                                    : tex2DLayeredLod<float4>(texture, p.x, p.y, q.layer, q.level);
    } else {
        colors[i] = q.has_gradients
                        ? tex3DGrad<float4>(texture, p.x, p.y, p.z, {dx.x, dx.y, q.ddx.z, 0},
                                            {dy.x, dy.y, q.ddy.z, 0})
                        : tex3DLod<float4>(texture, p.x, p.y, p.z, q.level);
    }
}

// Samples all over the first levels for a while, resident or not. Counts the exact samples.
extern "C" __global__ void roam(miptail::Textures textures, miptail::TextureId id, long long cycles,
                                unsigned int* count) {
    unsigned int random = blockIdx.x * 999 + threadIdx.x, found = 0;
    for (const long long start = clock64(); clock64() - start < cycles;) {
        random = random * 1664525 + 1013904223;
        const float2 uv = {(random >> 16) / 65536.0f, (random >> 4 & 4095) / 4096.0f};
        const float step = (random & 3) / 2048.0f;
        bool exact;
        const float4 color =
            random >> 9 & 1
                ? miptail::sample_level(textures, id, uv, (random & 3) * 0.5f, &exact)
                : miptail::sample_grad(textures, id, uv, {4 * step, step}, {0, step}, &exact);
        found += exact && color.x == 1.0f;
    }
    atomicAdd(count, found);
}

// Dawdles, then samples the diagonal of level 0. Alpha says whether each sample was exact.
extern "C" __global__ void late(miptail::Textures textures, miptail::TextureId id, long long cycles,
                                float4* colors) {
    for (const long long start = clock64(); clock64() - start < cycles;) {
    }
    const float u = (threadIdx.x + 0.5f) / blockDim.x;
    bool exact;
    float4 color = miptail::sample_level(textures, id, {u, u}, 0.0f, &exact);
    color.w = exact;
    colors[threadIdx.x] = color;
}

// Runs until the host sets the flag. After some seconds it gives up, and sets it to 2.
extern "C" __global__ void hold(volatile unsigned int* flag) {
    for (const long long start = clock64(); *flag == 0;) {
        if (clock64() - start > 5000000000ll) *flag = 2;
    }
}

struct Hit {
    float2 uvs[3];
    float3 direction, corners[3];
};

extern "C" __global__ void footprints(const Hit* hits, float2* gradients) {
    const Hit hit = hits[threadIdx.x];
    const miptail::RayCone cone = miptail::RayCone{0.002f, 0.001f}.scattered(0.001f).advanced(4.0f);
    cone.gradients_on_triangle(hit.direction, hit.corners, hit.uvs, gradients + 2 * threadIdx.x,
                               gradients + 2 * threadIdx.x + 1);
}
