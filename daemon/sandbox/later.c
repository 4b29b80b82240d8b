#include "daemon/sandbox/later.h"

#include "common/channel.h"
#include "common/handover.h"

#define FILE_LIMIT (32 * MIB)

static json_object *reasons;

int later_check_files(const char *folder, struct error *err)
{
	static const char *const files[] = { FILE_SANDBOX, FILE_REMOVED, FILE_SHIM,
					     FILE_GRANTS,  FILE_EXIT,    FILE_STOPPED };

	for (size_t i = 0; i < ARRAY_LEN(files); i++) {
		autofree char *path = xasprintf("%s/%s", folder, files[i]);
		autojson json_object *stored = NULL;

		if (json_load_versioned(AT_FDCWD, path, FILE_LIMIT, HANDOVER_VERSION, &stored,
					err) == -EPROTONOSUPPORT)
			return -err->code;
	}
	return 0;
}

int later_check_shim(json_object *state, struct error *err)
{
	long long version = json_get_int(state, "version", 0);

	if (version <= CHANNEL_VERSION)
		return 0;
	return error_set(err, EPROTONOSUPPORT,
			 "its shim speaks protocol version %lld, and this release speaks %d",
			 version, CHANNEL_VERSION);
}

void later_note(const char *id, const struct error *why)
{
	struct error said = *why;

	reasons = reasons ?: json_object_new_object();
	json_set_string(reasons, id, why->message);
	error_wrap(&said, "the sandbox %s is left alone", id);
	error_print(&said);
}

json_object *later_describe(void)
{
	return json_object_get(reasons);
}
