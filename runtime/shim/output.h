/* Keeps the latest output of the main process, for `logs`. The bytes are only copied. */
#pragma once

#include "common/error.h"

int output_open(struct error *err);
/* Output that the disk has no room for is left out of the log; the task's client still gets it. */
void output_add(uint32_t stream, const void *data, size_t size);
/* The ceiling on it may have been lowered. */
void output_trim(void);
uint64_t output_size(void);
