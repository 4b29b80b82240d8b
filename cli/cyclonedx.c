#include "cli/cyclonedx.h"

#include "common/strv.h"

struct bill {
	json_object *components, *dependencies;
	char **libraries; /* those that are listed already */
};

static json_object *append_object(json_object *array)
{
	json_object *object = json_object_new_object();

	json_object_array_add(array, object);
	return object;
}

/* A value that is not a string is given as JSON. */
static void add_property(json_object *component, const char *name, json_object *value)
{
	autofree char *qualified = xasprintf("sandboxd:%s", name);

	if (!value)
		return;
	json_object *property = append_object(json_get(component, "properties"));
	json_set_string(property, "name", qualified);
	json_set_string(property, "value",
			json_object_is_type(value, json_type_string) ? json_object_get_string(value)
								     : json_text(value));
}

static json_object *add_component(const struct bill *bill, const char *type, const char *reference,
				  const char *name, json_object *file)
{
	json_object *component = append_object(bill->components);

	json_set_string(component, "type", type);
	json_set_string(component, "bom-ref", reference);
	json_set_string(component, "name", name);
	if (json_get(file, "sha256")) {
		json_object *hash = append_object(json_set_array(component, "hashes"));

		json_set_string(hash, "alg", "SHA-256");
		json_set_string(hash, "content", json_get_string(file, "sha256", ""));
	}
	json_set_array(component, "properties");
	add_property(component, "path", json_get(file, "path"));
	add_property(component, "size", json_get(file, "size"));
	return component;
}

/* Lists each file once, however many depend on it. */
static void add_dependencies(struct bill *bill, const char *reference, const char *type,
			     json_object *files)
{
	json_object *dependency = append_object(bill->dependencies);
	autostrv char **needed = NULL;

	JSON_FOREACH(file, files) {
		const char *path = json_get_string(file.value, "path", "");
		autofree char *own =
			xasprintf("%s@%.12s", path, json_get_string(file.value, "sha256", ""));

		strv_add(&needed, own);
		if (strv_contains(bill->libraries, own))
			continue;
		strv_add(&bill->libraries, own);
		add_component(bill, type, own, basename(path), file.value);
	}
	json_set_string(dependency, "ref", reference);
	json_set_strv(dependency, "dependsOn", needed);
}

static void add_program(struct bill *bill, json_object *program, size_t number, const char *release)
{
	static const char *const lists[][2] = {
		{ "syscalls", "syscall" },  { "ioctls", "ioctl" },
		{ "io_uring", "io_uring" }, { "paths", "jail_path" },
		{ "devices", "device" },    { "guest_devices", "guest_device" },
	};
	const char *name = json_get_string(program, "name", "");
	/* A sandbox may have several brokers of one name. */
	autofree char *reference = xasprintf("program-%zu", number);
	json_object *component = add_component(bill, "application", reference, name, program);

	json_set_string(component, "description", json_get_string(program, "reads", NULL));
	if (after_prefix(name, "sandbox-") && !json_get_bool(program, "other_release"))
		json_set_string(component, "version", release);
	add_property(component, "backend", json_get(program, "backend"));
	add_property(component, "privileges", json_get(program, "privileges"));
	for (size_t i = 0; i < ARRAY_LEN(lists); i++)
		JSON_FOREACH(item, json_get(program, lists[i][0]))
			add_property(component, lists[i][1], item.value);
	add_dependencies(bill, reference, "library", json_get(program, "libraries"));
}

json_object *cyclonedx_from_inventory(json_object *inventory)
{
	const char *release = json_get_string(inventory, "release", "");
	json_object *document = json_object_new_object(), *kernel = json_get(inventory, "kernel");

	json_set_string(document, "bomFormat", "CycloneDX");
	json_set_string(document, "specVersion", "1.5");
	json_set_int(document, "version", 1);

	json_object *subject = json_set_object(json_set_object(document, "metadata"), "component");
	json_set_string(subject, "type", "platform");
	json_set_string(subject, "name", "sandboxd");
	json_set_string(subject, "version", release);

	struct bill bill = { json_set_array(document, "components") };
	bill.dependencies = json_set_array(document, "dependencies");
	JSON_FOREACH(program, json_get(inventory, "components"))
		add_program(&bill, program.value, program.next, release);

	json_object *host = add_component(&bill, "operating-system", "kernel", "linux", NULL);
	json_set_string(host, "version", json_get_string(kernel, "release", ""));
	add_property(host, "kvm", json_get(kernel, "kvm"));
	JSON_FOREACH(module, json_get(kernel, "modules"))
		add_property(host, "module", module.value);
	add_dependencies(&bill, "kernel", "file", json_get(kernel, "files"));
	strv_free(&bill.libraries);
	return document;
}
