/*
 * The format of a sandbox's output.log: a header, then records from the offset that it names. The
 * shim punches older records out of the file, so offsets never change and the space is bounded.
 */
#pragma once

#include "common/base.h"

#define OUTPUT_FILE "output.log"
#define OUTPUT_VERSION 1
/* In a reply that holds records: the offset of the first. */
#define OUTPUT_OFFSET_HEADER "Sandboxd-Offset"
/* In one that holds only their bytes: the offset to go on from. */
#define OUTPUT_NEXT_HEADER "Sandboxd-Next"
/* The highest ceiling on the output that is kept. */
#define OUTPUT_MOST_KEPT (64 * MIB)

struct output_header {
	uint64_t version;
	uint64_t first;
};

/* `length` bytes from the guest follow. */
struct output_record {
	uint32_t stream; /* 1 or 2 */
	uint32_t length;
};
