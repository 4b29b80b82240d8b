/*
 * Reads a log line by line, trusting nothing in it: a folder of files that are each named for their
 * first record, or one stream. These block, and need little memory.
 */
#pragma once

#include "daemon/audit/chain.h"

struct log_place {
	uint64_t file; /* the number in its name */
	uint64_t offset;
};

#define LOG_END ((struct log_place){ UINT64_MAX, UINT64_MAX })

bool log_precedes(struct log_place a, struct log_place b);
NEVER_NULL char *log_path(const char *folder, uint64_t file);
/* Gives the numbers of the folder's files, in order, and returns how many there are. */
int log_list(const char *folder, uint64_t **files, struct error *err);

struct reader {
	/* The present line. One with no newline, at a file's end or over the limit, is not whole.
	 */
	const char *line;
	size_t length; /* without the newline */
	bool whole;
	uint64_t number; /* within its file, if that was read from the start */
	char *path;
	struct log_place place, next; /* of this line, and of the one after it */

	const char *folder; /* NULL for a stream */
	uint64_t *files;
	size_t file_count;

	/* Private. */
	struct log_place end;
	size_t next_file;
	int lock, fd;
	struct buf text;
};

void reader_close(struct reader *reader);
#define autoreader CLEANUP(reader_close)
#define READER_NEW                   \
	{                            \
		.lock = -1, .fd = -1 \
	}

/* Reads up to `end`. No file is retired until the reader is closed. */
int reader_open(const char *folder, struct log_place end, struct reader *reader, struct error *err);
/* Takes over the descriptor, which may be a pipe. */
void reader_open_stream(int fd, const char *name, struct reader *reader);

/* 1 for a line, 0 at the end. */
int reader_next(struct reader *reader, struct error *err);
/* Goes on from a place, or from the next file if that one is gone. */
int reader_seek(struct reader *reader, struct log_place place, struct error *err);
/* Goes to the record, or a little before it. */
int reader_approach(struct reader *reader, uint64_t seq, struct error *err);
