#include "cli/mcp/tools.h"

#include <inttypes.h>

#include "cli/command.h"
#include "common/base64.h"
#include "common/strv.h"
#include "common/text.h"
#include "policy/path.h"

/* A result goes into a model's context. */
#define OUTPUT_LIMIT "64K"
#define USUAL_READ (128 * KIB)
#define MOST_READ (4 * MIB)
#define DIFF_LIMIT (256 * KIB)

#define USUAL_SECONDS 120
#define MOST_SECONDS 86400
#define FILE_TIMEOUT "2m"

struct use {
	const char *sandbox;
	json_object *arguments;
	struct buf text;
};

static const char *argument(const struct use *use, const char *name)
{
	return json_get_string(use->arguments, name, NULL);
}

static int read_number(const struct use *use, const char *name, int64_t least, int64_t most,
		       int64_t *number, struct error *err)
{
	*number = json_get_int(use->arguments, name, *number);
	if (*number >= least && *number <= most)
		return 0;
	return error_set(err, EINVAL, "\"%s\" must be from %" PRId64 " to %" PRId64, name, least,
			 most);
}

static int call(const struct use *use, const char *method, const char *action, json_object *body,
		json_object **reply, struct error *err)
{
	autofree char *path = command_path("sandboxes", use->sandbox, action);

	return client_call(method, path, body, reply, err);
}

static void add_lines(struct buf *text, const char *heading, json_object *lines)
{
	const char *data = json_object_get_string(lines);
	const size_t length = json_object_get_string_len(lines);

	if (length == 0)
		return;
	buf_add_text(text, heading);
	buf_add(text, data, length);
	buf_add_text(text, data[length - 1] == '\n' ? "" : "\n");
}

static int run(struct use *use, struct error *err)
{
	const char *const args[] = { "/bin/sh", "-c", argument(use, "command"), NULL };
	autojson json_object *process = json_object_new_object();
	autojson json_object *result = NULL;
	int64_t seconds = USUAL_SECONDS;

	if (read_number(use, "timeout_seconds", 1, MOST_SECONDS, &seconds, err) < 0)
		return -err->code;

	autofree char *timeout = xasprintf("%" PRId64 "s", seconds);
	json_set_strv(process, "args", (char *const *)args);
	json_set_string(process, "timeout", timeout);
	json_copy(process, use->arguments, "cwd");
	json_copy(process, use->arguments, "input");
	if (call(use, "POST", "/exec?max_output=" OUTPUT_LIMIT, process, &result, err) < 0)
		return -err->code;

	json_object *exit = json_get(result, "exit");
	const char *cause = json_get_string(exit, "cause", "");
	add_lines(&use->text, "", json_get(result, "stdout"));
	add_lines(&use->text, "[standard error]\n", json_get(result, "stderr"));
	JSON_FOREACH(notice, json_get(result, "notices"))
		buf_printf(&use->text, "[sandbox: %s]\n",
			   json_get_string(notice.value, "text", ""));
	if (streq(cause, "timeout"))
		return error_set(err, ETIMEDOUT,
				 "it ran out of time, and was killed with all that it started");
	if (streq(cause, "killed") || streq(cause, "lease") || streq(cause, "rollback"))
		return error_set(err, ECANCELED, "the sandbox %s before the command had finished",
				 streq(cause, "rollback") ? "was rolled back" : "ended");
	if (message_error(exit, err) < 0)
		return -err->code;
	buf_printf(&use->text, "[exit code %" PRId64 "%s]", json_get_int(exit, "code", 0),
		   streq(cause, "memory")   ? ": out of memory"
		   : streq(cause, "signal") ? ": it was killed by a signal"
		   : streq(cause, "disk")   ? ": the disk is full"
					    : "");
	return 0;
}

static char *file_path(const struct use *use, const char *more)
{
	autofree char *encoded = client_encode(argument(use, "path"));
	autofree char *action =
		xasprintf("/file?timeout=" FILE_TIMEOUT "&path=%s%s", encoded, more);

	return command_path("sandboxes", use->sandbox, action);
}

