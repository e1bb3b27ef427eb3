// miptail's device side: sampling streamed textures from CUDA kernels. For nvcc and NVRTC alike.
//
//     __global__ void shade(miptail::Textures textures, miptail::TextureId id, ...) {
//         bool exact;
//         float4 color = miptail::sample_grad(textures, id, uv, ddx, ddy, &exact);
//     }
//
// Every sample has a colour: from the level asked for if that is resident (`exact`), else from the
// finest level that is, else the sampler's fallback colour. What was missing is requested.
//
// Coordinates run from 0 to 1. A NaN coordinate or level counts as 0, and a NaN or infinite
// gradient asks for the coarsest level. A removed texture, or one of another shape than the
// function's, gives transparent black, not exact.
//
// The same kernel runs on both GPU backends. Compile against the header of the library that you run
// with.
//
// Callers need three of the parts below: `sampling` has the usual calls, `filters` has bicubic and
// stochastic filters, derivatives and environment maps, and `cones` turns ray cones into gradients.
// The namespace `detail` is not for callers. Each part needs those before it.

#ifndef MIPTAIL_CUH
#define MIPTAIL_CUH

#include "miptail/types.cuh"
#include "miptail/tables.cuh"
#include "miptail/places.cuh"
#include "miptail/sparse.cuh"
#include "miptail/atlas.cuh"
#include "miptail/atlas_volumes.cuh"
#include "miptail/sampling.cuh"
#include "miptail/windows.cuh"
#include "miptail/environment.cuh"
#include "miptail/filters.cuh"
#include "miptail/cones.cuh"

#undef MIPTAIL_FN

#endif
