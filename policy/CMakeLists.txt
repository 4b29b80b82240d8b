sandboxd_library(policy
  SOURCES admit.c admit_path.c ceiling.c config.c config_parse.c config_text.c core.c decide.c
    explain.c grant.c grant_set.c launch.c node.c path.c protect.c suggest.c
  LINK common)

# The unit tests keep the schemas and the manual in step with the code.
if(SANDBOXD_TESTS)
  target_compile_definitions(policy INTERFACE POLICY_DOCS="${PROJECT_SOURCE_DIR}/docs")
endif()
