// An OptiX host: `globe IMAGE [sparse|atlas]` puts a picture on a globe and on the floor under it,
// and writes globe.ppm.

#include <cuda_runtime.h>
#include <optix_function_table_definition.h>
#include <optix_stubs.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "parameters.h"

static void require(bool holds, const char* otherwise) {
    if (holds) return;
    std::fprintf(stderr, "globe: %s\n", otherwise);
    std::exit(1);
}

static void check(cudaError_t error) { require(error == cudaSuccess, cudaGetErrorString(error)); }
static void check(OptixResult result) {
    require(result == OPTIX_SUCCESS, optixGetErrorString(result));
}
static void check(miptail_status status) { require(status == MIPTAIL_OK, miptail_last_error()); }

// It lasts as long as the program.
template <class T>
static T* on_device(size_t count, const T* contents = nullptr) {
    T* memory;
    check(cudaMalloc(&memory, count * sizeof(T)));
    if (contents) check(cudaMemcpy(memory, contents, count * sizeof(T), cudaMemcpyDefault));
    return memory;
}

static void build_scene(OptixDeviceContext context, Parameters& parameters) {
    std::vector<float3> corners;
    std::vector<float2> uvs;
    const float2 quad[] = {{0, 0}, {1, 0}, {0, 1}, {0, 1}, {1, 0}, {1, 1}};
    for (const float2 own : quad) {
        corners.push_back({400 * own.x - 200, 0, 400 * own.y - 394});
        uvs.push_back({25 * own.x, 50 * own.y});
    }
    for (int cell = 0; cell < 128 * 64; cell++) {
        for (const float2 own : quad) {
            const float2 uv = {(cell % 128 + own.x) / 128, (cell / 128 + own.y) / 64};
            const float longitude = 6.2831853f * (uv.x - 0.55f), ring = std::sin(3.1415927f * uv.y);
            corners.push_back({ring * std::sin(longitude), 1 + std::cos(3.1415927f * uv.y),
                               ring * std::cos(longitude)});
            uvs.push_back(uv);
        }
    }
    parameters.corners = on_device(corners.size(), corners.data());
    parameters.uvs = on_device(uvs.size(), uvs.data());

    const CUdeviceptr vertices = CUdeviceptr(parameters.corners);
    const unsigned flags = OPTIX_GEOMETRY_FLAG_NONE;
    const OptixBuildInput input = {.type = OPTIX_BUILD_INPUT_TYPE_TRIANGLES,
                                   .triangleArray = {.vertexBuffers = &vertices,
                                                     .numVertices = unsigned(corners.size()),
                                                     .vertexFormat = OPTIX_VERTEX_FORMAT_FLOAT3,
                                                     .flags = &flags,
                                                     .numSbtRecords = 1}};
    const OptixAccelBuildOptions options = {.operation = OPTIX_BUILD_OPERATION_BUILD};
    OptixAccelBufferSizes sizes;
    check(optixAccelComputeMemoryUsage(context, &options, &input, 1, &sizes));
    check(optixAccelBuild(
        context, nullptr, &options, &input, 1, CUdeviceptr(on_device<char>(sizes.tempSizeInBytes)),
        sizes.tempSizeInBytes, CUdeviceptr(on_device<char>(sizes.outputSizeInBytes)),
        sizes.outputSizeInBytes, &parameters.scene, nullptr, 0));
}

static OptixPipeline build_pipeline(OptixDeviceContext context, OptixShaderBindingTable& table) {
    std::ifstream file(PROGRAMS_PTX);
    const std::string ptx(std::istreambuf_iterator<char>(file), {});
    require(!ptx.empty(), PROGRAMS_PTX " cannot be read");
    const OptixModuleCompileOptions for_module = {};
    const OptixPipelineCompileOptions for_pipeline = {
        .traversableGraphFlags = OPTIX_TRAVERSABLE_GRAPH_FLAG_ALLOW_SINGLE_GAS,
        .numPayloadValues = 4,
        .numAttributeValues = 2,
        .pipelineLaunchParamsVariableName = "parameters"};
    OptixModule module;
    check(optixModuleCreate(context, &for_module, &for_pipeline, ptx.data(), ptx.size(), nullptr,
                            nullptr, &module));

    const OptixProgramGroupDesc programs[] = {
        {.kind = OPTIX_PROGRAM_GROUP_KIND_RAYGEN, .raygen = {module, "__raygen__pixel"}},
        {.kind = OPTIX_PROGRAM_GROUP_KIND_MISS, .miss = {module, "__miss__sky"}},
        {.kind = OPTIX_PROGRAM_GROUP_KIND_HITGROUP,
         .hitgroup = {module, "__closesthit__textured"}}};
    const OptixProgramGroupOptions for_groups = {};
    OptixProgramGroup groups[3];
    check(optixProgramGroupCreate(context, programs, 3, &for_groups, nullptr, nullptr, groups));

    constexpr unsigned RECORD = OPTIX_SBT_RECORD_HEADER_SIZE;
    alignas(OPTIX_SBT_RECORD_ALIGNMENT) char headers[3 * RECORD];
    for (int i = 0; i < 3; i++) check(optixSbtRecordPackHeader(groups[i], headers + i * RECORD));
    const CUdeviceptr records = CUdeviceptr(on_device(sizeof headers, headers));
    table = {.raygenRecord = records,
             .missRecordBase = records + RECORD,
             .missRecordStrideInBytes = RECORD,
             .missRecordCount = 1,
             .hitgroupRecordBase = records + 2 * RECORD,
             .hitgroupRecordStrideInBytes = RECORD,
             .hitgroupRecordCount = 1};

    const OptixPipelineLinkOptions for_linking = {.maxTraceDepth = 1};
    OptixPipeline pipeline;
    check(optixPipelineCreate(context, &for_pipeline, &for_linking, groups, 3, nullptr, nullptr,
                              &pipeline));
    return pipeline;
}

