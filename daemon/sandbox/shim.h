/* The daemon's connection to the shim of a live sandbox. */
#pragma once

#include "daemon/sandbox/sandbox.h"

/* Both take over the descriptor, which is an end of that connection. */
int shim_spawn(const struct sandbox *sandbox, int fd, struct error *err);
int shim_connect(struct sandbox *sandbox, int fd, struct error *err);

/* Takes over the message and the descriptors. */
void shim_send(const struct sandbox *sandbox, json_object *message, const int *fds, size_t count);
/* Makes a client's connection a session: with an exec, or with the main process if that is NULL. */
void shim_hand_over(const struct sandbox *sandbox, int connection, json_object *process);
/* Stops the guest at once. The sandbox ends in the usual way. */
void shim_destroy(const struct sandbox *sandbox);

/* Tells a shim that has reported its end that this is on record, and hangs up. NULL is harmless. */
void shim_dismiss(struct shim *shim);
