# The sources of `sandboxctl report`, with its style sheet as a string.
set(folder ${CMAKE_CURRENT_LIST_DIR})
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/style.css)
file(READ ${folder}/style.css report_style HEX)
string(REGEX REPLACE "(..)" "0x\\1," report_style ${report_style})
configure_file(${folder}/style.c.in report_style.c @ONLY)

file(GLOB report_sources CONFIGURE_DEPENDS ${folder}/*.c)
target_sources(sandboxctl PRIVATE ${report_sources} ${CMAKE_CURRENT_BINARY_DIR}/report_style.c)
