# What an installation has besides the programs: man pages, completions, units and the manual.

set(generated ${PROJECT_BINARY_DIR}/share)
set(completions ${generated}/bash-completion/completions/sandboxctl
  ${generated}/zsh/site-functions/_sandboxctl)
add_custom_command(OUTPUT ${generated}/man/man1/sandboxctl.1 ${completions}
  COMMAND ${CMAKE_COMMAND} -E rm -rf man bash-completion zsh
  COMMAND ${CMAKE_COMMAND} -E make_directory bash-completion/completions zsh/site-functions
  COMMAND sandboxctl manual man/man1
  COMMAND sandboxctl completion bash >bash-completion/completions/sandboxctl
  COMMAND sandboxctl completion zsh >zsh/site-functions/_sandboxctl
  WORKING_DIRECTORY ${generated}
  DEPENDS sandboxctl)
file(MAKE_DIRECTORY ${generated})
add_custom_target(manual ALL DEPENDS ${completions})

install(DIRECTORY ${generated}/man ${generated}/bash-completion ${generated}/zsh DESTINATION share)
install(FILES packaging/man/sandboxd.8 packaging/man/sandbox-runtime.8 DESTINATION share/man/man8)
install(FILES README.md SECURITY.md LICENSE DESTINATION share/doc/sandboxd)
install(DIRECTORY docs DESTINATION share/doc/sandboxd)
install(FILES images/guest/kernel/default.config DESTINATION share/doc/sandboxd
  RENAME guest-kernel.config)

# The units and the engines' settings name the programs by path, and `cmake --install --prefix`
# gives that only then.
install(CODE "set(engines [[${CMAKE_CURRENT_LIST_DIR}/engines]])")
install(CODE "set(units [[${CMAKE_CURRENT_LIST_DIR}/systemd]])")
install(CODE [[
  get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}/" ABSOLUTE)
  string(REGEX REPLACE "/$" "" prefix "${prefix}")
  string(REPLACE "%" "%%" bin "${prefix}/bin")
  set(folders lib/systemd/system share/systemd/user)
  set(sockets /run/sandboxd/sandboxd.sock %h/.local/state/sandboxd/sandboxd.sock)
  foreach(index 0 1)
    list(GET folders ${index} folder)
    list(GET sockets ${index} socket)
    foreach(unit sandboxd.socket sandboxd.service)
      message(STATUS "Installing: $ENV{DESTDIR}${prefix}/${folder}/${unit}")
      file(INSTALL DESTINATION "${prefix}/${folder}" TYPE DIRECTORY FILES "" MESSAGE_NEVER)
      configure_file(${units}/${unit}.in "$ENV{DESTDIR}${prefix}/${folder}/${unit}" @ONLY
        NO_SOURCE_PERMISSIONS)
      list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${prefix}/${folder}/${unit}")
    endforeach()
  endforeach()

  set(folder "${prefix}/share/doc/sandboxd/examples")
  string(REGEX REPLACE "([\\\"])" "\\\\\\1" quoted "${prefix}")
  file(INSTALL "${engines}/" DESTINATION "${folder}" MESSAGE_NEVER)
  file(GLOB examples RELATIVE "${engines}" "${engines}/*")
  foreach(example ${examples})
    message(STATUS "Installing: $ENV{DESTDIR}${folder}/${example}")
    file(READ "${engines}/${example}" text)
    string(REPLACE "/usr/local/bin/" "${quoted}/bin/" text "${text}")
    file(WRITE "$ENV{DESTDIR}${folder}/${example}" "${text}")
  endforeach()
]])
