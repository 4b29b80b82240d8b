/*
 * Catches what the workload sends to other hosts. The default routes lead to the loopback device,
 * where nftables queues for us each TCP SYN and every packet that is not TCP. A SYN that we let
 * pass goes to a transparent listener, so a connection's data never leaves the kernel's own TCP,
 * and nothing is translated or tracked.
 */
#pragma once

#include "common/base.h"

/* The listener's. It lies above the ephemeral ports, and the workload cannot bind it. */
#define CAPTURE_PORT 61053
/* The SO_MARK of what init itself sends, which is never caught. */
#define CAPTURE_MARK 0x73626f78

struct capture_ops {
	/* The packet waits in the kernel until capture_release. */
	void (*packet)(uint32_t ticket, const uint8_t *bytes, size_t size);
	/* Takes over a connection, whose own address is the one that the workload dialled. */
	void (*connection)(int fd);
};

/* Returns -1 and sets errno. */
int capture_start(const struct capture_ops *handlers);
void capture_release(uint32_t ticket, bool pass);
/* Passes one connection to `connection` without waiting for the loop; false if none is ready. */
bool capture_accept(void);
