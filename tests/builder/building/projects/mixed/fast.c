#define KERNEL fast
#include "kernel.h"
