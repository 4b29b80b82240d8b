sandboxd_program(sandbox-host HELPER
  SOURCES binary.c inventory.c main.c trial.c
  LINK backend broker_tables images)
