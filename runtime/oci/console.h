/* The sockets on which an engine waits to be sent a descriptor. */
#pragma once

#include "common/json.h"

/* Makes a pty for a plan's "process", sends its master to the socket, and returns its slave. */
int console_make_terminal(const char *socket_path, json_object *process, struct error *err);
/* Sends a copy of the descriptor, under some short name. The engine does not reply. */
int console_send(const char *socket_path, const char *name, int fd, struct error *err);
