/* Fuzzes what a client of the API sends. */
#include "cli/mcp/protocol.h"
#include "common/base64.h"
#include "daemon/api/query.h"
#include "tests/fuzz/fuzz.h"

/* It accepts only what json_parse does, with the same meaning. */
FUZZ(api_body)
{
	json_object *strict = NULL, *lenient = NULL;

	if (fuzz_refused(json_parse_request(in->bytes, in->size, &strict, err), err))
		return false;
	EXPECT_OK(json_parse(in->bytes, in->size, &lenient, err));
	fuzz_expect_same_json(strict, lenient);
	return true;
}

/* NAME=VALUE&..., already decoded. */
FUZZ(api_query)
{
	autojson json_object *query = json_object_new_object();

	while (in->size > 0) {
		autofree char *name = fuzz_piece(in, '='), *value = fuzz_piece(in, '&');

		if (fuzz_refused(query_add(query, "one flag? many*", name, value, err), err))
			return false;
		EXPECT(streq(name, "one") || streq(name, "flag") || streq(name, "many"));
	}
	EXPECT(!json_get(query, "many") || json_length(json_get(query, "many")) > 0);
	return true;
}

FUZZ(base64)
{
	autobuf struct buf again = { 0 }, decoded = { 0 };
	autofree char *encoded = base64_encode(in->bytes, in->size);

	EXPECT(base64_decode(encoded, strlen(encoded), &again));
	EXPECT(again.length == in->size && !memcmp(buf_text(&again), in->bytes, in->size));
	if (!base64_decode(in->bytes, in->size, &decoded))
		return false;
	EXPECT(decoded.length <= in->size * 3 / 4);
	return true;
}

/* A line asks for one thing at most, and an answer is one line of JSON-RPC. */
FUZZ(mcp)
{
	const struct subject subject = { &(struct options){ 0 }, (char[]){ "a" },
					 .has_workspace = true };
	const struct protocol_step step = protocol_read(&subject, in->bytes, in->size);
	autojson json_object *response = step.response, *call = step.call, *id = step.cancelled;

	EXPECT(!!response + !!call + !!id <= 1);
	EXPECT(!call || json_get(call, "id"));
	EXPECT(!response || (!json_get(response, "result") != !json_get(response, "error") &&
			     !strchr(json_text(response), '\n')));
	return call || id || json_get(response, "result");
}
