#include "cli/mcp/protocol.h"

#include "cli/mcp/tools.h"

#define META "io.modelcontextprotocol/"
#define STATELESS "2026-07-28"

/* Newest first. 2025-03-26 is not among them, since it alone demands batches. */
static const char *const versions[] = { STATELESS, "2025-11-25", "2025-06-18", "2024-11-05", NULL };
static bool initialized;

static json_object *meta_of(json_object *request, const char *key)
{
	return json_get(json_get(json_get(request, "params"), "_meta"), key);
}

static bool is_stateless(json_object *request)
{
	return meta_of(request, META "protocolVersion") != NULL;
}

static bool is_id(json_object *id)
{
	return json_object_is_type(id, json_type_string) || json_object_is_type(id, json_type_int);
}

static json_object *respond_to(json_object *request)
{
	json_object *response = json_object_new_object();

	json_set_string(response, "jsonrpc", "2.0");
	if (is_id(json_get(request, "id")))
		json_copy(response, request, "id");
	return response;
}

static void identify(json_object *info)
{
	json_set_string(info, "name", "sandboxd");
	json_set_string(info, "version", SANDBOXD_VERSION);
}

json_object *protocol_result(json_object *request, json_object *result)
{
	json_object *response = respond_to(request);

	if (is_stateless(request)) {
		json_set_string(result, "resultType", "complete");
		identify(json_set_object(json_set_object(result, "_meta"), META "serverInfo"));
	}
	json_set(response, "result", result);
	return response;
}

json_object *protocol_error(json_object *request, enum protocol_error code, const char *message)
{
	json_object *response = respond_to(request), *error = json_set_object(response, "error");

	json_set_int(error, "code", code);
	json_set_string(error, "message", message);
	return response;
}

static json_object *introduce(const struct subject *subject)
{
	json_object *result = json_object_new_object();
	autofree char *instructions = xasprintf(
		"These tools work inside one Linux sandbox, a virtual machine. It reaches only the "
		"hosts and folders that the user granted, and no tool changes that.%s",
		subject->has_workspace ? " /workspace is a private copy of the user's project, who "
					 "reviews your changes and applies them."
				       : "");

	json_set_object(json_set_object(result, "capabilities"), "tools");
	json_set_string(result, "instructions", instructions);
	return result;
}

/* Another server has another command line. */
static json_object *uncached(json_object *request, json_object *result)
{
	if (is_stateless(request)) {
		json_set_int(result, "ttlMs", 0);
		json_set_string(result, "cacheScope", "private");
	}
	return protocol_result(request, result);
}

/* A client that asks for a version we lack is likelier to know an older one than a newer. */
static json_object *initialize(const struct subject *subject, json_object *request)
{
	const char *asked = json_get_string(json_get(request, "params"), "protocolVersion", NULL);
	size_t chosen = 1;

	if (!asked)
		return protocol_error(request, PROTOCOL_BAD_PARAMS,
				      "\"protocolVersion\" is missing");
	while (versions[chosen] && strcmp(versions[chosen], asked) > 0)
		chosen++;

	json_object *result = introduce(subject);
	json_set_string(result, "protocolVersion", versions[chosen] ?: versions[1]);
	identify(json_set_object(result, "serverInfo"));
	initialized = true;
	return protocol_result(request, result);
}

/* Gives the refusal, or NULL. */
static json_object *check_version(json_object *request, const char *method)
{
	json_object *version = meta_of(request, META "protocolVersion");

	if (!version &&
	    ((initialized && !streq(method, "server/discover")) || streq(method, "ping")))
		return NULL;
	if (!json_object_is_type(version, json_type_string) ||
	    !json_object_is_type(meta_of(request, META "clientCapabilities"), json_type_object))
		return protocol_error(request, PROTOCOL_BAD_PARAMS,
				      "\"_meta\" must hold the protocol's version and the client's "
				      "capabilities, unless \"initialize\" came first");
	if (streq(json_object_get_string(version), STATELESS))
		return NULL;

	json_object *response =
		protocol_error(request, PROTOCOL_BAD_VERSION, "Unsupported protocol version");
	json_object *data = json_set_object(json_get(response, "error"), "data");
	json_set_strv(data, "supported", (char *const *)versions);
	json_set(data, "requested", json_object_get(version));
	return response;
}

