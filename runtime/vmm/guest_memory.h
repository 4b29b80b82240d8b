/*
 * The only way from an address that a guest chose to a pointer. The guest may change its memory at
 * any moment, so whatever is to be checked is copied out first, and read there.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define GUEST_PAGE UINT64_C(4096)
/* Memory lies below the hole, which is for devices, and what does not fit lies above it. */
#define GUEST_HOLE_START UINT64_C(0xc0000000)
#define GUEST_HOLE_END UINT64_C(0x100000000)
/* No process can map more. */
#define GUEST_MAX_SIZE UINT64_C(0x100000000000000)

typedef struct {
	uint64_t value;
} gpa_t;

struct guest_memory {
	uint8_t *base; /* aligned to a page; the two parts are end to end here */
	uint64_t size;
	uint64_t *dirty; /* a bit for each page that was handed out for writing */
};

enum guest_access {
	GUEST_READ,
	GUEST_WRITE
};

/* For contracts: what an access may change. */
#define GUEST_BYTES(memory) (memory)->base[0..(memory)->size - 1]
#define GUEST_BITMAP(memory) (memory)->dirty[0..((memory)->size - 1) / GUEST_PAGE / 64]

/*@ predicate guest_mapped(struct guest_memory memory) =
	0 < memory.size <= GUEST_MAX_SIZE && \valid(memory.base + (0 .. memory.size - 1)) &&
	\valid(memory.dirty + (0 .. (memory.size - 1) / GUEST_PAGE / 64));

    predicate guest_holds(struct guest_memory memory, uint8_t *bytes, integer length) =
	\base_addr(bytes) == \base_addr(memory.base) &&
	0 <= bytes - memory.base <= memory.size - length;
*/

/* NULL unless the whole range is memory. */
/*@ requires guest_mapped(*memory);
    assigns GUEST_BITMAP(memory);
    ensures inside: \result == \null || guest_holds(*memory, \result, length); */
uint8_t *guest_span(const struct guest_memory *memory, gpa_t address, uint64_t length,
		    enum guest_access access);

/*@ requires guest_mapped(*memory) && \valid(to + (0 .. length - 1));
    assigns GUEST_BITMAP(memory), to[0 .. length - 1]; */
bool guest_read(const struct guest_memory *memory, gpa_t address, uint8_t *to, uint64_t length);
/*@ requires guest_mapped(*memory) && \valid_read(from + (0 .. length - 1));
    assigns GUEST_BITMAP(memory), GUEST_BYTES(memory); */
bool guest_write(const struct guest_memory *memory, gpa_t address, const uint8_t *from,
		 uint64_t length);

/* One access each, ordered with those around it. An odd address is refused. */

/*@ requires guest_mapped(*memory); assigns GUEST_BITMAP(memory), *value; */
bool guest_load16(const struct guest_memory *memory, gpa_t address, uint16_t *value);
/*@ requires guest_mapped(*memory); assigns GUEST_BITMAP(memory), GUEST_BYTES(memory); */
bool guest_store16(const struct guest_memory *memory, gpa_t address, uint16_t value);
