#include "common/moment.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>
#include <time.h>

static const char *read_fraction(const char *text, struct timespec *moment)
{
	if (*text != '.' || !isdigit((unsigned char)text[1]))
		return text;
	for (long scale = 100000000; isdigit((unsigned char)*++text); scale /= 10)
		moment->tv_nsec += (*text - '0') * scale;
	return text;
}

static bool read_date(const char *text, struct timespec *moment)
{
	struct tm parts = { 0 }, zone = { 0 };
	const char *rest = strspn(text, "0123456789") == 4 ? strptime(text, "%F", &parts) : NULL;

	if (rest && *rest && strchr("Tt ", *rest) && (rest = strptime(rest + 1, "%R", &parts))) {
		if (*rest == ':' && (rest = strptime(rest + 1, "%S", &parts)))
			rest = read_fraction(rest, moment);
		if (rest && *rest)
			rest = strcasecmp(rest, "z") && strcasecmp(rest, " UTC")
				       ? strptime(rest, "%z", &zone)
				       : "";
	}

	/* timegm moves a day that the month does not have into the next one. */
	int month = parts.tm_mon;
	moment->tv_sec = timegm(&parts) - zone.tm_gmtoff;
	return rest && !*rest && parts.tm_mon == month;
}

static bool read_age(const char *text, struct timespec *moment)
{
	const char *ago = strstr(text, " ago");
	autofree char *length =
		ago && streq(ago, " ago") ? xstrndup(text, ago - text) : xstrdup(text);
	uint64_t milliseconds;
	struct error err;

	if (units_parse_duration(length, &milliseconds, &err) < 0)
		return false;
	clock_gettime(CLOCK_REALTIME, moment);

	uint64_t now = moment->tv_sec * 1000 + moment->tv_nsec / 1000000;
	uint64_t then = now - MIN(milliseconds, now);
	*moment = (struct timespec){ (time_t)(then / 1000), (long)(then % 1000 * 1000000) };
	return true;
}

int64_t moment_milliseconds(const char *text, int64_t otherwise)
{
	struct timespec moment = { 0 };

	return read_date(text, &moment) ? moment.tv_sec * 1000 + moment.tv_nsec / 1000000
					: otherwise;
}

int moment_parse(const char *text, struct units_text *out, struct error *err)
{
	struct timespec moment = { 0 };
	struct tm parts;

	if ((!read_date(text, &moment) && !read_age(text, &moment)) ||
	    !gmtime_r(&moment.tv_sec, &parts) || parts.tm_year + 1900 > 9999) {
		error_set(err, EINVAL, "\"%.80s\" is not a time", text);
		return error_hint(err, "write how long ago, such as 15m; or a time in UTC, such as "
				       "2026-03-02 or 2026-03-02T09:14; or one with its zone");
	}

	size_t length = strftime(out->text, sizeof out->text, "%04Y-%m-%dT%T", &parts);
	snprintf(out->text + length, sizeof out->text - length, ".%06dZ",
		 (int)(moment.tv_nsec / 1000));
	return 0;
}
