/* Routes about the audit log. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>

#include "common/audit_page.h"
#include "common/moment.h"
#include "daemon/api/routes.h"
#include "daemon/audit/audit.h"
#include "daemon/audit/forward.h"
#include "daemon/audit/select.h"
#include "daemon/audit/verify.h"

#define JSON_LINES "application/x-ndjson"
#define WRITE_STEP (64 * KIB)

struct log_reading {
	struct request *request;
	int (*produce)(const struct request *request, struct answer *answer, struct error *err);
};

static void on_log_settled(void *context, const struct error *err UNUSED)
{
	autofree struct log_reading *reading = context;

	request_answer_later(reading->request, audit_copy_extent(), reading->produce);
}

void api_answer_from_log(struct request *request,
			 int (*produce)(const struct request *request, struct answer *answer,
					struct error *err))
{
	struct log_reading *reading = xcalloc(1, sizeof *reading);

	*reading = (struct log_reading){ request, produce };
	audit_after(NULL, on_log_settled, reading);
}

static int read_number(const struct request *request, const char *name, uint64_t *number,
		       struct error *err)
{
	if (!units_parse_uint(json_get_string(request->query, name, "0"), INT64_MAX, number))
		return error_set(err, EINVAL, "\"%s\" must be a record's number", name);
	return 0;
}

/* Records */

struct page {
	const char *folder;
	struct log_place start, end;
	struct selection selection;
	struct units_text since, until;
	char cursor[48];
};

/* Requests that wait for the log to grow. */
static LIST_HEAD(, request) followers;

static int read_moment(const struct request *request, const char *name, struct units_text *storage,
		       const char **moment, struct error *err)
{
	const char *text = json_get_string(request->query, name, NULL);

	*moment = text ? storage->text : NULL;
	return text ? moment_parse(text, storage, err) : 0;
}

static int read_cursor(const char *text, struct page *page, struct error *err)
{
	autofree char *copy = xstrdup(text);
	char *offset = copy;

	if (streq(text, "end"))
		page->start = page->end;
	else if (!units_parse_uint(strsep(&offset, "-"), INT64_MAX, &page->start.file) ||
		 !units_parse_uint(offset ?: "", INT64_MAX, &page->start.offset))
		return error_set(err, EINVAL,
				 "\"cursor\" must be \"end\", or what " AUDIT_CURSOR_HEADER
				 " held");
	return 0;
}

static int read_query(const struct request *request, struct page *page, struct error *err)
{
	static const struct json_key keys[] = {
		{ "sandbox", JSON_STRING }, { "kind", JSON_STRING },   { "since", JSON_STRING },
		{ "until", JSON_STRING },   { "after", JSON_STRING },  { "through", JSON_STRING },
		{ "cursor", JSON_STRING },  { "follow", JSON_STRING }, { NULL },
	};
	struct selection *selection = &page->selection;

	selection->sandbox = json_get_string(request->query, "sandbox", NULL);
	selection->kinds = json_get_string(request->query, "kind", NULL);
	if (json_check_keys(request->query, keys, JSON_REFUSE_UNKNOWN, err) < 0 ||
	    read_moment(request, "since", &page->since, &selection->since, err) < 0 ||
	    read_moment(request, "until", &page->until, &selection->until, err) < 0 ||
	    read_number(request, "after", &selection->after, err) < 0 ||
	    read_number(request, "through", &selection->through, err) < 0)
		return -err->code;
	return read_cursor(json_get_string(request->query, "cursor", "0-0"), page, err);
}

static int fill_page(const struct request *request, struct answer *answer, struct error *err)
{
	struct page *page = request->context;
	struct request_file *file = &answer->file;
	autoreader struct reader reader = READER_NEW;
	autobuf struct buf lines = { 0 };
	int found = 1;

	*file = (struct request_file){ .fd = memfd_create("records", MFD_CLOEXEC),
				       .type = JSON_LINES,
				       .header = AUDIT_CURSOR_HEADER,
				       .value = page->cursor };
	if (reader_open(page->folder, page->end, &reader, err) < 0 ||
	    (page->start.file ? reader_seek(&reader, page->start, err)
			      : reader_approach(&reader, page->selection.after + 1, err)) < 0)
		return -err->code;

	while (found > 0) {
		found = file->size < AUDIT_PAGE_SIZE ? select_next(&reader, &page->selection, err)
						     : 0;
		if (found > 0) {
			buf_add(&lines, reader.line, reader.length);
			buf_add_text(&lines, "\n");
			file->size += reader.length + 1;
		}
		if (found > 0 && lines.length < WRITE_STEP)
			continue;
		if (file_write_all(file->fd, lines.data, lines.length) < 0)
			return error_sys(err, "cannot gather the records");
		buf_drop(&lines, lines.length);
	}

	/* The end is where the writer will go on, whatever has become of the file. */
	struct log_place next = file->size < AUDIT_PAGE_SIZE && page->end.file != LOG_END.file
					? page->end
					: reader.next;
	snprintf(page->cursor, sizeof page->cursor, "%" PRIu64 "-%" PRIu64, next.file, next.offset);
	return found;
}

