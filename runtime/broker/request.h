/*
 * Turns a guest's message into a checked request, and runs it. When a handler is called, the sizes
 * are right, the nodes and the handle exist, each name is one path component, and a request that
 * writes is on a writable mount.
 */
#pragma once

#include "runtime/broker/guest.h"
#include "runtime/broker/handle.h"
#include "runtime/broker/protocol.h"

/* A handler returns the size of the reply that it put in `out`, a negative errno, or this. */
#define REQUEST_NO_REPLY INT_MIN

struct request {
	struct fuse_in_header header;
	union {
		uint64_t id; /* the first member of those that name a handle or a second node */
		struct fuse_access_in access;
		struct fuse_batch_forget_in batch_forget;
		struct fuse_create_in create;
		struct fuse_fallocate_in fallocate;
		struct fuse_flush_in flush;
		struct fuse_forget_in forget;
		struct fuse_fsync_in fsync;
		struct fuse_getxattr_in getxattr;
		struct fuse_init_in init;
		struct fuse_interrupt_in interrupt;
		struct fuse_lk_in lock;
		struct fuse_lseek_in lseek;
		struct fuse_mkdir_in mkdir;
		struct fuse_mknod_in mknod;
		struct fuse_open_in open;
		struct fuse_read_in read;
		struct fuse_rename2_in rename;
		struct fuse_setattr_in setattr;
		struct fuse_setxattr_in setxattr;
		struct fuse_write_in write;
	} in;
	struct node *node, *other;
	struct handle *handle;
	const char *text[2];
	const char *data; /* what follows the texts; unaligned */
	size_t data_size;
	void *out;    /* RELAY_MAX_DATA bytes, aligned, and not zeroed */
	bool changes; /* inotify's events about it since change_begin are its own doing */
};

/* Copies a reply into `out`, for a handler to return. */
#define request_reply(request, reply) \
	(memcpy((request)->out, &(reply), sizeof(reply)), (int)sizeof(reply))

/* The same for the result of a system call that has nothing to say. */
static inline int request_status(long result)
{
	return result < 0 ? -errno : 0;
}

void request_init(bool writable, enum broker_style style);
/* The guest has spoken to another broker before. False if it has to this one. */
bool request_resume(void);
bool request_mount_writable(void);
enum broker_style request_mount_style(void);
/* 0 if it is one path component, or a negative errno. */
int request_check_name(const char *text);
void request_run(const struct fuse_in_header *header, const char *message);
