/* Keeps the latest output of a process, for `logs`. The bytes are only copied. */
#pragma once

#include "common/error.h"

struct output {
	int file;
	off_t end;
	off_t first; /* of the oldest record that is kept */
	off_t mark;  /* where the newer half of them starts */
};

/* Takes over an empty file. Returns -1 and sets errno. */
int output_start(struct output *log, int file);
/* Output that the disk has no room for is left out of the log; the task's client still gets it. */
void output_put(struct output *log, uint32_t stream, const void *data, size_t size);

/* These are about the main process's log. */
int output_open(struct error *err);
void output_add(uint32_t stream, const void *data, size_t size);
/* The ceiling on it may have been lowered. */
void output_trim(void);
uint64_t output_size(void);
