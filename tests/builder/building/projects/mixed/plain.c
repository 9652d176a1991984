#define KERNEL plain
#include "kernel.h"
#undef KERNEL
