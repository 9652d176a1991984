/* Plain C, in which each flag finds something to use. KERNEL names the function. */
long KERNEL(unsigned long n) {
    static int whole[64];
    static float real[64];
    for (int i = 0; i < 64; i++) whole[i] = whole[i] * whole[i] + (int)n;
    for (int i = 0; i < 64; i++) real[i] = real[i] * real[i] + (float)whole[i];
#ifdef __GCC_HAVE_SYNC_COMPARE_AND_SWAP_16
    static __int128 pair;
    __sync_bool_compare_and_swap(&pair, 0, n);
#endif
    return __builtin_popcountl(n) + (n << (whole[1] & 7)) + (real[2] > 0);
}
