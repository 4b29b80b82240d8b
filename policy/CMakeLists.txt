sandboxd_library(policy
  SOURCES admit.c admit_path.c ceiling.c config.c config_parse.c config_text.c core.c decide.c
    grant.c grant_set.c launch.c node.c path.c protect.c
  LINK common)
