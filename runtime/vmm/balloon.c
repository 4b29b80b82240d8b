#include "runtime/vmm/balloon.h"

#include <linux/virtio_balloon.h>
#include <linux/virtio_ids.h>

/* The least that Linux accepts. */
#define REPORT_QUEUE_SIZE 32

static violation_t release(const struct virtio_host *host, const struct virtq_chain *chain)
{
	/* Releasing a page changes it. */
	if (chain->readable > 0)
		return "reporting free pages in a buffer that may only be read";
	for (unsigned i = 0; i < chain->count; i++) {
		struct iovec part = chain->parts[i];

		if ((uintptr_t)part.iov_base % GUEST_PAGE || part.iov_len % GUEST_PAGE)
			return "reporting part of a page as free";
		host->release(part.iov_base, part.iov_len);
	}
	return NULL;
}

/* What comes on the other two queues is acknowledged, which is all that the driver is owed. */
static violation_t serve(struct virtio *device)
{
	const struct guest_memory *memory = &device->host->memory;
	struct virtq_chain chain;

	for (unsigned index = 0; index <= BALLOON_REPORTS; index++) {
		struct virtq *queue = &device->state.queues[index];
		violation_t violation = virtq_peek(queue, memory, 0, &chain);

		if (!violation && chain.count > 0 && index == BALLOON_REPORTS)
			violation = release(device->host, &chain);
		if (!violation && chain.count > 0) {
			virtq_take(queue);
			violation = virtq_return(queue, memory, chain.head, 0);
			device->unfinished = true;
		}
		if (violation)
			return violation;
	}
	return NULL;
}

void balloon_init(struct virtio *device)
{
	static const struct virtio_type type = { VIRTIO_ID_BALLOON,
						 { 2, 2, REPORT_QUEUE_SIZE },
						 serve };

	device->type = &type;
	device->features = VIRTIO_FEATURE(VIRTIO_BALLOON_F_REPORTING);
}
