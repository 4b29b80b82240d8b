#include "common/link.h"

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/uio.h>

#include "common/file.h"
#include "common/frame.h"

#define PAGE (4 * KIB)
#define READ_BATCH (256 * KIB)
/* A stream whose last frame held this much is worth the extra calls that splicing takes. */
#define BULK (32 * KIB)
#define LULL_MS 50
/*
 * A VMM writes a large frame a page at a time, and waking us for each would cost it more than the
 * writing does. So the host looks away for this long while much of a frame is still to come.
 */
#define GATHER_US 100
/* Streams are not read while this much waits to be written. */
#define OUT_HIGH_WATER (128 * KIB)
/* A peer that stops reading, and still makes us answer, is cut off here. */
#define OUT_LIMIT (2 * (size_t)WIRE_MAX_REQUEST)

static void pump(struct timer *timer);

static void schedule(struct link *link)
{
	if (!link->pump.active)
		loop_after(&link->pump, 0, pump);
}

static void add_header(struct link *link, enum wire_type type, uint32_t id, size_t size)
{
	struct wire_header header = { type, link->epoch, id, (uint32_t)size };

	buf_add(&link->out, &header, sizeof header);
}

void link_send(struct link *link, enum wire_type type, uint32_t id, const void *body, size_t size)
{
	if (!link->watch.active)
		return;
	add_header(link, type, id, size);
	buf_add(&link->out, body, size);
	schedule(link);
}

bool link_idle(const struct link *link)
{
	return link->out.length == 0 && link->staged == 0;
}

/* Streams */

static void give_turn(struct link_stream *stream)
{
	if (!stream->queued)
		TAILQ_INSERT_TAIL(&stream->link->turns, stream, turn);
	stream->queued = true;
	schedule(stream->link);
}

static struct link_stream *find_stream(struct link *link, uint32_t id)
{
	struct link_stream *stream;

	LIST_FOREACH(stream, &link->buckets[id % ARRAY_LEN(link->buckets)], bucket)
		if (stream->id == id)
			break;
	return stream;
}

bool link_has_stream(struct link *link, uint32_t id)
{
	return find_stream(link, id) != NULL;
}

/* Tops the peer's allowance up, in steps large enough that credit costs few frames. */
static void give_credit(struct link_stream *stream)
{
	uint32_t room = stream->window - stream->allowance - (uint32_t)stream->backlog.length;

	if (!(stream->directions & LINK_RECEIVE) || stream->peer_ended || room < stream->window / 4)
		return;
	stream->allowance += room;
	link_send(stream->link, WIRE_CREDIT, stream->id, &room, sizeof room);
}

static void stop_sending(struct link_stream *stream)
{
	if (stream->directions & LINK_SEND)
		link_send(stream->link, WIRE_END, stream->id, NULL, 0);
	stream->directions &= ~LINK_SEND;
}

static void stop_receiving(struct link_stream *stream)
{
	if (stream->directions & LINK_RECEIVE && !stream->peer_ended)
		link_send(stream->link, WIRE_STOP, stream->id, NULL, 0);
	stream->directions &= ~LINK_RECEIVE;
	buf_free(&stream->backlog);
}

static void lose_peer(struct link_stream *stream)
{
	stream->cut = stream->directions & LINK_RECEIVE && !stream->peer_ended;
	stream->peer_ended = true;
	stream->directions &= ~LINK_SEND;
	give_turn(stream);
}

void link_stream_open(struct link *link, struct link_stream *stream, uint32_t id,
		      unsigned directions, uint32_t window, const struct link_stream_ops *ops)
{
	*stream = (struct link_stream){
		.link = link,
		.ops = ops,
		.id = id,
		.directions = directions,
		.window = window,
		.readable = true,
		.writable = true,
	};
	LIST_INSERT_HEAD(&link->buckets[id % ARRAY_LEN(link->buckets)], stream, bucket);
	if (link->watch.active)
		give_credit(stream);
	else
		lose_peer(stream);
}

void link_stream_wake(struct link_stream *stream, unsigned directions)
{
	if (!stream->link)
		return;
	stream->readable |= (directions & LINK_SEND) != 0;
	stream->writable |= (directions & LINK_RECEIVE) != 0;
	if (directions & LINK_SEND || stream->backlog.length)
		give_turn(stream);
}

