/* The entry point of trview. */
#include "decoder/views/commands.h"

int main(int argc, char **argv)
{
	return program_run(&trview_program, argv + (argc > 0), NULL);
}
