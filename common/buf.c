#include "common/buf.h"

#include <stdarg.h>
#include <stdio.h>

#ifdef SANDBOXD_SANITIZE
#include <sanitizer/asan_interface.h>

#define FENCE 64
#endif

/* Makes ASan allow `size` bytes after the contents, and report an access just beyond those. */
static void fence(const struct buf *buf UNUSED, size_t size UNUSED)
{
#ifdef SANDBOXD_SANITIZE
	if (!buf->memory)
		return;

	const char *end = buf->data + buf->length + size;

	ASAN_UNPOISON_MEMORY_REGION(end - size, size);
	ASAN_POISON_MEMORY_REGION(end, MIN(FENCE, buf->memory + buf->capacity - end));
#endif
}

void buf_free(struct buf *buf)
{
	free(buf->memory);
	*buf = (struct buf){ 0 };
}

static void move_to_front(struct buf *buf)
{
	if (buf->memory && buf->data != buf->memory)
		buf->data = memmove(buf->memory, buf->data, buf->length);
}

static void make_room(struct buf *buf, size_t size)
{
	size_t needed;

	if (__builtin_add_overflow(buf->length, size, &needed))
		abort();
	if (buf->memory && needed <= buf->capacity - (size_t)(buf->data - buf->memory))
		return;

	move_to_front(buf);
	/* Spare room as large as the contents keeps the cost of moving them constant per byte. */
	if (!buf->memory || needed > buf->capacity - buf->length) {
		if (__builtin_add_overflow(needed, MAX(buf->length, 64), &buf->capacity))
			abort();
		buf->data = buf->memory = xreallocarray(buf->memory, buf->capacity, 1);
	}
}

char *buf_reserve(struct buf *buf, size_t size)
{
	make_room(buf, size);
	fence(buf, size);
	return buf->data + buf->length;
}

void buf_commit(struct buf *buf, size_t size)
{
	fence(buf, size);
	buf->length += size;
}

void buf_add(struct buf *buf, const void *data, size_t size)
{
	if (size == 0)
		return;
	memcpy(buf_reserve(buf, size), data, size);
	buf_commit(buf, size);
}

void buf_add_text(struct buf *buf, const char *text)
{
	buf_add(buf, text, strlen(text));
}

void buf_printf(struct buf *buf, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	int length = vsnprintf(NULL, 0, format, args);
	va_end(args);
	if (length < 0)
		abort();

	va_start(args, format);
	vsnprintf(buf_reserve(buf, (size_t)length + 1), (size_t)length + 1, format, args);
	va_end(args);
	buf_commit(buf, length);
}

void buf_drop(struct buf *buf, size_t size)
{
	if (size > buf->length)
		abort();
	buf->length -= size;
	buf->data = buf->length ? buf->data + size : buf->memory;
}

char *buf_text(struct buf *buf)
{
	*buf_reserve(buf, 1) = '\0';
	return buf->data;
}

char *buf_take_text(struct buf *buf)
{
	move_to_front(buf);
	char *text = buf_text(buf);

	*buf = (struct buf){ 0 };
	return text;
}
