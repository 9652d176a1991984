/* Preloaded into a training command. Compilers write a profile at exit() alone, but the workers
   of multiprocessing end by _exit() or by SIGTERM. This writes it then too.

   It leaves notes in the folder $PROFILE_NOTES: "loaded" once any process has loaded instrumented
   code, and a process's id for as long as it has counts to write.

   For a server, SIGURG has it look there for ID.reset or ID.write, do that, and remove the file. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_LIBRARIES = 4096, SECONDS_TO_WRITE = 60 };

static struct { void (*write)(void), (*reset)(void); } libraries[MAX_LIBRARIES];
static int count;
static char folder[PATH_MAX];
/* Whose counts these are. A child of vfork shares the memory, and must leave them alone. */
static pid_t owner;
static volatile int is_exiting, is_writing;

static void note(const char *name, int is_present) {
    char path[PATH_MAX + 32];
    if (!*folder) return;
    if (name) snprintf(path, sizeof path, "%s/%s", folder, name);
    else snprintf(path, sizeof path, "%s/%d", folder, (int)getpid());
    if (is_present) close(creat(path, 0600));
    else unlink(path);
}

static void write_all(void) {
    for (int slot = 0; slot < count; slot++)
        if (libraries[slot].write) libraries[slot].write();
}

static void reset_all(void) {
    for (int slot = 0; slot < count; slot++)
        if (libraries[slot].reset) libraries[slot].reset();
}

static void write_counts(void) {
    sigset_t all;
    sigfillset(&all);
    sigdelset(&all, SIGALRM);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    /* A signal may have caught this thread with a lock that the writing needs. */
    signal(SIGALRM, SIG_DFL);
    alarm(SECONDS_TO_WRITE);
    while (__sync_lock_test_and_set(&is_writing, 1)) pause(); /* That thread ends the process. */
    write_all();
}

__attribute__((destructor)) static void finished(void) { note(NULL, 0); }

void _exit(int status) {
    if (getpid() == owner) write_counts();
    finished();
    for (;;) syscall(SYS_exit_group, status);
}

static void terminated(int number) {
    if (is_exiting) { /* exit() is writing them. */
        alarm(SECONDS_TO_WRITE);
        return;
    }
    if (getpid() == owner) write_counts();
    finished();
    signal(number, SIG_DFL);
    raise(number);
}

/* uvicorn handles SIGTERM, puts the default back, and sends itself the signal again. */
int sigaction(int number, const struct sigaction *action, struct sigaction *before) {
    static __typeof__(sigaction) *real;
    struct sigaction ours = {.sa_handler = terminated};
    if (!real) real = dlsym(RTLD_NEXT, "sigaction");
    if (count && number == SIGTERM && action && action->sa_handler == SIG_DFL) action = &ours;
    return real(number, action, before);
}

static void do_if_asked(const char *request, void (*action)(void)) {
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/%d.%s", folder, (int)getpid(), request);
    if (access(path, F_OK)) return;
    action();
    /* Counts are written once, so what the server's shutdown adds stays out. */
    if (action == write_all || !count) finished();
    unlink(path);
}

static void asked(int number) {
    static int is_answering; /* The signal is repeated, and may reach another thread. */
    int saved = errno;
    if (__sync_lock_test_and_set(&is_answering, 1)) return;
    do_if_asked("reset", reset_all);
    do_if_asked("write", write_all);
    __sync_lock_release(&is_answering);
    errno = saved;
}

static void exiting(void) { is_exiting = 1; }

/* What was counted before the fork is the parent's to write. */
static void forked(void) {
    owner = getpid();
    reset_all();
    note(NULL, 1);
}

__attribute__((constructor)) static void started(void) {
    const char *notes = getenv("PROFILE_NOTES");
    snprintf(folder, sizeof folder, "%s", notes ? notes : "");
    signal(SIGURG, asked);
}

int tierwheel_add_library(void (*write)(void), void (*reset)(void)) {
    struct sigaction present;
    if (count == MAX_LIBRARIES) return -1;
    if (!count) pthread_atfork(NULL, NULL, forked);
    if (!sigaction(SIGTERM, NULL, &present) && present.sa_handler == SIG_DFL)
        signal(SIGTERM, terminated);
    atexit(exiting);
    owner = getpid();
    note("loaded", 1);
    note(NULL, 1);
    libraries[count].write = write;
    libraries[count].reset = reset;
    return count++;
}

void tierwheel_drop_library(int slot) { libraries[slot].write = libraries[slot].reset = NULL; }
