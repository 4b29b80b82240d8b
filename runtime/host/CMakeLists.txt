sandboxd_program(sandbox-host HELPER
  SOURCES bare.c binary.c inventory.c main.c template.c trial.c
  LINK backend broker_tables images)
