#include "common/error.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

#include "common/text.h"

/* Formats into a copy first, because an argument may point into the error itself. */
__attribute__((format(printf, 4, 0))) static void
compose(char *out, size_t size, const char *suffix, const char *format, va_list args)
{
	char head[sizeof(struct error)];

	vsnprintf(head, sizeof head, format, args);
	autofree char *whole = xasprintf("%s%s%s", head, *suffix ? ": " : "", suffix);
	size_t length = strlen(whole);

	/* The end of a message holds its cause, so a long one loses its middle. */
	if (length >= size)
		snprintf(out, size, "%.*s...%s", (int)size / 2 - 4, whole,
			 whole + length - size / 2);
	else
		memcpy(out, whole, length + 1);
}

static int result(struct error *err)
{
	if (err->code <= 0)
		err->code = EIO;
	return -err->code;
}

int(error_set)(struct error *err, int code, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	compose(err->message, sizeof err->message, "", format, args);
	va_end(args);
	err->code = abs(code);
	err->hint[0] = '\0';
	return result(err);
}

int(error_sys)(struct error *err, const char *format, ...)
{
	char reason[128];
	va_list args;

	err->code = errno;
	/* Lower case, because container engines look for Go's spelling of these. */
	snprintf(reason, sizeof reason, "%s", strerrordesc_np(err->code) ?: "unknown error");
	reason[0] = (char)tolower((unsigned char)reason[0]);

	va_start(args, format);
	compose(err->message, sizeof err->message, reason, format, args);
	va_end(args);
	err->hint[0] = '\0';
	return result(err);
}

int(error_wrap)(struct error *err, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	compose(err->message, sizeof err->message, err->message, format, args);
	va_end(args);
	return result(err);
}

int(error_hint)(struct error *err, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	compose(err->hint, sizeof err->hint, "", format, args);
	va_end(args);
	return result(err);
}

void error_print(const struct error *err)
{
	autofree char *message = text_escape(err->message);
	autofree char *hint = text_escape(err->hint);

	fprintf(stderr, "%s: %s\n", program_invocation_short_name, message);
	if (*hint)
		fprintf(stderr, "  %s\n", hint);
}
