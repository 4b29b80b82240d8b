/* The verb `export`: writes an image as an OCI layout of one layer, into a folder or as an archive.
 */
#include <archive_entry.h>

#include "common/strv.h"
#include "images/pack/confine.h"
#include "images/pack/flatten.h"
#include "images/pack/load.h"
#include "images/pack/verbs.h"
#include "images/platform.h"
#include "images/reference.h"

#define OCI "application/vnd.oci.image."
#define BLOBS "blobs/sha256/"

struct output {
	int fd;
	struct archive *archive; /* NULL if it is a folder */
};

static void output_free(struct output *output)
{
	if (output->archive)
		flatten_free(&output->archive);
	close_fd(&output->fd);
}

static int put_header(const struct output *output, const char *path, mode_t mode, uint64_t size,
		      struct error *err)
{
	struct archive_entry *entry = archive_entry_new();

	archive_entry_copy_pathname(entry, path);
	archive_entry_set_mode(entry, mode);
	archive_entry_set_size(entry, (int64_t)size);
	int result = archive_write_header(output->archive, entry);
	archive_entry_free(entry);
	return result == ARCHIVE_OK ? 0 : flatten_failed(output->archive, err);
}

static int put_folder(const struct output *output, const char *path, struct error *err)
{
	if (output->archive)
		return put_header(output, path, S_IFDIR | 0755, 0, err);
	return mkdirat(output->fd, path, 0755) < 0 ? error_sys(err, "cannot create %s", path) : 0;
}

/* The bytes are `text` or, if that is NULL, those of `from`. */
static int put_file(const struct output *output, const char *path, const char *text, int from,
		    uint64_t size, struct error *err)
{
	autofree char *data = xcalloc(1, CONTENT_CHUNK);
	autoclose int fd = output->archive ? -1
					   : openat(output->fd, path,
						    O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);

	if (output->archive && put_header(output, path, S_IFREG | 0644, size, err) < 0)
		return -err->code;
	if (!output->archive && fd < 0)
		return error_sys(err, "cannot create %s", path);
	for (uint64_t offset = 0; offset < size; offset += CONTENT_CHUNK) {
		size_t count = MIN(CONTENT_CHUNK, size - offset);
		const char *piece = text ? text + offset : data;

		if (!text && content_read(&(struct content){ size }, from, offset, data, count) < 0)
			return error_sys(err, "cannot read the layer");
		if (output->archive && archive_write_data(output->archive, piece, count) < 0)
			return flatten_failed(output->archive, err);
		if (!output->archive && file_write_all(fd, piece, count) < 0)
			return error_sys(err, "cannot write %s", path);
		job_progress("writing", offset, size);
	}
	return 0;
}

static int put_text(const struct output *output, const char *path, const char *text,
		    struct error *err)
{
	return put_file(output, path, text, -1, strlen(text), err);
}

/* Writes a blob as put_file does, and fills in its descriptor. */
static int put_blob(const struct output *output, const char *type, const char *text,
		    const struct blob *blob, json_object *descriptor, struct error *err)
{
	struct blob made =
		blob ? *blob
		     : (struct blob){ -1, NULL, strlen(text), digest_of(text, strlen(text)) };
	autofree char *path = xasprintf(BLOBS "%s", digest_hex(&made.digest));

	json_set_string(descriptor, "mediaType", type);
	json_set_string(descriptor, "digest", made.digest.text);
	json_set_int(descriptor, "size", (int64_t)made.size);
	return put_file(output, path, text, made.fd, made.size, err);
}

static json_object *add_only_item(json_object *object, const char *key, json_object *item)
{
	json_object_array_add(json_set_array(object, key), item);
	return item;
}

static json_object *new_document(const char *type)
{
	json_object *document = json_object_new_object();

	json_set_int(document, "schemaVersion", 2);
	json_set_string(document, "mediaType", type);
	return document;
}

static json_object *make_config(const struct image *image, const struct blob *layer)
{
	json_object *config = json_object_new_object();
	autostrv char **env = json_get_strv(image->config, "Env");

	/* containerd supplies a PATH only to an image that has no variables at all. */
	if (env && !strv_get_env(env, "PATH"))
		json_object_array_add(json_get(image->config, "Env"),
				      json_object_new_string("PATH=" IMAGE_USUAL_PATH));
	json_set_string(config, "created", "1970-01-01T00:00:00Z");
	json_set_string(config, "architecture", PLATFORM_ARCHITECTURE);
	json_set_string(config, "os", PLATFORM_OS);
	json_set(config, "config", json_object_get(image->config));

	json_object *rootfs = json_set_object(config, "rootfs");
	json_set_string(rootfs, "type", "layers");
	add_only_item(rootfs, "diff_ids", json_object_new_string(layer->digest.text));
	return config;
}

