/* Fuzzes what we stored or sent ourselves, and may find damaged or forged. */
#include "cli/story.h"
#include "common/channel.h"
#include "common/snapshot.h"
#include "daemon/audit/select.h"
#include "daemon/audit/verify.h"
#include "policy/suggest.h"
#include "runtime/files/steps.h"
#include "tests/fuzz/fuzz.h"

static void expect_within(struct chain_text piece, const struct fuzz_input *in)
{
	EXPECT(piece.length == 0 ||
	       (piece.text >= in->bytes && piece.text + piece.length <= in->bytes + in->size));
}

FUZZ(audit_line)
{
	struct chain_label label;
	struct chain_head self;
	char prev[65];
	bool whole = chain_read(in->bytes, in->size, &self, prev);

	if (!chain_peek(in->bytes, in->size, &label)) {
		EXPECT(!whole);
		return false;
	}
	EXPECT(!whole || self.seq == label.seq);
	expect_within(label.time, in);
	expect_within(label.kind, in);
	expect_within(label.sandbox, in);
	expect_within(label.name, in);
	expect_within(label.happened, in);
	expect_within(label.links, in);
	return true;
}

static struct buf signed_log;
static size_t records_size;
static struct key key;

static void make_log(struct error *err)
{
	struct head head = { 1, chain_start() };

	EXPECT_OK(key_open(FUZZ_SCRATCH "/key", &key, err));
	EXPECT(chain_append(&head.last, "{\"kind\":\"launch\",\"sandbox\":\"1\"}", &signed_log) &&
	       chain_append(&head.last, "{\"kind\":\"exit\",\"sandbox\":\"1\"}", &signed_log));
	records_size = signed_log.length;

	autojson json_object *signature = head_sign(&head, &key);
	buf_printf(&signed_log, "%s\n", json_text(signature));
}

/*
 * The input edits a signed log: each step copies a part of that, given as two numbers, and adds
 * text up to a ";". No edit that touches the records may verify.
 */
FUZZ(audit_log)
{
	autojson json_object *result = json_object_new_object();
	autoreader struct reader reader = READER_NEW, picker = READER_NEW;
	autobuf struct buf log = { 0 };

	if (!signed_log.length)
		make_log(err);
	while (in->size > 0) {
		size_t start = fuzz_number(in, 2) % signed_log.length, size = fuzz_number(in, 2);
		autofree char *text = fuzz_piece(in, ';');

		buf_add(&log, signed_log.data + start, MIN(size, signed_log.length - start));
		buf_add_text(&log, text);
	}

	reader_open_stream(fuzz_file(log.data, log.length), "log", &picker);
	while (select_next(&picker, &(struct selection){ "1", "flow,exit", "2000" }, err) > 0)
		EXPECT(memmem(picker.line, picker.length, "\"kind\"", 6));
	reader_open_stream(fuzz_file(log.data, log.length), "log", &reader);
	if (fuzz_refused(verify_log(&(struct verification){ key.public }, &reader, result, err),
			 err))
		return false;
	EXPECT(log.length > records_size && !memcmp(log.data, signed_log.data, records_size));
	return true;
}

/* {"records": [...]}, as `audit show` tells them and `policy suggest` reads them. */
FUZZ(audit_records)
{
	autojson json_object *document = NULL, *result = NULL;
	autosuggest struct suggestion *suggestion = suggest_new();
	autolaunch struct launch_policy policy = { 0 };
	autofree char *told = NULL;
	FILE *terminal = stdout;
	size_t size = 0;
	int fed = 0;

	if (json_parse(in->bytes, in->size, &document, err) < 0)
		return false;
	stdout = open_memstream(&told, &size);
	JSON_FOREACH(record, json_get(document, "records")) {
		story_print(record.value);
		fed = fed ?: suggest_feed(suggestion, record.value, err);
	}
	EXPECT(fclose(stdout) == 0);
	stdout = terminal;
	fuzz_expect_printable(told, size, "\n");
	if (fuzz_refused(fed ?: suggest_finish(suggestion, &result, err), err))
		return false;
	EXPECT_OK(launch_policy_from_json(json_get(result, "policy"), &(struct path_context){ 0 },
					  &policy, err));
	return true;
}

struct pages_seen {
	uint64_t next, limit, count;
};

static int check_pages(void *context, uint64_t first, uint64_t count, const void *pages UNUSED,
		       struct error *err UNUSED)
{
	struct pages_seen *seen = context;

	EXPECT(count > 0 && first >= seen->next && first + count <= seen->limit);
	seen->next = first + count;
	seen->count += count;
	return 0;
}

/* A snapshot's file: a byte for how many pages come first, a byte for the rest's size, and that. */
static int make_snapshot(struct fuzz_input *in)
{
	off_t offset = (off_t)fuzz_number(in, 1) * SNAPSHOT_PAGE;
	size_t size = fuzz_number(in, 1);
	int fd = fuzz_file(NULL, 0);

	size = MIN(size, in->size);
	EXPECT(pwrite(fd, in->bytes, size, offset) == (ssize_t)size);
	in->bytes += size;
	in->size -= size;
	return fd;
}

FUZZ(snapshot)
{
	autoclose int first = make_snapshot(in);
	autoclose int second = in->size ? make_snapshot(in) : -1;
	const int fds[] = { first, second };
	CLEANUP(snapshot_close_chain) struct snapshot_chain chain = { 0 };

	if (fuzz_refused(snapshot_open_chain(fds, second < 0 ? 1 : 2, &chain, err), err))
		return false;

	struct pages_seen seen = { .limit = chain.trailers->shape.memory / SNAPSHOT_PAGE };
	if (fuzz_refused(snapshot_read_pages(&chain, 0, check_pages, &seen, err), err))
		return false;
	EXPECT(seen.count >= chain.trailers[chain.count - 1].page_count);
	return true;
}

/* The record of an apply, from which a rollback or an undo works. */
FUZZ(journal)
{
	autofile FILE *file = fdopen(fuzz_file(in->bytes, in->size), "r");
	struct steps steps = { 0 };

	fuzz_allow_leaks(true);
	int result = steps_load(file, &steps, err);
	fuzz_allow_leaks(false);

	for (struct step *step = steps.list; step && step < steps.list + steps.count; step++) {
		EXPECT(step->before.size <= in->size &&
		       step->before.offset <= in->size - step->before.size);
		free((char *)step->path);
	}
	free(steps.list);
	return !fuzz_refused(result, err);
}

FUZZ(channel)
{
	CLEANUP(channel_close) struct channel channel = { -1 };
	int found;

	buf_add(&channel.in, in->bytes, in->size);
	do {
		automessage struct message message = { 0 };

		found = channel_next(&channel, &message);
		EXPECT(found <= 0 || (message.op && message.fd_count == 0));
		EXPECT(found <= 0 || !message_error(message.body, err) || err->code > 0);
	} while (found > 0);
	return found == 0;
}
