#include "policy/ceiling.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/output.h"
#include "common/wire_net.h"
#include "policy/config.h"

/* Keeps a number of CPUs within the digits that units_cpus prints. */
#define MOST_CPUS 1000000
/* And a count within those that survive JSON as a double. */
#define MOST_COUNT UINT64_C(1000000000000)

static struct units_text format_size(uint64_t bytes)
{
	const char *unit = "BKMGT";
	struct units_text out;

	for (; bytes && bytes % KIB == 0 && unit[1]; unit++)
		bytes /= KIB;
	snprintf(out.text, sizeof out.text, "%" PRIu64 "%c", bytes, *unit);
	return out;
}

static int parse_cpus(const char *text, uint64_t *millicpus, struct error *err)
{
	if (units_parse_cpus(text, millicpus, err) < 0)
		return -err->code;
	if (*millicpus > MOST_CPUS * UINT64_C(1000))
		return error_set(err, EINVAL, "%s is more than the limit of %d CPUs", text,
				 MOST_CPUS);
	return 0;
}

static int parse_count(const char *text, uint64_t *count, struct error *err)
{
	if (units_parse_uint(text, MOST_COUNT, count))
		return 0;
	error_set(err, EINVAL, "\"%s\" is not a whole number of up to 12 digits", text);
	return error_hint(err, "write only digits, such as 500");
}

static struct units_text format_count(uint64_t count)
{
	struct units_text out;

	snprintf(out.text, sizeof out.text, "%" PRIu64, count);
	return out;
}

static int parse_rate(const char *text, uint64_t *rate, struct error *err)
{
	const char *slash = strrchr(text, '/');
	bool per_second = slash && strcasecmp(slash, "/s") == 0;
	autofree char *size = xstrndup(text, per_second ? (size_t)(slash - text) : strlen(text));

	/* Of a network, "Mb/s" is said of bits. Only "mb", as Docker spells it, is surely bytes. */
	if (!(strchr(size, 'b') && (per_second || strpbrk(size, "KMGT"))) &&
	    units_parse_size(size, rate, err) == 0)
		return 0;
	error_set(err, EINVAL, "\"%s\" is not a rate in bytes", text);
	return error_hint(err, "write bytes a second, such as 10M/s; for bits, divide by 8");
}

static struct units_text format_rate(uint64_t rate)
{
	struct units_text out;

	snprintf(out.text, sizeof out.text, "%.24s/s", format_size(rate).text);
	return out;
}

const struct quantity quantity_size = { units_parse_size, format_size, "M" };
const struct quantity quantity_cpus = { parse_cpus, units_cpus, NULL };
const struct quantity quantity_duration = { units_parse_duration, units_duration, "s" };
const struct quantity quantity_count = { parse_count, format_count, NULL };
const struct quantity quantity_rate = { parse_rate, format_rate, "M/s" };

#define AT(member) offsetof(struct ceilings, member)

/* In the order of struct ceilings. */
const struct ceiling ceiling_table[] = {
	{ "memory", "memory", AT(memory), &quantity_size, 512 * MIB },
	{ "cpus", "cpus", AT(millicpus), &quantity_cpus, 1000, .floor = 10 },
	{ "disk", "disk", AT(disk), &quantity_size, 4 * GIB, .floor = 16 * MIB },
	{ "timeout", "timeout", AT(timeout_ms), &quantity_duration },
	{ "disk_iops", "disk-iops", AT(disk_iops), &quantity_count, 20000, .floor = 10 },
	{ "disk_bandwidth", "disk-bandwidth", AT(disk_bandwidth), &quantity_rate, GIB,
	  .floor = 256 * KIB, .roof = 1024 * GIB },
	{ "mount_bytes", "mount-bytes", AT(mount_bytes), &quantity_size, 64 * GIB,
	  .cumulative = true },
	{ "mount_files", "mount-files", AT(mount_files), &quantity_count, 1000000,
	  .cumulative = true },
	{ "net_bandwidth", "net-bandwidth", AT(net_bandwidth), &quantity_rate, GIB, .floor = KIB },
	{ "connections", "connections", AT(connections), &quantity_count, WIRE_MAX_FLOWS,
	  .roof = WIRE_MAX_FLOWS },
	{ "output_kept", "output-kept", AT(output_kept), &quantity_size, 8 * MIB, .floor = 64 * KIB,
	  .roof = OUTPUT_MOST_KEPT },
	{ "record_rate", "record-rate", AT(record_rate), &quantity_count, 5000 },
	{ "lease", "lease", AT(lease_ms), &quantity_duration, .floor = 1000 },
	{ NULL },
};

