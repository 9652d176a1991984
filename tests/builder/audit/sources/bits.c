/* With -mbmi2 this is SHLX, and no vector instruction. */
long NAME(long n) { return (n + 3) << (n & 7); }
