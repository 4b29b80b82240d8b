#include "images/pack/layout.h"

#include "common/units.h"
#include "images/pack/limit.h"
#include "images/pack/walk.h"

static int missing(const char *path, struct error *err)
{
	error_set(err, ENOENT, "it lacks the file %s", path);
	return error_hint(err, "save the image again, with all of its layers");
}

int layout_open(const struct layout *layout, const char *path, struct input *out, struct error *err)
{
	if (layout->spool) {
		autofree char *whole = xasprintf("%s/%s", layout->top, path);
		const struct inode *inode = tree_find(&layout->spool->tree, whole);

		if (!inode || !S_ISREG(inode->mode))
			return missing(path, err);
		*out = (struct input){ fcntl(layout->spool->layers[0].fd, F_DUPFD_CLOEXEC, 0),
				       &inode->content, inode->content.size };
		return out->fd < 0 ? error_sys(err, "cannot open %s", path) : 0;
	}

	autoclose int fd = walk_open_beneath(layout->dir, path, 0);
	struct stat status;

	if (fd < 0 && errno == EXDEV)
		return error_set(err, EINVAL, "%s leads out of the folder", path);
	if (fd < 0 && errno != ENOENT)
		return error_sys(err, "cannot open %s", path);
	if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
		return missing(path, err);
	*out = (struct input){ take_fd(&fd), NULL, status.st_size };
	return 0;
}

bool layout_has(const struct layout *layout, const char *path)
{
	struct error ignored;
	struct input input;

	if (layout_open(layout, path, &input, &ignored) < 0)
		return false;
	close(input.fd);
	return true;
}

int layout_check(const char *what, const struct digest *found, const struct digest *expected,
		 struct error *err)
{
	if (!*expected->text || digest_equal(found, expected))
		return 0;
	error_set(err, EINVAL, "its %s is %s and should be %s", what, found->text, expected->text);
	return error_hint(err, "the image is damaged; download or save it again");
}

int layout_read(const struct layout *layout, const struct member *member, struct buf *out,
		struct error *err)
{
	struct input input;

	if (layout_open(layout, member->path, &input, err) < 0)
		return -err->code;

	autoclose int fd = input.fd;
	if (input.size > LIMIT_DOCUMENT)
		return error_set(err, EFBIG, "%s is larger than the limit of %s", member->path,
				 units_size(LIMIT_DOCUMENT).text);

	char *text = buf_reserve(out, input.size);
	if (content_read(input.content ?: &(struct content){ input.size }, fd, 0, text,
			 input.size) < 0)
		return error_sys(err, "cannot read %s", member->path);
	buf_commit(out, input.size);

	struct digest found = digest_of(text, input.size);
	if (layout_check("digest", &found, &member->digest, err) < 0)
		return error_wrap(err, "%s", member->path);
	return 0;
}

int layout_read_json(const struct layout *layout, const struct member *member, json_object **out,
		     struct error *err)
{
	autobuf struct buf text = { 0 };

	if (layout_read(layout, member, &text, err) < 0)
		return -err->code;
	if (json_parse(text.data, text.length, out, err) < 0)
		return error_wrap(err, "%s", member->path);
	return 0;
}
