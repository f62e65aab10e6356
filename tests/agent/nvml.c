// A libnvidia-ml with one card. It hangs or crashes while FOLDER holds a file of that name, and
// keeps FOLDER/held locked, as the real one keeps the driver's device open.
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

int nvmlInitWithFlags(unsigned flags) {
    puts("a library may print what it likes");
    fflush(stdout);
    return flock(open(FOLDER "/held", O_CREAT | O_RDONLY, 0644), LOCK_SH);
}

int nvmlEventSetWait_v2(void *events, void *event, unsigned milliseconds) {
    if (!access(FOLDER "/hang", F_OK))
        for (;;) pause();
    if (!unlink(FOLDER "/crash")) raise(SIGKILL);
    return 10;  // A time-out.
}

int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 1, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **card) { return *card = "card", 0; }
int nvmlDeviceGetUUID(void *card, char *out, unsigned size) { return strcpy(out, "GPU-c"), 0; }
int nvmlDeviceGetName(void *card, char *out, unsigned size) { return strcpy(out, NAME), 0; }
int nvmlDeviceGetMemoryInfo(void *card, unsigned long long *total) { return *total = 1ULL << 34, 0; }
