sandboxd_program(sandboxctl
  SOURCES audit.c audit_proof.c story.c
    attach.c colour.c complete.c habits.c help.c manual.c progress.c reading.c shells.c
    build.c credentials.c export.c pull.c
    ceilings.c changes.c command.c copy.c doctor.c grants.c host.c images.c main.c policy.c
    request.c run.c sandboxes.c show.c stats.c volumes.c
    checkpoints.c passphrase.c
    backend.c cyclonedx.c selftest.c tcb.c
    choice.c execs.c mcp/protocol.c mcp/server.c mcp/subject.c mcp/tools.c
  LINK chain image_spec policy plan)
include(report/report.cmake)
