/*
 * The one program of the self-test's image. It uses only what root is given: system calls, /dev/mem
 * and init's loan. Each verb takes its arguments, and returns an enum probe_status.
 */
#pragma once

#include "common/file.h"
#include "selftest/guest/loan.h"
#include "selftest/guest/status.h"

#define PAGE 4096
/* Of a wait for the host. */
#define PATIENCE_MS 60000

/* These two print a line. The second adds errno's description. */
PRINTF(1) int reached(const char *format, ...);
PRINTF(1) int blocked(const char *format, ...);
/* Exits with PROBE_FAILED unless the condition holds. */
void need(bool condition, const char *what);
uint64_t number(const char *text);

/* Tokens come backwards, so that a search never finds its own argument. */
bool token_within(const char *backwards, const void *data, size_t size);

/* Returns the connection to close when init may go on. */
int borrow(struct loan *loan);
/* Moves into init's mount namespace, whose /proc, /sys and /dev are the whole guest's. */
void leave_workload(void);

/* Maps the guest's physical memory or a device's registers. Needs leave_workload. */
void *map_physical(uint64_t address, size_t size);
uint64_t physical_address(const void *pointer);

typedef int verb(char **args);

/* files.c */
verb verb_read, verb_put, verb_append, verb_remount, verb_beyond, verb_descriptors, verb_handles,
	verb_connect;
/* kernel.c */
verb verb_search, verb_stain, verb_cache, verb_sniff, verb_panic, verb_signal, verb_random,
	verb_variable;
/* link.c */
verb verb_frame, verb_request, verb_dial, verb_send, verb_bridge, verb_pour, verb_hang;
/* load.c */
verb verb_idle, verb_spin, verb_hog, verb_fill, verb_litter;
/* virtio.c */
verb verb_disk, verb_devices;
