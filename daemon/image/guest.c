#include "daemon/image/guest.h"

#include "daemon/daemon.h"
#include "images/spec.h"

#define MANIFEST_VERSION 1

enum {
	DEFAULT_KERNEL,
	INIT,
	MINIMAL_KERNEL
};

/* In lib/sandboxd. */
static const struct part {
	const char *file, *manifest;
} parts[] = {
	[DEFAULT_KERNEL] = { "vmlinux", "guest.json" },
	[INIT] = { "init.cpio", "guest.json" },
	[MINIMAL_KERNEL] = { "vmlinux-minimal", "guest-minimal.json" },
};

void guest_file_free(struct guest_file *file)
{
	close_fd(&file->fd);
	free(take(file->path));
}

static int open_part(const struct part *part, bool afresh, struct guest_file *out,
		     struct error *err)
{
	autofree char *folder = home_installed("lib/sandboxd");
	autofree char *listing = xasprintf("%s/%s", folder, part->manifest);
	autojson json_object *manifest = NULL;
	int found = json_load_versioned(AT_FDCWD, listing, MIB, MANIFEST_VERSION, &manifest, err);

	*out = (struct guest_file){ -1, xasprintf("%s/%s", folder, part->file) };
	if (found == -ENOENT && part == &parts[MINIMAL_KERNEL]) {
		error_set(err, ENODEV,
			  "the image asks for the minimal kernel, which is not installed");
		return error_hint(err, "build it, and install again if you did before: "
				       "ninja -C build minimal-kernel");
	}
	if (found == 0 && !digest_parse(json_get_string(manifest, part->file, ""), &out->digest))
		found = error_set(err, EBADMSG, "%s has no digest for %s", listing, part->file);
	if (found == 0 && afresh)
		store_forget_verified(sandboxd.store, &out->digest);
	if (found < 0 ||
	    (out->fd = store_open_verified(sandboxd.store, out->path, &out->digest, err)) < 0)
		return error_hint(err, "build or install sandboxd again");
	return 0;
}

int guest_open_kernel(const char *kernel, struct guest_file *out, struct error *err)
{
	if (!kernel || streq(kernel, SPEC_KERNEL_MINIMAL))
		return open_part(&parts[kernel ? MINIMAL_KERNEL : DEFAULT_KERNEL], false, out, err);

	*out = (struct guest_file){ -1 };
	if (!digest_parse(kernel, &out->digest))
		return error_set(err, ENOTSUP,
				 "the image asks for the kernel \"%s\", which this release lacks",
				 kernel);
	out->fd = store_open_kernel(sandboxd.store, &out->digest, &out->path, err);
	return out->fd < 0 ? error_hint(err, "build the image again to repair it") : 0;
}

int guest_open_init(struct guest_file *out, struct error *err)
{
	return open_part(&parts[INIT], false, out, err);
}

void guest_verify(json_object *report)
{
	for (const struct part *part = parts; part < parts + ARRAY_LEN(parts); part++) {
		CLEANUP(guest_file_free) struct guest_file file = { -1 };
		struct error err;
		int result = open_part(part, true, &file, &err);

		if (result == -ENODEV)
			continue;

		json_object *entry = json_object_new_object();
		json_set_string(entry, "name", file.path);
		json_set_string(entry, "digest", *file.digest.text ? file.digest.text : NULL);
		if (result < 0)
			json_set_strv(entry, "errors", (char *[]){ err.message, NULL });
		json_object_array_add(report, entry);
	}
}
