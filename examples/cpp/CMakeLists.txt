# scripts/install target/prefix
# cmake -S examples/cpp -B target/cpp -DCMAKE_PREFIX_PATH=$PWD/target/prefix && cmake --build target/cpp
# target/cpp/tunnel assets/bmng.jpg
cmake_minimum_required(VERSION 3.24)
set(CMAKE_CUDA_ARCHITECTURES 75 CACHE STRING "")
project(tunnel CUDA)

find_package(miptail 0.1 REQUIRED)
add_executable(tunnel main.cu)
target_link_libraries(tunnel PRIVATE miptail::miptail)
