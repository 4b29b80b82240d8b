sandboxd_library(plan
  SOURCES policy/plan.c policy/plan_defaults.c policy/plan_engine.c policy/plan_process.c
  LINK policy)
