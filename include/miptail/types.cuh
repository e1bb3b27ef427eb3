// The types that kernels and the host share.

#define MIPTAIL_FN static __device__ __forceinline__

namespace miptail {

// A texture, as `TextureId::to_bits` gives it. 0 names none.
typedef unsigned int TextureId;

// One frame's view of all textures, from `Frame::textures`. Good until that frame is finished.
struct Textures {
    const uint4* records;
    // The hash table of resident tiles: a tile (x, y), its page (z), and when it last reported (w).
    uint4* cells;
    // The set of misses that this frame has already reported.
    unsigned long long* seen;
    // The number of reports so far, followed by the version of the records.
    unsigned int* count;
    // A ring in host memory.
    unsigned long long* reports;
    unsigned int record_count, cell_shift, cell_mask, report_mask, frame, period, is_atlas;
    // On `sparse`, how far the hardware's level of detail may be from ours.
    float level_margin;
};

// How the texels of one level are weighted. The sampler still decides the levels and the
// anisotropy.
enum class Interpolation : unsigned int {
    // As the sampler's filter says: the nearest texel, or linear between four.
    Plain = 0,
    // A cubic B-spline through 16 texels. It is a little softer, and its derivatives have no steps.
    Bicubic = 1,
    // Bicubic on level 0, which is the only one that is magnified, and plain on the others.
    SmartBicubic = 2,
};

}  // namespace miptail
