#include "images/pack/draft.h"

#include "images/stamp.h"

#define WRITE_SIZE (256 * KIB)

/* For filesystems without O_TMPFILE. Such a file cannot be linked, so committing copies it. */
static int open_unlinked(const struct shelf *shelf)
{
	autofree char *path = xasprintf("blobs/%d.draft", getpid());
	int fd = openat(shelf->dir, path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (fd >= 0)
		unlinkat(shelf->dir, path, 0);
	return fd;
}

int draft_open(const struct shelf *shelf, const char *kind, struct draft *out, struct error *err)
{
	int fd = openat(shelf->dir, "blobs", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);

	if (fd < 0 && errno == EOPNOTSUPP)
		fd = open_unlinked(shelf);
	*out = (struct draft){ shelf, { fd, kind } };
	return fd < 0 ? error_sys(err, "cannot create a file in %s", shelf->path) : 0;
}

void draft_close(struct draft *draft)
{
	close_fd(&draft->blob.fd);
	buf_free(&draft->pending);
	digest_discard(&draft->hash);
}

static void write_pending(struct draft *draft)
{
	struct buf *pending = &draft->pending;

	if (!draft->error) {
		digest_add(&draft->hash, pending->data, pending->length);
		draft->error = -file_write_all(draft->blob.fd, pending->data, pending->length);
	}
	draft->blob.size += pending->length;
	buf_drop(pending, pending->length);
}

void draft_flush(struct draft *draft)
{
	if (draft->pending.length >= WRITE_SIZE)
		write_pending(draft);
}

void draft_add(struct draft *draft, const void *data, size_t size)
{
	for (size_t done = 0; done < size; done += WRITE_SIZE) {
		buf_add(&draft->pending, (const char *)data + done, MIN(size - done, WRITE_SIZE));
		draft_flush(draft);
	}
}

void draft_pad_to(struct draft *draft, uint64_t size)
{
	size_t count = size - draft_size(draft);

	memset(buf_reserve(&draft->pending, count), 0, count);
	buf_commit(&draft->pending, count);
}

int draft_check(const struct draft *draft, struct error *err)
{
	if (!draft->error)
		return 0;
	errno = draft->error;
	error_sys(err, "cannot write to %s", draft->shelf->path);
	if (draft->error == ENOSPC || draft->error == EDQUOT)
		error_hint(err,
			   "free some space there, for example with: sandboxctl image rm NAME");
	return -draft->error;
}

int draft_finish(struct draft *draft, struct blob *out, struct error *err)
{
	write_pending(draft);
	if (!draft->error)
		draft->error = -stamp_seal(draft->blob.fd);
	if (draft_check(draft, err) < 0)
		return -err->code;
	draft->blob.digest = digest_finish(&draft->hash);
	*out = draft->blob;
	draft->blob.fd = -1;
	draft_close(draft);
	return 0;
}

int draft_finish_into(struct draft *draft, struct blobs *blobs, struct error *err)
{
	if (draft_finish(draft, &blobs->at[blobs->count], err) < 0)
		return -err->code;
	blobs->count++;
	return 0;
}
