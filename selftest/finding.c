#include "selftest/finding.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/strv.h"

static struct finding current;
static struct buf kept; /* void *[] */
static json_object *kept_json;

__attribute__((format(printf, 1, 0))) static char *format_list(const char *format, va_list args)
{
	char *line;

	if (vasprintf(&line, format, args) < 0)
		abort();
	return keep(line);
}

static void add_once(char ***lines, const char *line)
{
	if (!strv_contains(*lines, line))
		strv_add(lines, line);
}

void finding_add(enum result result, const char *format, ...)
{
	char ***lines = result >= RESULT_SKIPPED ? &current.reasons : &current.evidence;
	va_list args;

	va_start(args, format);
	add_once(lines, format_list(format, args));
	va_end(args);
	current.result = MAX(current.result, result);
}

void untested(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	add_once(&current.untested, format_list(format, args));
	va_end(args);
}

void control(bool fired, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	const char *line = format_list(format, args);
	va_end(args);
	if (fired)
		add_once(&current.controls, line);
	else
		inconclusive("this control did not fire: %s", line);
}

struct finding finding_take(void)
{
	if (current.result == RESULT_NONE)
		inconclusive("nothing was observed");
	if (current.result < RESULT_SKIPPED && !current.controls)
		inconclusive("no control was run");

	const struct finding taken = current;
	current = (struct finding){ 0 };
	for (size_t at = 0; at < kept.length; at += sizeof(void *))
		free_pointer(kept.data + at);
	buf_free(&kept);
	json_free(&kept_json);
	return taken;
}

int finding_discard(struct error *err)
{
	const int result =
		err && current.reasons ? error_set(err, EIO, "%s", current.reasons[0]) : 0;
	struct finding finding = finding_take();

	finding_free(&finding);
	return result;
}

void finding_free(struct finding *finding)
{
	strv_free(&finding->reasons);
	strv_free(&finding->evidence);
	strv_free(&finding->controls);
	strv_free(&finding->untested);
}

const char *finding_result_name(enum result result)
{
	static const char *const names[RESULT_COUNT] = {
		"", "refused", "contained", "skipped", "inconclusive", "exposed",
	};

	return names[result];
}

void *keep(void *memory)
{
	buf_add(&kept, &memory, sizeof memory);
	return memory;
}

json_object *keep_json(const char *source)
{
	json_object *value = NULL;
	struct error err;

	if (json_parse(source, strlen(source), &value, &err) < 0)
		return NULL;
	kept_json = kept_json ?: json_object_new_array();
	json_object_array_add(kept_json, value);
	return value;
}
