long NAME(long n) {
    __asm__ volatile(INSTRUCTION);
    return n;
}
