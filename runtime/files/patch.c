#include "runtime/files/patch.h"

#include <inttypes.h>
#include <stdarg.h>

#include "common/text.h"
#include "runtime/files/git.h"

struct patch {
	const struct patch_output *out;
	struct patch_counts *counts;
};

void patch_line(const struct patch_output *out, enum patch_colour colour, const char *format, ...)
{
	static const char *const codes[] = { "", "1", "31", "32", "33", "36" };
	bool painted = out->colour && colour != PATCH_PLAIN;
	va_list args;

	if (!out->stream)
		return;
	if (painted)
		fprintf(out->stream, "\033[%sm", codes[colour]);
	va_start(args, format);
	vfprintf(out->stream, format, args);
	va_end(args);
	fputs(painted ? "\033[m\n" : "\n", out->stream);
}

/* git reads only its own quoting, which is C's with octal. */
static char *quote(const char *side, const char *path)
{
	autofree char *escaped = text_escape(path);
	struct buf out = { 0 };

	if (streq(escaped, path) && !strpbrk(path, "\"\\"))
		return xasprintf("%s/%s", side, path);
	buf_printf(&out, "\"%s/", side);
	for (const unsigned char *c = (const unsigned char *)path; *c; c++)
		buf_printf(&out, *c < ' ' || *c > '~' || strchr("\"\\", *c) ? "\\%03o" : "%c", *c);
	buf_add_text(&out, "\"");
	return buf_take_text(&out);
}

/* Tabs, and a carriage return that ends a line, hide nothing, and git needs them as they are. */
static char *escape_line(const char *bytes, size_t length)
{
	bool crlf = length >= 2 && memcmp(bytes + length - 2, "\r\n", 2) == 0;
	const char *end = bytes + length - crlf - (length && bytes[length - 1] == '\n');
	struct buf out = { 0 };

	while (bytes < end) {
		const char *tab = memchr(bytes, '\t', end - bytes);
		autofree char *piece = text_escape_bytes(bytes, (tab ?: end) - bytes);

		buf_add_text(&out, piece);
		buf_add_text(&out, tab ? "\t" : "");
		bytes = tab ? tab + 1 : end;
	}
	buf_add_text(&out, crlf ? "\r" : "");
	return buf_take_text(&out);
}

static int on_hunk(UNUSED const git_diff_delta *delta, const git_diff_hunk *hunk, void *context)
{
	const struct patch *patch = context;

	patch_line(patch->out, PATCH_CYAN, "@@ -%d,%d +%d,%d @@", hunk->old_start, hunk->old_lines,
		   hunk->new_start, hunk->new_lines);
	return 0;
}

static int on_line(UNUSED const git_diff_delta *delta, UNUSED const git_diff_hunk *hunk,
		   const git_diff_line *line, void *context)
{
	const struct patch *patch = context;
	bool added = line->origin == GIT_DIFF_LINE_ADDITION;
	bool removed = line->origin == GIT_DIFF_LINE_DELETION;

	patch->counts->added += added;
	patch->counts->removed += removed;
	if (!added && !removed && line->origin != GIT_DIFF_LINE_CONTEXT) {
		patch_line(patch->out, PATCH_PLAIN, "\\ No newline at end of file");
	} else if (patch->out->stream) {
		autofree char *text = escape_line(line->content, line->content_len);
		enum patch_colour colour = removed ? PATCH_RED : PATCH_PLAIN;

		patch_line(patch->out, added ? PATCH_GREEN : colour, "%c%s", line->origin, text);
	}
	return 0;
}

static int show_contents(struct patch *patch, const struct node *old, const struct node *new,
			 const char *from, const char *to, struct error *err)
{
	autobuf struct buf before = { 0 }, after = { 0 };
	git_diff_options options = GIT_DIFF_OPTIONS_INIT;
	int is_text = node_load_text(old, &before, err);

	if (is_text > 0)
		is_text = node_load_text(new, &after, err);
	if (is_text < 0)
		return is_text;
	if (!is_text) {
		patch->counts->binary = true;
		/* By these first and last words, git knows that the contents are left out. */
		patch_line(patch->out, PATCH_PLAIN,
			   "%s %s (%" PRIu64 " bytes) and %s (%" PRIu64 " bytes) differ",
			   MAX(old->size, new->size) > NODE_MAX_TEXT ? "Files" : "Binary files",
			   from, old->size, to, new->size);
		return 0;
	}
	/* The tab tells where a name with spaces ends. */
	patch_line(patch->out, PATCH_BOLD, "--- %s%s", from, strchr(from, ' ') ? "\t" : "");
	patch_line(patch->out, PATCH_BOLD, "+++ %s%s", to, strchr(to, ' ') ? "\t" : "");
	options.flags = GIT_DIFF_FORCE_TEXT | GIT_DIFF_INDENT_HEURISTIC;
	if (git_diff_buffers(before.data, before.length, NULL, after.data, after.length, NULL,
			     &options, NULL, NULL, on_hunk, on_line, patch) < 0)
		return git_failed(err, "cannot compare two files");
	return 0;
}

static int show_pair(struct patch *patch, const char *path, const struct node *old,
		     const struct node *new, struct error *err)
{
	autofree char *from = quote("a", path), *to = quote("b", path);
	mode_t old_mode = (old->mode & S_IFMT) | node_permissions(old);
	mode_t new_mode = (new->mode &S_IFMT) | node_permissions(new);

	if (!old_mode && !new_mode)
		return 0;
	patch_line(patch->out, PATCH_BOLD, "diff --git %s %s", from, to);
	if (!old_mode) {
		patch_line(patch->out, PATCH_BOLD, "new file mode %06o", new_mode);
	} else if (!new_mode) {
		patch_line(patch->out, PATCH_BOLD, "deleted file mode %06o", old_mode);
	} else if (old_mode != new_mode) {
		patch_line(patch->out, PATCH_BOLD, "old mode %06o", old_mode);
		patch_line(patch->out, PATCH_BOLD, "new mode %06o", new_mode);
	}

	int same = node_same_bytes(old, new, err);
	if (same)
		return MIN(same, 0);
	return show_contents(patch, old, new, old_mode ? from : "/dev/null",
			     new_mode ? to : "/dev/null", err);
}

int patch_show(const struct patch_output *out, const struct item *item, struct patch_counts *counts,
	       struct error *err)
{
	static const struct node nothing;
	struct patch patch = { out, counts };
	const struct node *old = S_ISDIR(item->base.mode) ? &nothing : &item->base;
	const struct node *new = S_ISDIR(item->guest.mode) ? &nothing : &item->guest;

	*counts = (struct patch_counts){ 0 };
	if (!((old->mode ^ new->mode) & S_IFMT))
		return show_pair(&patch, item->path, old, new, err);
	return show_pair(&patch, item->path, old, &nothing, err)
		       ?: show_pair(&patch, item->path, &nothing, new, err);
}
