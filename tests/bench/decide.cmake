add_executable(bench-decide ${CMAKE_CURRENT_LIST_DIR}/decide.c)
target_link_libraries(bench-decide PRIVATE policy)
