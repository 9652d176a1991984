/* Preloaded into every process of a workload, to sample where each thread's CPU time goes.
 *
 * Samples go straight into a mapped file, so they outlive os._exit and a kill. The signal is
 * SIGURG: a program may want SIGPROF itself, and one that is pending across exec must not kill.
 * profiling.py reads the file, and has the same layout.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

enum { PERIOD_NS = 2000000, REGIONS = 1024, SAMPLES = 1 << 23 };

struct region { uint64_t start, end, offset; char path[1000]; };
struct sample { uint32_t region, periods; uint64_t offset; };
static struct { uint32_t regions, samples; struct region region[REGIONS]; struct sample sample[SAMPLES]; } *table;
static pthread_key_t timer_key;
static int signals_from_python;

/* dladdr takes a lock, so a signal handler reads /proc/self/maps: START-END PERMS OFFSET DEV INODE PATH */
static int describe(uint64_t address, struct region *found) {
    char buffer[512];
    uint64_t numbers[4] = {0};
    unsigned field = 0, length = 0;
    int maps = open("/proc/self/maps", O_RDONLY | O_CLOEXEC), is_it = 0;
    for (ssize_t size; !is_it && (size = read(maps, buffer, sizeof buffer)) > 0;) {
        for (char *c = buffer; !is_it && c < buffer + size; c++) {
            if (*c == '\n') {
                found->path[length] = 0;
                is_it = numbers[0] <= address && address < numbers[1];
                if (!is_it) numbers[0] = numbers[1] = numbers[3] = field = length = 0;
            } else if (field < 6 && (*c == ' ' || (*c == '-' && field == 0))) {
                field++;
            } else if (field < 4) {
                numbers[field] = numbers[field] << 4 | (*c <= '9' ? *c - '0' : *c - 'a' + 10);
            } else if (field == 6 && (length || *c != ' ') && length < sizeof found->path - 1) {
                found->path[length++] = *c;
            }
        }
    }
    close(maps);
    found->start = numbers[0];
    found->offset = numbers[3];
    if (is_it) __atomic_store_n(&found->end, numbers[1], __ATOMIC_RELEASE);
    return is_it;
}

static int region_of(uint64_t address) {
    for (uint32_t n = 0; n < table->regions && n < REGIONS; n++)
        if (address < __atomic_load_n(&table->region[n].end, __ATOMIC_ACQUIRE) && table->region[n].start <= address)
            return n;
    uint32_t n = __atomic_fetch_add(&table->regions, 1, __ATOMIC_RELAXED);
    return n < REGIONS && describe(address, &table->region[n]) ? (int)n : -1;
}

static void on_signal(int number, siginfo_t *info, void *context) {
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
#ifdef __x86_64__
    uint64_t address = machine->gregs[REG_RIP];
#else
    uint64_t address = machine->pc;
#endif
    /* import_hook.py signals once when Python has started up, and once when it shuts down. */
    if (table && info->si_code == SI_TKILL && ++signals_from_python == 1) table->samples = 0;
    int saved = errno, n = table && info->si_code == SI_TIMER ? region_of(address) : -1;
    uint32_t slot = n < 0 ? SAMPLES : __atomic_fetch_add(&table->samples, 1, __ATOMIC_RELAXED);
    if (slot < SAMPLES) {
        uint64_t offset = address - table->region[n].start + table->region[n].offset;
        if (signals_from_python > 1) offset = UINT64_MAX;
        table->sample[slot] = (struct sample){n, 1 + info->si_overrun, offset};
    }
    errno = saved;
}

/* A timer for each thread, since older kernels send a process's timer to its main thread. */
static void start_timer(void) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGURG};
    struct itimerspec period = {{0, PERIOD_NS}, {0, PERIOD_NS / 2}};
    sigset_t ours;
    int timer;
    *(&event.sigev_notify + 1) = syscall(SYS_gettid); /* Each C library has another name for it. */
    if (syscall(SYS_timer_create, CLOCK_THREAD_CPUTIME_ID, &event, &timer)) return;
    pthread_setspecific(timer_key, (void *)(intptr_t)(timer + 1));
    sigemptyset(&ours);
    sigaddset(&ours, SIGURG);
    pthread_sigmask(SIG_UNBLOCK, &ours, NULL);
    syscall(SYS_timer_settime, timer, 0, &period, NULL);
}

static void stop_timer(void *timer) { syscall(SYS_timer_delete, (int)(intptr_t)timer - 1); }

static void start_process(void) {
    char path[4096];
    const char *folder = getenv("TIERWHEEL_SAMPLES");
    table = NULL;
    if (!folder) return;
    snprintf(path, sizeof path, "%s/XXXXXX", folder);
    int file = mkstemp(path);
    void *mapped = ftruncate(file, sizeof *table) ? MAP_FAILED
                 : mmap(NULL, sizeof *table, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (mapped != MAP_FAILED) table = mapped, start_timer();
}

__attribute__((constructor)) static void start(void) {
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK};
    sigaction(SIGURG, &action, NULL);
    pthread_key_create(&timer_key, stop_timer);
    pthread_atfork(NULL, NULL, start_process);
    start_process();
}

struct launch { void *(*routine)(void *), *argument; };

static void *run_thread(void *given) {
    struct launch launch = *(struct launch *)given;
    free(given);
    if (table) start_timer();
    return launch.routine(launch.argument);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*routine)(void *), void *argument) {
    __typeof__(pthread_create) *real = dlsym(RTLD_NEXT, "pthread_create");
    struct launch *launch = malloc(sizeof *launch);
    if (!launch) return EAGAIN;
    *launch = (struct launch){routine, argument};
    int failure = real(thread, attributes, run_thread, launch);
    if (failure) free(launch);
    return failure;
}
