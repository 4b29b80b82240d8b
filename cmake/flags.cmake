# Compiler and linker flags. `host_flags` is what the host's programs add to those that the
# guest's init shares.
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)

add_compile_definitions(_GNU_SOURCE SANDBOXD_VERSION="${PROJECT_VERSION}")
include_directories(${PROJECT_SOURCE_DIR})
add_compile_options(
  -Wall -Wextra -Wshadow -Wformat=2 -Wvla -Wundef -Wwrite-strings -Wpointer-arith
  -Wstrict-prototypes -Wmissing-prototypes -Wold-style-definition -Wimplicit-fallthrough
  -Wno-missing-field-initializers
  -fstack-protector-strong -fstack-clash-protection -fno-common
  -ffunction-sections -fdata-sections
  -ffile-prefix-map=${PROJECT_SOURCE_DIR}=. -ffile-prefix-map=${PROJECT_BINARY_DIR}=.)
add_link_options(LINKER:-z,relro,-z,now,-z,noexecstack,--as-needed,--gc-sections)
if(SANDBOXD_WERROR)
  add_compile_options(-Werror)
endif()

add_library(host_flags INTERFACE)
target_compile_options(host_flags INTERFACE -fPIE -fcf-protection)
target_link_options(host_flags INTERFACE -pie)
if(SANDBOXD_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  target_compile_options(host_flags INTERFACE ${sanitizers})
  target_compile_definitions(host_flags INTERFACE SANDBOXD_SANITIZE)
  target_link_options(host_flags INTERFACE ${sanitizers})
  if(SANDBOXD_FUZZ)
    target_compile_options(host_flags INTERFACE -fsanitize=fuzzer-no-link)
  endif()
else()
  target_compile_options(host_flags INTERFACE
    $<$<NOT:$<CONFIG:Debug>>:-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3>)
endif()
