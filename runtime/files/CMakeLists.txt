pkg_check_modules(GIT2 REQUIRED IMPORTED_TARGET libgit2>=1.5)
include(${PROJECT_SOURCE_DIR}/common/parcel.cmake)

sandboxd_library(files
  SOURCES ${PARCEL_SOURCES} apply.c bundle.c ignore.c node.c patch.c refs.c report.c review.c
    stage.c state.c steps.c transaction.c tree.c
  LINK images PkgConfig::CRYPTO PkgConfig::GIT2)

sandboxd_program(sandbox-files HELPER SOURCES confine.c main.c LINK files jail)

# The guest's tools as a program of the host, from no more sources than init has.
if(SANDBOXD_TESTS)
  set(portable base.c buf.c error.c file.c strv.c text.c)
  list(TRANSFORM portable PREPEND ${PROJECT_SOURCE_DIR}/common/)
  add_executable(guest-tools ${portable} ${PARCEL_SOURCES}
    ${PROJECT_SOURCE_DIR}/images/guest/init/tools/tools.c
    ${PROJECT_SOURCE_DIR}/images/guest/init/tools/files.c
    ${PROJECT_SOURCE_DIR}/images/guest/init/tools/layer.c
    ${PROJECT_SOURCE_DIR}/tests/unit/files/guest-tools/main.c)
  target_link_libraries(guest-tools PRIVATE host_flags)
  set_target_properties(guest-tools PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()
