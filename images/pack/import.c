/* The verb `import`: tells what the source is, packs it, and commits it. */
#include "common/strv.h"
#include "images/pack/commit.h"
#include "images/pack/confine.h"
#include "images/pack/folder.h"
#include "images/pack/manifest.h"
#include "images/pack/tar.h"
#include "images/pack/verbs.h"
#include "images/platform.h"
#include "images/stamp.h"

struct import {
	struct image_name name;
	const char *manifest; /* the digest to start at, in what a pull has fetched */
	struct shelf shelf;
	struct budget budget;
	struct blobs blobs;
};

static int apply_layer(struct import *import, struct pack *pack, const struct layout *layout,
		       const struct member *layer, const char *diff_id, struct error *err)
{
	autostream struct stream *stream = NULL;
	struct digest raw, plain, expected;
	struct input input;

	if (!digest_parse(diff_id, &expected))
		return error_set(err, EINVAL, "\"%s\" is not a SHA-256 digest", diff_id);
	if (layout_open(layout, layer->path, &input, err) < 0)
		return -err->code;

	autoclose int fd = input.fd;
	if (stream_open(&(struct input){ fd, input.content, input.size }, &import->budget, true,
			&stream, err) < 0 ||
	    tar_apply(pack, stream, &(struct tar_rules){ TAR_LAYER }, err) < 0 ||
	    stream_digests(stream, &raw, &plain, err) < 0 ||
	    layout_check("digest", &raw, &layer->digest, err) < 0 ||
	    layout_check("diff_id", &plain, &expected, err) < 0)
		return error_wrap(err, "layer %s", layer->path);
	return 0;
}

static int pack_layout(struct import *import, const struct layout *layout, struct error *err)
{
	autofree struct manifest *manifest = xcalloc(1, sizeof *manifest);
	autojson json_object *config = NULL;
	autojson json_object *document = NULL;
	autopack struct pack pack;

	pack_init(&pack, &import->shelf);
	if ((import->manifest ? manifest_find_digest(layout, import->manifest, manifest, err)
			      : manifest_find(layout, &import->name, manifest, err)) < 0 ||
	    layout_read_json(layout, &manifest->config, &document, err) < 0 ||
	    platform_check_config(document, err) < 0 ||
	    pack_config(json_get(document, "config"), &config, err) < 0)
		return -err->code;

	autostrv char **diff_ids = json_get_strv(json_get(document, "rootfs"), "diff_ids");
	if (strv_length(diff_ids) != manifest->layer_count)
		return error_set(err, EINVAL, "its manifest lists %zu layers, and its config %zu",
				 manifest->layer_count, strv_length(diff_ids));
	for (size_t i = 0; i < manifest->layer_count; i++)
		if (apply_layer(import, &pack, layout, &manifest->layers[i], diff_ids[i], err) < 0)
			return -err->code;
	return pack_finish(&pack, config, &import->blobs, err);
}

static int pack_folder(struct import *import, int dir, bool is_root, struct error *err)
{
	const struct layout layout = { dir };
	autopack struct pack pack;

	pack_init(&pack, &import->shelf);
	if (import->manifest || (!is_root && manifest_present(&layout)))
		return pack_layout(import, &layout, err);
	if (folder_apply(&pack, dir, err) < 0)
		return -err->code;
	return pack_finish(&pack, NULL, &import->blobs, err);
}

/* An archive is packed as a root before it can be known to hold a layout. */
static int pack_archive(struct import *import, const struct input *input, struct error *err)
{
	autostream struct stream *stream = NULL;
	autopack struct pack pack;

	pack_init(&pack, &import->shelf);
	if (stream_open(input, &import->budget, false, &stream, err) < 0 ||
	    tar_apply(&pack, stream, &(struct tar_rules){ TAR_ROOT }, err) < 0)
		return -err->code;
	if (pack.tree.entries == 0)
		return error_set(err, EINVAL, "the archive holds no files");

	/* `tar cf image.tar image` puts the layout in a folder. */
	const struct layout layout = { -1, &pack, tree_only_folder(&pack.tree) ?: "" };
	if (manifest_present(&layout))
		return pack_layout(import, &layout, err);
	return pack_finish(&pack, NULL, &import->blobs, err);
}

static int open_source(const char *path, bool is_root, struct stat *status, struct error *err)
{
	if (stat(path, status) < 0)
		return error_sys(err, "cannot open it");
	if (is_root && !S_ISDIR(status->st_mode))
		return error_set(err, ENOTDIR, "it is not a folder");
	if (!S_ISDIR(status->st_mode) && !S_ISREG(status->st_mode) && !S_ISFIFO(status->st_mode))
		return error_set(err, EINVAL, "it is not a file, a folder or a pipe");

	autoclose int fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
	if (fd < 0 || fstat(fd, status) < 0)
		return error_sys(err, "cannot open it");
	return take_fd(&fd);
}

static int import_source(struct import *import, json_object *request, struct error *err)
{
	bool is_root = streq(json_get_string(request, "as", ""), "folder");
	struct stat status;
	autoclose int fd =
		open_source(json_get_string(request, "source", ""), is_root, &status, err);

	if (fd < 0 || shelf_create(json_get_string(request, "store", ""), &import->shelf, err) < 0)
		return -err->code;
	import->shelf.quota = json_get_int(request, "quota", 0);

	const struct landlock_path paths[] = {
		{ import->shelf.dir, LANDLOCK_READ | LANDLOCK_WRITE },
		{ fd, LANDLOCK_READ },
	};
	/* A file or a pipe is read through its descriptor, and needs no rule. */
	if (confine(paths, S_ISDIR(status.st_mode) ? 2 : 1, err) < 0)
		return -err->code;
	if (S_ISDIR(status.st_mode))
		return pack_folder(import, fd, is_root, err);
	return pack_archive(import, &(struct input){ fd, NULL, status.st_size }, err);
}

static void import_free(struct import *import)
{
	blobs_close(&import->blobs);
	shelf_close(&import->shelf);
}

int import_run(json_object *request, json_object *result, struct error *err)
{
	CLEANUP(import_free) struct import import = { .shelf.dir = -1 };
	const char *as = json_get_string(request, "as", "auto");
	bool durable = !json_get(request, "durable") || json_get_bool(request, "durable");
	json_object *origin = json_get(request, "origin");
	autojson json_object *record = NULL;

	if (!streq(as, "auto") && !streq(as, "folder"))
		return error_set(err, EINVAL, "\"as\" must be \"auto\" or \"folder\"");
	if (image_name_parse(json_get_string(request, "name", ""), &import.name, err) < 0)
		return -err->code;
	import.manifest = json_get_string(origin, "digest", NULL);
	if (import_source(&import, request, err) < 0 ||
	    commit_image(&import.shelf, &import.blobs, &import.name, durable ? 0 : STAMP_VOLATILE,
			 origin, &record, err) < 0)
		return origin ? -err->code
			      : error_wrap(err, "cannot import %s",
					   json_get_string(request, "source", ""));
	return shelf_inspect(&import.shelf, record, result, err);
}
