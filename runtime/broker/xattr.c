/* Extended attributes. A guest can change only user.*: the others carry privileges and labels. */
#include <sys/xattr.h>

#include "runtime/broker/cache.h"
#include "runtime/broker/change.h"
#include "runtime/broker/ops.h"
#include "runtime/broker/source.h"

static bool is_shared(const char *name)
{
	return after_prefix(name, "user.") != NULL;
}

static bool can_have_any(const struct node *node)
{
	return S_ISREG(node->identity.type) || S_ISDIR(node->identity.type);
}

/* A request with no room asks only for the size. */
static int reply_value(struct request *request, size_t size)
{
	struct fuse_getxattr_out out = { .size = size };

	if (request->in.getxattr.size == 0)
		return request_reply(request, out);
	return size > request->in.getxattr.size ? -ERANGE : (int)size;
}

int op_getxattr(struct request *request)
{
	struct statx status;

	if (!is_shared(request->text[0]) && !(request_mount_style() == BROKER_ROOT &&
					      streq(request->text[0], "security.capability")))
		return -EOPNOTSUPP;
	if (!can_have_any(request->node))
		return -ENODATA;

	autoclose int fd = source_open(request->node, O_RDONLY, &status);
	if (fd < 0)
		return fd;

	ssize_t size = fgetxattr(fd, request->text[0], request->out, XATTR_SIZE_MAX);
	return size < 0 ? -errno : reply_value(request, size);
}

int op_listxattr(struct request *request)
{
	struct statx status;
	char *list = request->out;
	size_t kept = 0;

	if (!can_have_any(request->node))
		return reply_value(request, 0);

	autoclose int fd = source_open(request->node, O_RDONLY, &status);
	if (fd < 0)
		return fd == -EACCES ? reply_value(request, 0) : fd;

	ssize_t size = flistxattr(fd, list, XATTR_LIST_MAX);
	if (size < 0)
		return -errno;
	list[size] = '\0';
	for (size_t offset = 0, length; offset < (size_t)size; offset += length) {
		length = strlen(list + offset) + 1;
		if (is_shared(list + offset)) {
			memmove(list + kept, list + offset, length);
			kept += length;
		}
	}
	return reply_value(request, kept);
}

static int open_to_change(struct request *request)
{
	struct statx status;

	if (!is_shared(request->text[0]))
		return -EOPNOTSUPP;
	if (!can_have_any(request->node))
		return -EPERM;

	int fd = change_node(request, request->node)
			 ?: source_open(request->node, O_RDONLY, &status);
	if (fd >= 0) {
		cache_check(request->node, &status);
		cache_adopt(request->node, NULL);
	}
	return fd;
}

int op_setxattr(struct request *request)
{
	const struct fuse_setxattr_in *in = &request->in.setxattr;

	if (in->size != request->data_size)
		guest_malformed("an attribute whose size is not that of its value");

	autoclose int fd = open_to_change(request);
	if (fd < 0)
		return fd;
	return request_status(fsetxattr(fd, request->text[0], request->data, in->size,
					(int)(in->flags & (XATTR_CREATE | XATTR_REPLACE))));
}

int op_removexattr(struct request *request)
{
	autoclose int fd = open_to_change(request);

	return fd < 0 ? fd : request_status(fremovexattr(fd, request->text[0]));
}