static bool is_text(const struct buf *data, size_t size)
{
	autofree char *copy = xstrndup(data->data ?: "", size);
	autofree char *clean = text_to_utf8(copy);

	return strlen(copy) == size && streq(copy, clean);
}

static int read_file(struct use *use, struct error *err)
{
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };
	autobuf struct buf data = { 0 };
	int64_t offset = 0, length = USUAL_READ;

	if (read_number(use, "offset", 0, INT64_MAX / 2, &offset, err) < 0 ||
	    read_number(use, "length", 4, MOST_READ, &length, err) < 0)
		return -err->code;

	/* One byte more tells whether that is all. */
	autofree char *range = xasprintf("&offset=%" PRId64 "&length=%" PRId64, offset, length + 1);
	autofree char *path = file_path(use, range);
	int result = client_stream("GET", path, NULL, &channel, NULL, err) ?: 1;
	while (result > 0)
		result = client_read_chunk(&channel, &data, err);
	if (result < 0)
		return result;

	const bool base64 = json_get_bool(use->arguments, "base64");
	const bool more = data.length > (size_t)length;
	const size_t size = !more    ? data.length
			    : base64 ? (size_t)length
				     : text_whole_characters(data.data, length);
	if (!base64 && !is_text(&data, size))
		return error_set(err, EINVAL, "that is not UTF-8 text; to read it, set \"base64\"");

	autofree char *digits = base64 ? base64_encode(data.data, size) : NULL;
	buf_add(&use->text, digits ?: data.data, digits ? strlen(digits) : size);
	if (more)
		buf_printf(&use->text, "\n[there is more: read on from offset %" PRId64 "]",
			   offset + (int64_t)size);
	return 0;
}

static int write_file(struct use *use, struct error *err)
{
	const char *content = argument(use, "content");
	autofree char *path = file_path(use, "");
	autobuf struct buf data = { 0 };

	if (!json_get_bool(use->arguments, "base64"))
		buf_add_text(&data, content);
	else if (!base64_decode(content, strlen(content), &data))
		return error_set(err, EINVAL, "\"content\" is not base64");
	if (client_upload("PUT", path, &data, NULL, err) < 0)
		return -err->code;
	buf_printf(&use->text, "wrote %zu bytes", data.length);
	return 0;
}

/* It is not remembered, because `apply` writes what the person's own diff showed. */
static int diff(struct use *use, struct error *err)
{
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };
	autofree char *path = command_path("sandboxes", use->sandbox, "/diff");
	autojson json_object *body = json_object_new_object();
	autofree char *head = NULL;
	autostrv char **paths = NULL;

	json_set_string(body, "format", json_get_bool(use->arguments, "stat") ? "stat" : "patch");
	json_set_bool(body, "peek", true);
	JSON_FOREACH(given, json_get(use->arguments, "paths")) {
		const char *whole = json_object_get_string(given.value);

		strv_add(&paths, after_prefix(whole, PATH_WORKSPACE "/") ?: whole);
	}
	json_set_strv(body, "paths", paths);
	if (client_stream("POST", path, body, &channel, &head, err) < 0)
		return -err->code;

	autofree char *header = client_header(head, "Content-Length");
	const uint64_t size = strtoull(header, NULL, 10), shown = MIN(size, DIFF_LIMIT);
	while (channel.in.length < shown)
		if (channel_wait(&channel, err) < 0)
			return error_wrap(err, "the daemon's reply");
	buf_add(&use->text, channel.in.data, shown);
	if (size == 0)
		buf_add_text(&use->text, "no changes");
	else if (size > shown)
		buf_printf(&use->text,
			   "\n[%" PRIu64 " bytes more: ask for some paths, or for stat]",
			   size - shown);
	return 0;
}

