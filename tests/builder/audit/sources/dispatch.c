/* The usual ways in which work() chooses between fast() and slow(), by FEATURE or its BIT. */
#include <cpuid.h>

long fast(long n), slow(long n), stray(long n);

static inline int has_feature(void) {
    unsigned a, b, c, d;
    return __get_cpuid_count(LEAF, 0, &a, &b, &c, &d) && (BIT);
}

#if defined(IFUNC)
static void *choose(void) {
    __builtin_cpu_init();
    return __builtin_cpu_supports(FEATURE) ? (void *)fast : (void *)slow;
}
long work(long n) __attribute__((ifunc("choose")));

#elif defined(BUILTIN)
long work(long n) { return __builtin_cpu_supports(FEATURE) ? fast(n) : slow(n); }

#elif defined(CPUID)
long work(long n) { return has_feature() ? fast(n) : slow(n); }

#elif defined(REMEMBERED)
static int level;
__attribute__((constructor)) static void detect(void) { level = has_feature() ? 3 : 1; }
long work(long n) { return n > 16 && level >= 3 ? fast(n) : slow(n); }

#elif defined(POINTER)
static long (*chosen)(long) = slow;
__attribute__((constructor)) static void detect(void) { if (has_feature()) chosen = fast; }
long work(long n) { return chosen(n); }

#elif defined(ON_FIRST_USE)
static long (*chosen)(long);
long work(long n) {
    if (!chosen) chosen = has_feature() ? fast : slow;
    return chosen(n);
}

#elif defined(HELPER)
__attribute__((noinline)) int is_fast(void) { return __builtin_cpu_supports(FEATURE); }
long work(long n) { return is_fast() ? fast(n) : slow(n); }

#elif defined(INVERTED)
long work(long n) { return __builtin_cpu_supports(FEATURE) ? slow(n) : fast(n); }

#elif defined(NESTED)
__attribute__((noinline)) long inner(long n) { return has_feature() ? fast(n) : slow(n + 1); }
long work(long n) { return __builtin_cpu_supports("sse4.2") ? inner(n) : slow(n); }

#elif defined(PASSED)
struct context { long n; int is_fast; };
__attribute__((noinline)) void prepare(struct context *context) { context->is_fast = has_feature(); }
__attribute__((noinline)) long use(struct context *c) { return c->is_fast ? fast(c->n) : slow(c->n); }
long work(long n) {
    struct context context = {n};
    prepare(&context);
    return use(&context);
}

#elif defined(THEN_STRAY)
long work(long n) { return (__builtin_cpu_supports(FEATURE) ? fast(n) : slow(n)) + stray(n); }

#elif defined(STRAY_IN_LOOP)
int is_fast(void) { return has_feature(); }
long work(long n) {
    long total = 0;
    for (long i = 0; i < n; i += 100) total += stray(n - i);
    return total;
}

#elif defined(STRAY_IN_THREADS)
#include <pthread.h>
int is_fast(void) { return has_feature(); }
static void *in_thread(void *n) { return (void *)stray((long)n); }
long work(long n) {
    pthread_t thread;
    void *result;
    pthread_create(&thread, 0, in_thread, (void *)n);
    pthread_join(thread, &result);
    return (long)result;
}

#elif defined(STRAY_BY_POINTER)
#ifndef SILENT
int is_fast(void) { return has_feature(); }
#endif
long (*volatile callback)(long) = stray;
long work(long n) { return callback(n); }
#endif
