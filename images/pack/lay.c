#include "images/pack/lay.h"

#include <fnmatch.h>
#include <limits.h>

#include "images/pack/layout.h"
#include "images/pack/tar.h"
#include "images/pack/walk.h"

/* One item of the spec. */
struct placing {
	const struct lay *lay;
	json_object *item;
	const char *target;
};

int lay_open(const struct lay *lay, json_object *item, struct stat *status, struct error *err)
{
	const char *source = json_get_string(item, "source", NULL);
	struct digest expected = { 0 }, found;
	bool pinned = digest_parse(json_get_string(item, "sha256", ""), &expected);
	autofree char *fetched = xasprintf("blobs/sha256/%s", digest_hex(&expected));
	autoclose int fd = source ? walk_open_beneath(lay->context, source, 0)
				  : walk_open_beneath(lay->downloads, fetched, 0);

	if (fd < 0 && errno == EXDEV)
		return error_set(err, EINVAL, "a link leads it out of the spec's folder");
	if (fd < 0 || fstat(fd, status) < 0)
		return error_sys(err, "cannot read it");
	if (!S_ISREG(status->st_mode) && (pinned || !S_ISDIR(status->st_mode)))
		return error_set(err, EINVAL, "it is not a file%s", pinned ? "" : " or a folder");
	if (pinned && digest_file(fd, &found) < 0)
		return error_sys(err, "cannot read it");
	if (pinned && !digest_equal(&found, &expected)) {
		error_set(err, EINVAL, "its digest is %s and should be %s", found.text,
			  expected.text);
		return error_hint(err, "if it was meant to change, put the new hash in the spec");
	}
	return take_fd(&fd);
}

static struct inode inode_for(const struct placing *placing, mode_t mode)
{
	mode_t usual = S_ISDIR(mode) || mode & S_IXUSR ? 0755 : 0644;

	return (struct inode){
		.mode = (mode & S_IFMT) |
			(S_ISREG(mode) ? json_get_int(placing->item, "mode", usual) : usual),
		.uid = json_get_int(placing->item, "uid", 0),
		.gid = json_get_int(placing->item, "gid", 0),
		.mtime = placing->lay->time,
	};
}

/* A folder that is there already stays as it is, and so does a link to one, such as /bin. */
static int put(const struct placing *placing, const char *path, const struct inode *inode,
	       struct error *err)
{
	struct tree *tree = &placing->lay->pack->tree;
	const struct inode *old = tree_find(tree, path);

	if (!old || !S_ISDIR(old->mode) || S_ISLNK(inode->mode))
		return tree_put(tree, path, inode, err);
	if (S_ISDIR(inode->mode))
		return 0;
	error_set(err, EINVAL, "%s is a folder in the image", path);
	return error_hint(err, "give the file's own path there, or end the target with \"/\"");
}

static int put_file(const struct placing *placing, const char *path, int fd,
		    const struct stat *status, struct error *err)
{
	struct inode inode = inode_for(placing, status->st_mode);

	if (pack_copy_file(placing->lay->pack, fd, status->st_size, &inode.content, err) < 0)
		return -err->code;
	return put(placing, path, &inode, err);
}

static bool is_excluded(const struct placing *placing, const struct walk_entry *entry)
{
	JSON_FOREACH(item, json_get(placing->item, "exclude")) {
		const char *pattern = json_object_get_string(item.value);
		autofree char *bare = xstrdup(after_prefix(pattern, "./") ?: after_prefix(pattern, "/") ?: pattern);
		bool anchored = strlen(bare) < strlen(pattern);

		if (*bare && bare[strlen(bare) - 1] == '/')
			bare[strlen(bare) - 1] = '\0';
		if (fnmatch(bare, anchored || strchr(bare, '/') ? entry->path : entry->name,
			    FNM_PATHNAME) == 0)
			return true;
	}
	return false;
}

