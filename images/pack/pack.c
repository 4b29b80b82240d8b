#include "images/pack/pack.h"

#include "common/job.h"
#include "common/units.h"
#include "images/pack/erofs.h"
#include "images/pack/limit.h"

#define READ_SIZE (128 * KIB)

void pack_init(struct pack *pack, const struct shelf *shelf)
{
	*pack = (struct pack){ .shelf = shelf, .draft = DRAFT_NONE };
	tree_init(&pack->tree);
}

void pack_free(struct pack *pack)
{
	while (pack->layer_count > 0)
		close_fd(&pack->layers[--pack->layer_count].fd);
	tree_free(&pack->tree);
	draft_close(&pack->draft);
	buf_free(&pack->file.chunks);
}

int pack_begin_layer(struct pack *pack, struct error *err)
{
	if (pack->layer_count == IMAGE_MAX_LAYERS)
		return error_set(err, EFBIG, "there are more layers than the limit of %d",
				 IMAGE_MAX_LAYERS);
	pack->tree.layer++;
	return draft_open(pack->shelf, BLOB_LAYER, &pack->draft, err);
}

int pack_end_layer(struct pack *pack, struct error *err)
{
	if (draft_finish(&pack->draft, &pack->layers[pack->layer_count], err) < 0)
		return -err->code;
	pack->layer_count++;
	return 0;
}

int pack_begin_file(struct pack *pack, uint64_t size, struct error *err)
{
	if (size > LIMIT_APPARENT - pack->apparent)
		return error_set(err, EFBIG, "files, with their holes, pass the limit of %s",
				 units_size(LIMIT_APPARENT).text);
	pack->apparent += size;
	pack->file.content =
		(struct content){ size, NULL, draft_size(&pack->draft) / IMAGE_BLOCK_SIZE,
				  pack->layer_count };
	pack->file.done = pack->file.filled = 0;
	pack->file.has_holes = false;
	buf_drop(&pack->file.chunks, pack->file.chunks.length);
	return 0;
}

static size_t chunk_size(const struct pack *pack)
{
	return MIN(CONTENT_CHUNK, pack->file.content.size - pack->file.done);
}

/* Asking for the same room again does not move it, so a chunk is gathered in place. */
static char *chunk_room(struct pack *pack)
{
	return buf_reserve(&pack->draft.pending, roundup(chunk_size(pack), IMAGE_BLOCK_SIZE));
}

/* Holes go by content, so that a file gives the same bytes however sparse its source was. */
static int end_chunk(struct pack *pack, struct error *err)
{
	size_t filled = pack->file.filled, padded = roundup(chunk_size(pack), IMAGE_BLOCK_SIZE);
	uint32_t block = draft_size(&pack->draft) / IMAGE_BLOCK_SIZE;
	char *room = chunk_room(pack);

	if (pack->file.content.size >= CONTENT_CHUNK &&
	    (filled == 0 || (room[0] == 0 && memcmp(room, room + 1, filled - 1) == 0))) {
		block = CONTENT_HOLE;
		pack->file.has_holes = true;
	} else {
		memset(room + filled, 0, padded - filled);
		buf_commit(&pack->draft.pending, padded);
		draft_flush(&pack->draft);
		pack->stored += padded;
	}
	buf_add(&pack->file.chunks, &block, sizeof block);
	pack->file.done += chunk_size(pack);
	pack->file.filled = 0;
	if (pack->stored > LIMIT_STORED)
		return error_set(err, EFBIG, "file data passes the limit of %s",
				 units_size(LIMIT_STORED).text);
	if (pack->shelf->quota && pack->stored > pack->shelf->quota)
		return shelf_refuse_quota(pack->shelf, pack->stored, err);
	return draft_check(&pack->draft, err);
}

int pack_write(struct pack *pack, uint64_t offset, const void *data, size_t size, struct error *err)
{
	uint64_t total = pack->file.content.size;

	if (size > 0 && (offset < pack->file.done + pack->file.filled || offset > total ||
			 size > total - offset))
		return error_set(err, EINVAL, "its data is out of order or beyond its size");
	for (const char *next = data; size > 0;) {
		uint64_t within = offset - pack->file.done;

		if (within >= chunk_size(pack)) {
			if (end_chunk(pack, err) < 0)
				return -err->code;
			continue;
		}

		size_t count = MIN(size, chunk_size(pack) - within);
		char *room = chunk_room(pack);

		memset(room + pack->file.filled, 0, within - pack->file.filled);
		memcpy(room + within, next, count);
		pack->file.filled = within + count;
		next += count;
		offset += count;
		size -= count;
	}
	return 0;
}

int pack_end_file(struct pack *pack, struct content *out, struct error *err)
{
	while (pack->file.done < pack->file.content.size)
		if (end_chunk(pack, err) < 0)
			return -err->code;
	*out = pack->file.content;
	if (pack->file.has_holes)
		out->chunks =
			tree_keep(&pack->tree, pack->file.chunks.data, pack->file.chunks.length);
	return 0;
}

