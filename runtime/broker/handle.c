#include "runtime/broker/handle.h"

#include <sys/resource.h>

#include "runtime/broker/slots.h"

#define MAX_DESCRIPTORS 16384
#define MAX_ID (1 << 20) /* handles with no descriptor add up, from one restore to the next */
#define WORKING_DESCRIPTORS 16

static struct slots handles;
static int ceiling;

void handle_set_limit(void)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);

	rlim_t wanted = MIN(limit.rlim_max, MAX_DESCRIPTORS);
	if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){ wanted, wanted }) < 0)
		wanted = MIN(limit.rlim_cur, wanted);
	ceiling = (int)wanted - WORKING_DESCRIPTORS;
}

/* The kernel gives out the lowest free number, so those above the ceiling are always free. */
bool handle_may_keep(int fd)
{
	return fd < ceiling;
}

struct handle *handle_new(struct node *node, int fd, bool writable)
{
	struct handle *handle = xcalloc(1, sizeof *handle);

	*handle = (struct handle){ slots_add(&handles, handle), fd, node, writable };
	LIST_INSERT_HEAD(&node->handles, handle, of_node);
	return handle;
}

struct handle *handle_revive(struct node *node, uint32_t id, bool writable)
{
	if (id <= handles.last || id > MAX_ID)
		return NULL;

	struct handle *handle = xcalloc(1, sizeof *handle);
	*handle = (struct handle){ id, -1, node, writable };
	slots_add_at(&handles, id, handle);
	LIST_INSERT_HEAD(&node->handles, handle, of_node);
	return handle;
}

struct handle *handle_after(uint32_t id)
{
	struct handle *handle = NULL;

	while (!handle && id++ < handles.last)
		handle = slots_get(&handles, id);
	return handle;
}

void handle_free(struct handle *handle)
{
	LIST_REMOVE(handle, of_node);
	slots_remove(&handles, handle->id);
	close_fd(&handle->fd);
	free(handle);
}

struct handle *handle_get(const struct node *node, uint64_t id)
{
	struct handle *handle = slots_get(&handles, id);

	return handle && handle->node == node ? handle : NULL;
}

struct handle *handle_any(const struct node *node, bool writable)
{
	struct handle *handle;

	LIST_FOREACH(handle, &node->handles, of_node)
		if (handle->fd >= 0 && (handle->writable || !writable))
			return handle;
	return NULL;
}
