/* trustprobe TEXT: installs the text as init would a certificate. */
#include "images/guest/init/net/trust.h"

int main(int argc, char **argv)
{
	if (argc != 2)
		return EXIT_FAILURE;
	trust_replace(argv[1], strlen(argv[1]), -1);
	trust_install();
	return EXIT_SUCCESS;
}
