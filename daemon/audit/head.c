#include "daemon/audit/head.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/text.h"
#include "common/units.h"

#define OPENING "{\"v\":1,\"kind\":\"head\","
#define SPARE_FILE HEAD_FILE ".spare"
#define FILE_LIMIT (16 * MIB)

static json_object *describe(const struct head *head, const char *time,
			     const struct public_key *key)
{
	json_object *object = json_object_new_object();
	char hex[2 * KEY_SIZE + 1];

	text_to_hex(key->bytes, KEY_SIZE, hex);
	json_set_int(object, "v", CHAIN_VERSION);
	json_set_string(object, "kind", "head");
	json_set_int(object, "first", (int64_t)head->first);
	json_set_int(object, "seq", (int64_t)head->last.seq);
	json_set_string(object, "hash", head->last.hash);
	json_set_string(object, "time", time);
	json_set_string(object, "key", hex);
	return object;
}

static char *signed_part(json_object *description)
{
	const char *text = json_text(description);

	return xstrndup(text, strlen(text) - strlen("}"));
}

json_object *head_sign(const struct head *head, const struct key *key)
{
	json_object *object = describe(head, units_now().text, &key->public);
	autofree char *text = signed_part(object);
	uint8_t signature[KEY_SIGNATURE_SIZE];
	char hex[2 * sizeof signature + 1];

	key_sign(key, text, signature);
	text_to_hex(signature, sizeof signature, hex);
	json_set_string(object, "signature", hex);
	return object;
}

int head_read(json_object *object, const struct public_key *key, struct head *head,
	      struct error *err)
{
	const char *hex = json_get_string(object, "signature", "");
	long long version = json_get_int(object, "v", CHAIN_VERSION);
	uint8_t signature[KEY_SIGNATURE_SIZE];

	if (version != CHAIN_VERSION)
		return error_set(err, EPROTONOSUPPORT,
				 "the head has format version %lld, and this release reads %d",
				 version, CHAIN_VERSION);
	head->first = json_get_int(object, "first", 0);
	head->last.seq = json_get_int(object, "seq", 0);
	snprintf(head->last.hash, sizeof head->last.hash, "%s",
		 json_get_string(object, "hash", ""));

	autojson json_object *expected = describe(head, json_get_string(object, "time", ""), key);
	autofree char *text = signed_part(expected);
	const char *signer = json_get_string(object, "key", NULL);
	if (signer && !streq(signer, json_get_string(expected, "key", "")))
		return error_set(err, EBADMSG, "the head was signed with another key");

	/* Nothing may ride along that the signature does not cover. */
	json_set_string(expected, "signature", hex);
	if (!json_object_equal(object, expected) ||
	    !text_from_hex(hex, signature, sizeof signature) || !key_verify(key, text, signature))
		return error_set(err, EBADMSG,
				 "the head was changed: it does not match its signature");
	return 0;
}

bool head_opens(const char *line, size_t length)
{
	return length > strlen(OPENING) && !memcmp(line, OPENING, strlen(OPENING));
}

int head_load(const char *folder, const struct public_key *key, struct head *head,
	      json_object **stored, struct error *err)
{
	autofree char *path = xasprintf("%s/" HEAD_FILE, folder);
	int result = json_load_versioned(AT_FDCWD, path, FILE_LIMIT, CHAIN_VERSION, stored, err);

	if (result == -EINVAL)
		return -(err->code = EBADMSG);
	if (result == 0 && head_read(json_get(*stored, "head"), key, head, err) < 0)
		return error_wrap(err, "%s", path);
	return result;
}

/* The file and a spare change places, so that the one that is written over has its blocks. */
int head_save(const char *folder, json_object *stored, struct error *err)
{
	autofree char *text = xasprintf("%s\n", json_text(stored));
	autoclose int dir = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	autoclose int fd =
		dir < 0 ? -1 : openat(dir, SPARE_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	if (fd < 0 || file_write_all(fd, text, strlen(text)) < 0 ||
	    ftruncate(fd, (off_t)strlen(text)) < 0 || fdatasync(fd) < 0 ||
	    (renameat2(dir, SPARE_FILE, dir, HEAD_FILE, RENAME_EXCHANGE) < 0 &&
	     renameat(dir, SPARE_FILE, dir, HEAD_FILE) < 0) ||
	    fsync(dir) < 0)
		return error_sys(err, "cannot write %s/" HEAD_FILE, folder);
	return 0;
}
