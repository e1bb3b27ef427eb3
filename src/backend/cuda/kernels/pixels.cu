// Turns decoded texels into a caller's pixels. `decode/regions.rs` launches it.

// Copies the first `kept` bytes of each texel of `size`. A thread writes one of `count` bytes.
extern "C" __global__ void keep_leading(const unsigned char* texels, unsigned char* pixels,
                                        unsigned int size, unsigned int kept, unsigned int count) {
    const unsigned int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) pixels[i] = texels[i / kept * size + i % kept];
}
