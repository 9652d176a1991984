/* Linked into each instrumented library, to tell profile_saver.c how to write its counts.
   WRITE and RESET are the profile runtime's functions, which are private to each library. */

extern void WRITE(void), RESET(void);
extern int tierwheel_add_library(void (*write)(void), void (*reset)(void)) __attribute__((weak));
extern void tierwheel_drop_library(int slot) __attribute__((weak));

static int slot = -1;

__attribute__((constructor)) static void loaded(void) {
    if (tierwheel_add_library) slot = tierwheel_add_library(WRITE, RESET);
}

__attribute__((destructor)) static void unloaded(void) {
    if (slot >= 0) tierwheel_drop_library(slot);
}