static int checkpoint(struct use *use, struct error *err)
{
	if (call(use, "POST", "/checkpoints", use->arguments, NULL, err) < 0)
		return err->code == EEXIST ? error_hint(err, "choose another tag") : -err->code;
	buf_printf(&use->text, "saved as %s", argument(use, "tag"));
	return 0;
}

/* Starting a sandbox again would undo the person's `stop`, or its timeout. */
static int rollback(struct use *use, struct error *err)
{
	json_set_bool(use->arguments, "if_running", true);
	if (call(use, "POST", "/rollback", use->arguments, NULL, err) < 0)
		return err->code == ENOENT ? error_hint(err, "see list_checkpoints") : -err->code;
	buf_printf(&use->text, "rolled back to %s", argument(use, "tag"));
	return 0;
}

static int list_checkpoints(struct use *use, struct error *err)
{
	autojson json_object *reply = NULL;

	if (call(use, "GET", "/checkpoints", NULL, &reply, err) < 0)
		return -err->code;
	JSON_FOREACH(entry, json_get(reply, "checkpoints"))
		buf_printf(&use->text, "%s  %s\n", json_get_string(entry.value, "tag", ""),
			   json_get_string(entry.value, "created", ""));
	if (use->text.length == 0)
		buf_add_text(&use->text, "no checkpoints");
	return 0;
}

#define PATH "Absolute, or from the working folder"

/* clang-format off */
static const struct tool {
	const char *name;
	int (*run)(struct use *use, struct error *err);
	enum { LOOKS, ADDS, CHANGES } effect;
	const char *description;
	struct parameter {
		struct json_key key;
		const char *description;
	} parameters[5];
} tools[] = {
	{ "run", run, CHANGES,
	  "Run a command line with /bin/sh in the sandbox, and get its output and exit code. Each "
	  "call is a new shell; files stay, and so do processes that are left in the background. "
	  "Of long output you get the start and the end.",
	  { { { "command", JSON_STRING, true }, "The command line" },
	    { { "cwd", JSON_STRING }, "An absolute path to start in" },
	    { { "input", JSON_STRING }, "Its standard input" },
	    { { "timeout_seconds", JSON_INT }, "When to kill it and all that it started; 120 by default" } } },
	{ "read_file", read_file, LOOKS, "Read a file in the sandbox.",
	  { { { "path", JSON_STRING, true }, PATH },
	    { { "offset", JSON_INT }, "The byte to start at" },
	    { { "length", JSON_INT }, "The most bytes to read; 131072 by default" },
	    { { "base64", JSON_BOOL }, "Give base64, for a file that is not text" } } },
	{ "write_file", write_file, CHANGES,
	  "Create or replace a file in the sandbox, and any folders that it needs.",
	  { { { "path", JSON_STRING, true }, PATH },
	    { { "content", JSON_STRING, true }, "All of the file" },
	    { { "base64", JSON_BOOL }, "The content is base64" } } },
	{ "diff", diff, LOOKS,
	  "Show how /workspace differs from the user's project, as a patch. Only the user can "
	  "apply it.",
	  { { { "paths", JSON_STRINGS }, "Only these files and folders, from /workspace" },
	    { { "stat", JSON_BOOL }, "List the files, not their contents" } } },
	{ "checkpoint", checkpoint, ADDS,
	  "Save the sandbox's files and running processes under a new tag, to roll back to.",
	  { { { "tag", JSON_STRING, true }, "Letters, digits, '_', '.' and '-'" } } },
	{ "rollback", rollback, CHANGES,
	  "Put the sandbox back as it was at a checkpoint. What it did outside, on the network or "
	  "in shared folders, is not undone.",
	  { { { "tag", JSON_STRING, true }, "The checkpoint's tag" } } },
	{ "list_checkpoints", list_checkpoints, LOOKS, "List the checkpoints, with their times." },
};
/* clang-format on */

static bool is_offered(const struct tool *tool, const struct subject *subject)
{
	return tool->run != diff || subject->has_workspace;
}

