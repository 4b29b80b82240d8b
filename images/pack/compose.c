/* The verb `compose`: one stage of a build. It loads an image, changes it, and commits the result.
 */
#include <elf.h>

#include "common/strv.h"
#include "common/units.h"
#include "images/pack/commit.h"
#include "images/pack/confine.h"
#include "images/pack/keep.h"
#include "images/pack/lay.h"
#include "images/pack/limit.h"
#include "images/pack/load.h"
#include "images/pack/tar.h"
#include "images/pack/verbs.h"
#include "images/spec.h"

struct compose {
	json_object *spec;
	struct shelf shelf;
	struct loaded base;
	struct lay lay;
	json_object *config;
	struct blob kernel; /* if the image has its own */
	struct blobs blobs;
};

static void compose_free(struct compose *compose)
{
	blobs_close(&compose->blobs);
	close_fd(&compose->kernel.fd);
	json_free(&compose->config);
	close_fd(&compose->lay.context);
	close_fd(&compose->lay.downloads);
	load_free(&compose->base);
	shelf_close(&compose->shelf);
}

/* As in a Dockerfile, a new entrypoint drops the base's arguments. */
static void set_entrypoint(const struct compose *compose, json_object *words)
{
	json_set(compose->config, "Entrypoint", words);
	if (!json_get(compose->spec, "cmd"))
		json_object_object_del(compose->config, "Cmd");
}

static int stage_files(struct compose *compose, struct error *err)
{
	static const char *const names[][2] = { { "cmd", "Cmd" },
						{ "user", "User" },
						{ "workdir", "WorkingDir" },
						{ "stop_signal", "StopSignal" } };
	autostrv char **env = json_get_strv(compose->config, "Env");
	json_object *variables = json_get(compose->spec, "env");
	json_object_iter variable;

	for (size_t i = 0; i < ARRAY_LEN(names); i++)
		json_set(compose->config, names[i][1],
			 json_object_get(json_get(compose->spec, names[i][0])));
	if (json_get(compose->spec, "entrypoint"))
		set_entrypoint(compose, json_object_get(json_get(compose->spec, "entrypoint")));
	if (variables) {
		json_object_object_foreachC(variables, variable) {
			autofree char *entry = xasprintf("%s=%s", variable.key,
							 json_object_get_string(variable.val));

			strv_set_env(&env, entry);
		}
	}
	json_set_strv(compose->config, "Env", env);
	return lay_spec(&compose->lay, compose->spec, err);
}

/* What the commands changed, as the guest tells it. */
static int stage_changes(struct compose *compose, struct error *err)
{
	autostream struct stream *stream = NULL;
	struct budget budget = { 0 };

	if (stream_open(&(struct input){ JOB_FIRST_FD }, &budget, false, &stream, err) < 0)
		return -err->code;
	return tar_apply(&compose->base.pack, stream,
			 &(struct tar_rules){ TAR_LAYER, .time = &compose->lay.time }, err);
}

static int copy_kernel(struct compose *compose, json_object *item, struct error *err)
{
	autodraft struct draft draft = DRAFT_NONE;
	autobuf struct buf bytes = { 0 };
	Elf64_Ehdr header = { 0 };
	struct stat status;
	autoclose int fd = lay_open(&compose->lay, item, &status, err);

	if (fd < 0)
		return fd;
	if ((uint64_t)status.st_size > LIMIT_KERNEL)
		return error_set(err, EFBIG, "it is larger than the limit of %s",
				 units_size(LIMIT_KERNEL).text);
	if (file_read_fd(fd, LIMIT_KERNEL, &bytes) < 0)
		return error_sys(err, "cannot read it");
	memcpy(&header, buf_text(&bytes), MIN(bytes.length, sizeof header));
	if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_machine != EM_X86_64 ||
	    header.e_type != ET_EXEC) {
		error_set(err, EINVAL, "it is not an x86-64 vmlinux");
		return error_hint(
			err,
			"give the uncompressed ELF file, not a bzImage, built with CONFIG_PVH");
	}
	if (draft_open(&compose->shelf, BLOB_KERNEL, &draft, err) < 0)
		return -err->code;
	draft_add(&draft, bytes.data, bytes.length);
	if (draft_finish(&draft, &compose->kernel, err) < 0)
		return -err->code;
	if (!streq(compose->kernel.digest.text, json_get_string(item, "sha256", "")))
		return error_set(err, EAGAIN, "it changed while it was read");
	compose->base.pack.kernel = compose->kernel.digest.text;
	return 0;
}

