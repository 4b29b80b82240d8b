/* The route for a sandbox's output. The log's header is the shim's; what follows is sent on unread.
 */
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "common/output.h"
#include "common/units.h"
#include "daemon/api/routes.h"
#include "daemon/sandbox/sandbox.h"

#define TRIES 100

struct reading {
	char offset[24];
	char path[];
};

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

static int read_logs(const struct request *request, struct answer *answer, struct error *err)
{
	struct reading *reading = request->context;
	autoclose int fd = open(reading->path, O_RDONLY | O_CLOEXEC);
	int64_t first = -EAGAIN;
	uint64_t wanted;

	if (!units_parse_uint(json_get_string(request->query, "from", "0"), INT64_MAX, &wanted))
		return error_set(err, EINVAL, "\"from\" must be an offset");
	answer->file = (struct request_file){
		.fd = memfd_create("logs", MFD_CLOEXEC),
		.type = "application/octet-stream",
		.header = OUTPUT_OFFSET_HEADER,
		.value = reading->offset,
	};
	for (int i = 0; i < TRIES && first == -EAGAIN; i++)
		first = copy_records(fd, wanted, &answer->file);
	if (first < 0) {
		errno = (int)-first;
		return error_sys(err, "cannot read the log of %s", request->target);
	}
	snprintf(reading->offset, sizeof reading->offset, "%" PRId64, first);
	return 0;
}

void api_read_logs(struct request *request)
{
	const struct sandbox *sandbox = sandbox_for_request(request);

	if (!sandbox)
		return;

	size_t size = strlen(sandbox->folder) + sizeof "/" OUTPUT_FILE;
	struct reading *reading = xcalloc(1, sizeof *reading + size);
	snprintf(reading->path, size, "%s/" OUTPUT_FILE, sandbox->folder);
	request_answer_later(request, reading, read_logs);
}