static void on_follower_gone(struct request *request)
{
	if (!request->retry)
		return;
	LIST_REMOVE(request, entry);
	request_reply(request, 200, NULL);
}

static void wake_followers(void)
{
	for (struct request *request; (request = LIST_FIRST(&followers));) {
		LIST_REMOVE(request, entry);
		take(request->retry)(request);
	}
}

static void answer_with_page(void *context, const struct error *failure UNUSED)
{
	struct request *request = context;
	autofree struct audit_extent *extent = audit_copy_extent();
	autofree struct page *page = xcalloc(1, sizeof *page);
	bool wait = request_flag(request, "follow");
	struct error err;

	*page = (struct page){ extent->folder, .end = extent->end };
	if (read_query(request, page, &err) < 0) {
		request_fail(request, &err);
	} else if (wait && extent->damage.code) {
		request_fail(request, &extent->damage);
	} else if (!wait || page->start.file != page->end.file ||
		   page->start.offset != page->end.offset) {
		request_answer_later(request, take(page), fill_page);
	} else {
		autofree char *cursor =
			xasprintf("%" PRIu64 "-%" PRIu64, page->end.file, page->end.offset);

		json_set_string(request->query, "cursor", cursor);
		request->retry = api_read_audit;
		LIST_INSERT_HEAD(&followers, request, entry);
		if (!request->hangup)
			request_on_hangup(request, on_follower_gone);
		audit_watch(wake_followers);
	}
}

void api_read_audit(struct request *request)
{
	audit_after(NULL, answer_with_page, request);
}

/* Heads, the key, and forwarding */

static void answer_with_head(void *context, const struct error *failure UNUSED)
{
	struct request *request = context;
	json_object *head = NULL;
	struct error err;
	uint64_t first;

	if (read_number(request, "first", &first, &err) < 0 || audit_sign(first, &head, &err) < 0)
		request_fail(request, &err);
	else
		request_reply(request, 200, head);
}

void api_sign_audit(struct request *request)
{
	audit_after(NULL, answer_with_head, request);
}

static bool has_key(const struct audit_extent *extent)
{
	return memcmp(&extent->key, &(struct public_key){ 0 }, sizeof extent->key) != 0;
}

void api_read_audit_key(struct request *request)
{
	autofree struct audit_extent *extent = audit_copy_extent();

	if (!has_key(extent)) {
		request_fail(request, &extent->damage);
		return;
	}

	autofree char *pem = key_to_pem(&extent->key);
	json_object *body = json_object_new_object();
	json_set_string(body, "key", pem);
	request_reply(request, 200, body);
}

void api_describe_forwarding(struct request *request)
{
	json_object *body = json_object_new_object();

	json_set(body, "targets", forward_describe());
	request_reply(request, 200, body);
}

/* Verification */

static int gather_heads(const struct request *request, struct verification *verification,
			struct error *err)
{
	static const struct json_key keys[] = { { "key", JSON_STRING },
						{ "head", JSON_OBJECT },
						{ NULL } };
	const struct audit_extent *extent = request->context;
	const char *pem = json_get_string(request->body, "key", NULL);
	json_object *given = json_get(request->body, "head");

	verification->key = extent->key;
	if (json_check_keys(request->body, keys, JSON_REFUSE_UNKNOWN, err) < 0 ||
	    (pem && key_from_pem(pem, &verification->key, err) < 0))
		return -err->code;
	if (memcmp(&verification->key, &extent->key, sizeof extent->key) != 0)
		return error_set(err, EBADMSG, "this node signs its log with another key");
	if (given && verify_add_head(verification, given, err) < 0)
		return -err->code;
	if (extent->damage.code)
		return verify_add_stored_head(verification, extent->folder, err);

	/* The log may have been pruned since the extent was taken. Only a stored head says so. */
	struct verification stored = { extent->key };
	struct head *ours = &verification->heads[verification->head_count++];
	*ours = extent->head;
	if (verify_add_stored_head(&stored, extent->folder, err) == 0)
		ours->first = MAX(ours->first, stored.heads[0].first);
	return 0;
}

static int verify_audit(const struct request *request, struct answer *answer, struct error *err)
{
	const struct audit_extent *extent = request->context;
	autoreader struct reader reader = READER_NEW;
	struct verification verification = { 0 };

	answer->json = json_object_new_object();
	int result = reader_open(extent->folder, extent->end, &reader, err)
			     ?: gather_heads(request, &verification, err)
					?: verify_log(&verification, &reader, answer->json, err);
	/* What stops the writer is a fault too. The line, if there is one, says more. */
	if (extent->damage.code && (result == 0 || result == -ENOENT || !has_key(extent))) {
		*err = extent->damage;
		return -err->code;
	}
	return result;
}

void api_verify_audit(struct request *request)
{
	api_answer_from_log(request, verify_audit);
}