static int put_entry(const struct walk_entry *entry, void *context, struct error *err)
{
	const struct placing *placing = context;
	autofree char *path = xasprintf("%s/%s", placing->target, entry->path);
	struct stat status = entry->status;
	struct inode inode = inode_for(placing, status.st_mode);
	char target[PATH_MAX];

	if (*entry->path && is_excluded(placing, entry))
		return error_set(err, ENOENT, "it is excluded");
	if (S_ISREG(status.st_mode)) {
		autoclose int fd = walk_open_file(entry->dir, entry->name, &status, err);

		return fd < 0 ? fd : put_file(placing, path, fd, &status, err);
	}
	if (!S_ISDIR(status.st_mode) && !S_ISLNK(status.st_mode)) {
		error_set(err, EINVAL, "it is a socket, a device or a FIFO");
		return error_hint(err, "name it under \"exclude\"");
	}
	if (S_ISLNK(status.st_mode) && walk_read_link(entry, target, err) < 0)
		return -err->code;
	inode.target = S_ISLNK(status.st_mode) ? target : NULL;
	return put(placing, path, &inode, err);
}

/* A target that ends with a slash is the folder to put it in. */
static int put_named(const struct placing *placing, const char *origin, int fd,
		     const struct stat *status, struct error *err)
{
	bool within = placing->target[strlen(placing->target) - 1] == '/';
	autofree char *bare =
		xstrndup(origin, strcspn(origin, json_get(placing->item, "url") ? "?#" : ""));
	autofree char *path = xasprintf("%s%s", placing->target, within ? basename(bare) : "");

	return put_file(placing, path, fd, status, err);
}

static int lay_text(const struct placing *placing, const char *text, struct error *err)
{
	struct pack *pack = placing->lay->pack;
	struct inode inode = inode_for(placing, S_IFREG);

	if (placing->target[strlen(placing->target) - 1] == '/')
		return error_set(err, EINVAL, "a text has no name of its own to put in a folder");
	if (pack_begin_file(pack, strlen(text), err) < 0 ||
	    pack_write(pack, 0, text, strlen(text), err) < 0 ||
	    pack_end_file(pack, &inode.content, err) < 0)
		return -err->code;
	return put(placing, placing->target, &inode, err);
}

static int lay_file(struct placing *placing, struct error *err)
{
	const char *source = json_get_string(placing->item, "source", NULL);
	struct stat status;

	if (!source)
		return lay_text(placing, json_get_string(placing->item, "text", ""), err);

	autoclose int fd = lay_open(placing->lay, placing->item, &status, err);
	if (fd < 0)
		return fd;
	if (S_ISDIR(status.st_mode))
		return walk_folder(fd, placing->lay->pack->shelf->dir, put_entry, placing, err);
	return put_named(placing, source, fd, &status, err);
}

static int lay_download(const struct placing *placing, struct budget *budget, struct error *err)
{
	struct pack *pack = placing->lay->pack;
	autostream struct stream *stream = NULL;
	struct stat status;
	autoclose int fd = lay_open(placing->lay, placing->item, &status, err);

	if (fd < 0)
		return fd;
	if (json_get_bool(placing->item, "extract"))
		return stream_open(&(struct input){ fd, NULL, status.st_size }, budget, false,
				   &stream, err)
			       ?: tar_apply(pack, stream,
					    &(struct tar_rules){ TAR_ROOT, placing->target }, err);
	status.st_mode = S_IFREG;
	return pack_begin_layer(pack, err)
		       ?: put_named(placing, json_get_string(placing->item, "url", ""), fd, &status, err)
		       ?: pack_end_layer(pack, err);
}

int lay_spec(const struct lay *lay, json_object *spec, struct error *err)
{
	struct budget budget = { 0 };

	JSON_FOREACH(item, json_get(spec, "downloads")) {
		const char *url = json_get_string(item.value, "url", "");
		struct placing placing = { lay, item.value,
					   json_get_string(item.value, "target", "/") };

		if (lay_download(&placing, &budget, err) < 0)
			return error_wrap(err, "%.*s", (int)strcspn(url, "?"), url);
	}
	if (json_length(json_get(spec, "files")) == 0)
		return 0;
	if (pack_begin_layer(lay->pack, err) < 0)
		return -err->code;
	JSON_FOREACH(item, json_get(spec, "files")) {
		struct placing placing = { lay, item.value,
					   json_get_string(item.value, "target", "/") };

		if (lay_file(&placing, err) < 0)
			return error_wrap(err, "%s",
					  json_get_string(item.value, "source", placing.target));
	}
	return pack_end_layer(lay->pack, err);
}
