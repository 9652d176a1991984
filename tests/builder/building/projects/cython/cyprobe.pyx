cdef extern from "report.h":
    const char *REPORT

def report():
    return REPORT.decode()

def square(double value):
    return value * value
