/* A loop that every compiler vectorises for the CPU that it is told of. */
long NAME(long n) {
    int total = 0;
    for (int i = 0; i < (int)n; i++) total += (i * i) ^ (i >> 3);
    return total;
}
