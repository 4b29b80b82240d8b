/* Lets tests/e2e/test_files_helper.py run the guest's tools without a guest. */
#include "images/guest/init/tools/tools.h"

int main(int argc, char **argv)
{
	return tool_main(argc - 1, argv + 1);
}
