// Measures how far the hardware's level of detail is from the header's estimate. `checks.rs`
// launches it.

#include "miptail.cuh"

using namespace miptail::detail;

// Steps a PCG generator, and returns a number from 0 to 1.
static __device__ float uniform(u32& state) {
    state = state * 747796405u + 2891336453u;
    const u32 word = (state >> ((state >> 28) + 4) ^ state) * 277803737u;
    return (word >> 22 ^ word) * 0x1p-32f;
}

// A gradient in any direction, from half a texel to 128 texels long.
static __device__ float3 random_gradient(u32& state) {
    const float length = exp2f(8.0f * uniform(state) - 1.0f), angle = 6.2831853f * uniform(state);
    return {length * __cosf(angle), length * __sinf(angle), 0.0f};
}

// Each texel of `levels` holds its level's number, so a trilinear sample is the level that was
// chosen.
extern "C" __global__ void worst_level_error(u64 levels, float side, u32 anisotropy_log2,
                                             u32* worst) {
    u32 state = (blockIdx.x * blockDim.x + threadIdx.x) * 0x9e3779b9u + anisotropy_log2;
    const float3 dx = random_gradient(state), dy = random_gradient(state);
    Record record = {};
    record.bits = anisotropy_log2 << ANISOTROPY_AT;
    const float ours = fmaxf(Ellipse(dx, dy, false).level(record), 0.0f);
    const float hardware =
        tex2DGrad<float>(levels, 0.5f, 0.5f, make_float2(dx.x / side, dx.y / side),
                         make_float2(dy.x / side, dy.y / side));
    // Positive floats are in the same order as their bits.
    atomicMax(worst, __float_as_uint(fabsf(hardware - ours)));
}
