// A path tracer: marbles on a bumpy map, under the sun and an environment map. Each thread makes
// one whole pixel, or says that it missed.

#include "miptail.cuh"

#include "../megatexture/srgb.cuh"

struct Marble {
    float3 center;
    float radius, spin;
    miptail::TextureId texture;
};

enum { WIDTH = 1280, HEIGHT = 704, BLOCK = 32, PATHS = 64, BOUNCES = 3 };
// A member of the map is this wide, and its first starts here.
constexpr float MEMBER = 8.0f, MAP_LEFT = -32.0f, MAP_FRONT = -14.0f;
// The map is its own bump map: this is how high its white stands.
constexpr float RELIEF = 0.035f;
constexpr float PI = 3.1415927f;

static __device__ float3 operator+(float3 a, float3 b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
static __device__ float3 operator-(float3 a, float3 b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
static __device__ float3 operator*(float3 a, float3 b) { return {a.x * b.x, a.y * b.y, a.z * b.z}; }
static __device__ float3 operator*(float3 a, float s) { return {a.x * s, a.y * s, a.z * s}; }
static __device__ float dot(float3 a, float3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
static __device__ float3 unit(float3 a) { return a * rsqrtf(dot(a, a) + 1e-12f); }

// It depends only on the pixel, so a pixel that is run again takes the same paths.
struct Random {
    unsigned int state;

    __device__ float next() {
        state = state * 747796405u + 2891336453u;
        const unsigned int word = (state >> (state >> 28) + 4 ^ state) * 277803737u;
        return (word >> 22 ^ word) / 4294967296.0f;
    }

    __device__ float3 direction() {
        const float y = 2 * next() - 1, angle = 6.2831853f * next(),
                    r = sqrtf(fmaxf(1 - y * y, 0.0f));
        return {r * __cosf(angle), y, r * __sinf(angle)};
    }
};

// The nearest marble, or `count` for the ground, or -1 for the sky.
static __device__ int hit(const Marble* marbles, int count, float3 from, float3 way,
                          float& distance) {
    int nearest = way.y < -1e-4f ? count : -1;
    distance = nearest < 0 ? 1e9f : -from.y / way.y;
    for (int i = 0; i < count; i++) {
        const float3 to = marbles[i].center - from;
        const float along = dot(to, way),
                    gap = marbles[i].radius * marbles[i].radius - dot(to, to) + along * along;
        if (gap > 0 && along > 0 && along - sqrtf(gap) < distance)
            distance = along - sqrtf(gap), nearest = i;
    }
    return nearest;
}

// What a ray finds on a surface.
struct Surface {
    float3 color, normal;
    bool exact;
};

// Bicubic where it is magnified, since the slope of a bilinear filter would show each texel as a
// facet.
static __device__ Surface on_map(const miptail::Textures& textures, miptail::TextureId map,
                                 float3 at, float3 way, miptail::RayCone cone) {
    float2 ddx, ddy;
    cone.gradients(way, {MEMBER, 0, 0}, {0, 0, MEMBER}, &ddx, &ddy);
    const float2 uv = {(at.x - MAP_LEFT) / MEMBER, (at.z - MAP_FRONT) / MEMBER};
    float4 du, dv;
    bool exact;
    const float4 color =
        miptail::sample_derivatives(textures, map, miptail::TextureLookup::by_grad(uv, ddx, ddy),
                                    miptail::Interpolation::SmartBicubic, &du, &dv, &exact);
    return {{color.x, color.y, color.z},
            unit({-RELIEF / MEMBER * du.y, 1, -RELIEF / MEMBER * dv.y}),
            exact};
}

// One texel for each path. The paths of a pixel then do the filtering between them.
static __device__ Surface on_marble(const miptail::Textures& textures, const Marble& marble,
                                    float3 normal, float3 way, miptail::RayCone cone,
                                    Random& random) {
    const float ring = fmaxf(hypotf(normal.x, normal.z), 1e-3f);
    const float3 east = {-normal.z, 0, normal.x},
                 south = {normal.x * normal.y / ring, -ring, normal.z * normal.y / ring};
    float2 ddx, ddy;
    cone.gradients(way, east * (2 * PI * marble.radius), south * (PI * marble.radius), &ddx, &ddy);
    const float2 uv = {atan2f(normal.x, -normal.z) / (2 * PI) + marble.spin,
                       acosf(normal.y * 0.99999f) / PI};
    const float4 choices = {random.next(), random.next(), random.next(), random.next()};
    bool exact;
    const float4 color = miptail::sample_stochastic(
        textures, marble.texture, miptail::TextureLookup::by_grad(uv, ddx, ddy),
        miptail::Interpolation::SmartBicubic, choices, &exact);
    return {{color.x, color.y, color.z}, normal, exact};
}

extern "C" __global__ void trace(miptail::Textures textures, miptail::TextureId map,
                                 miptail::TextureId sky, const Marble* marbles, int count,
                                 const unsigned int* items, unsigned int length, uchar4* pixels,
                                 unsigned int* missed) {
    const unsigned int thread = blockIdx.x * blockDim.x + threadIdx.x;
    if (thread >= length) return;
    // Items run block by block, so that neighbours in a pass share tiles.
    const unsigned int item = items[thread], block = item / (BLOCK * BLOCK);
    const unsigned int x = block % (WIDTH / BLOCK) * BLOCK + item % BLOCK,
                       y = block / (WIDTH / BLOCK) * BLOCK + item / BLOCK % BLOCK;
    const float3 ahead = unit({0, -0.62f, 1}), up = {0, ahead.z, -ahead.y},
                 sun = unit({-0.7f, 0.8f, -0.35f});
    const float pixel = 0.8f / WIDTH;
    Random random = {item * 0x9e3779b1u};
    float3 sum = {};
    bool all_exact = true;
    // After a miss the pixel is lost, but a few more paths find more of what it needs.
    for (int path = 0; path < PATHS && (all_exact || path % 16); path++) {
        const float across = (x + random.next() - WIDTH / 2) * pixel,
                    down = (y + random.next() - HEIGHT / 2) * pixel;
        float3 from = {3, 9, -13}, way = unit(ahead + float3{across, 0, 0} - up * down),
               weight = {1, 1, 1};
        // The ray is a cone, whose footprint chooses the level. It is narrow, since a pixel has
        // many.
        miptail::RayCone cone = {0, pixel / 4};
        float distance;
        for (int bounce = 0; bounce < BOUNCES; bounce++) {
            const int i = hit(marbles, count, from, way, distance);
            if (i < 0) {
                bool exact;
                const float4 light = miptail::sample_filtered(
                    textures, sky, miptail::TextureLookup::by_direction_cone(way, cone.spread),
                    miptail::Interpolation::Plain, &exact);
                sum = sum + weight * float3{light.x, light.y, light.z}, all_exact &= exact;
                break;
            }
            from = from + way * distance, cone = cone.advanced(distance);
            const bool is_marble = i < count;
            const float3 normal = is_marble ? unit(from - marbles[i].center) : float3{0, 1, 0};
            from = from + normal * 1e-3f;
            const float grazing = 1 + dot(way, normal);
            if (is_marble && random.next() < 0.05f + 0.6f * grazing * grazing * grazing * grazing) {
                way = way - normal * (2 * dot(way, normal)), cone = cone.scattered(0.03f);
                continue;
            }

            const Surface surface = is_marble
                                        ? on_marble(textures, marbles[i], normal, way, cone, random)
                                        : on_map(textures, map, from, way, cone);
            weight = weight * surface.color, all_exact &= surface.exact;
            const float3 light = unit(sun + random.direction() * 0.06f);
            const float facing = dot(light, surface.normal);
            if (facing > 0 && hit(marbles, count, from, light, distance) < 0)
                sum = sum + weight * float3{1.5f, 1.35f, 1.1f} * facing;
            // Bounces ignore the bumps, so that a missing tile does not send a path to other tiles.
            way = unit(normal + random.direction()), cone = cone.scattered(0.3f);
        }
    }
    if (all_exact)
        pixels[y * WIDTH + x] = {to_srgb(sum.x / PATHS), to_srgb(sum.y / PATHS),
                                 to_srgb(sum.z / PATHS), 255};
    else missed[1 + atomicAdd(missed, 1)] = item;
}
