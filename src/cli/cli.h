#pragma once

namespace shunt::cli {

// Runs the command line in `argv` and returns the exit status. Overwrites the passwords in `argv`,
// so that they do not appear in the process list.
int main(int argc, char** argv);

}  // namespace shunt::cli