void link_stream_abort(struct link_stream *stream)
{
	if (!stream->link)
		return;
	stop_sending(stream);
	stop_receiving(stream);
	give_turn(stream);
}

void link_stream_close(struct link_stream *stream)
{
	if (!stream->link)
		return;
	link_stream_abort(stream);
	LIST_REMOVE(stream, bucket);
	TAILQ_REMOVE(&stream->link->turns, stream, turn);
	stream->link = NULL;
}

static void resynchronise(struct link_stream *stream)
{
	if (!wire_stream_lasts(stream->id)) {
		lose_peer(stream);
		stream->id = 0;
		return;
	}
	stream->credit = stream->allowance = 0;
	give_credit(stream);
	if (!(stream->directions & LINK_SEND))
		link_send(stream->link, WIRE_END, stream->id, NULL, 0);
}

void link_resynchronise(struct link *link)
{
	struct link_stream *stream;

	for (size_t i = 0; i < ARRAY_LEN(link->buckets); i++)
		LIST_FOREACH(stream, &link->buckets[i], bucket)
			resynchronise(stream);
}

/* Returns how many of the bytes were written. */
static size_t write_stream(struct link_stream *stream, const char *data, size_t size)
{
	size_t done = 0;

	while (done < size && stream->writable) {
		ssize_t count = stream->ops->write(stream, data + done, size - done);

		if (count > 0) {
			done += count;
			continue;
		}
		stream->writable = false;
		if (count < 0 && errno != EAGAIN) {
			stop_receiving(stream);
			give_turn(stream);
		}
	}
	return done;
}

static void drain_backlog(struct link_stream *stream)
{
	size_t done = write_stream(stream, stream->backlog.data, stream->backlog.length);

	if (!(stream->directions & LINK_RECEIVE))
		return;
	buf_drop(&stream->backlog, done);
	give_credit(stream);
	if (stream->backlog.length == 0 && stream->peer_ended) {
		stop_receiving(stream);
		if (stream->ops->ended)
			stream->ops->ended(stream);
	}
}

static bool can_send(const struct link_stream *stream)
{
	return stream->directions & LINK_SEND && stream->readable && stream->credit > 0;
}

static void schedule_normally(void)
{
	sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){ 0 });
	setpriority(PRIO_PROCESS, 0, 0);
}

static void on_lull(struct timer *timer UNUSED)
{
	schedule_normally();
}

/*
 * While bulk data flows, its writer is left to fill its pipe or socket, and we to empty it, instead
 * of each giving way after one write. At other times a request must not wait for a busy workload.
 */
static void let_writers_batch(struct link *link)
{
	if (!link->lull.active) {
		sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){ 0 });
		setpriority(PRIO_PROCESS, 0, PRIO_MIN);
	}
	loop_after(&link->lull, LULL_MS, on_lull);
}

static ssize_t splice_frame(struct link_stream *stream, size_t size)
{
	struct link *link = stream->link;
	ssize_t count = stream->ops->splice(stream, link->staging[1], size);

	if (count > 0) {
		add_header(link, WIRE_DATA, stream->id, count);
		link->before_staged = link->out.length;
		link->staged = count;
		let_writers_batch(link);
	}
	return count;
}

/* Reads straight into the outgoing frame. */
static ssize_t read_frame(struct link_stream *stream, size_t size)
{
	struct link *link = stream->link;
	char *frame = buf_reserve(&link->out, sizeof(struct wire_header) + size);
	ssize_t count = stream->ops->read(stream, frame + sizeof(struct wire_header), size);

	if (count > 0) {
		add_header(link, WIRE_DATA, stream->id, count);
		buf_commit(&link->out, count);
	}
	return count;
}

static void send_one_frame(struct link_stream *stream)
{
	size_t size = MIN(stream->credit, WIRE_MAX_PAYLOAD);
	bool splicing = stream->bulk && stream->link->splices && stream->ops->splice;
	ssize_t count = splicing ? splice_frame(stream, size) : 0;

	if (!splicing || (count < 0 && errno == EINVAL))
		count = read_frame(stream, size);
	if (count > 0) {
		stream->bulk = (size_t)count >= BULK;
		stream->credit -= count;
	} else if (count < 0 && errno == EAGAIN) {
		stream->readable = false;
	} else {
		stop_sending(stream);
	}
}

