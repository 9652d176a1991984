// Nothing calls this object's code but the loader, for its static initialiser.
volatile double seed = 2;
double table = seed * seed + 1;
