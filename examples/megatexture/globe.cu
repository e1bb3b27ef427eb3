// A textured planet with a thin atmosphere. `globe.rs` is the same picture on the CPU.

#include "miptail.cuh"
#include "srgb.cuh"

struct Globe {
    float3 eye, corner, across, down, sun;
};

static __device__ float dot(float3 a, float3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
static __device__ float3 along(float3 a, float t, float3 b) {
    return {a.x + t * b.x, a.y + t * b.y, a.z + t * b.z};
}

// With a `dense` texture object, samples that instead of the streamed texture.
extern "C" __global__ void shade(miptail::Textures textures, miptail::TextureId id,
                                 cudaTextureObject_t dense, Globe camera, uchar4* pixels) {
    const float PI = 3.14159265f;
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    const float3 ray = along(along(camera.corner, x, camera.across), y, camera.down);
    const float length2 = dot(ray, ray), nearest = fmaxf(-dot(camera.eye, ray) / length2, 0);
    const float3 closest = along(camera.eye, nearest, ray);
    const float gap2 = dot(closest, closest);

    float4 ground = {};
    float air = __expf((1 - sqrtf(gap2)) / 0.008f), light = dot(closest, camera.sun);
    if (gap2 < 1) {
        const float t = nearest - sqrtf((1 - gap2) / length2);
        const float3 p = along(camera.eye, t, ray);
        const float facing = fminf(dot(ray, p), -1e-4f),
                    ring2 = fmaxf(p.x * p.x + p.z * p.z, 1e-8f);
        const auto gradient = [&](float3 step) {
            const float3 d = along(step, -dot(step, p) / facing, ray);
            return float2{t * (p.z * d.x - p.x * d.z) / ring2 / (2 * PI),
                          -t * d.y * rsqrtf(ring2) / PI};
        };
        const float2 uv = {0.5f + atan2f(p.x, p.z) / (2 * PI), atan2f(sqrtf(ring2), p.y) / PI};
        const float2 ddx = gradient(camera.across), ddy = gradient(camera.down);
        ground = dense ? tex2DGrad<float4>(dense, uv.x, uv.y, ddx, ddy)
                       : miptail::sample_grad(textures, id, uv, ddx, ddy);
        air = 1 - __expf(0.022f * sqrtf(length2) / facing);
        light = dot(p, camera.sun);
    }
    light = 1.3f * __saturatef(light + 0.1f);
    pixels[y * gridDim.x * blockDim.x + x] =
        make_uchar4(to_srgb(light * (ground.x * (1 - air) + 0.25f * air)),
                    to_srgb(light * (ground.y * (1 - air) + 0.48f * air)),
                    to_srgb(light * (ground.z * (1 - air) + air)), 255);
}