int quantity_from_text(const struct quantity *quantity, const char *text, uint64_t *amount,
		       struct error *err)
{
	bool bare = *text && !text[strspn(text, "0123456789.")];
	uint64_t parsed = 0;

	if (bare && quantity->usual_unit && strpbrk(text, "123456789")) {
		const char *unit = quantity->usual_unit;

		error_set(err, EINVAL, "%s has no unit", text);
		/* Nobody means a million mebibytes. */
		return error_hint(err, "add the unit that you mean, such as \"%s%c%s\"", text,
				  *unit == 'M' && strcspn(text, ".") > 6 ? 'B' : *unit, unit + 1);
	}
	if (!streq(text, "0") && quantity->parse(text, &parsed, err) < 0) {
		if (strchr(text, ','))
			error_hint(err, "a comma could mean decimals or thousands: write a decimal "
					"point, and no separators");
		return -err->code;
	}
	if (parsed == 0) {
		error_set(err, EINVAL, "\"%s\" could mean nothing at all or no limit", text);
		return error_hint(err, "give more than zero, or leave it out for the default");
	}
	*amount = parsed;
	return 0;
}

int quantity_from_json(const struct quantity *quantity, json_object *object, const char *key,
		       uint64_t *amount, struct error *err)
{
	json_object *value = json_get(object, key);
	const char *text = config_string(value);
	char number[32];

	if (!value)
		return 0;
	if (json_object_is_type(value, json_type_double)) {
		/* Fifteen digits give back the decimal that was written: 0.1 stays 0.1. */
		snprintf(number, sizeof number, "%.15g", json_object_get_double(value));
		text = number;
	}
	if (quantity_from_text(quantity, text ?: json_text(value), amount, err) < 0)
		return config_blame_key(object, key, err);
	return 0;
}

json_object *quantity_to_json(const struct quantity *quantity, uint64_t amount)
{
	struct units_text shown = quantity->format(amount);

	if (amount == 0)
		return NULL;
	if (quantity->usual_unit)
		return json_object_new_string(shown.text);
	return json_object_new_double_s(strtod(shown.text, NULL), shown.text);
}

const struct ceiling *ceiling_find(const char *name)
{
	for (const struct ceiling *ceiling = ceiling_table; ceiling->name; ceiling++) {
		if (streq(ceiling->name, name) || streq(ceiling->flag, name))
			return ceiling;
	}
	return NULL;
}

int ceiling_check(const struct ceiling *ceiling, uint64_t amount, struct error *err)
{
	bool low = amount && amount < ceiling->floor;
	struct units_text limit = ceiling->quantity->format(low ? ceiling->floor : ceiling->roof);

	if (!low && (!ceiling->roof || amount <= ceiling->roof))
		return 0;
	error_set(err, EPERM, "the %s that can be enforced is %s", low ? "least" : "most",
		  limit.text);
	return error_hint(err, "ask for --%s %s or %s", ceiling->flag, limit.text,
			  low ? "more" : "less");
}

uint64_t ceiling_get(const struct ceiling *ceiling, const struct ceilings *ceilings)
{
	return *(const uint64_t *)((const char *)ceilings + ceiling->offset);
}

uint64_t *ceiling_slot(const struct ceiling *ceiling, struct ceilings *ceilings)
{
	return (uint64_t *)((char *)ceilings + ceiling->offset);
}

int ceilings_from_json(json_object *object, struct ceilings *ceilings, struct error *err)
{
	for (const struct ceiling *ceiling = ceiling_table; ceiling->name; ceiling++) {
		if (quantity_from_json(ceiling->quantity, object, ceiling->name,
				       ceiling_slot(ceiling, ceilings), err) < 0)
			return -err->code;
	}
	return 0;
}

void ceilings_to_json(const struct ceilings *ceilings, json_object *object)
{
	for (const struct ceiling *ceiling = ceiling_table; ceiling->name; ceiling++) {
		json_set(object, ceiling->name,
			 quantity_to_json(ceiling->quantity, ceiling_get(ceiling, ceilings)));
	}
}

void ceilings_merge(struct ceilings *ceilings, const struct ceilings *changes)
{
	for (const struct ceiling *ceiling = ceiling_table; ceiling->name; ceiling++)
		*ceiling_slot(ceiling, ceilings) =
			ceiling_get(ceiling, changes) ?: ceiling_get(ceiling, ceilings);
}
