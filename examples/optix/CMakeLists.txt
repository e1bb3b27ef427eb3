# scripts/install target/prefix
# cmake -S examples/optix -B target/optix -DCMAKE_PREFIX_PATH=$PWD/target/prefix -DOptiX_ROOT=YOUR_OPTIX_FOLDER
# cmake --build target/optix && target/optix/globe assets/bmng.jpg
cmake_minimum_required(VERSION 3.24)
set(CMAKE_CUDA_ARCHITECTURES 75-virtual CACHE STRING "")
project(globe CXX CUDA)

find_package(miptail 0.1 REQUIRED)
find_package(CUDAToolkit REQUIRED)
find_path(OptiX_INCLUDE_DIR optix.h PATH_SUFFIXES include HINTS ${OptiX_ROOT} ENV OptiX_ROOT ${OptiX_INSTALL_DIR})
if(NOT OptiX_INCLUDE_DIR)
    message(FATAL_ERROR "Set OptiX_ROOT to NVIDIA's OptiX SDK, or to a clone of github.com/NVIDIA/optix-dev.")
endif()
include_directories(${OptiX_INCLUDE_DIR})
link_libraries(miptail::miptail)

add_library(programs OBJECT programs.cu)
set_target_properties(programs PROPERTIES CUDA_PTX_COMPILATION ON)

add_executable(globe main.cpp)
add_dependencies(globe programs)
target_compile_features(globe PRIVATE cxx_std_20)
target_compile_definitions(globe PRIVATE PROGRAMS_PTX="$<TARGET_OBJECTS:programs>")
target_link_libraries(globe PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
