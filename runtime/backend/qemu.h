/* The parts of the QEMU backend. Private to runtime/backend. */
#pragma once

#include "runtime/backend/machine.h"
#include "runtime/backend/pages_watch.h"

/* Where the jail shows the two files that QEMU will only open by name. */
#define QEMU_PRELOAD "/guest/qemu-preload.so"
#define QEMU_KERNEL "/guest/vmlinux"
#define QEMU_INIT "/guest/init.cpio"
#define QEMU_MAPPER_VARIABLE "SANDBOXD_MAPPER"
#define QEMU_SCRATCH_NODE "scratch"
/* With `disks_follow`: the names of a slot's device, and of what it has when it is empty. */
#define QEMU_SLOT "slot%d"
#define QEMU_EMPTY_NODE "empty%d"

enum {
	/* What it gets in place of the memory file that it opens: see qemu_jail.c. */
	QEMU_MEMORY_FD = 0,
	QEMU_LINK_FD = MACHINE_LINK_FD,
	QEMU_CONSOLE_FD,
	QEMU_CONTROL_FD,
	QEMU_SAVE_FD,   /* a pipe */
	QEMU_LOAD_FD,   /* for a restore */
	QEMU_WATCH_FD,  /* qemu_preload.c replaces it */
	QEMU_MAPPER_FD, /* only if QEMU_MAPPER_VARIABLE is set */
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
/* Adds the options of a block node, each after a comma, and adds its files to the command. */
int qemu_describe_disk(struct qemu_command *command, const struct machine_disk *disk,
		       struct buf *options, struct error *err);
int qemu_change_disks(struct machine *machine, const struct machine_config *config,
		      struct error *err);
void qemu_free_command(struct qemu_command *command);
/* A descriptor from which these bytes can be read, and not written. */
int qemu_hold_bytes(const struct buf *bytes, struct error *err);

/* Where QEMU's libraries and firmware are: the folder above its own. */
char *qemu_prefix(const char *program);
/* The path of qemu-preload.so, or NULL if QEMU must do without. */
char *qemu_find_preload(void);
int qemu_enter_jail(const struct machine_config *config, enum qemu_origin origin,
		    struct error *err);
void qemu_inventory(const struct machine_config *config, json_object *component);

/* `arguments` are the members of a JSON object. The first does not wait for the answer. */
int qemu_send(struct machine *machine, const char *name, const char *arguments, struct error *err);
/* If `state` is set, it gets what QEMU writes to QEMU_SAVE_FD meanwhile. */
int qemu_call(struct machine *machine, const char *name, const char *arguments, struct buf *state,
	      struct error *err);
int qemu_call_with_fd(struct machine *machine, const char *name, const char *arguments, int fd,
		      struct error *err);
/* For the answer to the last command that was sent. */
int qemu_await_last(struct machine *machine, struct error *err);
/* Makes a descriptor of ours known to QEMU by this name. */
int qemu_give(struct machine *machine, const char *name, int fd, struct error *err);
/* `status` is "" for an event that has none. */
int qemu_await_event(struct machine *machine, const char *name, const char *status,
		     struct error *err);
int qemu_locate_memory(struct machine *machine, uint64_t *address, struct error *err);

/* qemu_blocks.c. If the bitmap cannot be started, the next search for written blocks fails. */
void qemu_start_bitmap(struct machine *machine);
int qemu_find_written_blocks(struct machine *machine, struct error *err);
/* The client's side of NBD. */
int qemu_read_bitmap(struct machine *machine, int client, struct error *err);
