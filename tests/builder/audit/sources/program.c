long work(long n);
int main(int count, char **arguments) { return work(count * 1000) == 1; }
