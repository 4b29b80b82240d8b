#include "common/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <strings.h>
#include <time.h>

struct unit {
	const char *names; /* separated by spaces */
	uint64_t scale;
};

bool units_parse_uint(const char *text, uint64_t max, uint64_t *out)
{
	uint64_t value = 0;

	for (const char *c = text; *c; c++)
		if (!isdigit((unsigned char)*c) || __builtin_mul_overflow(value, 10, &value) ||
		    __builtin_add_overflow(value, *c - '0', &value))
			return false;
	if (!*text || value > max)
		return false;
	*out = value;
	return true;
}

static uint64_t scale_of(const struct unit *units, const char *word, size_t length)
{
	for (; units->names; units++) {
		for (const char *name = units->names;; name++) {
			size_t size = strcspn(name, " ");

			if (size == length && strncasecmp(name, word, length) == 0)
				return units->scale;
			name += size;
			if (!*name)
				break;
		}
	}
	return 0;
}

/* Reads one number and its unit, in integers, so that 0.1 is exact. Rounds up. */
static bool read_term(const char **cursor, const struct unit *units, uint64_t *out)
{
	const char *c = *cursor + strspn(*cursor, " ");
	unsigned __int128 value = 0, divisor = 1;
	bool fraction = false;
	int digits = 0;

	for (; isdigit((unsigned char)*c) || (*c == '.' && !fraction); c++) {
		if (*c == '.') {
			fraction = true;
			continue;
		}
		if (++digits > 19)
			return false;
		value = value * 10 + (*c - '0');
		divisor *= fraction ? 10 : 1;
	}
	c += strspn(c, " ");

	size_t length = 0;
	while (isalpha((unsigned char)c[length]))
		length++;
	uint64_t scale = scale_of(units, c, length);

	value = (value * scale + divisor - 1) / divisor;
	*out = (uint64_t)value;
	*cursor = c + length + strspn(c + length, " ");
	return digits > 0 && scale > 0 && value <= INT64_MAX;
}

int units_parse_size(const char *text, uint64_t *bytes, struct error *err)
{
	static const struct unit units[] = {
		{ "b", 1 },
		{ "k kb ki kib", KIB },
		{ "m mb mi mib", MIB },
		{ "g gb gi gib", GIB },
		{ "t tb ti tib", 1024 * GIB },
		{ NULL },
	};
	const char *cursor = text;

	if (read_term(&cursor, units, bytes) && !*cursor)
		return 0;
	error_set(err, EINVAL, "\"%s\" is not a size", text);
	return error_hint(err, "write a number and a unit, such as 512M or 1.5G");
}

int units_parse_duration(const char *text, uint64_t *milliseconds, struct error *err)
{
	static const struct unit units[] = {
		{ "ms", 1 },
		{ "s sec secs second seconds", 1000 },
		{ "m min mins minute minutes", 60000 },
		{ "h hr hour hours", 3600000 },
		{ "d day days", 86400000 },
		{ NULL },
	};
	const char *cursor = text;
	uint64_t total = 0, term;

	while (read_term(&cursor, units, &term) && (total += term) <= INT64_MAX) {
		if (!*cursor) {
			*milliseconds = total;
			return 0;
		}
	}
	error_set(err, EINVAL, "\"%s\" is not a duration", text);
	return error_hint(err, "write a number and a unit, such as 90s, 15m or 1h30m");
}

int units_parse_cpus(const char *text, uint64_t *millicpus, struct error *err)
{
	static const struct unit units[] = { { "", 1000 }, { "m", 1 }, { NULL } };
	const char *cursor = text;

	if (read_term(&cursor, units, millicpus) && !*cursor)
		return 0;
	error_set(err, EINVAL, "\"%s\" is not a number of CPUs", text);
	return error_hint(err, "write a number with a decimal point if needed, such as 2 or 0.5");
}

int units_parse_signal(const char *text)
{
	const char *name = strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text;
	uint64_t number;

	if (units_parse_uint(text, NSIG - 1, &number))
		return (int)number;
	for (int candidate = 1; candidate < NSIG; candidate++)
		if (sigabbrev_np(candidate) && strcasecmp(sigabbrev_np(candidate), name) == 0)
			return candidate;
	return -1;
}

struct units_text units_size(uint64_t bytes)
{
	static const char *const names[] = { "B", "KiB", "MiB", "GiB", "TiB" };
	struct units_text out;
	uint64_t scale = 1;
	size_t unit = 0;

	for (; bytes / scale >= 1024 && unit + 1 < ARRAY_LEN(names); unit++)
		scale *= 1024;
	snprintf(out.text, sizeof out.text, "%.*f %s", bytes % scale ? 1 : 0,
		 (double)bytes / (double)scale, names[unit]);
	return out;
}

struct units_text units_duration(uint64_t milliseconds)
{
	static const struct unit units[] = {
		{ "d", 86400000 }, { "h", 3600000 }, { "m", 60000 }, { "s", 1000 }, { "ms", 1 },
	};
	const struct unit *unit = units;
	struct units_text out;

	while (milliseconds % unit->scale)
		unit++;
	snprintf(out.text, sizeof out.text, "%" PRIu64 "%s", milliseconds / unit->scale,
		 milliseconds ? unit->names : "s");
	return out;
}

struct units_text units_cpus(uint64_t millicpus)
{
	struct units_text out;

	snprintf(out.text, sizeof out.text, "%.10g", (double)millicpus / 1000);
	return out;
}

struct units_text units_now(void)
{
	struct units_text out;
	struct timespec now;
	struct tm parts;

	clock_gettime(CLOCK_REALTIME, &now);
	size_t length = strftime(out.text, sizeof out.text, "%FT%T", gmtime_r(&now.tv_sec, &parts));
	snprintf(out.text + length, sizeof out.text - length, ".%06dZ", (int)(now.tv_nsec / 1000));
	return out;
}