static json_object *check_call(const struct subject *subject, json_object *request)
{
	static const struct json_key keys[] = { { "name", JSON_STRING, true },
						{ "arguments", JSON_OBJECT },
						{ NULL } };
	json_object *params = json_get(request, "params");
	const char *name = json_get_string(params, "name", "");
	struct error err;

	if (json_check_keys(params, keys, JSON_IGNORE_UNKNOWN, &err) == 0) {
		if (tools_has(subject, name))
			return NULL;
		error_set(&err, EINVAL, "there is no tool \"%.80s\"", name);
	}
	return protocol_error(request, PROTOCOL_BAD_PARAMS, err.message);
}

/* NULL for a call that is to be made. */
static json_object *answer(const struct subject *subject, json_object *request, const char *method)
{
	if (streq(method, "initialize"))
		return initialize(subject, request);

	json_object *refusal = check_version(request, method);
	if (refusal || streq(method, "tools/call"))
		return refusal ?: check_call(subject, request);
	if (streq(method, "server/discover")) {
		json_object *result = introduce(subject);

		json_set_strv(result, "supportedVersions", (char *const *)versions);
		return uncached(request, result);
	}
	if (streq(method, "tools/list")) {
		if (json_get(json_get(request, "params"), "cursor"))
			return protocol_error(request, PROTOCOL_BAD_PARAMS,
					      "there is no such cursor");

		json_object *result = json_object_new_object();
		json_set(result, "tools", tools_describe(subject));
		return uncached(request, result);
	}
	if (streq(method, "ping") && !is_stateless(request))
		return protocol_result(request, json_object_new_object());
	return protocol_error(request, PROTOCOL_NO_METHOD, "Method not found");
}

static json_object *refuse_line(const char *line, size_t length, const struct error *fault)
{
	autojson json_object *lenient = NULL;
	struct error err;

	/* With its id, a client need not wait for an answer in vain. */
	if (json_parse(line, length, &lenient, &err) == 0)
		return protocol_error(lenient, PROTOCOL_BAD_REQUEST, fault->message);
	return protocol_error(NULL,
			      streq(err.message, "expected a JSON object") ? PROTOCOL_BAD_REQUEST
									   : PROTOCOL_PARSE,
			      fault->message);
}

struct protocol_step protocol_read(const struct subject *subject, const char *line, size_t length)
{
	autojson json_object *message = NULL;
	struct protocol_step step = { 0 };
	struct error err;

	if (json_parse_request(line, length, &message, &err) < 0)
		return (struct protocol_step){ refuse_line(line, length, &err) };

	const char *method = json_get_string(message, "method", NULL);
	json_object *params = json_get(message, "params"), *id = NULL;
	const bool is_request = json_object_object_get_ex(message, "id", &id);

	/* We ask nothing, so a response answers nothing, and is not to be answered. */
	if (!method && (json_get(message, "result") || json_get(message, "error")))
		return step;
	if (!method || !streq(json_get_string(message, "jsonrpc", ""), "2.0") ||
	    (is_request &&
	     (!is_id(id) || (params && !json_object_is_type(params, json_type_object)))))
		step.response =
			protocol_error(message, PROTOCOL_BAD_REQUEST, "not a JSON-RPC 2.0 request");
	else if (is_request && !(step.response = answer(subject, message, method)))
		step.call = take(message);
	else if (!is_request && streq(method, "notifications/cancelled"))
		step.cancelled = json_object_get(json_get(params, "requestId"));
	return step;
}
