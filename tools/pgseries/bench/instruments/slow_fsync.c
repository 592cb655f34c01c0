/* Preloaded into a server, this makes each fsync and fdatasync DELAY_NS nanoseconds longer. */

#define _GNU_SOURCE
#include <errno.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int
slowly(long call, int fd)
{
	struct timespec left = {DELAY_NS / 1000000000, DELAY_NS % 1000000000};

	while (nanosleep(&left, &left) != 0 && errno == EINTR)
		;
	return syscall(call, fd);
}

int
fsync(int fd)
{
	return slowly(SYS_fsync, fd);
}

int
fdatasync(int fd)
{
	return slowly(SYS_fdatasync, fd);
}
