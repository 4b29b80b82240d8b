add_subdirectory(audit)

sandboxd_program(sandboxd
  SOURCES detach.c ledger.c listener.c main.c metrics.c node.c worker.c
    api/changes.c api/grants.c api/http.c api/images.c api/logs.c api/node.c api/policy.c
    api/request.c api/routes.c api/sandboxes.c api/stats.c api/update.c api/volumes.c
    api/attach.c api/audit.c api/door.c
    api/background.c api/create.c api/events.c api/exec.c api/files.c api/fleet.c api/half_close.c
    api/outflow.c api/query.c sandbox/call.c
    api/checkpoints.c
    checkpoint/archive.c checkpoint/cipher.c checkpoint/files.c checkpoint/offspring.c
    checkpoint/restore.c checkpoint/retain.c checkpoint/take.c checkpoint/task.c checkpoint/tree.c
    checkpoint/folder.c checkpoint/portable.c checkpoint/relaunch.c image/tools.c
    ${PROJECT_SOURCE_DIR}/common/parcel.c
    image/build.c image/commands.c image/fetch.c image/guest.c image/job.c image/pull.c
    sandbox/blank.c sandbox/disk.c sandbox/end.c sandbox/later.c sandbox/launch.c sandbox/prepare.c sandbox/recover.c
    sandbox/sandbox.c sandbox/shim.c sandbox/volume.c sandbox/workspace.c
    start/maker.c start/spare.c start/spare_order.c start/template.c
  LINK audit plan PkgConfig::MHD)
