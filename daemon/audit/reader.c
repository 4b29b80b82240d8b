#include "daemon/audit/reader.h"

#include <inttypes.h>

struct reader {
	int fd;
	uint64_t left; /* of the extent */
	struct buf text;
	size_t length; /* of the line at the front of `text`, with its newline */
};

static void close_reader(struct reader *reader)
{
	close_fd(&reader->fd);
	buf_free(&reader->text);
}

static int open_reader(const struct audit_extent *extent, struct reader *reader, struct error *err)
{
	*reader = (struct reader){ open(extent->path, O_RDONLY | O_CLOEXEC), extent->size };
	return reader->fd < 0 ? error_sys(err, "cannot read %s", extent->path) : 0;
}

/* What has no newline, at the end or within the limit, counts as a line too. */
static bool next_line(struct reader *reader)
{
	struct buf *text = &reader->text;

	buf_drop(text, reader->length);
	for (;;) {
		const char *end = text->length ? memchr(text->data, '\n', text->length) : NULL;
		size_t step = MIN(reader->left, 256 * KIB);
		ssize_t count = end || text->length > CHAIN_MAX_LINE
					? 0
					: file_read_full(reader->fd, buf_reserve(text, step), step);

		if (count <= 0) {
			reader->length = end ? (size_t)(end + 1 - text->data) : text->length;
			return reader->length > 0;
		}
		buf_commit(text, count);
		reader->left -= count;
	}
}

int audit_verify(const struct audit_extent *extent, struct error *err)
{
	CLEANUP(close_reader) struct reader reader;
	struct chain_head head = chain_start(), next;
	char prev[65];

	if (open_reader(extent, &reader, err) < 0)
		return -err->code;
	for (; next_line(&reader); head = next) {
		const char *fault = NULL;

		if (reader.text.data[reader.length - 1] != '\n' ||
		    !chain_read(reader.text.data, reader.length - 1, &next, prev))
			fault = "the record was changed: it does not match its hash";
		else if (next.seq != head.seq + 1)
			fault = "a record was removed, inserted or moved: this one is out of "
				"sequence";
		else if (!streq(prev, head.hash))
			fault = "the record does not follow from the one before it";
		if (fault)
			return error_set(err, EBADMSG, "%s: line %" PRIu64 ": %s", extent->path,
					 head.seq + 1, fault);
	}
	if (head.seq != extent->head.seq || !streq(head.hash, extent->head.hash))
		return error_set(err, EBADMSG,
				 "%s was cut or replaced: it does not end with record %" PRIu64
				 " as the daemon wrote it",
				 extent->path, extent->head.seq);
	return 0;
}

int audit_select(const struct audit_extent *extent, const char *sandbox,
		 int (*visit)(void *context, json_object *record, const char *line, size_t length,
			      struct error *err),
		 void *context, struct error *err)
{
	CLEANUP(close_reader) struct reader reader;

	if (open_reader(extent, &reader, err) < 0)
		return -err->code;
	while (next_line(&reader)) {
		autojson json_object *record = NULL;

		if (memmem(reader.text.data, reader.length, sandbox, strlen(sandbox)) &&
		    json_parse(reader.text.data, reader.length - 1, &record, err) == 0 &&
		    (streq(json_get_string(record, "sandbox", ""), sandbox) ||
		     streq(json_get_string(record, "name", ""), sandbox)) &&
		    visit(context, record, reader.text.data, reader.length, err) < 0)
			return -err->code;
	}
	return 0;
}
