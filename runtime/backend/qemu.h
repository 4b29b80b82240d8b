/* The parts of the QEMU backend. Private to runtime/backend. */
#pragma once

#include "runtime/backend/machine.h"

/* Where the jail shows the two files that QEMU will only open by name. */
#define QEMU_KERNEL "/guest/vmlinux"
#define QEMU_INIT "/guest/init.cpio"

enum {
	/* What it gets in place of the memory file that it opens: see qemu_jail.c. */
	QEMU_MEMORY_FD = 0,
	QEMU_LINK_FD = 3,
	QEMU_CONSOLE_FD,
	QEMU_CONTROL_FD,
	QEMU_SAVE_FD, /* a pipe */
	QEMU_LOAD_FD, /* for a restore */
	QEMU_FIRST_DISK_FD
};

enum qemu_origin {
	QEMU_BOOT,
	QEMU_RESTORE,
	QEMU_RESTORE_MAPPED, /* with QEMU_MEMORY_FD */
};

struct qemu_command {
	enum qemu_origin origin;
	char **args;
	struct buf disk_fds; /* int[]: copies, which become QEMU_FIRST_DISK_FD and up */
};

/* Needs `origin`. */
int qemu_build_command(const struct machine_config *config, struct qemu_command *command,
		       struct error *err);
void qemu_free_command(struct qemu_command *command);
/* A descriptor from which these bytes can be read, and not written. */
int qemu_hold_bytes(const struct buf *bytes, struct error *err);

/* Where QEMU's libraries and firmware are: the folder above its own. */
char *qemu_prefix(const char *program);
int qemu_enter_jail(const struct machine_config *config, enum qemu_origin origin,
		    struct error *err);
void qemu_inventory(const struct machine_config *config, json_object *component);

/* `arguments` are the members of a JSON object. The first does not wait for the answer. */
int qemu_send(struct machine *machine, const char *name, const char *arguments, struct error *err);
/* If `state` is set, it gets what QEMU writes to QEMU_SAVE_FD meanwhile. */
int qemu_call(struct machine *machine, const char *name, const char *arguments, struct buf *state,
	      struct error *err);
int qemu_await_event(struct machine *machine, const char *name, struct error *err);
int qemu_locate_memory(struct machine *machine, uint64_t *address, struct error *err);
