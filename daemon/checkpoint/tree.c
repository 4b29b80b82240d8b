#include "daemon/checkpoint/tree.h"

#include <ctype.h>

#include "daemon/checkpoint/files.h"

#define INDEX "index.json"
#define INDEX_VERSION 1
#define INDEX_LIMIT (64 * MIB)
#define MAX_TAG 64

static struct digest digest_of_json(json_object *value)
{
	const char *text = json_text(value);

	return digest_of(text, strlen(text));
}

static int read_index(struct tree *tree, struct error *err)
{
	autofree char *path = xasprintf("%s/" TREE_FOLDER "/" INDEX, tree->folder);
	autojson json_object *index = NULL;
	int result = json_load_versioned(AT_FDCWD, path, INDEX_LIMIT, INDEX_VERSION, &index, err);
	json_object *body = json_get(index, "body");

	if (result == -ENOENT)
		return 0;
	if (result == -EINVAL ||
	    (result == 0 && (!streq(digest_of_json(body).text, step_get(index, "digest")) ||
			     !json_object_is_type(json_get(body, "steps"), json_type_array)))) {
		error_set(err, EBADMSG, "%s is damaged", path);
		return error_hint(err, "put it back from a copy; or to give these checkpoints up, "
				       "stop the sandbox and delete that folder");
	}
	if (result < 0)
		return result;
	if (!streq(step_get(body, "sandbox"), tree->id)) {
		error_set(err, EBADMSG, "%s belongs to another sandbox", path);
		return error_hint(err, "to move a checkpoint, use: sandboxctl checkpoint export");
	}
	json_object_put(tree->steps);
	tree->steps = json_object_get(json_get(body, "steps"));
	tree->serial = json_get_int(body, "serial", 0);
	return 0;
}

int tree_open(const char *id, const char *folder, struct tree *tree, struct error *err)
{
	autofree char *path = xasprintf("%s/" TREE_FOLDER, folder);

	*tree = (struct tree){ id, folder, open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC),
			       json_object_new_array() };
	if (tree->dir < 0)
		return errno == ENOENT ? 0 : error_sys(err, "cannot open %s", path);
	return read_index(tree, err);
}

void tree_close(struct tree *tree)
{
	struct error err;

	if (!tree->folder)
		return;
	/* What is in memory was never saved, and what cannot be read may name anything. */
	if (tree->unsaved) {
		json_object_put(tree->steps);
		tree->steps = json_object_new_array();
		if (read_index(tree, &err) == 0)
			files_sweep(tree, INDEX);
	}
	close_fd(&tree->dir);
	json_object_put(tree->steps);
	*tree = (struct tree){ 0 };
}

int tree_save(struct tree *tree, struct error *err)
{
	autojson json_object *index = json_object_new_object();

	json_set_int(index, "version", INDEX_VERSION);

	json_object *body = json_set_object(index, "body");
	json_set_string(body, "sandbox", tree->id);
	json_set_int(body, "serial", tree->serial);
	json_set(body, "steps", json_object_get(tree->steps));
	json_set_string(index, "digest", digest_of_json(body).text);
	if (files_make_folder(tree, err) < 0)
		return -err->code;
	if (fsync(tree->dir) < 0)
		return error_sys(err, "cannot write the checkpoint");
	if (json_save(tree->dir, INDEX, index, FILE_DURABLE, err) < 0)
		return -err->code;
	tree->unsaved = false;
	files_sweep(tree, INDEX);
	return 0;
}

/* Steps */

json_object *tree_find(const struct tree *tree, const char *key, const char *value)
{
	JSON_FOREACH(step, tree->steps)
		if (*value && streq(step_get(step.value, key), value))
			return step.value;
	return NULL;
}

int tree_find_tag(const struct tree *tree, const char *tag, json_object **step, struct error *err)
{
	*step = tree_find(tree, "tag", tag);
	if (*step)
		return 0;
	error_set(err, ENOENT, "there is no checkpoint named %.80s", tag);
	return error_hint(err, "see: sandboxctl checkpoint ls %s", tree->id);
}

json_object *tree_chain(const struct tree *tree, json_object *step)
{
	json_object *chain = json_object_new_array();
	autobuf struct buf newest_first = { 0 };
	const char *wanted = step_get(step, "id");

	for (size_t i = json_length(tree->steps); *wanted && i-- > 0;) {
		json_object *one = json_object_array_get_idx(tree->steps, i);

		if (!streq(step_get(one, "id"), wanted))
			continue;
		buf_add(&newest_first, &i, sizeof i);
		wanted = step_get(one, "parent");
	}

	const size_t *places = (const void *)newest_first.data;
	for (size_t i = newest_first.length / sizeof *places; i-- > 0;)
		json_object_array_add(
			chain, json_object_get(json_object_array_get_idx(tree->steps, places[i])));
	return chain;
}

void tree_add(struct tree *tree, json_object *step)
{
	autojson json_object *covered = json_object_new_object();

	json_copy(covered, tree_find(tree, "id", step_get(step, "parent")), "digest");
	json_copy(covered, step, "files");
	json_set_string(step, "digest", digest_of_json(covered).text);
	json_object_array_add(tree->steps, json_object_get(step));
}

uint64_t step_size(json_object *step)
{
	uint64_t size = 0;

	if (!json_get(step, "files") || streq(step_get(step, "kind"), KIND_TEMPLATE))
		return 0;
	json_object_object_foreach(json_get(step, "files"), part, file)
	{
		(void)part;
		size += json_get_int(file, "size", 0);
	}
	return size;
}

json_object *step_describe(const struct tree *tree, json_object *step)
{
	static const char *const shown[] = { "tag",    "id",      "kind",   "created",
					     "digest", "machine", "digests" };
	json_object *object = json_object_new_object(), *parent = step;

	for (size_t i = 0; i < ARRAY_LEN(shown); i++)
		json_copy(object, step, shown[i]);
	json_set_bool(object, "automatic", json_get_bool(step, "automatic"));
	json_set_int(object, "size", (int64_t)step_size(step));
	do
		parent = tree_find(tree, "id", step_get(parent, "parent"));
	while (parent && !json_get(parent, "tag"));
	json_set_string(object, "parent", json_get_string(parent, "tag", NULL));
	return object;
}

int tree_check_tag(const char *tag, struct error *err)
{
	bool fits = isalnum((unsigned char)*tag) && strlen(tag) <= MAX_TAG;

	for (const char *letter = tag; *letter; letter++)
		fits &= isalnum((unsigned char)*letter) || strchr("_.-", *letter);
	if (fits)
		return 0;
	error_set(err, EINVAL, "\"%.80s\" cannot be the name of a checkpoint", tag);
	return error_hint(err,
			  "use up to %d letters, digits, '_', '.' and '-', with a letter or a "
			  "digit first",
			  MAX_TAG);
}