struct Renderer {
    cudaStream_t stream;
    miptail_streamer* streamer;
    OptixPipeline pipeline;
    OptixShaderBindingTable table;
    Parameters parameters, *device_parameters;
    unsigned* items;
};

// One launch, in one of miptail's frames.
static int64_t pass(void* user, const uint32_t* items, size_t count, uint32_t* missed) {
    Renderer& r = *static_cast<Renderer*>(user);
    check(cudaMemcpyAsync(r.items, items, 4 * count, cudaMemcpyDefault, r.stream));
    check(cudaMemsetAsync(r.parameters.missed, 0, 4, r.stream));

    check(miptail_begin_frame(r.streamer, r.stream, &r.parameters.textures,
                              sizeof r.parameters.textures));
    check(cudaMemcpyAsync(r.device_parameters, &r.parameters, sizeof(Parameters), cudaMemcpyDefault,
                          r.stream));
    check(optixLaunch(r.pipeline, r.stream, CUdeviceptr(r.device_parameters), sizeof(Parameters),
                      &r.table, count, 1, 1));
    check(miptail_finish_frame(r.streamer));

    unsigned misses;
    check(cudaMemcpyAsync(&misses, r.parameters.missed, 4, cudaMemcpyDefault, r.stream));
    check(cudaMemcpyAsync(missed, r.parameters.missed + 1, 4 * count, cudaMemcpyDefault, r.stream));
    check(cudaStreamSynchronize(r.stream));
    return misses;
}

int main(int argc, char** argv) {
    const std::string backend = argc == 3 ? argv[2] : "atlas";
    require((argc == 2 || argc == 3) && (backend == "atlas" || backend == "sparse"),
            "usage: globe IMAGE [sparse|atlas]");
    Renderer r = {};
    check(cudaStreamCreateWithFlags(&r.stream, cudaStreamNonBlocking));
    require(optixInit() == OPTIX_SUCCESS,
            "the driver has no OptiX, or is older than these headers");
    const OptixDeviceContextOptions logging = {
        .logCallbackFunction = [](unsigned, const char*, const char* text,
                                  void*) { std::fprintf(stderr, "OptiX: %s\n", text); },
        .logCallbackLevel = 3};
    OptixDeviceContext context;
    check(optixDeviceContextCreate(nullptr, &logging, &context));
    build_scene(context, r.parameters);
    r.pipeline = build_pipeline(context, r.table);
    r.parameters.items = r.items = on_device<unsigned>(WIDTH * HEIGHT);
    r.parameters.missed = on_device<unsigned>(WIDTH * HEIGHT + 1);
    r.parameters.pixels = on_device<uchar3>(WIDTH * HEIGHT);
    r.device_parameters = on_device<Parameters>(1);
    check(cudaDeviceSynchronize());

    const miptail_config config = {.device_budget = 16 << 20};
    const miptail_sampler sampler = {.anisotropy = 16,
                                     .address = {MIPTAIL_ADDRESS_WRAP, MIPTAIL_ADDRESS_WRAP}};
    miptail_source* source;
    check(miptail_streamer_new(backend == "atlas" ? MIPTAIL_BACKEND_ATLAS : MIPTAIL_BACKEND_SPARSE,
                               r.stream, &config, &r.streamer));
    check(miptail_source_open(argv[1], nullptr, &source));
    check(miptail_add(r.streamer, source, &sampler, nullptr, &r.parameters.texture));
    miptail_source_free(source);

    check(miptail_until_exact(r.streamer, WIDTH * HEIGHT, pass, &r));
    char summary[4096];
    check(miptail_get_summary(r.streamer, summary, sizeof summary));
    std::puts(summary);
    miptail_streamer_free(r.streamer);

    std::vector<char> pixels(3 * WIDTH * HEIGHT);
    check(cudaMemcpy(pixels.data(), r.parameters.pixels, pixels.size(), cudaMemcpyDefault));
    std::ofstream file("globe.ppm", std::ios::binary);
    file << "P6 " << WIDTH << " " << HEIGHT << " 255\n";
    require(file.write(pixels.data(), pixels.size()).flush().good(), "globe.ppm cannot be written");
}
