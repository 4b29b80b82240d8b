#include "images/pack/needs.h"

#include <elf.h>
#include <limits.h>

#include "common/strv.h"

#define SCRIPT_HEAD 256 /* what Linux reads */
#define MAX_SEGMENTS 1024
#define MAX_DYNAMIC 4096

#define CACHE_MAGIC "glibc-ld.so.cache1.1"
#define CACHE_HEADER 48
#define CACHE_X86_64 0x303

struct elf {
	const struct pack *pack;
	const struct content *content;
	Elf64_Phdr segments[MAX_SEGMENTS];
	size_t segment_count;
	Elf64_Dyn dynamic[MAX_DYNAMIC];
	size_t dynamic_count;
};

static bool read_at(const struct elf *elf, uint64_t offset, void *data, size_t size)
{
	return offset <= elf->content->size && size <= elf->content->size - offset &&
	       pack_read(elf->pack, elf->content, offset, data, size) == 0;
}

/* NULL if it does not end within the file, or within the length of a path. */
static char *read_string(const struct elf *elf, uint64_t offset)
{
	char text[PATH_MAX];
	size_t size = MIN(sizeof text, elf->content->size - MIN(offset, elf->content->size));

	return read_at(elf, offset, text, size) && memchr(text, '\0', size) ? xstrdup(text) : NULL;
}

static uint64_t find_strings(const struct elf *elf)
{
	for (const Elf64_Dyn *entry = elf->dynamic; entry < elf->dynamic + elf->dynamic_count;
	     entry++)
		for (size_t i = 0; entry->d_tag == DT_STRTAB && i < elf->segment_count; i++) {
			const Elf64_Phdr *segment = &elf->segments[i];

			if (segment->p_type == PT_LOAD &&
			    entry->d_un.d_ptr - segment->p_vaddr < segment->p_filesz)
				return segment->p_offset + (entry->d_un.d_ptr - segment->p_vaddr);
		}
	return elf->content->size;
}

static bool read_dynamic(struct elf *elf, const Elf64_Phdr *segment, struct needs *out)
{
	elf->dynamic_count = MIN(segment->p_filesz / sizeof(Elf64_Dyn), MAX_DYNAMIC);
	if (!read_at(elf, segment->p_offset, elf->dynamic, elf->dynamic_count * sizeof(Elf64_Dyn)))
		return false;

	uint64_t strings = find_strings(elf);
	for (size_t i = 0; i < elf->dynamic_count && elf->dynamic[i].d_tag != DT_NULL; i++) {
		Elf64_Sxword tag = elf->dynamic[i].d_tag;

		if (tag != DT_NEEDED && tag != DT_RPATH && tag != DT_RUNPATH)
			continue;

		autofree char *text = read_string(elf, strings + elf->dynamic[i].d_un.d_val);
		char **path = tag == DT_RPATH ? &out->rpath : &out->runpath;

		if (!text)
			return false;
		if (tag == DT_NEEDED)
			strv_add(&out->libraries, text);
		else if (!*path)
			*path = take(text);
	}
	return true;
}

static bool read_elf(struct elf *elf, const Elf64_Ehdr *header, struct needs *out)
{
	bool has_dynamic = false;

	elf->segment_count = header->e_phnum;
	if (header->e_phnum > MAX_SEGMENTS || header->e_phentsize != sizeof(Elf64_Phdr) ||
	    !read_at(elf, header->e_phoff, elf->segments, elf->segment_count * sizeof(Elf64_Phdr)))
		return false;
	/* A file of debugging symbols has these segments too, with nothing in them. */
	for (const Elf64_Phdr *segment = elf->segments;
	     segment < elf->segments + elf->segment_count; segment++) {
		if (segment->p_type == PT_INTERP && segment->p_filesz && !out->interpreter &&
		    !(out->interpreter = read_string(elf, segment->p_offset)))
			return false;
		if (segment->p_type == PT_DYNAMIC && !has_dynamic &&
		    !read_dynamic(elf, segment, out))
			return false;
		has_dynamic |= segment->p_type == PT_DYNAMIC;
	}
	return true;
}

static void read_script(char *line, struct needs *out)
{
	char *rest;

	line[strcspn(line, "\n")] = '\0';
	out->interpreter = xstrdup(strtok_r(line, " \t", &rest));
	/* Options, as in "env -S python3 -u", come before the program. */
	for (const char *word;
	     out->interpreter && !out->argument && (word = strtok_r(NULL, " \t", &rest));)
		out->argument = *word == '-' || strchr(word, '=') ? NULL : xstrdup(word);
}

int needs_read(const struct pack *pack, const struct inode *inode, struct needs *out,
	       struct error *err)
{
	char head[SCRIPT_HEAD + 1] = "";
	Elf64_Ehdr header;

	*out = (struct needs){ 0 };
	if (pack_read(pack, &inode->content, 0, head, MIN(inode->content.size, SCRIPT_HEAD)) < 0)
		return error_sys(err, "cannot read it");
	if (after_prefix(head, "#!"))
		read_script(head + 2, out);

	memcpy(&header, head, sizeof header);
	out->is_elf = memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 &&
		      header.e_ident[EI_CLASS] == ELFCLASS64 && header.e_machine == EM_X86_64 &&
		      (header.e_type == ET_EXEC || header.e_type == ET_DYN);
	if (!out->is_elf)
		return 0;

	autofree struct elf *elf = xcalloc(1, sizeof *elf);
	elf->pack = pack;
	elf->content = &inode->content;
	return read_elf(elf, &header, out) ? 0 : error_set(err, EINVAL, "it is a damaged ELF file");
}

void needs_free(struct needs *needs)
{
	free(needs->interpreter);
	free(needs->argument);
	strv_free(&needs->libraries);
	free(needs->rpath);
	free(needs->runpath);
}

static bool has_string(const char *bytes, size_t size, size_t offset)
{
	return offset < size && memchr(bytes + offset, '\0', MIN(size - offset, PATH_MAX));
}

const char *needs_look_up(const struct buf *cache, const char *library)
{
	/* Before glibc 2.32, an older table came first. Offsets count from the newer one. */
	const char *start =
		cache->length ? memmem(cache->data, cache->length, CACHE_MAGIC, strlen(CACHE_MAGIC))
			      : NULL;
	size_t size = start ? cache->length - (start - cache->data) : 0;
	struct {
		uint32_t flags, name, path, unused;
		uint64_t hardware;
	} entry;
	uint32_t count;

	if (size < CACHE_HEADER)
		return NULL;
	memcpy(&count, start + strlen(CACHE_MAGIC), sizeof count);
	for (size_t i = 0; i < MIN(count, (size - CACHE_HEADER) / sizeof entry); i++) {
		memcpy(&entry, start + CACHE_HEADER + i * sizeof entry, sizeof entry);
		if (entry.flags == CACHE_X86_64 && !entry.hardware &&
		    has_string(start, size, entry.name) && has_string(start, size, entry.path) &&
		    streq(start + entry.name, library))
			return start + entry.path;
	}
	return NULL;
}
