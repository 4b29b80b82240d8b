/* Quantities as people write them. A value that could mean two things is refused. */
#pragma once

#include "common/error.h"

struct units_text {
	char text[32];
};

/* Decimal digits and nothing else, up to `max`. */
bool units_parse_uint(const char *text, uint64_t max, uint64_t *out);

/* "512M", "512m", "512MB", "512 MiB", "0.5G", "4096B": powers of 1024. A unit is required. */
int units_parse_size(const char *text, uint64_t *bytes, struct error *err);
/* "500ms", "60s", "1.5m", "2h", "1d", "1h30m". A unit is required. */
int units_parse_duration(const char *text, uint64_t *milliseconds, struct error *err);
/* "2", "0.5", or "500m" for thousandths. */
int units_parse_cpus(const char *text, uint64_t *millicpus, struct error *err);

/* "TERM", "SIGTERM" or "15"; -1 for anything else. */
int units_parse_signal(const char *text);

/* For people; use as units_size(n).text within one expression. */
struct units_text units_size(uint64_t bytes);
struct units_text units_duration(uint64_t milliseconds);
struct units_text units_cpus(uint64_t millicpus);
/* The present time in RFC 3339, UTC, to the microsecond. */
struct units_text units_now(void);
