#include "cli/passphrase.h"

#define LONGEST (4 * KIB)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

const struct option_spec passphrase_options[] = {
	{ "passphrase-file", 0, "FILE",
	  "Read the passphrase from its first line; - is standard input" },
	{ NULL },
};

static int from_file(const char *path, json_object *body, struct error *err)
{
	autobuf struct buf text = { 0 };

	if (streq(path, "-") && file_read_fd(STDIN_FILENO, LONGEST, &text) < 0)
		return error_sys(err, "cannot read the passphrase");
	if (!streq(path, "-") && file_read(AT_FDCWD, path, LONGEST, &text, err) < 0)
		return -err->code;
	if (strlen(buf_text(&text)) != text.length)
		return error_set(err, EINVAL, "%s is not text in UTF-8", path);

	const char *line = after_prefix(text.data, BYTE_ORDER_MARK) ?: text.data;
	json_set(body, "passphrase", json_object_new_string_len(line, (int)strcspn(line, "\r\n")));
	return 0;
}

int passphrase_add(const struct options *options, bool is_new, json_object *body, struct error *err)
{
	if (options_has(options, "passphrase-file"))
		return from_file(options_get(options, "passphrase-file"), body, err);
	if (!isatty(STDIN_FILENO)) {
		error_set(err, EINVAL,
			  "a passphrase is needed, and there is no terminal to ask at");
		return error_hint(err, "give it with --passphrase-file");
	}
	json_set_string(body, "passphrase", getpass("Passphrase: ") ?: "");
	if (is_new && !streq(getpass("Again: ") ?: "", json_get_string(body, "passphrase", "")))
		return error_set(err, EINVAL, "the two passphrases differ");
	return 0;
}
