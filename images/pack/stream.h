/*
 * Reads hostile bytes and decompresses them, by what they start with. It never starts a program,
 * and it stops a decompression bomb.
 */
#pragma once

#include "images/content.h"

/* Counts for a whole import, so that compression inside compression gains nothing. */
struct budget {
	uint64_t read; /* from the source */
	uint64_t unpacked;
};

/* A file or a pipe that is read from where it stands, or a file inside a layer. */
struct input {
	int fd;
	const struct content *content; /* NULL for the former */
	uint64_t size;                 /* 0 if unknown */
};

struct stream;

/* If `hashed`, stream_digests may be called at the end. */
int stream_open(const struct input *input, struct budget *budget, bool hashed, struct stream **out,
		struct error *err);
void stream_close(struct stream **stream);
#define autostream CLEANUP(stream_close)

/* Returns how many bytes are at `data` until the next call; 0 at the end. */
ssize_t stream_next(struct stream *stream, const void **data, struct error *err);
/* Of the input as it is, and decompressed. */
int stream_digests(struct stream *stream, struct digest *raw, struct digest *plain,
		   struct error *err);
