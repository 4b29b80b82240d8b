sandboxd_library(policy
  SOURCES address.c admit.c admit_network.c admit_path.c capacity.c ceiling.c config.c
    config_parse.c config_text.c core.c cover.c decide.c decide_text.c destination.c engine_places.c node_engines.c explain.c grant.c
    grant_allow.c
    grant_index.c grant_mount.c grant_publish.c grant_secret.c grant_set.c hostname.c launch.c
    node.c node_network.c path.c preset.c protect.c secret_value.c suggest.c suggest_network.c
    match.c node_checkpoints.c node_images.c node_start.c permit.c url_path.c
  LINK common)

# The unit tests keep the schemas and the manual in step with the code.
if(SANDBOXD_TESTS)
  target_compile_definitions(policy INTERFACE POLICY_DOCS="${PROJECT_SOURCE_DIR}/docs")
endif()
