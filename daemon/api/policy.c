/* Routes that reason about policies, and start nothing. */
#include "common/base64.h"
#include "daemon/api/routes.h"
#include "daemon/audit/audit.h"
#include "daemon/audit/select.h"
#include "daemon/node.h"
#include "policy/suggest.h"

static int explain(const struct request *request, struct answer *answer, struct error *err)
{
	autolaunch struct launch_policy launch = { 0 };
	autonode struct node_policy *node = NULL;

	if ((request->body && launch_policy_from_json(request->body, &(struct path_context){ 0 },
						      &launch, err) < 0) ||
	    node_load(&node, err) < 0)
		return -err->code;
	answer->json = policy_explain(node, &launch, node_resolve);
	return 0;
}

void api_explain_policy(struct request *request)
{
	request_answer_later(request, NULL, explain);
}

/* The file comes in base64, since its encoding is among the things to check. */
static int check(const struct request *request, struct answer *answer, struct error *err)
{
	static const struct json_key keys[] = {
		{ "base64", JSON_STRING, true },
		{ "name", JSON_STRING },
		{ "base", JSON_STRING },
		{ "home", JSON_STRING },
		{ NULL },
	};
	const char *digits = json_get_string(request->body, "base64", "");
	autobuf struct buf bytes = { 0 };

	if (json_check_keys(request->body, keys, JSON_REFUSE_UNKNOWN, err) < 0)
		return -err->code;
	if (!base64_decode(digits, strlen(digits), &bytes))
		return error_set(err, EINVAL, "\"base64\" must be the file's bytes, in base64");

	struct policy_check_request file = {
		.name = json_get_string(request->body, "name", NULL),
		.bytes = buf_text(&bytes),
		.length = bytes.length,
		.paths = { json_get_string(request->body, "base", NULL),
			   json_get_string(request->body, "home", NULL) },
	};
	return node_check_file(&file, &answer->json, err);
}

void api_check_policy(struct request *request)
{
	request_answer_later(request, NULL, check);
}

struct reading {
	struct suggestion *suggestion;
	char *id;
};

/* A name can be used again, and means the last sandbox that had it. */
static int feed(struct reading *reading, json_object *record, struct error *err)
{
	const char *id = json_get_string(record, "sandbox", "");

	if (streq(json_get_string(record, "kind", ""), "launch") && !streq(reading->id ?: "", id)) {
		suggest_free(&reading->suggestion);
		reading->suggestion = suggest_new();
		free(reading->id);
		reading->id = xstrdup(id);
	}
	return reading->id && streq(reading->id, id)
		       ? suggest_feed(reading->suggestion, record, err)
		       : 0;
}

static int feed_all(const struct request *request, struct reading *reading, struct error *err)
{
	const struct audit_extent *extent = request->context;
	const struct selection selection = { .sandbox = request->target };
	autoreader struct reader reader = READER_NEW;
	int result = reader_open(extent->folder, extent->end, &reader, err);

	while (result >= 0 && (result = select_next(&reader, &selection, err)) > 0) {
		autojson json_object *record = NULL;

		if (json_parse(reader.line, reader.length, &record, err) == 0)
			result = feed(reading, record, err);
	}
	return result;
}

static int suggest(const struct request *request, struct answer *answer, struct error *err)
{
	struct reading reading = { 0 };
	int result = feed_all(request, &reading, err);

	if (result == 0)
		result = reading.id ? suggest_finish(reading.suggestion, &answer->json, err)
				    : error_set(err, ENOENT, "the log has no sandbox named %.80s",
						request->target);
	suggest_free(&reading.suggestion);
	free(reading.id);
	return result;
}

void api_suggest_policy(struct request *request)
{
	api_answer_from_log(request, suggest);
}
