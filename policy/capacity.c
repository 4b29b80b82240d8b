#include "policy/capacity.h"

#include "policy/config.h"
#include "policy/node.h"

/*
 * Only memory is promised no more than once. CPU time is shared fairly when it is short, scratch
 * disks are sparse, and few sandboxes open all that they may.
 */
#define CPU_OVERCOMMIT 64
#define DISK_OVERCOMMIT 4
#define LEAST_DISK (512 * GIB)
#define DESCRIPTOR_OVERCOMMIT 16
#define LEAST_DESCRIPTORS UINT64_C(500000)
#define MOST_DESCRIPTORS UINT64_C(50000000)
#define SHIPPED_WAIT_MS 30000

/* Of the shim and the VMM; of a flow that goes through the HTTP broker; of a mount's broker. */
#define SANDBOX_DESCRIPTORS 256
#define FLOW_DESCRIPTORS 5
#define MOUNT_DESCRIPTORS 16384

const struct json_key capacity_keys[] = {
	[RESOURCE_MEMORY] = { "memory", JSON_ANY },
	[RESOURCE_CPUS] = { "cpus", JSON_ANY },
	[RESOURCE_DISK] = { "disk", JSON_ANY },
	[RESOURCE_DESCRIPTORS] = { "descriptors", JSON_ANY },
	{ "wait", JSON_ANY },
	{ NULL },
};

const struct quantity *const capacity_quantities[RESOURCES] = {
	&quantity_size,
	&quantity_cpus,
	&quantity_size,
	&quantity_count,
};

int capacity_parse_wait(const char *text, uint64_t *wait_ms, struct error *err)
{
	return units_parse_duration(streq(text, "0") ? "0s" : text, wait_ms, err);
}

static struct capacity shipped(const struct node_facts *facts, const struct ceilings *maximum)
{
	uint64_t disk = MAX(facts->disk / GIB * GIB * DISK_OVERCOMMIT, LEAST_DISK);
	uint64_t descriptors = MIN(MAX(facts->descriptors, LEAST_DESCRIPTORS), MOST_DESCRIPTORS);

	return (struct capacity){
		.total.of = {
			[RESOURCE_MEMORY] = MAX(facts->memory / MIB * MIB, maximum->memory),
			[RESOURCE_CPUS] = MAX(facts->cpus * 1000 * CPU_OVERCOMMIT, maximum->millicpus),
			[RESOURCE_DISK] = MAX(disk, maximum->disk),
			[RESOURCE_DESCRIPTORS] = descriptors * DESCRIPTOR_OVERCOMMIT,
		},
		.wait_ms = SHIPPED_WAIT_MS,
	};
}

int capacity_from_json(json_object *section, const struct node_facts *facts,
		       const struct ceilings *maximum, struct capacity *capacity, struct error *err)
{
	json_object *wait = json_get(section, "wait");

	*capacity = shipped(facts, maximum);
	if (section && config_check_keys(section, capacity_keys, err) < 0)
		return -err->code;
	for (enum resource resource = 0; resource < RESOURCES; resource++)
		if (quantity_from_json(capacity_quantities[resource], section,
				       capacity_keys[resource].name, &capacity->total.of[resource],
				       err) < 0)
			return -err->code;
	if (wait && capacity_parse_wait(config_string(wait) ?: json_text(wait), &capacity->wait_ms,
					err) < 0)
		return config_blame_key(section, "wait", err);
	return 0;
}

json_object *capacity_to_json(const struct capacity *capacity)
{
	json_object *object = json_object_new_object();

	for (enum resource resource = 0; resource < RESOURCES; resource++)
		json_set(object, capacity_keys[resource].name,
			 quantity_to_json(capacity_quantities[resource],
					  capacity->total.of[resource]));
	json_set_string(object, "wait", units_duration(capacity->wait_ms).text);
	return object;
}

struct claim capacity_claim(const struct launch_policy *launch)
{
	const struct ceilings *ceilings = &launch->ceilings;
	uint64_t descriptors = SANDBOX_DESCRIPTORS + FLOW_DESCRIPTORS * ceilings->connections, disk;

	for (size_t i = 0; i < launch->grant_count; i++)
		descriptors += launch->grants[i].kind == GRANT_MOUNT ? MOUNT_DESCRIPTORS : 0;
	if (__builtin_mul_overflow(ceilings->disk, 1 + launch->volume_count, &disk))
		disk = UINT64_MAX;
	return (struct claim){ { ceilings->memory, ceilings->millicpus, disk, descriptors } };
}

static struct units_text show(enum resource resource, uint64_t amount)
{
	const struct quantity *quantity = capacity_quantities[resource];

	return quantity == &quantity_size ? units_size(amount) : quantity->format(amount);
}

int capacity_check(const struct capacity *capacity, const struct claim *used,
		   const struct claim *held, const struct claim *wanted, struct error *err)
{
	int result = 0;

	for (enum resource resource = 0; resource < RESOURCES; resource++) {
		const char *name = capacity_keys[resource].name;
		uint64_t total = capacity->total.of[resource], amount = wanted->of[resource];
		uint64_t others = used->of[resource] - held->of[resource];
		uint64_t left = total - MIN(others, total);

		if (amount <= MAX(left, held->of[resource]))
			continue;
		if (amount > total) {
			error_set(err, EPERM, "the node's capacity for %s is %s, and this needs %s",
				  name, show(resource, total).text, show(resource, amount).text);
			return error_hint(err,
					  "ask for less, or raise \"%s\" under \"capacity\" in the "
					  "node policy",
					  name);
		}
		if (result == 0)
			result = error_set(
				err, EAGAIN,
				"the node is short of %s: this needs %s, and %s of %s is left",
				name, show(resource, amount).text, show(resource, left).text,
				show(resource, total).text);
	}
	return result;
}