int pack_copy_file(struct pack *pack, int fd, uint64_t size, struct content *out, struct error *err)
{
	autofree char *data = xreallocarray(NULL, MIN(size, READ_SIZE), 1);

	if (pack_begin_file(pack, size, err) < 0)
		return -err->code;
	for (uint64_t offset = 0; offset < size;) {
		if (size >= CONTENT_CHUNK) {
			off_t start = lseek(fd, offset, SEEK_DATA);

			if (start < 0 ? errno == ENXIO : (uint64_t)start >= size)
				break;
			offset = start < 0 ? offset : (uint64_t)start;
		}

		ssize_t count =
			TEMP_FAILURE_RETRY(pread(fd, data, MIN(size - offset, READ_SIZE), offset));
		if (count < 0)
			return error_sys(err, "cannot read it");
		if (count == 0)
			break;
		if (pack_write(pack, offset, data, count, err) < 0)
			return -err->code;
		offset += count;
		job_progress("packing", pack->stored, 0);
	}
	return pack_end_file(pack, out, err);
}

static void take_layer(struct pack *pack, size_t layer, struct erofs_data *data, struct blobs *out)
{
	struct blob *blob = &pack->layers[layer];
	size_t place = 1;

	for (; place < out->count && !digest_equal(&out->at[place].digest, &blob->digest); place++)
		data->starts[layer] += out->at[place].size / IMAGE_BLOCK_SIZE;
	pack->places[layer] = place;
	if (place < out->count)
		return;
	out->at[out->count++] = *blob;
	blob->fd = -1;
	data->blocks += blob->size / IMAGE_BLOCK_SIZE;
}

int pack_config(json_object *given, json_object **out, struct error *err)
{
	static const struct json_key keys[] = {
		{ "Entrypoint", JSON_STRINGS },
		{ "Cmd", JSON_STRINGS },
		{ "Env", JSON_STRINGS },
		{ "User", JSON_STRING },
		{ "WorkingDir", JSON_STRING },
		{ "StopSignal", JSON_STRING },
		{ NULL },
	};

	if (json_check_keys(given, keys, JSON_IGNORE_UNKNOWN, err) < 0)
		return error_wrap(err, "its config");
	*out = json_object_new_object();
	for (const struct json_key *key = keys; key->name; key++)
		if (json_length(json_get(given, key->name)) > 0 ||
		    *json_get_string(given, key->name, ""))
			json_copy(*out, given, key->name);
	return 0;
}

static int add_manifest(const struct pack *pack, json_object *config, struct blobs *out,
			struct error *err)
{
	autojson json_object *manifest = json_object_new_object();
	autodraft struct draft draft = DRAFT_NONE;

	json_set_int(manifest, "version", SHELF_VERSION);
	json_set(manifest, "config", config ? json_object_get(config) : json_object_new_object());
	json_set_string(manifest, "kernel", pack->kernel);

	json_object *extents = json_set_array(manifest, "extents");
	for (size_t i = 0; i < out->count; i++) {
		json_object *extent = json_object_new_object();

		json_set_string(extent, "digest", out->at[i].digest.text);
		json_set_int(extent, "size", out->at[i].size);
		json_object_array_add(extents, extent);
	}

	const char *text = json_text(manifest);
	if (strlen(text) > SHELF_DOCUMENT_LIMIT)
		return error_set(err, EFBIG, "the config is larger than the limit of %s",
				 units_size(SHELF_DOCUMENT_LIMIT).text);
	if (draft_open(pack->shelf, BLOB_MANIFEST, &draft, err) < 0)
		return -err->code;
	draft_add(&draft, text, strlen(text));
	return draft_finish_into(&draft, out, err);
}

int pack_finish(struct pack *pack, json_object *config, struct blobs *out, struct error *err)
{
	autodraft struct draft draft = DRAFT_NONE;
	bool used[IMAGE_MAX_LAYERS] = { false };
	struct erofs_data data = { 0 };
	size_t count;
	autofree struct node **nodes = tree_list(&pack->tree, &count);

	*out = (struct blobs){ .at = { { .fd = -1 } }, .count = 1 };
	for (size_t i = 0; i < count; i++)
		if (S_ISREG(nodes[i]->inode->mode) && content_stored(&nodes[i]->inode->content) > 0)
			used[nodes[i]->inode->content.layer] = true;
	for (size_t layer = 0; layer < pack->layer_count; layer++)
		if (used[layer])
			take_layer(pack, layer, &data, out);

	if (draft_open(pack->shelf, BLOB_METADATA, &draft, err) < 0)
		return -err->code;
	erofs_write(nodes, count, &data, &draft);
	if (draft_finish(&draft, &out->at[0], err) < 0)
		return -err->code;
	return add_manifest(pack, config, out, err);
}
