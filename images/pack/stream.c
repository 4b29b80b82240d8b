#include "images/pack/stream.h"

#include <archive.h>
#define ZLIB_CONST
#include <zlib.h>

#include "common/job.h"
#include "common/units.h"
#include "images/pack/limit.h"

#define PIECE (128 * KIB)
#define GZIP_ONLY (16 + MAX_WBITS)

struct stream {
	struct input input;
	struct budget *budget;
	const struct codec *codec; /* NULL if it is not compressed */
	uint64_t offset;
	size_t peeked; /* bytes in `raw` that were read to choose the codec */
	bool hashed, ended;
	struct digest_state raw_hash, plain_hash;

	z_stream gzip;
	bool between_members;
	struct archive *archive;
	struct error fault; /* of the input, while libarchive is reading it */

	char raw[PIECE], plain[PIECE];
};

struct codec {
	const char *name;
	const char *magic;
	size_t magic_size;
	int (*enable)(struct archive *archive); /* NULL for gzip */
};

static const struct codec codecs[] = {
	{ "gzip", "\x1f\x8b\x08", 3, NULL },
	{ "xz", "\xfd\x37\x7a\x58\x5a\x00", 6, archive_read_support_filter_xz },
	{ "zstd", "\x28\xb5\x2f\xfd", 4, archive_read_support_filter_zstd },
	{ "zstd", "\x50\x2a\x4d\x18", 4, archive_read_support_filter_zstd }, /* from pzstd */
	{ "bzip2", "BZh", 3, archive_read_support_filter_bzip2 },
};

static ssize_t read_raw(struct stream *stream, struct error *err)
{
	const struct input *input = &stream->input;
	ssize_t count = stream->peeked;

	stream->peeked = 0;
	if (count > 0)
		return count;
	if (input->content) {
		count = MIN(PIECE, input->size - stream->offset);
		if (content_read(input->content, input->fd, stream->offset, stream->raw, count) < 0)
			count = -1;
	} else {
		count = file_read_full(input->fd, stream->raw, PIECE);
		stream->budget->read += MAX(count, 0);
	}
	if (count < 0)
		return error_sys(err, "cannot read it");
	if (stream->hashed)
		digest_add(&stream->raw_hash, stream->raw, count);
	stream->offset += count;
	job_progress(input->content ? "packing" : "reading", stream->offset, input->size);
	return count;
}

static int damaged(const struct stream *stream, const char *reason, struct error *err)
{
	if (stream->fault.code) {
		*err = stream->fault;
		return -err->code;
	}
	error_set(err, EINVAL, "its %s data is truncated or damaged (%s)", stream->codec->name,
		  reason ?: "no reason given");
	return error_hint(err, "download or save it again");
}

/* This uses zlib itself because libarchive does not check gzip's CRC. */
static ssize_t read_gzip(struct stream *stream, struct error *err)
{
	z_stream *gzip = &stream->gzip;

	gzip->next_out = (Bytef *)stream->plain;
	gzip->avail_out = PIECE;
	while (gzip->avail_out > 0) {
		if (gzip->avail_in == 0) {
			ssize_t count = read_raw(stream, err);

			if (count < 0)
				return count;
			if (count == 0 && stream->between_members)
				break;
			gzip->next_in = (const Bytef *)stream->raw;
			gzip->avail_in = count;
		}
		if (stream->between_members && *gzip->next_in == 0) { /* padding, as on a tape */
			gzip->next_in++;
			gzip->avail_in--;
			continue;
		}

		int result = inflate(gzip, Z_NO_FLUSH);
		stream->between_members = result == Z_STREAM_END;
		if (result == Z_STREAM_END)
			inflateReset(gzip);
		else if (result != Z_OK)
			return damaged(stream, gzip->msg ?: "it ends too early", err);
	}
	return PIECE - gzip->avail_out;
}

static la_ssize_t feed_archive(UNUSED struct archive *archive, void *context, const void **data)
{
	struct stream *stream = context;
	ssize_t count = read_raw(stream, &stream->fault);

	*data = stream->raw;
	return count < 0 ? ARCHIVE_FATAL : count;
}

