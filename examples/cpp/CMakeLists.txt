# cmake -S examples/cpp -B target/cpp && cmake --build target/cpp && target/cpp/tunnel assets/bmng.jpg
cmake_minimum_required(VERSION 3.24)
set(CMAKE_CUDA_ARCHITECTURES 75 CACHE STRING "")
project(tunnel CUDA)

set(MIPTAIL ${CMAKE_CURRENT_SOURCE_DIR}/../..)
set(MIPTAIL_LIBRARY "" CACHE FILEPATH "A libmiptail.so that is built already")
add_executable(tunnel main.cu)
if(NOT MIPTAIL_LIBRARY)
    set(MIPTAIL_LIBRARY ${MIPTAIL}/target/release/libmiptail.so)
    add_custom_target(library WORKING_DIRECTORY ${MIPTAIL} BYPRODUCTS ${MIPTAIL_LIBRARY}
        COMMAND cargo rustc --release --lib --features capi --crate-type cdylib)
    add_dependencies(tunnel library)
endif()
target_include_directories(tunnel PRIVATE ${MIPTAIL}/include)
target_link_libraries(tunnel PRIVATE ${MIPTAIL_LIBRARY})