static const char *hex_of(json_object *descriptor)
{
	return json_get_string(descriptor, "digest", "sha256:") + strlen("sha256:");
}

/* Docker before 25 reads only manifest.json, and containerd wants a name in full. */
static int put_names(const struct output *output, const char *name, json_object *manifest,
		     json_object *descriptor, struct error *err)
{
	struct image_reference reference;
	bool tagged = image_reference_parse(name, REFERENCE_HUB, &reference, err) == 0 &&
		      !reference.pinned;
	autofree char *full = tagged ? xasprintf("%s/%s:%s", reference.host, reference.repository,
						 reference.version)
				     : NULL;
	json_object *annotations = json_set_object(descriptor, "annotations");

	json_set_string(annotations, "io.containerd.image.name", full);
	json_set_string(annotations, "org.opencontainers.image.ref.name",
			tagged ? reference.version : "latest");

	/* A name has no character that JSON would escape. */
	autofree char *tags = full ? xasprintf("\"%s\"", full) : xstrdup("");
	autofree char *saved = xasprintf(
		"[{\"Config\":\"" BLOBS "%s\",\"RepoTags\":[%s],\"Layers\":[\"" BLOBS "%s\"]}]",
		hex_of(json_get(manifest, "config")), tags,
		hex_of(json_object_array_get_idx(json_get(manifest, "layers"), 0)));
	return put_text(output, "manifest.json", saved, err);
}

static int put_layout(const struct output *output, const char *name, const struct image *image,
		      const struct blob *layer, json_object *result, struct error *err)
{
	autojson json_object *config = make_config(image, layer);
	autojson json_object *manifest = new_document(OCI "manifest.v1+json");
	autojson json_object *index = new_document(OCI "index.v1+json");
	json_object *top = add_only_item(index, "manifests", json_object_new_object());

	if (put_folder(output, "blobs", err) < 0 || put_folder(output, BLOBS, err) < 0 ||
	    put_blob(output, OCI "config.v1+json", json_text(config), NULL,
		     json_set_object(manifest, "config"), err) < 0 ||
	    put_blob(output, OCI "layer.v1.tar", NULL, layer,
		     add_only_item(manifest, "layers", json_object_new_object()), err) < 0 ||
	    put_blob(output, OCI "manifest.v1+json", json_text(manifest), NULL, top, err) < 0 ||
	    put_names(output, name, manifest, top, err) < 0 ||
	    put_text(output, "index.json", json_text(index), err) < 0 ||
	    put_text(output, "oci-layout", "{\"imageLayoutVersion\":\"1.0.0\"}", err) < 0)
		return -err->code;
	if (output->archive && archive_write_close(output->archive) != ARCHIVE_OK)
		return flatten_failed(output->archive, err);
	json_copy(result, top, "digest");
	json_set_string(result, "kernel", image->kernel);
	return 0;
}

int export_run(json_object *request, json_object *result, struct error *err)
{
	const char *name = json_get_string(request, "name", "");
	const char *destination = json_get_string(request, "destination", "");
	CLEANUP(output_free)
	struct output output = { open(destination, O_WRONLY | O_APPEND | O_NOCTTY | O_CLOEXEC) };
	bool is_folder = output.fd < 0 && errno == EISDIR;
	autoshelf struct shelf shelf = { -1 };
	autoloaded struct loaded loaded = LOADED_NONE;
	autodraft struct draft draft = DRAFT_NONE;
	autoblobs struct blobs layer = { 0 };

	if (is_folder)
		output.fd = open(destination, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (output.fd < 0)
		return error_sys(err, "cannot open %s", destination);
	if (shelf_create(json_get_string(request, "store", ""), &shelf, err) < 0)
		return -err->code;

	const struct landlock_path paths[] = { { shelf.dir, LANDLOCK_READ | LANDLOCK_WRITE },
					       { output.fd, LANDLOCK_WRITE } };
	umask(022);
	/* A blob's name is its digest, so the layer is written aside before it can go in. */
	if (confine(paths, is_folder ? 2 : 1, err) < 0 ||
	    load_image(&shelf, name, &loaded, err) < 0 ||
	    draft_open(&shelf, BLOB_LAYER, &draft, err) < 0 ||
	    flatten_pack(&loaded.pack, &draft, err) < 0 ||
	    draft_finish_into(&draft, &layer, err) < 0)
		return -err->code;
	output.archive = is_folder ? NULL : flatten_open(NULL, output.fd);
	return put_layout(&output, name, &loaded.image, &layer.at[0], result, err);
}
