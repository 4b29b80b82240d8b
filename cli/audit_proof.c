/* The commands by which the audit log is proved: its key, its heads, and verification. */
#include <sys/stat.h>

#include "cli/command.h"
#include "cli/show.h"
#include "common/helper.h"
#include "policy/config.h"

#define KEY_LIMIT (64 * KIB)

static int print_key(const struct options *options UNUSED, struct error *err)
{
	autojson json_object *reply = NULL;

	if (client_call("GET", "/v1/audit/key", NULL, &reply, err) < 0)
		return -err->code;
	fputs(json_get_string(reply, "key", ""), stdout);
	return EXIT_SUCCESS;
}

const struct command command_audit_key = {
	.name = "audit key",
	.arguments = "",
	.summary = "Print the public key that verifies this node's log",
	.examples = "  sandboxctl audit key >node.pub\n",
	.run = print_key,
};

static int print_head(const struct options *options UNUSED, struct error *err)
{
	autojson json_object *head = NULL;

	if (client_call("GET", "/v1/audit/head", NULL, &head, err) < 0)
		return -err->code;
	puts(json_text(head));
	return EXIT_SUCCESS;
}

static const struct option_spec head_options[] = { { "json", 0, NULL, "It is JSON in any case" },
						   { NULL } };

const struct command command_audit_head = {
	.name = "audit head",
	.arguments = "",
	.summary =
		"Print a signed head; kept elsewhere, it shows if the log is ever cut or rewritten",
	.examples = "  sandboxctl audit head >monday.head\n",
	.options = { head_options },
	.run = print_head,
};

/* Either file may have been through an editor or a mail program. */
static int read_evidence(const struct options *options, json_object *request, struct error *err)
{
	const char *key = options_get(options, "key"), *head = options_get(options, "head");
	autobuf struct buf key_bytes = { 0 };
	autobuf struct buf key_text = { 0 };
	autobuf struct buf head_bytes = { 0 };
	json_object *object = NULL;

	if ((key && file_read(AT_FDCWD, key, KEY_LIMIT, &key_bytes, err) < 0) ||
	    (head && file_read(AT_FDCWD, head, CONFIG_MAX_BYTES, &head_bytes, err) < 0))
		return -err->code;
	if (key && config_decode(buf_text(&key_bytes), key_bytes.length, &key_text, err) < 0)
		return error_wrap(err, "%s", key);
	if (head && config_parse(buf_text(&head_bytes), head_bytes.length, &object, err) < 0) {
		error_wrap(err, "%s", head);
		return error_hint(err, "give what this printed: sandboxctl audit head");
	}
	json_set_string(request, "key", key ? buf_text(&key_text) : NULL);
	json_set(request, "head", object);
	return 0;
}

static int verify_copy(const char *path, json_object *request, json_object **result,
		       struct error *err)
{
	bool piped = streq(path, "-");

	if (!json_get(request, "key")) {
		error_set(err, EINVAL,
			  "a copy of a log proves nothing without its node's public key");
		return error_hint(err, "add --key FILE, with what this prints on that node: "
				       "sandboxctl audit key");
	}

	autoclose int fd = piped ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	struct stat status;
	if (fd < 0 || fstat(fd, &status) < 0)
		return error_sys(err, "cannot read %s", path);

	/* The helper does not share our working folder. */
	autofree char *folder = S_ISDIR(status.st_mode) ? realpath(path, NULL) : NULL;
	json_set_string(request, "name", folder ?: piped ? "standard input" : path);
	return helper_run(&(struct helper){ "sandbox-audit", "verify", request, &fd, 1, -1 },
			  result, err);
}

static void note_failed_forwarding(void)
{
	autojson json_object *reply = NULL;
	struct error err;

	client_call("GET", "/v1/audit/forwarding", NULL, &reply, &err);
	JSON_FOREACH(target, json_get(reply, "targets"))
		if (message_error(target.value, &err) < 0)
			show_note("%s", err.message);
}

static int verify(const struct options *options, struct error *err)
{
	autojson json_object *request = json_object_new_object();
	autojson json_object *verdict = NULL;
	const char *path = options->args[0];

	if (read_evidence(options, request, err) < 0)
		return -err->code;

	int result = path ? verify_copy(path, request, &verdict, err)
			  : client_call("POST", "/v1/audit/verification", request, &verdict, err);
	if (result == -EBADMSG) {
		error_print(err);
		return EXIT_FAILURE;
	}
	if (result < 0)
		return result;

	long long count = json_get_int(verdict, "records", 0);
	long long first = json_get_int(verdict, "first", 1);
	autofree char *range = first > 1 ? xasprintf(" from number %lld", first) : xstrdup("");
	if (options_has(options, "json"))
		show_json(verdict);
	else
		show_line("ok: %lld record%s%s, ending with %s", count, count == 1 ? "" : "s",
			  range, json_get_string(verdict, "head", ""));
	if (!path)
		note_failed_forwarding();
	return EXIT_SUCCESS;
}

static const struct option_spec verify_options[] = {
	{ "key", 0, "FILE", "The node's public key, from: sandboxctl audit key" },
	{ "head", 0, "FILE", "A signed head that the log must hold, from: sandboxctl audit head" },
	{ NULL },
};

const struct command command_audit_verify = {
	.name = "audit verify",
	.arguments = "[FILE|DIR|-]",
	.summary = "Check this node's log, or a copy of any; exit 1 if it was tampered with",
	.examples = "  sandboxctl audit verify --head monday.head\n"
		    "  sandboxctl audit verify --key node.pub node.jsonl\n",
	.progress = "Verifying",
	.options = { verify_options, json_option },
	.most_args = 1,
	.run = verify,
};
