/*
 * A virtio console (virtio 1.2, section 5.3) with two ports, each on a socket that does not block.
 * It buffers nothing: bytes go between a socket and the guest's own buffers.
 */
#pragma once

#include "runtime/vmm/virtio.h"

enum console_port {
	CONSOLE_KERNEL, /* the guest kernel's messages; it is sent nothing */
	CONSOLE_LINK,
	CONSOLE_PORTS
};

enum console_queue {
	CONSOLE_KERNEL_IN,
	CONSOLE_KERNEL_OUT,
	CONSOLE_CONTROL_IN,
	CONSOLE_CONTROL_OUT,
	CONSOLE_LINK_IN,
	CONSOLE_LINK_OUT,
};

/* What a snapshot holds. Any value is safe. */
struct console_state {
	uint32_t sent[CONSOLE_PORTS]; /* bytes of the next outgoing chain that have already gone */
	uint32_t notices;             /* a bit for each control message that is due */
	uint32_t link_open;           /* the guest would discard what came earlier */
};

struct console_socket {
	int fd;
	short awaited; /* POLLIN or POLLOUT: it is not tried that way until poll has said so */
	bool ended;
};

struct console {
	struct virtio device;
	struct console_state state;
	struct console_socket sockets[CONSOLE_PORTS];
};

/* `console` is zeroed. */
void console_init(struct console *console, int kernel_fd, int link_fd);
