cdef extern from *:
    """long work(long n), OTHER(long n);"""
    long work(long n) nogil
    long OTHER(long n) nogil


def run(long n):
    return work(n)


def other(long n, scale=1):
    with nogil:
        n = OTHER(n)
    return n * scale
