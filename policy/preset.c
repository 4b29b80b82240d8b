#include "policy/preset.h"

#include <strings.h>

#include "common/base.h"

static const struct preset presets[] = {
	{ "pypi", "pip", { "pypi.org:443", "files.pythonhosted.org:443" } },
	{ "npm", NULL, { "registry.npmjs.org:443", "registry.yarnpkg.com:443" } },
	{ "apt",
	  NULL,
	  { "deb.debian.org:80,443", "security.debian.org:80,443", "archive.ubuntu.com:80,443",
	    "*.archive.ubuntu.com:80,443", "security.ubuntu.com:80,443",
	    "ports.ubuntu.com:80,443" } },
	{ "github",
	  NULL,
	  { "github.com:22,443", "api.github.com:443", "codeload.github.com:443",
	    "uploads.github.com:443", "lfs.github.com:443", "*.githubusercontent.com:443" } },
};

const struct preset *preset_find(const char *name)
{
	for (size_t i = 0; i < ARRAY_LEN(presets); i++)
		if (strcasecmp(name, presets[i].name) == 0 ||
		    (presets[i].alias && strcasecmp(name, presets[i].alias) == 0))
			return &presets[i];
	return NULL;
}
