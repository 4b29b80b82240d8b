/* The parts of the QEMU backend. Private to runtime/backend. */
#pragma once

#include "common/buf.h"
#include "runtime/backend/backend.h"

/* Where the jail shows the two files that QEMU will only open by name. */
#define QEMU_KERNEL "/guest/vmlinux"
#define QEMU_INIT "/guest/init.cpio"

enum {
	QEMU_LINK_FD = 3,
	QEMU_CONSOLE_FD,
	QEMU_FIRST_DISK_FD
};

struct qemu_command {
	char **args;
	struct buf disk_fds; /* int[]: copies, which become QEMU_FIRST_DISK_FD and up */
};

int qemu_build_command(const struct machine_config *config, struct qemu_command *command,
		       struct error *err);
void qemu_free_command(struct qemu_command *command);

/* Where QEMU's libraries and firmware are: the folder above its own. */
char *qemu_prefix(const char *program);
int qemu_enter_jail(const struct machine_config *config, struct error *err);
