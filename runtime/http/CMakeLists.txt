pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl>=7.87)
pkg_check_modules(SSL REQUIRED IMPORTED_TARGET openssl>=3)

# llhttp is Node's parser. Debian 12 has no library of it, but ships its C source in node-llhttp.
pkg_check_modules(LLHTTP QUIET IMPORTED_TARGET libllhttp>=8.1)
if(LLHTTP_FOUND)
  set(llhttp PkgConfig::LLHTTP)
else()
  find_path(LLHTTP_SOURCE llhttp.c PATHS /usr/share/llhttp)
  find_path(LLHTTP_INCLUDE llhttp.h PATHS /usr/share/include/llhttp)
  if(NOT LLHTTP_SOURCE OR NOT LLHTTP_INCLUDE)
    message(FATAL_ERROR "llhttp is missing: install libllhttp-dev, or on Debian 12 node-llhttp")
  endif()
  set(llhttp llhttp_source)
  sandboxd_library(${llhttp}
    SOURCES ${LLHTTP_SOURCE}/api.c ${LLHTTP_SOURCE}/http.c ${LLHTTP_SOURCE}/llhttp.c)
  target_include_directories(${llhttp} SYSTEM PUBLIC ${LLHTTP_INCLUDE})
  target_compile_definitions(${llhttp} PUBLIC LLHTTP_STRICT_MODE=1)
  target_compile_options(${llhttp} PRIVATE -w)
endif()

# The shim links this too.
sandboxd_library(http_protocol SOURCES protocol.c LINK common)

# The parts that do no I/O are a library, for the unit tests.
sandboxd_library(http_redact SOURCES redact.c secret.c websocket.c LINK common PkgConfig::CRYPTO)

sandboxd_program(sandbox-http HELPER
  SOURCES authority.c flow.c guest.c headers.c main.c reply.c request.c upstream.c
  LINK http_protocol http_redact jail policy ${llhttp} PkgConfig::CURL PkgConfig::SSL)
