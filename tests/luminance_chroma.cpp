// Writes colour.exr as luminance and chroma to chroma.exr, and what OpenEXR reads from that to theirs.exr.
// Its Python binding cannot write subsampled channels. The argument is the number of a compression method.

#include <ImfRgbaFile.h>

#include <cstdlib>
#include <vector>

static void convert(const char* from, const char* to, Imf::RgbaChannels channels, int method) {
    Imf::RgbaInputFile input(from);
    const int width = input.dataWindow().max.x + 1, height = input.dataWindow().max.y + 1;
    std::vector<Imf::Rgba> texels(width * height);
    input.setFrameBuffer(texels.data(), 1, width);
    input.readPixels(0, height - 1);
    Imf::Header header(width, height);
    header.compression() = Imf::Compression(method);
    Imf::RgbaOutputFile output(to, header, channels);
    output.setFrameBuffer(texels.data(), 1, width);
    output.writePixels(height);
}

int main(int, char** arguments) {
    convert("colour.exr", "chroma.exr", Imf::WRITE_YCA, std::atoi(arguments[1]));
    convert("chroma.exr", "theirs.exr", Imf::WRITE_RGBA, Imf::NO_COMPRESSION);
}
