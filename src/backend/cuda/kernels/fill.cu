// Fills the atlas's pages from host memory. `fill.rs` launches it and mirrors its arguments.

struct Copy {
    const char* from;
    unsigned int surface;
    unsigned short pitch, top, layer, left, width, height;  // `left` and `width` are in bytes
};

struct Copies {
    Copy each[160];
};

// A block's quarter of a copy. Each thread has four reads in flight, since one takes microseconds.
template <class Word>
static __device__ void copy_quarter(const Copy& copy, unsigned int quarter) {
    const unsigned int across = copy.width / sizeof(Word), count = across * copy.height;
    for (unsigned int first = quarter * 1024 + threadIdx.x; first < count; first += 4096) {
        Word words[4];
#pragma unroll
        for (unsigned int n = 0, i = first; n < 4; n++, i += 256) {
            if (i < count)
                words[n] =
                    __ldcv(reinterpret_cast<const Word*>(copy.from + i / across * copy.pitch) +
                           i % across);
        }
#pragma unroll
        for (unsigned int n = 0, i = first; n < 4; n++, i += 256) {
            if (i < count)
                surf2DLayeredwrite(words[n], copy.surface, copy.left + i % across * sizeof(Word),
                                   copy.top + i / across, copy.layer);
        }
    }
}

extern "C" __global__ void fill_pages(const __grid_constant__ Copies copies, unsigned int count) {
    for (unsigned int i = blockIdx.x; i < 4 * count; i += gridDim.x) {
        const Copy& copy = copies.each[i / 4];
        const unsigned int offsets =
            (unsigned int)(unsigned long long)copy.from | copy.pitch | copy.left | copy.width;
        if (offsets % 16 == 0) copy_quarter<uint4>(copy, i % 4);
        else if (offsets % 4 == 0) copy_quarter<unsigned int>(copy, i % 4);
        else copy_quarter<unsigned char>(copy, i % 4);
    }
}
