// Ray cones, and the footprints that they leave on surfaces.

namespace miptail {

// The beam of rays that one ray of a path tracer stands for. For a pinhole camera, the width is 0
// and the spread is the angle of one pixel.
struct RayCone {
    // Its diameter in the scene's units, and the angle by which it widens, in radians.
    float width, spread;

    // The cone further along its ray.
    __device__ RayCone advanced(float distance) const {
        return {width + spread * distance, spread};
    }

    // The cone after a bounce that widens it by an angle, as a rough or convex surface does.
    __device__ RayCone scattered(float angle) const { return {width, spread + angle}; }

    // The gradients of the ellipse in which the cone meets a surface. `dpdu` and `dpdv` are how far
    // the surface moves for a unit of each coordinate.
    __device__ __forceinline__ void gradients(float3 direction, float3 dpdu, float3 dpdv,
                                              float2* ddx, float2* ddy) const {
        using detail::cross_product;
        using detail::dot_product;
        using detail::with_length;
        const float3 area = cross_product(dpdu, dpdv), normal = with_length(area, 1.0f),
                     ray = with_length(direction, 1.0f);
        const float3 sideways = cross_product(normal, ray);
        // A ray that meets the surface head on leaves a circle, for which any axes will do.
        const float3 minor = dot_product(sideways, sideways) > 1e-8f ? sideways : dpdu;
        const float length = width / fmaxf(fabsf(dot_product(normal, ray)), 1.0f / 1024),
                    per_area = 1.0f / dot_product(area, normal);
        const auto in_uv = [&](float3 axis) {
            return float2{dot_product(axis, cross_product(dpdv, normal)) * per_area,
                          dot_product(axis, cross_product(normal, dpdu)) * per_area};
        };
        *ddx = in_uv(with_length(cross_product(minor, normal), length)),
        *ddy = in_uv(with_length(minor, width));
    }

    // The same for a triangle, from its corners and their coordinates.
    __device__ __forceinline__ void gradients_on_triangle(float3 direction,
                                                          const float3 (&corners)[3],
                                                          const float2 (&uvs)[3], float2* ddx,
                                                          float2* ddy) const {
        gradients(direction, detail::plus_scaled(corners[1], corners[0], -1.0f),
                  detail::plus_scaled(corners[2], corners[0], -1.0f), ddx, ddy);
        const auto in_uv = [&](float2 g) {
            return float2{g.x * (uvs[1].x - uvs[0].x) + g.y * (uvs[2].x - uvs[0].x),
                          g.x * (uvs[1].y - uvs[0].y) + g.y * (uvs[2].y - uvs[0].y)};
        };
        *ddx = in_uv(*ddx), *ddy = in_uv(*ddy);
    }
};

}  // namespace miptail
