#include "common/spool.h"

#include "common/units.h"

int spool_add(int folder, json_object *entry, struct error *err)
{
	static unsigned count;
	const struct units_text now = units_now();
	/* The names' order is the log's. */
	autofree char *name = xasprintf(
		"%s.%d.%08u.json", json_get_string(entry, "happened", now.text), getpid(), count++);
	autojson json_object *stored = json_object_new_object();

	json_set_int(stored, "version", SPOOL_VERSION);
	json_set_string(stored, "happened", now.text);
	json_set(stored, "entry", json_object_get(entry));
	return json_save(folder, name, stored, FILE_DURABLE, err);
}
