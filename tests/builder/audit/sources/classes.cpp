// Dispatch by a virtual function, with exceptions and the standard library around it.
#include <memory>
#include <stdexcept>

extern "C" long fast(long n), slow(long n);

struct Kernel {
    virtual ~Kernel() = default;
    virtual long run(long n) { return slow(n); }
};
struct FastKernel : Kernel {
    long run(long n) override { return fast(n); }
};

extern "C" long work(long n) try {
    static std::unique_ptr<Kernel> kernel(
        __builtin_cpu_supports("avx2") ? new FastKernel : new Kernel);
    if (n < 0) throw std::invalid_argument("negative");
    return kernel->run(n);
} catch (const std::exception &) {
    return -1;
}
