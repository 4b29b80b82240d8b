pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# Each unit/FOLDER/NAME.c is one cmocka program, linked with the libraries named for its folder.
function(unit_tests folder)
  file(GLOB sources CONFIGURE_DEPENDS unit/${folder}/*.c)
  foreach(source ${sources})
    get_filename_component(name ${source} NAME_WE)
    add_executable(test-${folder}-${name} ${source})
    target_link_libraries(test-${folder}-${name} PRIVATE ${ARGN} PkgConfig::CMOCKA)
    add_test(NAME ${folder}/${name} COMMAND test-${folder}-${name})
  endforeach()
endfunction()

unit_tests(common common)
unit_tests(http http_redact)
unit_tests(images images)
unit_tests(policy plan)
unit_tests(files files)
unit_tests(broker broker_tables broker_relay)
unit_tests(daemon chain)
unit_tests(guest guest_dns)
unit_tests(backend backend)
unit_tests(vmm vmm_x86)

# A test builds the fuzzer, with clang. This keeps it compiling, and shows it to the analysers.
add_library(fuzz-vmm-devices OBJECT fuzz/vmm_devices.c)

add_subdirectory(e2e/guest)
add_subdirectory(e2e/machine)
include(bench/decide.cmake)
include(bench/audit.cmake)

add_executable(stepper e2e/stepper.c)
target_link_libraries(stepper PRIVATE common)
