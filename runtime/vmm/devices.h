/* The board, joined to KVM, the disks and the sockets, and the lock that they share. */
#pragma once

#include "runtime/vmm/board.h"
#include "runtime/vmm/protocol.h"
#include "runtime/vmm/vcpu.h"

extern const struct vcpu_handlers devices_handlers;

/* Before the jail, as it needs /proc. */
void devices_open_disks(const struct monitor_config *config);
void devices_create(const struct monitor_config *config);

/* Serves the devices until the descriptor is readable. */
void devices_run_until(int fd);

/* The vCPUs are paused. Saving first waits for the disks. */
void devices_save(struct board_state *state);
void devices_load(const struct board_state *state);
/* A bit for each 4 KiB of the scratch disk, in whole words. Writes and discards set them. */
uint8_t *devices_written_blocks(size_t *size);
