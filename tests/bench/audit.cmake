add_executable(bench-audit ${CMAKE_CURRENT_LIST_DIR}/audit.c)
target_link_libraries(bench-audit PRIVATE common)
