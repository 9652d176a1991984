/* Stands in for the sanitizer's own library: notes in the file $OVERFLOW_NOTES each place where a
   signed integer overflows, and goes on. A test may swallow a message or a crash, but not a note. */

#include <stdio.h>
#include <stdlib.h>

struct place { const char *file; unsigned line, column; };

static void note(struct place *place) {
    const char *path = getenv("OVERFLOW_NOTES");
    if (!path || place->column == ~0u) return;
    place->column = ~0u; /* Once is enough. */
    FILE *notes = fopen(path, "a");
    if (!notes) abort();
    fprintf(notes, "%s:%u\n", place->file, place->line);
    fclose(notes);
}

#define HANDLER(kind) \
    __attribute__((visibility("hidden"))) \
    void __ubsan_handle_##kind##_overflow(void *place, void *left, void *right) { note(place); }

HANDLER(add) HANDLER(sub) HANDLER(mul) HANDLER(divrem)

__attribute__((visibility("hidden")))
void __ubsan_handle_negate_overflow(void *place, void *value) { note(place); }
