#include "daemon/audit/verify.h"

#include <inttypes.h>

struct progress {
	const struct verification *verification;
	const struct reader *reader;
	bool started;
	uint64_t first;
	struct chain_head chain;
	/* The latest that any head says. */
	uint64_t signed_first, signed_last;
	bool has_head;
};

int verify_add_head(struct verification *verification, json_object *object, struct error *err)
{
	if (verification->head_count == VERIFY_MAX_HEADS)
		abort();
	if (json_get(object, "head"))
		object = json_get(object, "head");
	if (!json_get(object, "signature")) {
		error_set(err, EINVAL, "what was given as a head has no signature");
		return error_hint(err, "give what this printed: sandboxctl audit head");
	}
	if (head_read(object, &verification->key, &verification->heads[verification->head_count],
		      err) < 0)
		return -err->code;
	verification->head_count++;
	return 0;
}

int verify_add_stored_head(struct verification *verification, const char *folder, struct error *err)
{
	autojson json_object *stored = NULL;
	struct head head;

	return head_load(folder, &verification->key, &head, &stored, err)
		       ?: verify_add_head(verification, stored, err);
}

const char *verify_step(const struct reader *reader, struct chain_head *chain)
{
	struct chain_head next;
	char prev[65];

	if (!reader->whole)
		return "the record is cut short";
	if (!chain_read(reader->line, reader->length, &next, prev))
		return "the record was changed: it does not match its hash";
	if (next.seq != chain->seq + 1)
		return "a record was removed, inserted or moved: this one is out of sequence";
	if (!streq(prev, chain->hash))
		return "the record does not follow from the one before it";
	*chain = next;
	return NULL;
}

bool verify_find_start(const struct reader *reader, struct chain_head *chain)
{
	struct chain_head self;
	char prev[65];

	*chain = chain_start();
	if (!chain_read(reader->line, reader->length, &self, prev))
		return false;
	if (self.seq > 1) {
		chain->seq = self.seq - 1;
		memcpy(chain->hash, prev, sizeof prev);
	}
	return true;
}

static int blame_line(const struct reader *reader, struct error *err)
{
	return error_wrap(err, "%s: line %" PRIu64, reader->path, reader->number);
}

static int note_head(struct progress *progress, const struct head *head, struct error *err)
{
	if (!streq(head->last.hash, progress->chain.hash))
		return error_set(err, EBADMSG,
				 "the log was rewritten: record %" PRIu64
				 " is not the one that was signed",
				 head->last.seq);
	progress->has_head = true;
	progress->signed_last = head->last.seq;
	progress->signed_first = MAX(progress->signed_first, head->first);
	return 0;
}

static int meet_heads(struct progress *progress, struct error *err)
{
	const struct verification *verification = progress->verification;

	for (size_t i = 0; i < verification->head_count; i++)
		if (verification->heads[i].last.seq == progress->chain.seq &&
		    note_head(progress, &verification->heads[i], err) < 0)
			return -err->code;
	return 0;
}

static int start_at(struct progress *progress, struct chain_head chain, struct error *err)
{
	progress->started = true;
	progress->chain = chain;
	progress->first = chain.seq + 1;
	return meet_heads(progress, err);
}

static int check_record(struct progress *progress, struct error *err)
{
	const struct reader *reader = progress->reader;
	struct chain_head start;

	if (!progress->started && verify_find_start(reader, &start) &&
	    start_at(progress, start, err) < 0)
		return -err->code;

	const char *fault = verify_step(reader, &progress->chain);
	if (!fault)
		return meet_heads(progress, err);
	error_set(err, EBADMSG, "%s", fault);
	if (reader->length > 0 && reader->line[reader->length - 1] == '\r')
		error_hint(err, "its lines end in CR LF: copy the file again, as binary");
	else if (reader->number == 1 && (reader->length == 0 || reader->line[0] != '{'))
		error_hint(err,
			   "this does not start as a log does: unpack it, or copy it as binary");
	else if (reader->length > strlen("{\"v\":1,") && !memcmp(reader->line, "{\"v\":", 5) &&
		 memcmp(reader->line + 5, "1,", 2))
		error_hint(err, "it names another format version; a later release may read it");
	return -EBADMSG;
}

/* A head within a file stands directly after the record that it names. */
static int check_head(struct progress *progress, struct error *err)
{
	const struct reader *reader = progress->reader;
	autojson json_object *object = NULL;
	struct head head;

	if (json_parse(reader->line, reader->length, &object, err) < 0)
		return error_set(err, EBADMSG, "the head is cut short, or was changed");
	if (head_read(object, &progress->verification->key, &head, err) < 0 ||
	    (!progress->started && start_at(progress, head.last, err) < 0))
		return -err->code;
	if (head.last.seq != progress->chain.seq)
		return error_set(err, EBADMSG,
				 "a record was removed or moved: the head of record %" PRIu64
				 " follows record %" PRIu64,
				 head.last.seq, progress->chain.seq);
	return note_head(progress, &head, err);
}

static int check_ends(const struct progress *progress, struct error *err)
{
	const struct verification *verification = progress->verification;
	const struct head *heads = verification->heads;
	uint64_t last = progress->chain.seq;

	for (size_t i = 0; i < verification->head_count; i++)
		if (heads[i].last.seq > last)
			return error_set(err, EBADMSG,
					 "the log was cut: it ends at record %" PRIu64
					 ", and record %" PRIu64 " was signed",
					 last, heads[i].last.seq);
	if (!progress->has_head || progress->signed_last < last) {
		error_set(err, EBADMSG,
			  "the log was cut or added to: no signed head covers it after record "
			  "%" PRIu64,
			  progress->signed_last);
		return error_hint(err, "a copy of a log that is in use may end so; take one that "
				       "is signed to its end: sandboxctl audit export");
	}
	if (progress->first > progress->signed_first)
		return error_set(err, EBADMSG,
				 "records were removed from the start: the log begins at record "
				 "%" PRIu64 ", and was signed from record %" PRIu64,
				 progress->first, progress->signed_first);
	for (size_t i = 0; i < verification->head_count; i++) {
		if (heads[i].last.seq + 1 >= progress->first)
			continue;
		error_set(err, EBADMSG,
			  "the head of record %" PRIu64
			  " cannot be checked: the log begins at record %" PRIu64,
			  heads[i].last.seq, progress->first);
		return error_hint(err, "give a later head, or put earlier exports in front");
	}
	return 0;
}

int verify_log(const struct verification *verification, struct reader *reader, json_object *result,
	       struct error *err)
{
	struct progress progress = { verification, reader, .chain = chain_start() };
	int found;

	while ((found = reader_next(reader, err)) > 0)
		if ((head_opens(reader->line, reader->length) ? check_head(&progress, err)
							      : check_record(&progress, err)) < 0)
			return blame_line(reader, err);
	if (found < 0 || (!progress.started && start_at(&progress, chain_start(), err) < 0))
		return -err->code;
	if (check_ends(&progress, err) < 0)
		return error_wrap(err, "%s", reader->folder ?: reader->path);

	json_set_int(result, "records", (int64_t)(progress.chain.seq + 1 - progress.first));
	json_set_int(result, "first", (int64_t)progress.first);
	json_set_int(result, "last", (int64_t)progress.chain.seq);
	json_set_string(result, "head", progress.chain.hash);
	return 0;
}
