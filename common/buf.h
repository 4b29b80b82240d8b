/* A growable queue of bytes: add at the end, drop from the front. A zeroed one is empty. */
#pragma once

#include "common/base.h"

struct buf {
	char *data; /* the first byte that has not been dropped */
	size_t length;
	char *memory;
	size_t capacity;
};

void buf_free(struct buf *buf);
#define autobuf CLEANUP(buf_free)

/* Returns room for `size` bytes at the end; buf_commit then adds those that were filled. */
NEVER_NULL char *buf_reserve(struct buf *buf, size_t size);
void buf_commit(struct buf *buf, size_t size);

void buf_add(struct buf *buf, const void *data, size_t size);
void buf_add_text(struct buf *buf, const char *text);
PRINTF(2) void buf_printf(struct buf *buf, const char *format, ...);
void buf_drop(struct buf *buf, size_t size);

/* Returns the contents with a NUL after them, valid until the next change. */
NEVER_NULL char *buf_text(struct buf *buf);
/* The same for the caller to free, leaving the buffer empty. */
NEVER_NULL char *buf_take_text(struct buf *buf);
