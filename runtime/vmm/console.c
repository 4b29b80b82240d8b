#include "runtime/vmm/console.h"

#include <linux/virtio_console.h>
#include <linux/virtio_ids.h>
#include <poll.h>

#define CONTROL_QUEUE_SIZE 16
/* Chains in one system call. Most reads are short, so the first try is small. */
#define FIRST_BATCH 4
#define MAX_BATCH 64
#define MAX_ROUNDS 4

enum notice {
	ADD_KERNEL,
	ADD_LINK,
	KERNEL_IS_CONSOLE,
	OPEN_KERNEL,
	OPEN_LINK
};

/* In the order that they are sent. */
static const struct virtio_console_control notices[] = {
	[ADD_KERNEL] = { CONSOLE_KERNEL, VIRTIO_CONSOLE_PORT_ADD },
	[ADD_LINK] = { CONSOLE_LINK, VIRTIO_CONSOLE_PORT_ADD },
	[KERNEL_IS_CONSOLE] = { CONSOLE_KERNEL, VIRTIO_CONSOLE_CONSOLE_PORT, 1 },
	[OPEN_KERNEL] = { CONSOLE_KERNEL, VIRTIO_CONSOLE_PORT_OPEN, 1 },
	[OPEN_LINK] = { CONSOLE_LINK, VIRTIO_CONSOLE_PORT_OPEN, 1 },
};

static violation_t peek(struct console *console, enum console_queue queue, uint16_t skip,
			struct virtq_chain *chain)
{
	bool incoming = queue % 2 == 0;
	violation_t violation = virtq_peek(&console->device.state.queues[queue],
					   &console->device.host->memory, skip, chain);

	if (violation || chain->count == 0)
		return violation;
	if (incoming ? chain->readable > 0 || chain->writable_bytes == 0
		     : chain->readable < chain->count)
		return "a console buffer that faces the wrong way";
	return NULL;
}

static violation_t finish(struct console *console, enum console_queue index, uint16_t head,
			  uint32_t written)
{
	struct virtq *queue = &console->device.state.queues[index];

	virtq_take(queue);
	return virtq_return(queue, &console->device.host->memory, head, written);
}

static void obey(struct console_state *state, struct virtio_console_control message)
{
	if (message.event == VIRTIO_CONSOLE_PORT_OPEN && message.id == CONSOLE_LINK)
		state->link_open = message.value;
	if (message.value != 1)
		return;
	if (message.event == VIRTIO_CONSOLE_DEVICE_READY)
		state->notices |= 1U << ADD_KERNEL | 1U << ADD_LINK;
	if (message.event == VIRTIO_CONSOLE_PORT_READY && message.id == CONSOLE_KERNEL)
		state->notices |= 1U << KERNEL_IS_CONSOLE | 1U << OPEN_KERNEL;
	if (message.event == VIRTIO_CONSOLE_PORT_READY && message.id == CONSOLE_LINK)
		state->notices |= 1U << OPEN_LINK;
}

static violation_t read_control(struct console *console)
{
	struct virtio_console_control message;
	struct virtq_chain chain;

	for (unsigned i = 0; i < CONTROL_QUEUE_SIZE; i++) {
		violation_t violation = peek(console, CONSOLE_CONTROL_OUT, 0, &chain);

		if (violation || chain.count == 0)
			return violation;
		if (chain.readable_bytes < sizeof message)
			return "a console message that is cut short";
		virtq_copy_from(&chain, 0, &message, sizeof message);
		obey(&console->state, message);
		if ((violation = finish(console, CONSOLE_CONTROL_OUT, chain.head, 0)))
			return violation;
	}
	console->device.unfinished = true;
	return NULL;
}

static violation_t send_notices(struct console *console)
{
	struct virtq_chain chain;

	for (size_t i = 0; i < ARRAY_LEN(notices); i++) {
		if (!(console->state.notices & 1U << i))
			continue;

		violation_t violation = peek(console, CONSOLE_CONTROL_IN, 0, &chain);
		if (violation || chain.count == 0)
			return violation;
		if (chain.writable_bytes < sizeof notices[i])
			return "leaving no room for a console message";
		virtq_copy_to(&chain, &notices[i], sizeof notices[i]);
		console->state.notices &= ~(1U << i);
		if ((violation =
			     finish(console, CONSOLE_CONTROL_IN, chain.head, sizeof notices[i])))
			return violation;
	}
	return NULL;
}

/* The chains at the front of a queue, as one vector. */
struct batch {
	unsigned count, part_count;
	uint64_t bytes;
	uint16_t heads[MAX_BATCH];
	uint32_t lengths[MAX_BATCH];
	struct iovec parts[VIRTQ_MAX_SIZE];
};

