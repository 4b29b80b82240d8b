/* The route for a sandbox's output. The log's header is the shim's; what follows is sent on unread.
 */
#include "daemon/api/logs.h"

#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "common/output.h"
#include "common/units.h"
#include "daemon/api/routes.h"
#include "daemon/sandbox/sandbox.h"

#define TRIES 100

static bool read_header(int fd, struct output_header *header)
{
	return pread(fd, header, sizeof *header, 0) == sizeof *header;
}

/* Gives the offset of the copy's first record, or -EAGAIN if the shim dropped that meanwhile. */
static int64_t copy_records(int fd, uint64_t wanted, struct request_file *copy)
{
	struct output_header header;
	struct stat status;

	if (!read_header(fd, &header) || fstat(fd, &status) < 0)
		return -EAGAIN;
	if (header.version != OUTPUT_VERSION)
		return -EPROTONOSUPPORT;

	uint64_t end = status.st_size;
	uint64_t first = MIN(wanted < header.first || wanted > end ? header.first : wanted, end);
	ssize_t count = lseek(copy->fd, 0, SEEK_SET) < 0
				? -1
				: sendfile(copy->fd, fd, &(off_t){ (off_t)first },
					   MIN(end - first, OUTPUT_MOST_KEPT));
	if (count < 0)
		return -errno;
	copy->size = count;
	return read_header(fd, &header) && header.first <= first ? (int64_t)first : -EAGAIN;
}

/* Leaves only the bytes of the wanted streams, and gives the length of the whole records. */
static int64_t strip_records(unsigned streams, struct request_file *copy)
{
	autoclose int records = copy->fd;
	const off_t end = (off_t)copy->size;
	struct output_record record;
	off_t at = 0;

	copy->fd = memfd_create("output", MFD_CLOEXEC);
	copy->size = 0;
	while (pread(records, &record, sizeof record, at) == sizeof record &&
	       record.stream <= STDERR_FILENO && at + (off_t)sizeof record + record.length <= end) {
		const size_t wanted = record.stream & streams ? record.length : 0;

		at += sizeof record;
		if (sendfile(copy->fd, records, &(off_t){ at }, wanted) != (ssize_t)wanted)
			return -ENOMEM;
		copy->size += wanted;
		at += record.length;
	}
	return copy->fd < 0 ? -EMFILE : at;
}

static int read_raw(const struct request *request, unsigned *streams, struct error *err)
{
	const char *raw = json_get_string(request->query, "raw", NULL);

	*streams = !raw                   ? 0
		   : streq(raw, "stdout") ? STDOUT_FILENO
		   : streq(raw, "stderr") ? STDERR_FILENO
		   : streq(raw, "both")   ? STDOUT_FILENO | STDERR_FILENO
					  : 0;
	return raw && !*streams ? error_set(err, EINVAL, "\"raw\" takes stdout, stderr or both")
				: 0;
}

int logs_answer(const struct request *request, int log, struct answer *answer, struct error *err)
{
	int64_t offset = -EAGAIN;
	uint64_t wanted;
	unsigned streams;

	if (!units_parse_uint(json_get_string(request->query, "from", "0"), INT64_MAX, &wanted))
		return error_set(err, EINVAL, "\"from\" must be an offset");
	if (read_raw(request, &streams, err) < 0)
		return -EINVAL;
	answer->file = (struct request_file){
		.fd = memfd_create("logs", MFD_CLOEXEC),
		.type = "application/octet-stream",
		.header = streams ? OUTPUT_NEXT_HEADER : OUTPUT_OFFSET_HEADER,
	};
	for (int i = 0; i < TRIES && offset == -EAGAIN; i++)
		offset = copy_records(log, wanted, &answer->file);

	const int64_t length = offset >= 0 && streams ? strip_records(streams, &answer->file) : 0;
	if (offset == -EPROTONOSUPPORT) {
		error_set(err, EPROTONOSUPPORT, "the log of %s has a later format version than %d",
			  request->target, OUTPUT_VERSION);
		return error_hint(err, "use the release that wrote it, or a later one");
	}
	if (offset < 0 || length < 0) {
		errno = (int)-MIN(offset, length);
		return error_sys(err, "cannot read the log of %s", request->target);
	}
	/* The answer holds the header's text until it is sent. */
	answer->json = json_object_new_int64(offset + length);
	answer->file.value = json_text(answer->json);
	return 0;
}

static int read_logs(const struct request *request, struct answer *answer, struct error *err)
{
	autoclose int fd = open(request->context, O_RDONLY | O_CLOEXEC);

	return logs_answer(request, fd, answer, err);
}

void api_read_logs(struct request *request)
{
	const struct sandbox *sandbox = sandbox_for_request(request);
	struct error err;

	if (sandbox && sandbox->plan.engine.id) {
		error_set(&err, EBUSY, "its engine keeps the output of %s", sandbox->plan.name);
		error_hint(&err, "use the engine's own logs");
		request_fail(request, &err);
	} else if (sandbox) {
		request_answer_later(request, xasprintf("%s/" OUTPUT_FILE, sandbox->folder),
				     read_logs);
	}
}
