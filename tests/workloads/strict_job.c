// Calls strict_driver.c in every way that a job can, checks that nothing changed, and prints how often it launched.
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

typedef int Function(long, long, long, long, long, long, long, long, long, long, long);
typedef int Lookup(const char *, void *, int, long, void *);
Function cuLaunchKernel;
static _Atomic long launches;

static void call(Function *function) {
    int before = errno;
    errno = EDOM;
    assert(function(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11) == 77 && errno == ERANGE);
    errno = before;
}

static void launch(int ignored) {
    call(cuLaunchKernel);
    launches++;
}

static void *keep_launching(void *ignored) {
    for (int round = 0; round < 10000; round++) {
        launch(0);
        if (round % 100 == 0) usleep(1000);
    }
    return NULL;
}

static void *block(void *pipe) {
    char byte;
    return (void *)read(*(int *)pipe, &byte, 1);
}

static void by_name(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *own = dlopen(NULL, RTLD_NOW);
    Lookup *lookup = dlsym(driver, "cuGetProcAddress_v2");
    Function *function = dlsym(driver, "cuLaunchKernel");
    call(function);
    lookup("cuGetProcAddress", &lookup, 13000, 0, NULL);
    lookup("cuLaunchKernel", &function, 13000, 0, NULL);
    call(function);
    launches += 2;
    lookup("cuLaunchKernel", &function, 13000, 2, NULL);
    call(function);
    lookup("cuMemcpyBatchAsync", &function, 13000, 0, NULL);
    call(function);
    // The driver lacks it, so the job must not find it.
    assert(!dlsym(RTLD_DEFAULT, "cuGraphLaunch") && dlerror());
    assert(!dlsym(own, "cuGraphLaunch") && dlerror());
}

static void through_libc(void) {
    int ends[2];
    pthread_t thread;
    void *result;
    assert(pipe(ends) == 0 && open("/none", O_RDONLY) == -1 && errno == ENOENT);
    assert(open((char *)1, O_RDONLY) == -1 && errno == EFAULT);
    pthread_create(&thread, NULL, block, ends);
    errno = EDOM;
    assert(nanosleep(&(struct timespec){0, 20000000}, NULL) == 0 && errno == EDOM);
    pthread_cancel(thread);
    pthread_join(thread, &result);
    assert(result == PTHREAD_CANCELED);
}

static void concurrently(void) {
    pthread_t threads[3];
    int status;
    signal(SIGALRM, launch);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    for (int index = 0; index < 3; index++) pthread_create(&threads[index], NULL, keep_launching, NULL);
    if (!fork()) launch(0), _exit(0);
    assert(wait(&status) > 0 && status == 0);
    launches++;
    for (int index = 0; index < 3; index++) pthread_join(threads[index], NULL);
    signal(SIGALRM, SIG_IGN);
}

int main(int count, char **words) {
    by_name();
    through_libc();
    concurrently();
    if (count > 1) {
        // Nobody empties the ring meanwhile.
        kill(getppid(), strcmp(words[1], "stop") ? SIGKILL : SIGSTOP);
        usleep(100000);
        for (int round = 0; round < 400000; round++) launch(0);
        assert(system("true") == 0);
        if (!strcmp(words[1], "stop")) kill(getppid(), SIGCONT);
    }
    printf("%ld\n", launches);
}
