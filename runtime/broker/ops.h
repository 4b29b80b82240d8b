/* The handlers that request.c's table names. See request.h for what they may assume. */
#pragma once

#include "runtime/broker/request.h"

typedef int op_handler(struct request *request);

/* attr.c */
op_handler op_getattr, op_setattr, op_access, op_statfs, op_readlink;
/* xattr.c */
op_handler op_getxattr, op_listxattr, op_setxattr, op_removexattr;
/* lookup.c */
op_handler op_lookup, op_forget, op_batch_forget, op_readdir, op_fsyncdir;
/* entry.c */
op_handler op_create, op_mknod, op_mkdir, op_symlink, op_link, op_remove, op_rename;
/* io.c */
op_handler op_open, op_release, op_read, op_write, op_fsync, op_fallocate, op_lseek;
/* lock.c */
op_handler op_getlk, op_setlk, op_flush, op_interrupt;

/* Sets whom folders appear to belong to. */
void attr_set_owner(uint32_t uid, uint32_t gid);
void attr_get_owner(uint32_t *uid, uint32_t *gid);
struct fuse_attr attr_convert(const struct node *node, const struct statx *status);
uint64_t attr_inode(uint64_t device, uint64_t inode);

/* Gives the guest a reference to what `text` names in a folder, which `fd` points at. */
int lookup_entry(struct node *folder, int fd, const char *text, struct fuse_entry_out *out);
/* The same for a file that has been examined already. */
int lookup_known(struct node *folder, int fd, const char *text, struct statx *status,
		 struct fuse_entry_out *out);
void lookup_forget(uint64_t id, uint64_t count);

bool io_open_writes(uint32_t flags);
/* Opens a regular file with the guest's flags. */
int io_open(struct request *request, struct node *node, uint32_t flags, struct fuse_open_out *out);

/* Gives up the locks that were taken through a handle, and fails those that wait on it. */
void lock_release(struct handle *handle);
/* Retries the locks that wait. Returns the milliseconds until it should run again, or -1. */
int lock_retry(void);
