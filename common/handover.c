#include "common/handover.h"

#define GRANTS_LIMIT (16 * MIB)

int handover_save_grants(int folder, json_object *grants, struct error *err)
{
	autojson json_object *stored = json_object_new_object();

	json_set_int(stored, "version", HANDOVER_VERSION);
	json_set(stored, "grants", grants);
	if (json_save(folder, FILE_GRANTS, stored, FILE_DURABLE, err) == 0)
		return 0;
	if ((unlinkat(folder, FILE_GRANTS, 0) == 0 || errno == ENOENT) && fsync(folder) == 0)
		return 0;
	return error_sys(err, "cannot change the sandbox's stored grants");
}

int handover_load_grants(const char *folder, json_object **grants, struct error *err)
{
	autofree char *path = xasprintf("%s/" FILE_GRANTS, folder);
	autojson json_object *stored = NULL;
	int result =
		json_load_versioned(AT_FDCWD, path, GRANTS_LIMIT, HANDOVER_VERSION, &stored, err);

	if (result < 0 && result != -ENOENT)
		return result;
	*grants = json_object_get(json_get(stored, "grants")) ?: json_object_new_array();
	return 0;
}