static int open_archive(struct stream *stream, struct error *err)
{
	struct archive_entry *entry;

	stream->archive = archive_read_new();
	if (!stream->archive)
		abort();
	/* Anything but ARCHIVE_OK means that libarchive would run a program for it. */
	if (stream->codec->enable(stream->archive) != ARCHIVE_OK) {
		error_set(err, ENOTSUP, "this libarchive cannot read %s", stream->codec->name);
		return error_hint(err, "decompress the file first");
	}
	archive_read_support_format_raw(stream->archive);
	archive_read_support_format_empty(stream->archive);
	if (archive_read_open(stream->archive, stream, NULL, feed_archive, NULL) != ARCHIVE_OK)
		return damaged(stream, archive_error_string(stream->archive), err);
	if (archive_filter_count(stream->archive) > 2)
		return error_set(err, EINVAL, "it is compressed more than once");

	int result = archive_read_next_header(stream->archive, &entry);
	stream->ended = result == ARCHIVE_EOF;
	if (result != ARCHIVE_OK && !stream->ended)
		return damaged(stream, archive_error_string(stream->archive), err);
	return 0;
}

int stream_open(const struct input *input, struct budget *budget, bool hashed, struct stream **out,
		struct error *err)
{
	struct stream *stream = *out = xcalloc(1, sizeof *stream);

	stream->input = *input;
	stream->budget = budget;
	stream->hashed = hashed;

	ssize_t count = read_raw(stream, err);
	if (count < 0)
		return count;
	stream->peeked = count;
	for (const struct codec *codec = codecs; codec < codecs + ARRAY_LEN(codecs); codec++)
		if (stream->peeked >= codec->magic_size &&
		    memcmp(stream->raw, codec->magic, codec->magic_size) == 0)
			stream->codec = codec;

	if (!stream->codec)
		return 0;
	if (stream->codec->enable)
		return open_archive(stream, err);
	if (inflateInit2(&stream->gzip, GZIP_ONLY) != Z_OK)
		abort();
	return 0;
}

void stream_close(struct stream **stream)
{
	if (!*stream)
		return;
	inflateEnd(&(*stream)->gzip);
	archive_read_free((*stream)->archive);
	digest_discard(&(*stream)->raw_hash);
	digest_discard(&(*stream)->plain_hash);
	free(take(*stream));
}

static int spend(struct budget *budget, size_t count, struct error *err)
{
	budget->unpacked += count;
	if (budget->unpacked > LIMIT_UNPACKED)
		return error_set(err, EFBIG, "it unpacks to more than the limit of %s",
				 units_size(LIMIT_UNPACKED).text);
	if (budget->unpacked <= LIMIT_UNPACKED_ALLOWANCE + budget->read * LIMIT_UNPACKED_RATIO)
		return 0;
	error_set(err, EFBIG, "it unpacks to more than the limit of %s plus %d times its size",
		  units_size(LIMIT_UNPACKED_ALLOWANCE).text, LIMIT_UNPACKED_RATIO);
	return error_hint(err,
			  "it may be a decompression bomb; if you trust it, decompress it first");
}

ssize_t stream_next(struct stream *stream, const void **data, struct error *err)
{
	ssize_t count;

	*data = stream->codec ? stream->plain : stream->raw;
	if (stream->ended)
		return 0;
	if (!stream->codec)
		count = read_raw(stream, err);
	else if (!stream->archive)
		count = read_gzip(stream, err);
	else if ((count = archive_read_data(stream->archive, stream->plain, PIECE)) < 0)
		return damaged(stream, archive_error_string(stream->archive), err);

	if (count < 0 || spend(stream->budget, count, err) < 0)
		return -err->code;
	if (stream->hashed && stream->codec)
		digest_add(&stream->plain_hash, stream->plain, count);
	stream->ended = count == 0;
	return count;
}

int stream_digests(struct stream *stream, struct digest *raw, struct digest *plain,
		   struct error *err)
{
	/* A decompressor may stop before the end of its input. */
	for (ssize_t count; (count = read_raw(stream, err)) != 0;)
		if (count < 0 || spend(stream->budget, count, err) < 0)
			return -err->code;
	*raw = digest_finish(&stream->raw_hash);
	*plain = stream->codec ? digest_finish(&stream->plain_hash) : *raw;
	return 0;
}
