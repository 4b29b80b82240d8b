#include "runtime/backend/backend.h"

const struct backend *backend_find(const char *name)
{
	static const struct backend *const backends[] = { &backend_native, &backend_qemu };

	for (size_t i = 0; i < ARRAY_LEN(backends); i++)
		if (streq(backends[i]->name, name))
			return backends[i];
	return NULL;
}