static violation_t gather(struct console *console, enum console_queue queue, unsigned limit,
			  uint32_t skipped_bytes, struct batch *batch)
{
	struct virtq_chain chain;

	batch->count = batch->part_count = 0;
	batch->bytes = 0;
	for (; batch->count < limit; batch->count++, skipped_bytes = 0) {
		violation_t violation = peek(console, queue, batch->count, &chain);
		uint32_t length = chain.readable_bytes + chain.writable_bytes;

		if (violation || chain.count == 0 ||
		    chain.count > ARRAY_LEN(batch->parts) - batch->part_count)
			return violation;
		length -= MIN(length, skipped_bytes);
		batch->part_count += virtq_slice(chain.parts, chain.count, skipped_bytes, length,
						 batch->parts + batch->part_count);
		batch->heads[batch->count] = chain.head;
		batch->lengths[batch->count] = length;
		batch->bytes += length;
	}
	return NULL;
}

static violation_t transmit(struct console *console, enum console_port port,
			    enum console_queue queue)
{
	struct console_socket *socket = &console->sockets[port];
	uint32_t *sent = &console->state.sent[port];
	struct batch batch;

	for (unsigned round = 0; round < MAX_ROUNDS; round++) {
		if (socket->awaited & POLLOUT)
			return NULL;

		violation_t violation = gather(console, queue, MAX_BATCH, *sent, &batch);
		if (violation || batch.count == 0)
			return violation;

		/* What nobody is left to read is dropped. */
		ssize_t result = writev(socket->fd, batch.parts, (int)batch.part_count);
		uint64_t gone = result >= 0 ? (uint64_t)result : errno == EAGAIN ? 0 : batch.bytes;
		if (gone < batch.bytes)
			socket->awaited |= POLLOUT;
		for (unsigned i = 0; i < batch.count && gone >= batch.lengths[i]; i++) {
			gone -= batch.lengths[i];
			*sent = 0;
			if ((violation = finish(console, queue, batch.heads[i], 0)))
				return violation;
		}
		*sent += gone;
	}
	console->device.unfinished = true;
	return NULL;
}

static violation_t receive(struct console *console)
{
	struct console_socket *socket = &console->sockets[CONSOLE_LINK];
	struct batch batch;

	for (unsigned round = 0; round < MAX_ROUNDS; round++) {
		if (socket->awaited & POLLIN || socket->ended || !console->state.link_open)
			return NULL;

		violation_t violation = gather(console, CONSOLE_LINK_IN,
					       round ? MAX_BATCH : FIRST_BATCH, 0, &batch);
		if (violation || batch.count == 0)
			return violation;

		ssize_t result = readv(socket->fd, batch.parts, (int)batch.part_count);
		uint64_t come = MAX(result, 0);
		socket->ended = result == 0 || (result < 0 && errno != EAGAIN);
		if (come < batch.bytes && !socket->ended)
			socket->awaited |= POLLIN;
		for (unsigned i = 0; i < batch.count && come > 0; i++) {
			uint32_t written = MIN(come, batch.lengths[i]);

			come -= written;
			if ((violation = finish(console, CONSOLE_LINK_IN, batch.heads[i], written)))
				return violation;
		}
	}
	console->device.unfinished = true;
	return NULL;
}

static violation_t serve(struct virtio *device)
{
	struct console *console = container_of(device, struct console, device);
	violation_t violation = read_control(console);

	violation = violation ?: send_notices(console);
	violation = violation ?: transmit(console, CONSOLE_KERNEL, CONSOLE_KERNEL_OUT);
	violation = violation ?: transmit(console, CONSOLE_LINK, CONSOLE_LINK_OUT);
	return violation ?: receive(console);
}

static void abandon(struct virtio *device, unsigned queue)
{
	struct console_state *state = &container_of(device, struct console, device)->state;

	if (queue == CONSOLE_KERNEL_OUT || queue == CONSOLE_LINK_OUT)
		state->sent[queue == CONSOLE_LINK_OUT ? CONSOLE_LINK : CONSOLE_KERNEL] = 0;
	if (queue == CONSOLE_CONTROL_IN)
		state->notices = state->link_open = 0;
}

void console_init(struct console *console, int kernel_fd, int link_fd)
{
	/* Linux gives a page to each entry of an incoming queue, so only the link's is long. */
	static const struct virtio_type type = {
		VIRTIO_ID_CONSOLE,
		{
			[CONSOLE_KERNEL_IN] = 2,
			[CONSOLE_KERNEL_OUT] = 16,
			[CONSOLE_CONTROL_IN] = CONTROL_QUEUE_SIZE,
			[CONSOLE_CONTROL_OUT] = CONTROL_QUEUE_SIZE,
			[CONSOLE_LINK_IN] = 128,
			[CONSOLE_LINK_OUT] = 128,
		},
		serve,
		abandon,
	};
	const struct virtio_console_config config = { .max_nr_ports = CONSOLE_PORTS };

	console->device.type = &type;
	console->device.features = VIRTIO_FEATURE(VIRTIO_CONSOLE_F_MULTIPORT);
	memcpy(console->device.config, &config, sizeof config);
	console->sockets[CONSOLE_KERNEL].fd = kernel_fd;
	console->sockets[CONSOLE_LINK].fd = link_fd;
}
