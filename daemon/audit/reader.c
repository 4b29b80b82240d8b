#include "daemon/audit/reader.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#define NAME_FORMAT "%012" PRIu64 ".jsonl"
#define STEP (64 * KIB)

bool log_precedes(struct log_place a, struct log_place b)
{
	return a.file != b.file ? a.file < b.file : a.offset < b.offset;
}

char *log_path(const char *folder, uint64_t file)
{
	return xasprintf("%s/" NAME_FORMAT, folder, file);
}

static int compare_numbers(const void *a, const void *b)
{
	const uint64_t *left = a, *right = b;

	return (*left > *right) - (*left < *right);
}

int log_list(const char *folder, uint64_t **files, struct error *err)
{
	autodir DIR *listing = opendir(folder);
	int count = 0;

	if (!listing)
		return error_sys(err, "cannot read %s", folder);
	for (const struct dirent *entry; (entry = file_next(listing));) {
		uint64_t number = strtoull(entry->d_name, NULL, 10);
		autofree char *name = xasprintf(NAME_FORMAT, number);

		if (!streq(name, entry->d_name))
			continue;
		*files = xreallocarray(*files, count + 1, sizeof number);
		(*files)[count++] = number;
	}
	if (count > 0)
		qsort(*files, count, sizeof **files, compare_numbers);
	return count;
}

void reader_close(struct reader *reader)
{
	close_fd(&reader->fd);
	close_fd(&reader->lock);
	buf_free(&reader->text);
	free(take(reader->files));
	free(take(reader->path));
}

int reader_open(const char *folder, struct log_place end, struct reader *reader, struct error *err)
{
	*reader = (struct reader){ .folder = folder, .end = end, .fd = -1 };
	reader->lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	flock(reader->lock, LOCK_SH);

	int count = log_list(folder, &reader->files, err);
	while (count > 0 && reader->files[count - 1] > end.file)
		count--;
	reader->file_count = MAX(count, 0);
	return MIN(count, 0);
}

void reader_open_stream(int fd, const char *name, struct reader *reader)
{
	*reader = (struct reader){ .path = xstrdup(name), .end = LOG_END, .lock = -1, .fd = fd };
}

static int enter(struct reader *reader, size_t index, uint64_t offset, struct error *err)
{
	close_fd(&reader->fd);
	buf_drop(&reader->text, reader->text.length);
	free(reader->path);
	reader->path = log_path(reader->folder, reader->files[index]);
	reader->place = reader->next = (struct log_place){ reader->files[index], offset };
	reader->next_file = index + 1;
	reader->number = 0;
	reader->fd = open(reader->path, O_RDONLY | O_CLOEXEC);
	if (reader->fd < 0 || lseek(reader->fd, (off_t)offset, SEEK_SET) < 0)
		return error_sys(err, "cannot read %s", reader->path);
	return 0;
}

static ssize_t fill(struct reader *reader)
{
	uint64_t at = reader->next.offset + reader->text.length;
	uint64_t end = reader->next.file == reader->end.file ? reader->end.offset : UINT64_MAX;
	size_t step = MIN(end - MIN(at, end), STEP);
	ssize_t count = file_read_full(reader->fd, buf_reserve(&reader->text, step), step);

	buf_commit(&reader->text, MAX(count, 0));
	return count;
}

static int next_in_file(struct reader *reader, struct error *err)
{
	struct buf *text = &reader->text;
	const char *end = NULL;

	buf_drop(text, reader->next.offset - reader->place.offset);
	reader->place = reader->next;
	for (size_t scanned = 0;;) {
		if (text->length > scanned)
			end = memchr(text->data + scanned, '\n', text->length - scanned);
		scanned = text->length;

		ssize_t count = end || scanned > CHAIN_MAX_LINE ? 0 : fill(reader);
		if (count < 0)
			return error_sys(err, "cannot read %s", reader->path);
		if (count == 0)
			break;
	}
	reader->line = text->data;
	reader->whole = end != NULL;
	reader->length = end ? (size_t)(end - text->data) : text->length;
	reader->next.offset += reader->length + reader->whole;
	reader->number += text->length > 0;
	return text->length > 0;
}

int reader_next(struct reader *reader, struct error *err)
{
	for (;;) {
		int result = reader->fd < 0 ? 0 : next_in_file(reader, err);

		if (result != 0 || reader->next_file == reader->file_count)
			return result;
		if (enter(reader, reader->next_file, 0, err) < 0)
			return -err->code;
	}
}

int reader_seek(struct reader *reader, struct log_place place, struct error *err)
{
	for (size_t i = 0; i < reader->file_count; i++)
		if (reader->files[i] >= place.file)
			return enter(reader, i, reader->files[i] == place.file ? place.offset : 0,
				     err);
	close_fd(&reader->fd);
	reader->next_file = reader->file_count;
	return 0;
}

/* Whether the first record that starts after the offset comes before `seq`, or is it. */
static bool is_passed_after(struct reader *reader, size_t index, uint64_t offset, uint64_t seq)
{
	struct chain_label label;
	struct error err;

	return enter(reader, index, offset, &err) == 0 && next_in_file(reader, &err) > 0 &&
	       next_in_file(reader, &err) > 0 && chain_peek(reader->line, reader->length, &label) &&
	       label.seq <= seq;
}

int reader_approach(struct reader *reader, uint64_t seq, struct error *err)
{
	size_t index = 0;
	struct stat status;
	uint64_t start = 0;

	if (reader->file_count == 0)
		return 0;
	while (index + 1 < reader->file_count && reader->files[index + 1] <= seq)
		index++;
	if (enter(reader, index, 0, err) < 0)
		return -err->code;
	if (fstat(reader->fd, &status) < 0)
		return error_sys(err, "cannot read %s", reader->path);

	for (uint64_t limit = status.st_size; start + STEP < limit;) {
		uint64_t middle = start + (limit - start) / 2;

		if (is_passed_after(reader, index, middle, seq))
			start = reader->place.offset;
		else
			limit = middle;
	}
	return enter(reader, index, start, err);
}
