/* Gathers one file's extended attributes, which are hostile, into the form that EROFS stores. */
#pragma once

#include "images/pack/tree.h"

/* A zeroed one is empty. */
struct xattrs {
	struct buf entries; /* sorted by name */
};

void xattrs_free(struct xattrs *xattrs);

/*
 * Adds an attribute to an inode whose mode is set; the inode then points into `xattrs`. Leaves out
 * the names that have no meaning in a guest, or the wrong one.
 */
int xattrs_add(struct xattrs *xattrs, struct inode *inode, const char *name, const void *value,
	       size_t size, struct error *err);

/* Calls back with each of an inode's attributes, by its whole name. */
void xattrs_visit(const struct inode *inode,
		  void (*visit)(void *context, const char *name, const void *value, size_t size),
		  void *context);