static void take_turn(struct link_stream *stream)
{
	TAILQ_REMOVE(&stream->link->turns, stream, turn);
	stream->queued = false;

	drain_backlog(stream);
	if (can_send(stream))
		send_one_frame(stream);
	if (can_send(stream))
		give_turn(stream);
	if (stream->directions == 0) {
		link_stream_close(stream);
		stream->ops->done(stream);
	}
}

/* Receiving. These return what the peer did wrong, or NULL. */

static const char *receive_data(struct link_stream *stream, const char *data, size_t size)
{
	if (size == 0 || !stream || !(stream->directions & LINK_RECEIVE))
		return NULL;
	if (stream->peer_ended || size > stream->allowance)
		return "data without credit";
	stream->allowance -= size;

	size_t done = stream->backlog.length ? 0 : write_stream(stream, data, size);
	if (stream->directions & LINK_RECEIVE)
		buf_add(&stream->backlog, data + done, size - done);
	give_credit(stream);
	return NULL;
}

static const char *receive_control(struct link_stream *stream, uint16_t type, const void *body)
{
	uint32_t credit;

	if (!stream)
		return NULL;
	if (type == WIRE_CREDIT) {
		memcpy(&credit, body, sizeof credit);
		if (__builtin_add_overflow(stream->credit, credit, &stream->credit))
			return "more credit than can be counted";
	} else if (type == WIRE_END) {
		stream->peer_ended = true;
	} else {
		stream->stopped = true;
		stream->directions &= ~LINK_SEND;
	}
	give_turn(stream);
	return NULL;
}

/* Returns whether the input now starts with a frame. */
static bool skip_to_mark(struct link *link)
{
	struct buf *in = &link->in, *mark = &link->awaited;
	const char *found = memmem(in->data, in->length, mark->data, mark->length);

	buf_drop(in,
		 found ? (size_t)(found - in->data) : in->length - MIN(in->length, mark->length));
	if (found)
		buf_free(mark);
	return found != NULL;
}

static const char *receive_frames(struct link *link)
{
	const char *violation = NULL;

	if (link->awaited.length > 0 && !skip_to_mark(link))
		return NULL;

	while (!violation && link->watch.active) {
		struct frame frame = frame_decode(&link->data, (const uint8_t *)link->in.data,
						  link->in.length, link->peer);
		struct wire_header header = frame.header;

		if (frame.kind == FRAME_INCOMPLETE)
			break;
		if (frame.kind == FRAME_MALFORMED)
			return "a malformed frame";
		if (header.epoch != link->epoch && header.type != WIRE_SYNC)
			return "a frame from another epoch";

		const char *body = link->in.data + frame.start;
		if (frame.kind == FRAME_DATA)
			violation = receive_data(find_stream(link, header.id), body, frame.size);
		else if (header.type <= WIRE_STOP)
			violation =
				receive_control(find_stream(link, header.id), header.type, body);
		else
			link->message(link, header, body);
		buf_drop(&link->in, frame.start + frame.size);
	}
	return violation;
}

/* A console port gives a page to each read, and goes on to the next only within a vector. */
static ssize_t read_pages(int fd, char *room, size_t size)
{
	struct iovec pages[READ_BATCH / PAGE];
	int count = 0;

	for (size_t at = 0; at < size; at += PAGE)
		pages[count++] = (struct iovec){ room + at, MIN(size - at, PAGE) };
	return readv(fd, pages, count);
}

static void receive(struct link *link)
{
	char *room = buf_reserve(&link->in, READ_BATCH);
	size_t total = 0;
	ssize_t count;

	do {
		count = read_pages(link->watch.fd, room + total, READ_BATCH - total);
		total += MAX(count, 0);
	} while (count > 0 && total < READ_BATCH);
	bool gone = count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR);

	buf_commit(&link->in, total);
	const char *violation = receive_frames(link);
	if (violation || gone)
		link_close(link, violation);
	else if (link->peer == WIRE_GUEST && link->data.length >= BULK && total < READ_BATCH)
		usleep(GATHER_US);
}

