/*
 * sandbox-forward: sends one target the records that it lacks, and then a signed head. It is a
 * program of its own so that the daemon neither loads libcurl nor waits for a network.
 */
#include <inttypes.h>
#include <sys/file.h>

#include "common/job.h"
#include "daemon/audit/select.h"
#include "daemon/forward/sink.h"
#include "images/digest.h"

#define MARK_VERSION 1
/* Of one size, so that it is written in place, which a full disk allows. */
#define MARK_FORMAT "{\"version\":%d,\"delivered\":%20" PRIu64 "}\n"
#define PORTION (512 * KIB)

/* A target's mark holds the number of the last record that it took. */
static int open_mark(const char *folder, const char *url, uint64_t *delivered, struct error *err)
{
	struct digest digest = digest_of(url, strlen(url));
	autofree char *path = xasprintf("%s/forwarded-%.16s.json", folder, digest_hex(&digest));
	autoclose int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	autojson json_object *mark = NULL;

	if (fd < 0 || flock(fd, LOCK_EX) < 0)
		return error_sys(err, "cannot open %s", path);
	/* One that is new, or that a power cut spoiled, starts from the beginning. */
	if (json_load_versioned(AT_FDCWD, path, KIB, MARK_VERSION, &mark, err) == -EPROTONOSUPPORT)
		return -err->code;
	*delivered = json_get_int(mark, "delivered", 0);
	return take_fd(&fd);
}

static int move_mark(int fd, uint64_t delivered, struct error *err)
{
	autofree char *text = xasprintf(MARK_FORMAT, MARK_VERSION, delivered);

	if (pwrite(fd, text, strlen(text), 0) != (ssize_t)strlen(text) || fdatasync(fd) < 0)
		return error_sys(err, "cannot note what was forwarded");
	return 0;
}

/* Returns 1 if there may be more. The reader is closed again before anything waits on a network. */
static int gather(json_object *request, uint64_t *last, struct buf *lines, struct error *err)
{
	const struct log_place end = { json_get_int(request, "file", 0),
				       json_get_int(request, "offset", 0) };
	const struct selection selection = { .after = *last };
	autoreader struct reader reader = READER_NEW;
	struct chain_label label;
	int found = 0;

	if (reader_open(json_get_string(request, "folder", ""), end, &reader, err) < 0 ||
	    reader_approach(&reader, *last + 1, err) < 0)
		return -err->code;
	while (lines->length < PORTION && (found = select_next(&reader, &selection, err)) > 0) {
		if (!reader.whole || !chain_peek(reader.line, reader.length, &label))
			continue;
		buf_add(lines, reader.line, reader.length + 1);
		*last = label.seq;
	}
	return found;
}

static int deliver(json_object *request, json_object *result UNUSED, struct error *err)
{
	const char *url = json_get_string(request, "url", "");
	const char *line = json_get_string(request, "head", "");
	bool wants_records = streq(json_get_string(request, "send", "all"), "all");
	autojson json_object *head = NULL;
	uint64_t last = 0;
	autoclose int mark = open_mark(json_get_string(request, "folder", ""), url, &last, err);

	if (mark < 0 || json_parse(line, strlen(line), &head, err) < 0)
		return -err->code;
	/* The log has gone back, by the operator's leave, and its numbers are being used again. */
	if (last > (uint64_t)json_get_int(head, "seq", 0))
		last = 0;

	for (int more = 1; more;) {
		autobuf struct buf lines = { 0 };

		more = wants_records ? gather(request, &last, &lines, err) : 0;
		if (more == 0)
			buf_printf(&lines, "%s\n", line);
		if (more < 0 ||
		    (after_prefix(url, "http") ? sink_http : sink_syslog)(request, &lines, err) <
			    0 ||
		    (wants_records && move_mark(mark, last, err) < 0))
			return -err->code;
	}
	return 0;
}

int main(int argc, char **argv)
{
	static const struct json_key keys[] = {
		{ "url", JSON_STRING, true },
		{ "send", JSON_STRING },
		{ "token_file", JSON_STRING },
		{ "ca_file", JSON_STRING },
		{ "folder", JSON_STRING, true },
		{ "head", JSON_STRING, true },
		{ "file", JSON_INT, true },
		{ "offset", JSON_INT, true },
		{ NULL },
	};
	static const struct job_verb verbs[] = { { "deliver", keys, deliver }, { NULL } };

	return job_main(argc, argv, verbs);
}
