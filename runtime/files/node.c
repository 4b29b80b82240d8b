#include "runtime/files/node.h"

#include <sys/mman.h>

#define CHUNK (64 * KIB)

static int read_at(const struct node *node, uint64_t offset, char *data, size_t size,
		   struct error *err)
{
	if (node->snapshot && size) {
		struct snapshot_entry entry = snapshot_at(node->snapshot, node->offset);

		return snapshot_read(node->snapshot, &entry, offset, data, size, err);
	}
	for (size_t done = 0; done < size;) {
		ssize_t count = pread(node->fd, data + done, size - done,
				      (off_t)(node->offset + offset + done));

		if (count < 0)
			return error_sys(err, "cannot read a file");
		if (count == 0)
			return error_set(err, EAGAIN, "a file shrank while it was read");
		done += count;
	}
	return 0;
}

mode_t node_permissions(const struct node *node)
{
	if (S_ISREG(node->mode))
		return (node->mode & ACCESSPERMS) | S_IRUSR;
	return S_ISDIR(node->mode) ? (node->mode & (ACCESSPERMS | S_ISVTX)) | S_IRWXU : 0;
}

int node_same_bytes(const struct node *a, const struct node *b, struct error *err)
{
	static char left[CHUNK], right[CHUNK];

	if (a->size != b->size)
		return 0;
	if (a->snapshot == b->snapshot && a->fd == b->fd && a->offset == b->offset)
		return 1;
	for (uint64_t at = 0; at < a->size; at += CHUNK) {
		size_t size = MIN(a->size - at, CHUNK);

		if (read_at(a, at, left, size, err) < 0 || read_at(b, at, right, size, err) < 0)
			return -err->code;
		if (memcmp(left, right, size) != 0)
			return 0;
	}
	return 1;
}

/* As in git, a folder's own mode is not a change. */
int node_same(const struct node *a, const struct node *b, struct error *err)
{
	if ((a->mode ^ b->mode) & S_IFMT ||
	    (S_ISREG(a->mode) && node_permissions(a) != node_permissions(b)))
		return 0;
	return node_same_bytes(a, b, err);
}

int node_load_text(const struct node *node, struct buf *out, struct error *err)
{
	if (node->size > NODE_MAX_TEXT)
		return 0;
	if (read_at(node, 0, buf_reserve(out, node->size + 1), node->size, err) < 0)
		return -err->code;
	buf_commit(out, node->size);
	return strlen(buf_text(out)) == node->size;
}

int node_copy(const struct node *node, FILE *out, EVP_MD_CTX *hash, struct error *err)
{
	static char chunk[CHUNK];

	for (uint64_t at = 0; at < node->size; at += CHUNK) {
		size_t size = MIN(node->size - at, CHUNK);

		if (read_at(node, at, chunk, size, err) < 0 ||
		    (out && parcel_write(out, chunk, size, err) < 0))
			return -err->code;
		if (hash)
			EVP_DigestUpdate(hash, chunk, size);
	}
	return 0;
}

FILE *node_new_file(int dir, const char *name)
{
	int fd = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	return fd < 0 ? NULL : fdopen(fd, "w");
}

int node_create(const struct node *node, int dir, const char *name, struct error *err)
{
	if (S_ISDIR(node->mode))
		return mkdirat(dir, name, 0700) < 0 ? error_sys(err, "cannot create a folder") : 0;
	if (S_ISLNK(node->mode)) {
		autobuf struct buf target = { 0 };

		if (node_load_text(node, &target, err) < 0)
			return -err->code;
		if (symlinkat(buf_text(&target), dir, name) < 0)
			return error_sys(err, "cannot create a link");
		return 0;
	}

	autofile FILE *file = node_new_file(dir, name);
	if (!file)
		return error_sys(err, "cannot create a file");
	if (node_copy(node, file, NULL, err) < 0)
		return -err->code;
	return fclose(take(file)) == 0 ? 0 : error_sys(err, "cannot write");
}

char *node_link(const struct node *node)
{
	autobuf struct buf target = { 0 };
	struct error ignored;

	if (!S_ISLNK(node->mode))
		return NULL;
	/* A link that cannot be read might lead anywhere. */
	return node_load_text(node, &target, &ignored) > 0 ? buf_take_text(&target) : xstrdup("/");
}

EVP_MD_CTX *node_hash_begin(void)
{
	EVP_MD_CTX *hash = EVP_MD_CTX_new();

	if (!hash || !EVP_DigestInit(hash, EVP_sha256()))
		abort();
	return hash;
}

void node_hash_end(EVP_MD_CTX *hash, uint8_t out[NODE_HASH_SIZE])
{
	if (!EVP_DigestFinal(hash, out, NULL))
		abort();
	EVP_MD_CTX_free(hash);
}

int node_hash(const struct node *node, uint8_t out[NODE_HASH_SIZE], struct error *err)
{
	EVP_MD_CTX *hash = node_hash_begin();
	int result = node_copy(node, NULL, hash, err);

	node_hash_end(hash, out);
	return result;
}

int node_from_bytes(const void *data, size_t size, struct node *out, struct error *err)
{
	*out = (struct node){ .fd = memfd_create("node", MFD_CLOEXEC), .size = size };
	if (out->fd < 0 || file_write_all(out->fd, data, size) < 0)
		return error_sys(err, "cannot make a file in memory");
	return 0;
}

int node_open(int root, const char *path, struct node *out, struct stat *status, struct error *err)
{
	const char *name;
	autoclose int dir = parcel_open_parent(root, path, &name);

	*out = NODE_CLOSED;
	*status = (struct stat){ 0 };
	if (dir < 0 && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP))
		return 0;
	if (dir < 0 || fstatat(dir, name, status, AT_SYMLINK_NOFOLLOW) < 0)
		return errno == ENOENT ? 1 : error_sys(err, "cannot read %s", path);

	if (S_ISLNK(status->st_mode)) {
		autofree char *target = parcel_read_link(dir, name);

		if (!target)
			return error_sys(err, "cannot read %s", path);
		if (node_from_bytes(target, strlen(target), out, err) < 0)
			return -err->code;
	} else if (S_ISREG(status->st_mode)) {
		out->fd = parcel_open(dir, name, O_RDONLY | O_NONBLOCK);
		out->size = status->st_size;
		if (out->fd < 0)
			return error_sys(err, "cannot read %s", path);
	}
	out->mode = status->st_mode;
	return 1;
}

void node_close(struct node *node)
{
	close_fd(&node->fd);
}
