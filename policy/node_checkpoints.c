#include "policy/node_checkpoints.h"

#include "policy/ceiling.h"
#include "policy/config.h"

const struct json_key node_checkpoints_keys[] = {
	{ "count", JSON_INT },
	{ "bytes", JSON_ANY },
	{ "automatic", JSON_INT },
	{ NULL },
};

int node_checkpoints_from_json(json_object *section, struct node_checkpoints *limits,
			       struct error *err)
{
	*limits = (struct node_checkpoints){ .count = 1024, .bytes = 32 * GIB, .automatic = 256 };
	if (!section)
		return 0;
	if (config_check_keys(section, node_checkpoints_keys, err) < 0 ||
	    config_read_count(section, "count", 0, NODE_MAX_CHECKPOINTS, &limits->count, err) < 0 ||
	    config_read_count(section, "automatic", 1, NODE_MAX_CHECKPOINTS, &limits->automatic,
			      err) < 0)
		return -err->code;
	return quantity_from_json(&quantity_size, section, "bytes", &limits->bytes, err);
}

json_object *node_checkpoints_to_json(const struct node_checkpoints *limits)
{
	json_object *section = json_object_new_object();

	json_set_int(section, "count", (int64_t)limits->count);
	json_set(section, "bytes", quantity_to_json(&quantity_size, limits->bytes));
	json_set_int(section, "automatic", (int64_t)limits->automatic);
	return section;
}
