/* Live mounts: a jailed broker for each, joined to the guest by a stream. Revoking one kills it. */
#pragma once

#include "runtime/shim/checkpoint/state.h"
#include "runtime/shim/grants.h"

extern const struct grant_driver mount_driver;

/* For the main process's request: describes each mount of the launch, as a struct wire_share and a
 * path. */
void mount_describe_all(void (*add)(struct buf *request, const void *field, size_t size),
			struct buf *request);
/* That request is sent, so their streams can open. */
void mount_open_streams(void);
/* The target of the mount with this stream, or NULL. */
const char *mount_target(uint32_t stream);
/* WIRE_MOUNTED. */
void mount_note_attached(uint32_t stream, uint32_t error);
/*
 * Takes over the reply to a revocation. The host's files are out of reach already; this gives the
 * guest a moment to drop what it had cached of them, so that open handles fail from then on.
 */
void mount_reply_once_unmounted(uint64_t peer, json_object *reply);

/* checkpoint/mounts.c */

/* Blocks on the brokers, but not on the guest. */
int mount_save(struct saved_state *state, struct error *err);
/* For a rollback: each mount gets a new broker, which has heard nothing. */
void mount_restart_brokers(void);
/* Makes a restored guest's mounts those that are granted now. Those that it has, it keeps open. */
void mount_resume(struct saved_state *state);
void mount_note_resumed(uint32_t stream, uint32_t error);
/* Whether the guest has done all that. */
bool mount_are_settled(void);