static const struct tool *find(const struct subject *subject, const char *name)
{
	for (const struct tool *tool = tools; tool < tools + ARRAY_LEN(tools); tool++)
		if (streq(tool->name, name) && is_offered(tool, subject))
			return tool;
	return NULL;
}

bool tools_has(const struct subject *subject, const char *name)
{
	return find(subject, name) != NULL;
}

static void describe_input(const struct tool *tool, json_object *schema)
{
	static const char *const types[] = { [JSON_STRING] = "string",
					     [JSON_INT] = "integer",
					     [JSON_BOOL] = "boolean",
					     [JSON_STRINGS] = "array" };

	json_set_string(schema, "type", "object");
	json_object *properties = json_set_object(schema, "properties");
	json_object *required = json_set_array(schema, "required");
	json_set_bool(schema, "additionalProperties", false);
	for (const struct parameter *given = tool->parameters; given->key.name; given++) {
		json_object *property = json_set_object(properties, given->key.name);

		json_set_string(property, "type", types[given->key.kind]);
		json_set_string(property, "description", given->description);
		if (given->key.kind == JSON_STRINGS)
			json_set_string(json_set_object(property, "items"), "type", "string");
		if (given->key.required)
			json_object_array_add(required, json_object_new_string(given->key.name));
	}
}

json_object *tools_describe(const struct subject *subject)
{
	json_object *list = json_object_new_array();

	for (const struct tool *tool = tools; tool < tools + ARRAY_LEN(tools); tool++) {
		if (!is_offered(tool, subject))
			continue;

		json_object *entry = json_object_new_object();
		json_set_string(entry, "name", tool->name);
		json_set_string(entry, "description", tool->description);
		describe_input(tool, json_set_object(entry, "inputSchema"));

		json_object *hints = json_set_object(entry, "annotations");
		json_set_bool(hints, "readOnlyHint", tool->effect == LOOKS);
		json_set_bool(hints, "destructiveHint", tool->effect == CHANGES);
		json_set_bool(hints, "openWorldHint", tool->run == run);
		json_object_array_add(list, entry);
	}
	return list;
}

/* To JSON Schema 30.0 is an integer, and some models write it so. */
static void make_whole(json_object *arguments, const char *name)
{
	json_object *value = json_get(arguments, name);
	const int64_t whole = json_object_get_int64(value);

	if (json_object_is_type(value, json_type_double) &&
	    json_object_get_double(value) == (double)whole)
		json_set_int(arguments, name, whole);
}

static int use_tool(const struct tool *tool, struct subject *subject, struct use *use,
		    struct error *err)
{
	struct json_key keys[ARRAY_LEN(tool->parameters)];

	for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
		keys[i] = tool->parameters[i].key;
		if (keys[i].kind == JSON_INT)
			make_whole(use->arguments, keys[i].name);
	}
	if (json_check_keys(use->arguments, keys, JSON_REFUSE_UNKNOWN, err) < 0 ||
	    subject_start(subject, err) < 0)
		return -err->code;
	subject->ready = true;
	if (tool->run(use, err) == 0)
		return 0;
	if (err->code == ESRCH)
		error_hint(err, "no tool can start it again, so ask the user to");
	return -err->code;
}

json_object *tools_call(struct subject *subject, const char *name, json_object *arguments)
{
	json_object *result = json_object_new_object(), *block = json_object_new_object();
	struct use use = { subject->name, arguments };
	struct error err;
	const bool failed = use_tool(find(subject, name), subject, &use, &err) < 0;

	if (failed)
		buf_printf(&use.text, "[failed: %s%s%s]", err.message, *err.hint ? "; " : "",
			   err.hint);
	json_set_string(block, "type", "text");
	json_set(block, "text",
		 json_object_new_string_len(use.text.data ?: "", (int)use.text.length));
	json_object_array_add(json_set_array(result, "content"), block);
	json_set_bool(result, "isError", failed);
	buf_free(&use.text);
	return result;
}
