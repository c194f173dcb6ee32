# cython: language_level=3
"""Keeps watch without the GIL, which a stuck simulator may never give back."""

from libc.errno cimport EINTR, errno
from libc.signal cimport SIG_DFL, SIGALRM, SIGINT, SIGTERM, signal
from posix.unistd cimport _exit, alarm, getppid, read, usleep


def wait_for_stop_signal(int wakeup_fd, unsigned seconds_to_live):
    """Read signal numbers until SIGINT, SIGTERM or 0, and return that.

    After a signal the process is killed in `seconds_to_live`, unless the alarm is cancelled.
    """
    cdef unsigned char number = 255
    with nogil:
        while number != SIGINT and number != SIGTERM and number != 0:
            if read(wakeup_fd, &number, 1) < 0 and errno != EINTR:
                number = 0
        if number:
            signal(SIGALRM, SIG_DFL)
            alarm(seconds_to_live)
    return number


def exit_after_parent(int parent):
    """End this process soon after its parent ends, however that comes about."""
    with nogil:
        while getppid() == parent:
            usleep(200_000)
        _exit(1)