/* The descriptor */

static void on_ready(struct watch *watch, uint32_t events)
{
	struct link *link = container_of(watch, struct link, watch);

	if (events & EPOLLOUT) {
		link->out_blocked = false;
		schedule(link);
	}
	if (events & ~EPOLLOUT)
		receive(link);
}

static ssize_t write_some(struct link *link)
{
	ssize_t count;

	/* Always all of the pipe: asked for less, the port's driver overruns its list of pages. */
	if (link->staged > 0 && link->before_staged == 0) {
		count = splice(link->staging[0], NULL, link->watch.fd, NULL, link->staged, 0);
		link->staged -= MAX(count, 0);
		return count;
	}
	count = write(link->watch.fd, link->out.data,
		      link->staged ? link->before_staged : link->out.length);
	if (count > 0) {
		buf_drop(&link->out, count);
		link->before_staged -= link->staged ? count : 0;
	}
	return count;
}

void link_flush(struct link *link)
{
	while (link->watch.active && !link_idle(link) && !link->out_blocked) {
		ssize_t count = write_some(link);

		if (count < 0 && errno != EAGAIN && errno != EINTR) {
			/* The peer has gone, but what it last sent is still to be read. */
			buf_drop(&link->out, link->out.length);
			link->staged = 0;
			link->splices = false;
		} else if (count <= 0) {
			link->out_blocked = true;
		}
	}
	if (link->out.length > OUT_LIMIT)
		link_close(link, "requests without reading the answers");
	if (link->watch.active)
		loop_watch(&link->watch, link->watch.fd,
			   EPOLLIN | (link->out_blocked ? EPOLLOUT : 0), on_ready);
}

static bool has_turn(const struct link *link)
{
	return !TAILQ_EMPTY(&link->turns) && link->out.length < OUT_HIGH_WATER && link->staged == 0;
}

static void pump(struct timer *timer)
{
	struct link *link = container_of(timer, struct link, pump);

	while (has_turn(link))
		take_turn(TAILQ_FIRST(&link->turns));
	link_flush(link);
	if (has_turn(link))
		schedule(link);
	else
		loop_cancel(timer);
}

int link_open(struct link *link, int fd)
{
	if (TAILQ_EMPTY(&link->turns))
		TAILQ_INIT(&link->turns);

	int result =
		file_set_blocking(fd, false) ?: loop_watch(&link->watch, fd, EPOLLIN, on_ready);
	if (result < 0)
		close(fd);
	return result;
}

int link_reopen(struct link *link, int fd, const struct buf *unsent)
{
	loop_close(&link->watch);
	buf_free(&link->in);
	buf_free(&link->out);
	buf_add(&link->out, unsent->data, unsent->length);
	link->data.length = 0;
	link->out_blocked = false;
	return link_open(link, fd);
}

void link_await_mark(struct link *link, const uint8_t mark[WIRE_MARK_SIZE])
{
	const struct wire_header header = { WIRE_SYNCED, link->epoch, 0, WIRE_MARK_SIZE };

	buf_free(&link->awaited);
	buf_add(&link->awaited, &header, sizeof header);
	buf_add(&link->awaited, mark, WIRE_MARK_SIZE);
}

int link_enable_splicing(struct link *link)
{
	if (pipe2(link->staging, O_CLOEXEC | O_NONBLOCK) < 0 ||
	    fcntl(link->staging[0], F_SETPIPE_SZ, WIRE_MAX_PAYLOAD) < 0)
		return -errno;
	link->splices = true;
	return -pthread_atfork(NULL, NULL, schedule_normally);
}

void link_close(struct link *link, const char *violation)
{
	struct link_stream *stream;

	if (!link->watch.active)
		return;
	loop_close(&link->watch);
	buf_free(&link->out);
	link->staged = 0;
	for (size_t i = 0; i < ARRAY_LEN(link->buckets); i++)
		LIST_FOREACH(stream, &link->buckets[i], bucket)
			lose_peer(stream);
	link->lost(link, violation);
}
