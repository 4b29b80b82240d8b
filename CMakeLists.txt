cmake_minimum_required(VERSION 3.20)
project(sandboxd VERSION 0.1.0 LANGUAGES C)

option(SANDBOXD_WERROR "Treat compiler warnings as errors" OFF)
option(SANDBOXD_SANITIZE "Build the host programs with ASan and UBSan" OFF)
option(SANDBOXD_TESTS "Build the tests" OFF)
set(SANDBOXD_KERNEL "" CACHE FILEPATH "A guest kernel to use instead of building one")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(cmake/flags.cmake)
include(cmake/targets.cmake)

find_package(PkgConfig REQUIRED)
pkg_check_modules(ARCHIVE REQUIRED IMPORTED_TARGET libarchive)
pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET libcrypto)
pkg_check_modules(JSONC REQUIRED IMPORTED_TARGET json-c)
pkg_check_modules(MHD REQUIRED IMPORTED_TARGET libmicrohttpd)
pkg_check_modules(SECCOMP REQUIRED IMPORTED_TARGET libseccomp)
pkg_check_modules(URING REQUIRED IMPORTED_TARGET liburing)
pkg_check_modules(UV REQUIRED IMPORTED_TARGET libuv)

add_subdirectory(common)
add_subdirectory(runtime/jail)
add_subdirectory(policy)
add_subdirectory(images)

if(SANDBOXD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
