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

/* NULL unless the whole range is memory. */
uint8_t *guest_span(const struct guest_memory *memory, gpa_t address, uint64_t length,
		    enum guest_access access);

bool guest_read(const struct guest_memory *memory, gpa_t address, void *to, uint64_t length);
bool guest_write(const struct guest_memory *memory, gpa_t address, const void *from,
		 uint64_t length);

/* One access each, ordered with those around it. An odd address is refused. */
bool guest_load16(const struct guest_memory *memory, gpa_t address, uint16_t *value);
bool guest_store16(const struct guest_memory *memory, gpa_t address, uint16_t value);
