// OptiX programs. The closest-hit program samples a streamed texture over the footprint of its
// ray's cone.

#include "parameters.h"

extern "C" {
__constant__ Parameters parameters;
}

// The angle of one pixel.
constexpr float PIXEL = 0.9f / WIDTH;

// The payload is a linear colour, and whether it is exact.
static __device__ void answer(float red, float green, float blue, bool exact) {
    optixSetPayload_0(__float_as_uint(red)), optixSetPayload_1(__float_as_uint(green));
    optixSetPayload_2(__float_as_uint(blue)), optixSetPayload_3(exact);
}

extern "C" __global__ void __closesthit__textured() {
    const float3* p = parameters.corners + 3 * optixGetPrimitiveIndex();
    const float2 *t = parameters.uvs + 3 * optixGetPrimitiveIndex(),
                 b = optixGetTriangleBarycentrics();
    const float2 uv = {t[0].x + b.x * (t[1].x - t[0].x) + b.y * (t[2].x - t[0].x),
                       t[0].y + b.x * (t[1].y - t[0].y) + b.y * (t[2].y - t[0].y)};
    float2 ddx, ddy;
    const miptail::RayCone cone = miptail::RayCone{0, PIXEL}.advanced(optixGetRayTmax());
    cone.gradients_on_triangle(optixGetWorldRayDirection(), {p[0], p[1], p[2]}, {t[0], t[1], t[2]},
                               &ddx, &ddy);
    bool exact;
    const float4 color = miptail::sample_filtered(parameters.textures, parameters.texture,
                                                  miptail::TextureLookup::by_grad(uv, ddx, ddy),
                                                  miptail::Interpolation::SmartBicubic, &exact);
    answer(color.x, color.y, color.z, exact);
}

extern "C" __global__ void __miss__sky() { answer(0.35f, 0.5f, 0.8f, true); }

extern "C" __global__ void __raygen__pixel() {
    const unsigned item = parameters.items[optixGetLaunchIndex().x];
    const float x = (item % WIDTH + 0.5f - WIDTH / 2) * PIXEL,
                y = (0.3f * HEIGHT - item / WIDTH) * PIXEL, scale = rsqrtf(x * x + y * y + 1);
    unsigned red, green, blue, exact;
    optixTrace(parameters.scene, {0, 1.5f, 5}, {x * scale, y * scale, -scale}, 0, 1e9f, 0, 255,
               OPTIX_RAY_FLAG_DISABLE_ANYHIT, 0, 1, 0, red, green, blue, exact);
    const auto encode = [](unsigned bits) {
        return 255 * powf(__saturatef(__uint_as_float(bits)), 0.45f);
    };
    parameters.pixels[item] = make_uchar3(encode(red), encode(green), encode(blue));
    if (!exact) parameters.missed[1 + atomicAdd(parameters.missed, 1)] = item;
}
