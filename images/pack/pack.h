/*
 * A pack is an image in the making: a tree, and the layers that hold its files' data. Sizes and
 * offsets given to it are hostile.
 */
#pragma once

#include "images/pack/draft.h"
#include "images/pack/tree.h"

struct pack {
	const struct shelf *shelf;
	struct tree tree;
	struct blob layers[IMAGE_MAX_LAYERS];
	size_t layer_count;
	uint8_t places[IMAGE_MAX_LAYERS]; /* where pack_finish put each layer among the blobs */
	uint64_t stored, apparent;        /* bytes of file data, without and with holes */

	const char *kernel; /* for the manifest; NULL for the default one */

	struct draft draft; /* the open layer */
	struct {
		struct content content;
		uint64_t done;     /* bytes that are in the layer or are holes */
		size_t filled;     /* bytes after those, in the draft's spare room */
		struct buf chunks; /* of uint32_t */
		bool has_holes;
	} file; /* the open file */
};

void pack_init(struct pack *pack, const struct shelf *shelf);
void pack_free(struct pack *pack);
#define autopack CLEANUP(pack_free)

int pack_begin_layer(struct pack *pack, struct error *err);
int pack_end_layer(struct pack *pack, struct error *err);

/* Data must come in order. What is not written is zeros. */
int pack_begin_file(struct pack *pack, uint64_t size, struct error *err);
int pack_write(struct pack *pack, uint64_t offset, const void *data, size_t size,
	       struct error *err);
int pack_end_file(struct pack *pack, struct content *out, struct error *err);
/* All three for a file on the host. If it ends before `size`, the rest is zeros. */
int pack_copy_file(struct pack *pack, int fd, uint64_t size, struct content *out,
		   struct error *err);

/* Reads from a file in a layer that has ended. Leaves errno set if it fails. */
static inline int pack_read(const struct pack *pack, const struct content *content, uint64_t offset,
			    void *data, size_t size)
{
	return content_read(content, pack->layers[content->layer].fd, offset, data, size);
}

/* Checks an OCI config, and keeps what a launch uses, in a fixed order and without empty values. */
int pack_config(json_object *given, json_object **out, struct error *err);

/*
 * Writes the metadata and the manifest, and takes over the layers that still hold a visible file,
 * each of them once. `config` may be NULL. The caller closes `out`, on failure too.
 */
int pack_finish(struct pack *pack, json_object *config, struct blobs *out, struct error *err);
