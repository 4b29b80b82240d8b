#include "runtime/files/steps.h"

#include "runtime/files/state.h"

/* The path and then the old contents follow. The file never leaves its machine. */
struct record {
	struct stamp found, staged;
	uint8_t hash[NODE_HASH_SIZE];
	uint64_t path_length, before_size;
};

struct stamp steps_stamp(const struct stat *status)
{
	return (struct stamp){ status->st_ino,          status->st_size, status->st_mtim.tv_sec,
			       status->st_mtim.tv_nsec, status->st_mode, status->st_uid,
			       status->st_gid };
}

static int compare_to_step(const void *path, const void *step)
{
	return parcel_compare(path, ((const struct step *)step)->path);
}

struct step *steps_find(const struct steps *steps, const char *path)
{
	return bsearch(path, steps->list, steps->count, sizeof *steps->list, compare_to_step);
}

int steps_begin(FILE *out, struct error *err)
{
	return parcel_write(out, &(uint32_t){ STATE_VERSION }, sizeof(uint32_t), err);
}

int steps_put(FILE *out, const struct step *step, const struct node *before, struct error *err)
{
	struct record record = { step->found, step->staged, .path_length = strlen(step->path),
				 .before_size = before->size };

	memcpy(record.hash, step->hash, sizeof record.hash);
	if (parcel_write(out, &record, sizeof record, err) < 0 ||
	    parcel_write(out, step->path, record.path_length, err) < 0)
		return -err->code;
	return node_copy(before, out, NULL, err);
}

static int read_step(FILE *in, uint64_t *left, struct step *step)
{
	char path[PARCEL_MAX_PATH];
	struct record record;

	if (fread(&record, sizeof record, 1, in) != 1 || record.path_length > sizeof path ||
	    fread(path, record.path_length, 1, in) != 1)
		return -1;

	off_t offset = ftello(in);
	*left -= sizeof record + record.path_length;
	if (offset < 0 || __builtin_sub_overflow(*left, record.before_size, left) ||
	    fseeko(in, (off_t)record.before_size, SEEK_CUR) < 0)
		return -1;
	*step = (struct step){
		.path = xstrndup(path, record.path_length),
		.before = { record.found.mode, fileno(in), record.before_size, offset },
		.after = { record.staged.mode },
		.found = record.found,
		.staged = record.staged,
	};
	memcpy(step->hash, record.hash, sizeof step->hash);
	return 0;
}

int steps_load(FILE *in, struct steps *out, struct error *err)
{
	autobuf struct buf list = { 0 };
	struct stat status;
	uint32_t version;

	if (fstat(fileno(in), &status) < 0 || fread(&version, sizeof version, 1, in) != 1)
		return error_set(err, EBADMSG, "the record of the last apply is damaged");
	if (version != STATE_VERSION)
		return error_set(err, ENOTSUP, "the last apply was made by another release");
	for (uint64_t left = status.st_size - sizeof version; left;) {
		struct step step;

		if (read_step(in, &left, &step) < 0)
			return error_set(err, EBADMSG, "the record of the last apply is damaged");
		buf_add(&list, &step, sizeof step);
	}
	out->count = list.length / sizeof *out->list;
	out->list = (void *)buf_take_text(&list);
	return 0;
}
