/* A tool that the build runs. It puts its own instruction set into the extension's report. */
#include <stdio.h>
#include "report.h"

int main(void) { puts("#define NOTE \", its tool for " LEVEL "\""); }
