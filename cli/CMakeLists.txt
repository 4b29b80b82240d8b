sandboxd_program(sandboxctl
  SOURCES audit.c command.c doctor.c host.c images.c main.c request.c run.c sandboxes.c show.c
  LINK policy)
