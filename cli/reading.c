#include "cli/reading.h"

#include <stdio.h>

#include "common/audit_page.h"
#include "common/client.h"

void reading_free(struct reading *reading)
{
	buf_free(&reading->query);
	free(reading->cursor);
}

int reading_page(struct reading *reading, bool wait, struct error *err)
{
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };
	autofree char *path = xasprintf("/v1/audit?%scursor=%s%s", buf_text(&reading->query),
					reading->cursor ?: "0-0", wait ? "&follow=1" : "");
	autofree char *head = NULL;
	struct buf *page = &channel.in;

	if (client_stream("GET", path, NULL, &channel, &head, err) < 0)
		return -err->code;

	autofree char *length = client_header(head, "Content-Length");
	size_t size = strtoull(length, NULL, 10);
	while (page->length < size)
		if (channel_wait(&channel, err) < 0)
			return error_wrap(err, "the daemon's reply");
	for (const char *end; page->length && (end = memchr(page->data, '\n', page->length));) {
		if (reading->visit)
			reading->visit(reading, page->data, end - page->data);
		reading->count++;
		buf_drop(page, end + 1 - page->data);
	}
	free(reading->cursor);
	reading->cursor = client_header(head, AUDIT_CURSOR_HEADER);
	return size >= AUDIT_PAGE_SIZE;
}

int reading_to_end(struct reading *reading, struct error *err)
{
	int more;

	while ((more = reading_page(reading, false, err)) > 0 && !ferror(stdout))
		;
	return MIN(more, 0);
}

void reading_add_parameter(struct reading *reading, const char *name, const char *value)
{
	autofree char *encoded = client_encode(value);

	buf_printf(&reading->query, "%s=%s&", name, encoded);
}