static int stage_finish(struct compose *compose, struct error *err)
{
	json_object *keep = json_get(compose->spec, "keep"),
		    *kernel = json_get(compose->spec, "kernel");
	const char *profile = json_get_string(compose->spec, "kernel", NULL);
	struct pack *pack = &compose->base.pack;

	if (profile)
		pack->kernel = streq(profile, SPEC_KERNEL_DEFAULT) ? NULL : profile;
	else if (kernel && copy_kernel(compose, kernel, err) < 0)
		return error_wrap(err, "the kernel");
	if (keep && !json_get(compose->spec, "entrypoint")) {
		json_object *words = json_object_new_array();

		json_object_array_add(words, json_object_get(json_get(keep, "program")));
		set_entrypoint(compose, words);
	}
	return keep ? keep_apply(pack, keep, compose->config, err) : 0;
}

static int stage_name(UNUSED struct compose *compose, UNUSED struct error *err)
{
	return 0;
}

static int inherit_kernel(struct compose *compose, struct error *err)
{
	struct blob *kernel = &compose->kernel;
	struct stat status;

	if (kernel->fd >= 0 || !digest_parse(compose->base.pack.kernel ?: "", &kernel->digest))
		return 0;
	kernel->kind = BLOB_KERNEL;
	kernel->fd = shelf_open_verified(&compose->shelf, &kernel->digest, BLOB_KERNEL, err);
	if (kernel->fd < 0)
		return kernel->fd;
	if (fstat(kernel->fd, &status) < 0)
		return error_sys(err, "cannot read the base's kernel");
	kernel->size = status.st_size;
	return 0;
}

static int open_folder(json_object *request, const char *key, int *fd, struct landlock_path *paths,
		       size_t *count, struct error *err)
{
	const char *path = json_get_string(request, key, NULL);

	if (path && (*fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
		return error_sys(err, "cannot open %s", path);
	if (path)
		paths[(*count)++] = (struct landlock_path){ *fd, LANDLOCK_READ };
	return 0;
}

static int begin(struct compose *compose, json_object *request, struct error *err)
{
	if (shelf_create(json_get_string(request, "store", ""), &compose->shelf, err) < 0)
		return -err->code;
	compose->shelf.quota = json_get_int(request, "quota", 0);

	struct landlock_path paths[3] = { { compose->shelf.dir, LANDLOCK_READ | LANDLOCK_WRITE } };
	size_t count = 1;
	if (open_folder(request, "context", &compose->lay.context, paths, &count, err) < 0 ||
	    open_folder(request, "downloads", &compose->lay.downloads, paths, &count, err) < 0 ||
	    confine(paths, count, err) < 0 ||
	    load_image(&compose->shelf, json_get_string(request, "base", NULL), &compose->base,
		       err) < 0)
		return -err->code;
	return pack_config(compose->base.image.config, &compose->config, err);
}

int compose_run(json_object *request, json_object *result, struct error *err)
{
	static const struct {
		const char *name;
		int (*run)(struct compose *compose, struct error *err);
	} stages[] = {
		{ "files", stage_files },
		{ "changes", stage_changes },
		{ "finish", stage_finish },
		{ "name", stage_name },
	};
	CLEANUP(compose_free)
	struct compose compose = {
		.spec = json_get(request, "spec"),
		.shelf.dir = -1,
		.base = LOADED_NONE,
		.lay = { &compose.base.pack, -1, -1,
			 json_get_int(json_get(request, "spec"), "timestamp", 0) },
		.kernel.fd = -1,
	};
	autojson json_object *config = NULL;
	autojson json_object *record = NULL;
	struct image_name name;
	size_t i = 0;

	while (i < ARRAY_LEN(stages) &&
	       !streq(stages[i].name, json_get_string(request, "stage", "")))
		i++;
	if (i == ARRAY_LEN(stages))
		return error_set(err, EINVAL, "there is no such stage");
	if (image_name_parse(json_get_string(request, "name", ""), &name, err) < 0 ||
	    begin(&compose, request, err) < 0 || stages[i].run(&compose, err) < 0 ||
	    inherit_kernel(&compose, err) < 0 || pack_config(compose.config, &config, err) < 0 ||
	    pack_finish(&compose.base.pack, config, &compose.blobs, err) < 0)
		return -err->code;
	if (compose.kernel.fd >= 0) {
		compose.blobs.at[compose.blobs.count++] = compose.kernel;
		compose.kernel.fd = -1;
	}
	if (commit_image(&compose.shelf, &compose.blobs, &name, 0, json_get(request, "origin"),
			 &record, err) < 0)
		return -err->code;
	return shelf_inspect(&compose.shelf, record, result, err);
}
