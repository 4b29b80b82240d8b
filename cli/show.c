#include "cli/show.h"

#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <wchar.h>

#include "cli/progress.h"
#include "common/moment.h"
#include "common/strv.h"
#include "common/text.h"
#include "common/units.h"

__attribute__((format(printf, 1, 0))) static char *format_escaped(const char *format, va_list args)
{
	autofree char *text = NULL;

	if (vasprintf(&text, format, args) < 0)
		abort();
	return text_escape(text);
}

struct table table_new(const char *const *headings)
{
	struct table table = { 0 };

	for (; headings[table.columns]; table.columns++) {
		table_add(&table, "%s", headings[table.columns]);
		table_colour(&table, COLOUR_BOLD);
	}
	return table;
}

void table_add(struct table *table, const char *format, ...)
{
	va_list args;

	table->cells = xreallocarray(table->cells, table->count + 2, sizeof *table->cells);
	table->colours = xreallocarray(table->colours, table->count + 1, sizeof *table->colours);
	table->colours[table->count] = COLOUR_NONE;
	va_start(args, format);
	table->cells[table->count++] = format_escaped(format, args);
	va_end(args);
	table->cells[table->count] = NULL;
}

void table_colour(struct table *table, enum colour colour)
{
	table->colours[table->count - 1] = colour;
}

/* Escaped text is UTF-8 whatever the user's locale, which is loaded only if it is needed. */
static int width_beyond_ascii(const char *text)
{
	static locale_t utf8;
	size_t length = strlen(text);
	autofree wchar_t *wide = xcalloc(length + 1, sizeof *wide);
	int width = 0;

	utf8 = utf8 ?: newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
	locale_t before = uselocale(utf8);
	mbstowcs(wide, text, length);
	for (const wchar_t *c = wide; *c; c++)
		width += abs(wcwidth(*c));
	uselocale(before);
	return width;
}

int show_width(const char *text)
{
	for (const char *c = text; *c; c++)
		if (*c & 0x80)
			return width_beyond_ascii(text);
	return (int)strlen(text);
}

void table_print(struct table *table)
{
	autofree int *widths = xcalloc(table->columns, sizeof *widths);

	for (size_t i = 0; i < table->count; i++)
		widths[i % table->columns] =
			MAX(widths[i % table->columns], show_width(table->cells[i]));
	for (size_t i = 0; i < table->count; i++) {
		size_t column = i % table->columns;

		colour_print(stdout, table->colours[i], table->cells[i]);
		if (column + 1 == table->columns)
			putchar('\n');
		else
			printf("%*s", widths[column] - show_width(table->cells[i]) + 2, "");
	}
	strv_free(&table->cells);
	free(take(table->colours));
}

void show_line(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	autofree char *text = format_escaped(format, args);
	va_end(args);
	puts(text);
}

void show_note(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	autofree char *text = format_escaped(format, args);
	va_end(args);
	fprintf(stderr, "sandboxctl: %s\n", text);
}

void show_notice(json_object *message)
{
	autofree char *text = text_escape(json_get_string(message, "text", ""));
	autofree char *hint = text_escape(json_get_string(message, "hint", ""));
	const char *end = isatty(STDERR_FILENO) ? "\r\n" : "\n";

	progress_show(NULL);
	fprintf(stderr, "sandboxctl: %s%s%s%s%s", text, end, *hint ? "  " : "", hint,
		*hint ? end : "");
}

void show_json(json_object *value)
{
	autofree char *text = text_to_utf8_json(json_pretty(value));

	puts(text);
}

void show_published(json_object *grant)
{
	const char *address = json_get_string(grant, "address", "");

	if (json_get(grant, "host_port"))
		show_note(strchr(address, ':') ? "port %d is published at [%s]:%d"
					       : "port %d is published at %s:%d",
			  (int)json_get_int(grant, "port", 0), address,
			  (int)json_get_int(grant, "host_port", 0));
}

void show_progress(json_object *message)
{
	static const char bar[] = "====================";
	const int width = sizeof bar - 1;
	uint64_t done = json_get_int(message, "done", 0), total = json_get_int(message, "total", 0);
	autofree char *step = text_escape(json_get_string(message, "step", ""));
	autofree char *line = NULL;

	if (*step && (!total || done > total))
		line = xasprintf("%.30s: %s", step, units_size(done).text);
	else if (*step)
		line = xasprintf("%.30s: [%-*.*s] %s of %s", step, width,
				 (int)((double)done / (double)total * width), bar,
				 units_size(done).text, units_size(total).text);
	progress_show(line);
}

const char *show_short_digest(const char *digest, char out[13])
{
	snprintf(out, 13, "%.12s", after_prefix(digest, "sha256:") ?: digest);
	return out;
}

char *show_age(const char *when)
{
	static const struct {
		char name;
		long seconds;
	} units[] = { { 'd', 86400 }, { 'h', 3600 }, { 'm', 60 }, { 's', 1 } };
	const int64_t then = moment_milliseconds(when, -1);
	size_t i = 0;

	if (then < 0)
		return xstrdup("-");

	long age = MAX(time(NULL) - then / 1000, 0);
	while (i + 1 < ARRAY_LEN(units) && age < 2 * units[i].seconds)
		i++;
	return xasprintf("%ld%c ago", age / units[i].seconds, units[i].name);
}

char *show_outcome(json_object *outcome)
{
	const char *cause = json_get_string(outcome, "cause", "unknown");

	if (streq(cause, "exit"))
		return xasprintf("exit %d", (int)json_get_int(outcome, "code", 0));
	if (streq(cause, "signal"))
		return xasprintf("SIG%s",
				 sigabbrev_np((int)json_get_int(outcome, "signal", 0)) ?: "RT");
	return xstrdup(streq(cause, "memory") ? "out of memory" : cause);
}

char *show_command(json_object *object, size_t width)
{
	autostrv char **words = json_get_strv(object, "command");
	autofree char *line = words ? text_command(words) : xstrdup("-");

	if (strlen(line) <= width)
		return take(line);
	while ((line[width] & 0xc0) == 0x80)
		width--;
	return xasprintf("%.*s...", (int)width, line);
}
