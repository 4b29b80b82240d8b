# Each target is a fuzzer with SANDBOXD_FUZZ, and otherwise replays the files that it is given.

# An imported target is seen only in the folder that found it.
pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl>=7.87)
pkg_check_modules(LLHTTP QUIET IMPORTED_TARGET libllhttp>=8.1)
pkg_check_modules(SSL REQUIRED IMPORTED_TARGET openssl>=3)
pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET zlib)

sandboxd_library(fuzz SOURCES fuzz.c LINK common)
add_library(fuzz_mutate OBJECT mutate.c)
target_link_libraries(fuzz_mutate PRIVATE common)
add_library(fuzz_replay OBJECT replay.c)
target_link_libraries(fuzz_replay PRIVATE common)
if(SANDBOXD_FUZZ)
  # Only the product's edges guide the fuzzer, and count as coverage.
  file(GLOB own *.c)
  set_source_files_properties(${own} PROPERTIES COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
endif()

# fuzz_target(NAME SOURCES file... [PROGRAMS target...] [LINK target...]); it may call any part of
# the PROGRAMS.
function(fuzz_target name)
  cmake_parse_arguments(ARG "" "" "SOURCES;PROGRAMS;LINK" ${ARGN})
  add_executable(fuzz-${name} ${ARG_SOURCES})
  foreach(program ${ARG_PROGRAMS})
    if(NOT TARGET parts-of-${program})
      get_target_property(libraries ${program} LINK_LIBRARIES)
      sandboxd_library(parts-of-${program} SOURCES $<TARGET_OBJECTS:${program}> LINK ${libraries})
      set_target_properties(parts-of-${program} PROPERTIES LINKER_LANGUAGE C)
    endif()
    target_link_libraries(fuzz-${name} PRIVATE parts-of-${program})
  endforeach()
  target_link_libraries(fuzz-${name} PRIVATE fuzz ${ARG_LINK})
  if(SANDBOXD_FUZZ)
    target_link_libraries(fuzz-${name} PRIVATE fuzz_mutate -fsanitize=fuzzer)
  else()
    target_link_libraries(fuzz-${name} PRIVATE fuzz_replay)
  endif()
endfunction()

set(net ${PROJECT_SOURCE_DIR}/images/guest/init/net)
fuzz_target(devices SOURCES devices.c devices_boot.c LINK vmm_x86)
target_link_options(fuzz-devices PRIVATE LINKER:--wrap=_exit,--wrap=writev)
fuzz_target(mounts SOURCES mounts.c PROGRAMS sandbox-broker)
foreach(function buf_reserve error_print exit file_read_fd guest_malformed guest_notify guest_reply
    recv request_resume shim_may_write shim_note_denial shim_note_read slots_remove)
  target_link_options(fuzz-mounts PRIVATE LINKER:--wrap=${function})
endforeach()
fuzz_target(guest
  SOURCES guest.c guest_files.c guest_init.c ${net}/dns.c ${net}/packet.c
    ${PROJECT_SOURCE_DIR}/runtime/shim/net/wish.c
  PROGRAMS sandbox-http LINK files resolv)
fuzz_target(shim SOURCES shim.c shim_world.c PROGRAMS sandbox-shim)
foreach(function clock_gettime connect engine_is_open engine_socket grants_end grants_live
    limits_note_stopping lookup_cancel lookup_start peer_notify record_after record_before
    record_cancel sandbox_announce vmm_note_link_lost vmm_stop)
  target_link_options(fuzz-shim PRIVATE LINKER:--wrap=${function})
endforeach()
fuzz_target(remote SOURCES remote.c remote_layers.c ${PROJECT_SOURCE_DIR}/runtime/shim/net/tunnel.c
  PROGRAMS sandbox-image sandbox-http)
fuzz_target(user
  SOURCES user.c user_api.c user_login.c user_words.c ${PROJECT_SOURCE_DIR}/daemon/api/query.c
  PROGRAMS sandbox-runtime sandboxctl LINK chain files)
fuzz_target(stored
  SOURCES stored.c stored_checkpoints.c stored_report.c
    ${PROJECT_SOURCE_DIR}/daemon/checkpoint/cipher.c
    ${PROJECT_SOURCE_DIR}/runtime/shim/checkpoint/state.c
  PROGRAMS sandboxctl LINK backend chain files)
target_link_options(fuzz-stored
  PRIVATE LINKER:--wrap=changes_fetch,--wrap=client_call,--wrap=reading_to_end)
fuzz_target(exports SOURCES exports.c PROGRAMS sandboxd)
target_link_options(fuzz-exports PRIVATE LINKER:--wrap=host_choose_vmm,--wrap=x86_describe_cpu)
