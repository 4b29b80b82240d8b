sandboxd_program(sandboxctl
  SOURCES audit.c audit_proof.c story.c
    changes.c command.c copy.c doctor.c grants.c host.c images.c main.c policy.c
    request.c run.c sandboxes.c show.c volumes.c
  LINK policy)
