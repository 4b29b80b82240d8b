#include "cli/report/html.h"

#include <stdarg.h>

#include "common/text.h"

static void add_text(struct buf *page, const char *text)
{
	autofree char *safe = text_escape(text);

	for (const char *c = safe; *c; c++) {
		if (strchr("&<>\"'", *c))
			buf_printf(page, "&#%d;", *c);
		else
			buf_add(page, c, 1);
	}
}

void html_printf(struct buf *page, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	for (const char *rest; *format; format = rest) {
		if ((rest = after_prefix(format, "%s"))) {
			add_text(page, va_arg(args, const char *));
		} else if ((rest = after_prefix(format, "%lld"))) {
			buf_printf(page, "%lld", va_arg(args, long long));
		} else if ((rest = after_prefix(format, "%.1f"))) {
			buf_printf(page, "%.1f", va_arg(args, double));
		} else if ((rest = after_prefix(format, "%%"))) {
			buf_add_text(page, "%");
		} else if (*format == '%') {
			abort();
		} else {
			rest = strchrnul(format, '%');
			buf_add(page, format, rest - format);
		}
	}
	va_end(args);
}
