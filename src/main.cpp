#include "cli/cli.h"

int main(int argc, char** argv) { return shunt::cli::main(argc, argv); }
