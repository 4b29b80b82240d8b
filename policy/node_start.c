#include "policy/node_start.h"

#include "policy/ceiling.h"
#include "policy/config.h"

static const struct node_start shipped = {
	.templates = 16,
	.template_bytes = 2 * GIB,
	.spares = 2,
	.spare_idle_ms = 60000,
};

const struct json_key node_start_keys[] = {
	{ "templates", JSON_INT },
	{ "template_bytes", JSON_ANY },
	{ "spares", JSON_INT },
	{ "spare_idle", JSON_ANY },
	{ NULL },
};

static int read_count(json_object *section, const char *key, int most, uint64_t *count,
		      struct error *err)
{
	int64_t number = json_get_int(section, key, (int64_t)*count);

	if (number >= 0 && number <= most) {
		*count = number;
		return 0;
	}
	error_set(err, EINVAL, "%lld is not from 0 to %d", (long long)number, most);
	error_hint(err, "0 turns %s off", key);
	return config_blame_key(section, key, err);
}

int node_start_from_json(json_object *section, struct node_start *start, struct error *err)
{
	*start = shipped;
	if (!section)
		return 0;
	if (config_check_keys(section, node_start_keys, err) < 0 ||
	    read_count(section, "templates", NODE_MAX_TEMPLATES, &start->templates, err) < 0 ||
	    read_count(section, "spares", NODE_MAX_SPARES, &start->spares, err) < 0 ||
	    quantity_from_json(&quantity_size, section, "template_bytes", &start->template_bytes,
			       err) < 0)
		return -err->code;
	return quantity_from_json(&quantity_duration, section, "spare_idle", &start->spare_idle_ms,
				  err);
}

json_object *node_start_to_json(const struct node_start *start)
{
	json_object *section = json_object_new_object();

	json_set_int(section, "templates", (int64_t)start->templates);
	json_set(section, "template_bytes",
		 quantity_to_json(&quantity_size, start->template_bytes));
	json_set_int(section, "spares", (int64_t)start->spares);
	json_set(section, "spare_idle", quantity_to_json(&quantity_duration, start->spare_idle_ms));
	return section;
}
