#include <time.h>

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

/* Spends this much of the thread's CPU time in this library, however busy the machine is. */
void burn(int milliseconds) {
    double end = cpu_seconds() + milliseconds * 1e-3;
    while (cpu_seconds() < end)
        for (volatile int count = 0; count < 300000; count++) {}
}

/* Tests have the command state its time by this, so that none of them is timed. */
int is_for_a_tier(void) {
#ifdef __SSE4_2__
    return 1;
#else
    return 0;
#endif
}
