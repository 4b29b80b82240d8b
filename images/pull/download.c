#include "images/pull/download.h"

#include <inttypes.h>

#include "common/job.h"
#include "common/units.h"
#include "images/pull/fetch.h"

#define READ_SIZE (128 * KIB)

/* What the threads share. */
struct crew {
	const struct downloads *downloads;
	struct login *login;
	pthread_mutex_t lock;
	size_t next;
	uint64_t done, total;
	struct error failure; /* the first */
};

struct transfer {
	struct crew *crew;
	const struct download *download;
	int fd;
	uint64_t size;
	struct digest_state hash;
};

static void transfer_free(struct transfer *transfer)
{
	close_fd(&transfer->fd);
	digest_discard(&transfer->hash);
}

static void set_size(struct transfer *transfer, uint64_t size)
{
	struct crew *crew = transfer->crew;

	pthread_mutex_lock(&crew->lock);
	crew->done = crew->done - transfer->size + size;
	job_progress("downloading", crew->done, crew->total);
	pthread_mutex_unlock(&crew->lock);
	transfer->size = size;
}

static int start_over(struct transfer *transfer, struct error *err)
{
	digest_discard(&transfer->hash);
	set_size(transfer, 0);
	return ftruncate(transfer->fd, 0) < 0 ? error_sys(err, "cannot write the download") : 0;
}

static int on_data(void *context, uint64_t offset, const void *data, size_t size, struct error *err)
{
	struct transfer *transfer = context;
	const struct download *download = transfer->download;

	/* A server may ignore the range, and send it all. */
	if (offset != transfer->size && start_over(transfer, err) < 0)
		return -err->code;
	if (size > download->size - offset && download->size_is_limit)
		return error_set(err, EFBIG, "it is larger than the limit of %s",
				 units_size(download->size).text);
	if (size > download->size - offset)
		return error_set(err, EBADMSG,
				 "it is longer than the %" PRIu64 " bytes that its manifest gives",
				 download->size);
	if (file_write_all(transfer->fd, data, size) < 0)
		return error_sys(err, "cannot write the download");
	digest_add(&transfer->hash, data, size);
	set_size(transfer, offset + size);
	return 0;
}

/* Takes in what an earlier run left. Returns 1 if that is all of it. */
static int resume(struct transfer *transfer, struct error *err)
{
	autofree char *data = xcalloc(READ_SIZE, 1);
	const struct download *download = transfer->download;
	struct digest found;

	for (ssize_t count; (count = file_read_full(transfer->fd, data, READ_SIZE)) != 0;) {
		if (count < 0)
			return error_sys(err, "cannot read the download");
		digest_add(&transfer->hash, data, count);
		set_size(transfer, transfer->size + count);
	}
	found = digest_peek(&transfer->hash);
	if (digest_equal(&found, &download->digest))
		return 1;
	return transfer->size >= download->size ? start_over(transfer, err) : 0;
}

static int check(struct transfer *transfer, struct error *err)
{
	const struct download *download = transfer->download;
	struct digest found = digest_peek(&transfer->hash);

	if (!download->size_is_limit && transfer->size != download->size)
		return error_set(err, EBADMSG, "it is truncated: %" PRIu64 " of %" PRIu64 " bytes",
				 transfer->size, download->size);
	if (!digest_equal(&found, &download->digest))
		return error_set(err, EBADMSG, "its digest is %s and should be %s", found.text,
				 download->digest.text);
	return 0;
}

static int fetch_one(struct crew *crew, const struct download *download, CURL *curl,
		     struct error *err)
{
	struct login *login = crew->login;
	CLEANUP(web_reply_free) struct web_reply reply = { 0 };
	CLEANUP(transfer_free)
	struct transfer transfer = { crew, download,
				     openat(crew->downloads->blobs, digest_hex(&download->digest),
					    O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC,
					    0600) };
	const struct web_request request = { download->url, .named = download->url, .sink = on_data,
					     .context = &transfer, .from = &transfer.size };

	if (transfer.fd < 0)
		return error_sys(err, "cannot write the download");

	int result = resume(&transfer, err);
	if (result != 0)
		return MIN(result, 0);

	/* The fault may lie in what was kept, or in how the server treats a range. */
	bool resumed = transfer.size > 0;
	result = fetch_run(curl, &request, login, &reply, err) ?: check(&transfer, err);
	if (result == -ERANGE || (result == -EBADMSG && resumed))
		result = start_over(&transfer, err)
				 ?: fetch_run(curl, &request, login, &reply, err)
				 ?: check(&transfer, err);
	if (result == -EBADMSG)
		error_hint(err, "the server holds other bytes than it should, or something on the "
				"way changed them");
	return result;
}

static void work(struct crew *crew, CURL *curl)
{
	struct error err;

	pthread_mutex_lock(&crew->lock);
	while (!crew->failure.code && crew->next < crew->downloads->count) {
		const struct download *download = &crew->downloads->list[crew->next++];

		pthread_mutex_unlock(&crew->lock);
		int result = fetch_one(crew, download, curl, &err);
		pthread_mutex_lock(&crew->lock);
		if (result < 0 && !crew->failure.code) {
			error_wrap(&err, "%s", download->label);
			crew->failure = err;
			web_cancel();
		}
	}
	pthread_mutex_unlock(&crew->lock);
}

static void *run_thread(void *crew)
{
	autoweb CURL *curl = web_open();

	work(crew, curl);
	return NULL;
}

static void empty(struct downloads *downloads)
{
	for (; downloads->count > 0; downloads->count--) {
		free(downloads->list[downloads->count - 1].url);
		free(downloads->list[downloads->count - 1].label);
	}
}

int downloads_run(struct downloads *downloads, struct login *login, CURL *curl, struct error *err)
{
	struct crew crew = { downloads, login, PTHREAD_MUTEX_INITIALIZER };
	pthread_t threads[DOWNLOAD_THREADS - 1];
	size_t started = 0;

	for (size_t i = 0; i < downloads->count; i++)
		crew.total += downloads->list[i].size_is_limit ? 0 : downloads->list[i].size;
	while (started < ARRAY_LEN(threads) && started + 1 < downloads->count &&
	       pthread_create(&threads[started], NULL, run_thread, &crew) == 0)
		started++;
	work(&crew, curl);
	while (started > 0)
		pthread_join(threads[--started], NULL);
	empty(downloads);
	*err = crew.failure;
	return -err->code;
}

void downloads_add(struct downloads *downloads, struct download download)
{
	for (size_t i = 0; i < downloads->count; i++) {
		if (digest_equal(&downloads->list[i].digest, &download.digest)) {
			free(download.url);
			free(download.label);
			return;
		}
	}
	downloads->list = xreallocarray(downloads->list, downloads->count + 1, sizeof download);
	downloads->list[downloads->count++] = download;
}

void downloads_free(struct downloads *downloads)
{
	empty(downloads);
	free(downloads->list);
	close_fd(&downloads->blobs);
}
