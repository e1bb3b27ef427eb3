cmake_minimum_required(VERSION 3.24)
project(host CXX)

find_package(miptail 0.1 REQUIRED)
find_package(Threads REQUIRED)
add_executable(host host.cpp)
target_compile_features(host PRIVATE cxx_std_20)
target_compile_options(host PRIVATE -Wall -Werror)
target_link_libraries(host PRIVATE miptail::miptail Threads::Threads)
