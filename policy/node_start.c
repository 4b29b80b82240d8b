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

int node_start_from_json(json_object *section, struct node_start *start, struct error *err)
{
	*start = shipped;
	if (!section)
		return 0;
	if (config_check_keys(section, node_start_keys, err) < 0 ||
	    config_read_count(section, "templates", 0, NODE_MAX_TEMPLATES, &start->templates, err) <
		    0 ||
	    config_read_count(section, "spares", 0, NODE_MAX_SPARES, &start->spares, err) < 0 ||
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
