/* The table of ceilings, from which flags, files, admission and explanations all work. */
#pragma once

#include "common/units.h"
#include "policy/launch.h"

/* How one kind of amount is read and written. `format` is exact, so `parse` reads it back. */
struct quantity {
	int (*parse)(const char *text, uint64_t *amount, struct error *err);
	struct units_text (*format)(uint64_t amount);
	const char *usual_unit; /* to suggest after a bare number; NULL if one needs no unit */
};

extern const struct quantity quantity_size, quantity_cpus, quantity_duration, quantity_count,
	quantity_rate;

/* Refuses zero, which some tools read as "nothing" and others as "no limit". */
int quantity_from_text(const struct quantity *quantity, const char *text, uint64_t *amount,
		       struct error *err);
/* Leaves `amount` alone if the key is missing. */
int quantity_from_json(const struct quantity *quantity, json_object *object, const char *key,
		       uint64_t *amount, struct error *err);
/* Zero gives NULL. */
json_object *quantity_to_json(const struct quantity *quantity, uint64_t amount);

struct ceiling {
	const char *name, *flag;
	size_t offset; /* in struct ceilings */
	const struct quantity *quantity;
	uint64_t shipped;     /* the default, unless the node policy gives one */
	uint64_t floor, roof; /* the least and the most that can be enforced, if not zero */
	bool cumulative;      /* any service that runs long enough would reach it */
};

/* Ends with a NULL name. */
extern const struct ceiling ceiling_table[];

/* The same names, for a table of struct json_key. */
/* clang-format off */
#define CEILING_KEYS \
	{ "memory", JSON_ANY }, { "cpus", JSON_ANY }, { "disk", JSON_ANY }, \
	{ "timeout", JSON_ANY }, { "disk_iops", JSON_ANY }, { "disk_bandwidth", JSON_ANY }, \
	{ "mount_bytes", JSON_ANY }, { "mount_files", JSON_ANY }, { "net_bandwidth", JSON_ANY }, \
	{ "connections", JSON_ANY }, { "output_kept", JSON_ANY }, { "record_rate", JSON_ANY }, \
	{ "lease", JSON_ANY }
/* clang-format on */

#define CEILING_COUNT (sizeof(struct ceilings) / sizeof(uint64_t))
/* The row for a member of struct ceilings. */
#define CEILING_OF(member) (&ceiling_table[offsetof(struct ceilings, member) / sizeof(uint64_t)])

/* By its name or its flag. NULL if there is none. */
const struct ceiling *ceiling_find(const char *name);
/* Refuses, with -EPERM, an amount beyond its floor or roof. */
int ceiling_check(const struct ceiling *ceiling, uint64_t amount, struct error *err);
uint64_t ceiling_get(const struct ceiling *ceiling, const struct ceilings *ceilings);
uint64_t *ceiling_slot(const struct ceiling *ceiling, struct ceilings *ceilings);

/* Both work on the keys of an object that may hold others too. */
int ceilings_from_json(json_object *object, struct ceilings *ceilings, struct error *err);
void ceilings_to_json(const struct ceilings *ceilings, json_object *object);
/* Replaces each ceiling that `changes` has. */
void ceilings_merge(struct ceilings *ceilings, const struct ceilings *changes);
