static __device__ unsigned char to_srgb(float v) {
    v = __saturatef(v);
    return 0.5f + 255 * (v <= 0.0031308f ? 12.92f * v : 1.055f * powf(v, 1 / 2.4f) - 0.055f);
}
